"""Parametrized Deep Q-Networks."""

import math
from typing import TYPE_CHECKING, ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_hybrid.algorithms.base import POLICY_NAMES
from sb3_hybrid.algorithms.deterministic import DeterministicAlgorithm
from sb3_hybrid.backends.deterministic import PdqnBackend
from sb3_hybrid.backends.off_policy import Backend
from sb3_hybrid.policies.off_policy import MAX_PDQN_OPTIONS, PDQNPolicy

if TYPE_CHECKING:
    from sb3_hybrid.fast.off_policy_actor import PdqnActor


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

    def _setup_model(self) -> None:
        layout = self.action_space.layout
        if layout.integer_bits and math.prod(choice.n for choice in layout.tree.choices) > MAX_PDQN_OPTIONS:
            self.action_space = self.action_space.without_integer_bits()  # too many combinations to value each
        super()._setup_model()
        self._source = self.policy.source

    def _make_actor(self, n: int) -> "PdqnActor":
        from sb3_hybrid.fast.off_policy_actor import PdqnActor

        return PdqnActor(self.policy, n)

    def _autograd_backend(self) -> PdqnBackend:
        return PdqnBackend(self.policy, self._source)

    def _compiled_backend(self, batch_size: int, n_envs: int) -> Backend:
        from sb3_hybrid.fast.deterministic import CompiledPdqn

        return CompiledPdqn(self.policy, self._source, batch_size, n_envs)
