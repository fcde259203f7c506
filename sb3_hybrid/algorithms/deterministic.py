"""How algorithms with a deterministic actor explore, and smooth their targets."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_hybrid.algorithms.off_policy import HybridOffPolicyAlgorithm
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.off_policy import DeterministicPolicy


class DeterministicAlgorithm(HybridOffPolicyAlgorithm):
    """
    The base of HybridTD3, HybridDDPG and PDQN: ε-greedy choices, and noise on parameters.

    Beside the arguments of :class:`HybridOffPolicyAlgorithm`, it takes:

    :param exploration_initial_eps: ε at the start.
    :param exploration_final_eps: ε once it has fallen.
    :param exploration_noise: The standard deviation of Gaussian noise on parameters, whose range is [-1, 1].
        An ``action_noise`` replaces it, and likewise reaches only parameters.
    :param target_policy_noise: The standard deviation of the noise on parameters in the critics' target.
    :param target_noise_clip: The limit of that noise.
    """

    policy: DeterministicPolicy
    actor_target: HybridActor

    def __init__(
        self,
        *args: Any,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        exploration_noise: float = 0.2,
        target_policy_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        **kwargs: Any,
    ):
        self.exploration_noise = exploration_noise
        self.target_policy_noise = target_policy_noise
        self.target_noise_clip = target_noise_clip
        super().__init__(
            *args,
            exploration_initial_eps=exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            **kwargs,
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor_target = self.policy.actor_target

    def _explore(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        scores, per_head = super()._explore(obs)
        if self.action_noise is None:
            per_head = per_head.add(th.randn_like(per_head), alpha=self.exploration_noise).clamp(-1, 1)
        return scores, per_head

    def _smooth(self, parameters: th.Tensor) -> th.Tensor:
        """Bound the target actor's parameters, and add the target's noise."""
        parameters = parameters.clamp(-1, 1)
        if self.target_policy_noise == 0:
            return parameters
        noise = self.target_policy_noise * th.randn_like(parameters)
        return (parameters + noise.clamp(-self.target_noise_clip, self.target_noise_clip)).clamp(-1, 1)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "actor_target"]
