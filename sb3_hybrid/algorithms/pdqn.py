"""Parametrized Deep Q-Networks."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_hybrid.algorithms.deterministic import DeterministicAlgorithm
from sb3_hybrid.algorithms.off_policy import POLICY_NAMES
from sb3_hybrid.policies.actor import inverting_clamp
from sb3_hybrid.policies.off_policy import PDQNPolicy


class PDQN(DeterministicAlgorithm):
    """
    P-DQN in its multi-pass form (Bester et al., https://arxiv.org/abs/1905.04388).

    The actor gives every option its parameters. The critic values each option in a pass of its own, and the best is
    played. A space with more than 1,024 combinations of options is refused.

    It takes the arguments of :class:`DeterministicAlgorithm`. For twin critics, pass
    ``policy_kwargs={"n_critics": 2}``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, PDQNPolicy)
    policy: PDQNPolicy

    def __init__(self, policy: str | type[PDQNPolicy], env: GymEnv | str | None, *args: Any, **kwargs: Any):
        super().__init__(policy, env, *args, **kwargs)

    def _next_values(self, obs: PyTorchObs) -> th.Tensor:
        (per_head,) = self.policy.actor_outputs(obs, self.actor_target)
        candidates = self.policy.source.every(per_head.device)
        values = self._values(self.critic_target, obs, candidates, self._smooth(candidates.columns(per_head)))
        return self.policy.rule_out(values, obs).amax(1)

    def _actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        (per_head,) = self.policy.actor_outputs(obs, self.actor)
        candidates = self.policy.source.every(per_head.device)
        values = self._values(self.critic, obs, candidates, candidates.columns(inverting_clamp(per_head)), True)
        return -(self.policy.source.even_weights(self.policy.spaces.mask(obs), values.device) * values).sum(1).mean()
