"""The losses of HybridTD3, HybridDDPG and PDQN."""

from dataclasses import dataclass

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_hybrid.backends.off_policy import AutogradBackend, Settings
from sb3_hybrid.distributions.losses import parameter_weights, ranking_loss
from sb3_hybrid.policies.actor import inverting_clamp
from sb3_hybrid.policies.candidates import Candidates
from sb3_hybrid.policies.off_policy import DeterministicPolicy, PDQNPolicy


@dataclass(frozen=True)
class DeterministicSettings(Settings):
    target_policy_noise: float
    target_noise_clip: float


class DeterministicBackend(AutogradBackend[DeterministicSettings]):
    policy: DeterministicPolicy

    def _parameter_loss(
        self, obs: PyTorchObs, candidates: Candidates, even: th.Tensor, per_head: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        Return each observation's loss for its parameters, and the first critic's values of the candidates.

        A head that several candidates share climbs the value of the best of them, which the policy learns to play.
        """
        parameters = candidates.columns(inverting_clamp(per_head))
        values, slopes = self._values_and_slopes(obs, candidates, parameters, first_only=True)
        weights = parameter_weights(
            even, values, candidates.head, candidates.head_active, per_head.shape[1], greedy=True
        )
        gain = (weights * slopes * (parameters - parameters.detach())).sum(2)
        return -(even * values + gain).sum(1), values

    def _target_values(self, obs: PyTorchObs, candidates: Candidates, per_head: th.Tensor) -> th.Tensor:
        """The candidates' values, with the target actor's parameters and the noise that smooths them."""
        parameters, limit = candidates.columns(per_head).clamp(-1, 1), self.settings.target_noise_clip
        if self.settings.target_policy_noise:
            noise = self.settings.target_policy_noise * th.randn_like(parameters)
            parameters = (parameters + noise.clamp(-limit, limit)).clamp(-1, 1)
        return self._values(self.policy.critic_target, obs, candidates, parameters)


class Td3Backend(DeterministicBackend):
    def next_values(self, obs: PyTorchObs) -> th.Tensor:
        scores, per_head = self.policy.scores_and_outputs(obs, self.policy.actor_target)
        return self._target_values(obs, Candidates.of(scores.layout, scores.pick()[:, None]), per_head).squeeze(1)

    def actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        scores, per_head = self.policy.scores_and_outputs(obs, self.policy.actor)
        candidates, even = self.source.rivals(scores.pick(), obs)
        loss, values = self._parameter_loss(obs, candidates, even, per_head)
        return (loss + ranking_loss(candidates.leads(scores, candidates.best(values, even)), values, even)).mean()


class PdqnBackend(DeterministicBackend):
    policy: PDQNPolicy

    def next_values(self, obs: PyTorchObs) -> th.Tensor:
        (per_head,) = self.policy.actor_outputs(obs, self.policy.actor_target)
        return self.policy.rule_out(self._target_values(obs, self.source.every(per_head.device), per_head), obs).amax(1)

    def actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        (per_head,) = self.policy.actor_outputs(obs, self.policy.actor)
        candidates, even = self.source.every(per_head.device), self.source.even_weights(obs, per_head.device)
        return self._parameter_loss(obs, candidates, even, per_head)[0].mean()
