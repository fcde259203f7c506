"""Twin Delayed DDPG for hybrid actions."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_hybrid.algorithms.deterministic import DeterministicAlgorithm
from sb3_hybrid.algorithms.off_policy import POLICY_NAMES
from sb3_hybrid.losses import ranking_loss
from sb3_hybrid.policies.candidates import Candidates, CandidateSource
from sb3_hybrid.policies.off_policy import HybridTD3Policy


class HybridTD3(DeterministicAlgorithm):
    """
    TD3 whose actor climbs the critic for each option's parameters, and learns to score the best option highest.

    Beside the arguments of :class:`DeterministicAlgorithm`, it takes:

    :param policy_delay: Updates of the critics for each of the actor and the target networks.
    :param target_policy_noise: The noise that smooths the target. It is added once the choice is made.
    :param max_exact_options: With up to this many combinations of options, the actor's update compares all of them.
    :param n_sampled_options: With more, it compares this many: its own, and random changes to it.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridTD3Policy)
    policy: HybridTD3Policy

    def __init__(
        self,
        policy: str | type[HybridTD3Policy],
        env: GymEnv | str | None,
        *args: Any,
        policy_delay: int = 2,
        target_policy_noise: float = 0.2,
        max_exact_options: int = 16,
        n_sampled_options: int = 4,
        **kwargs: Any,
    ):
        self.max_exact_options = max_exact_options
        self.n_sampled_options = n_sampled_options
        super().__init__(
            policy, env, *args, policy_delay=policy_delay, target_policy_noise=target_policy_noise, **kwargs
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        self._source = CandidateSource(self.policy.spaces, self.max_exact_options, self.n_sampled_options)

    def _best_choices(self, obs: PyTorchObs, scores: th.Tensor) -> th.Tensor:
        layout = self.policy.spaces.tensors(scores.device)
        return layout.best_options(layout.apply_mask(scores.detach(), self.policy.spaces.mask(obs)))

    def _next_values(self, obs: PyTorchObs) -> th.Tensor:
        scores, per_head = self.policy.actor_outputs(obs, self.actor_target)
        chosen = Candidates.of(self.policy.spaces.tensors(scores.device), self._best_choices(obs, scores)[:, None])
        return self._values(self.critic_target, obs, chosen, self._smooth(chosen.columns(per_head))).squeeze(1)

    def _actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        scores, per_head = self.policy.propose(obs, deterministic=True)
        candidates, weights = self._source.rivals(self._best_choices(obs, scores), self.policy.spaces.mask(obs))
        values = self._values(self.critic, obs, candidates, candidates.columns(per_head), first_only=True)
        return (ranking_loss(candidates.total(scores), values, weights) - (weights * values).sum(1)).mean()
