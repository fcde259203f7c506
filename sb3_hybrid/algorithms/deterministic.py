"""How algorithms with a deterministic actor explore, and smooth their targets."""

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_hybrid.algorithms.off_policy import HybridOffPolicyAlgorithm
from sb3_hybrid.distributions.losses import parameter_weights
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.candidates import Candidates
from sb3_hybrid.policies.off_policy import DeterministicPolicy


class DeterministicAlgorithm(HybridOffPolicyAlgorithm):
    """
    The base of HybridTD3, HybridDDPG and PDQN: ε-greedy choices, and noise on parameters.

    Beside the arguments of :class:`HybridOffPolicyAlgorithm`, it takes:

    :param exploration_noise: The standard deviation of Gaussian noise on parameters, whose range is [-1, 1].
        An ``action_noise`` replaces it, and likewise reaches only parameters.
    :param target_policy_noise: The standard deviation of the noise on parameters in the critics' target.
    :param target_noise_clip: The limit of that noise.
    """

    policy: DeterministicPolicy
    actor_target: HybridActor
    exploration_noise: float
    target_policy_noise: float
    target_noise_clip: float

    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor_target = self.policy.actor_target

    def _parameter_noise(self) -> float:
        return float(self.exploration_noise) if self.action_noise is None else 0.0

    def _parameter_loss(
        self, obs: PyTorchObs, candidates: Candidates, even: th.Tensor, per_head: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        Return each observation's loss for its parameters, and the first critic's values of the candidates.

        A head that several candidates share climbs the value of the best of them, which the policy learns to play.
        """
        parameters = candidates.columns(per_head)
        values, slopes = self._values_and_slopes(obs, candidates, parameters, first_only=True)
        weights = parameter_weights(
            even, values, candidates.head, candidates.head_active, per_head.shape[1], greedy=True
        )
        gain = (weights * slopes * (parameters - parameters.detach())).sum(2)
        return -(even * values + gain).sum(1), values

    def _smooth(self, parameters: th.Tensor) -> th.Tensor:
        """Bound the target actor's parameters, and add the target's noise."""
        parameters = parameters.clamp(-1, 1)
        if self.target_policy_noise == 0:
            return parameters
        noise = self.target_policy_noise * th.randn_like(parameters)
        return (parameters + noise.clamp(-self.target_noise_clip, self.target_noise_clip)).clamp(-1, 1)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "actor_target"]
