"""Twin Delayed DDPG for hybrid actions."""

from typing import TYPE_CHECKING, Any, ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_hybrid.algorithms.base import POLICY_NAMES
from sb3_hybrid.algorithms.deterministic import DeterministicAlgorithm
from sb3_hybrid.backends.deterministic import Td3Backend
from sb3_hybrid.backends.off_policy import Backend
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.off_policy import HybridTD3Policy

if TYPE_CHECKING:
    from sb3_hybrid.fast.off_policy_actor import Td3Actor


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
        *args: Any,
        policy_delay: int = 2,
        target_policy_noise: float = 0.2,
        max_exact_options: int = 16,
        n_sampled_options: int = 4,
        **kwargs: Any,
    ):
        self.max_exact_options, self.n_sampled_options = max_exact_options, n_sampled_options
        super().__init__(*args, policy_delay=policy_delay, target_policy_noise=target_policy_noise, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._source = CandidateSource(self.policy.spaces, self.max_exact_options, self.n_sampled_options)

    def _make_actor(self, n: int) -> "Td3Actor":
        from sb3_hybrid.fast.off_policy_actor import Td3Actor

        return Td3Actor(self.policy, n)

    def _autograd_backend(self) -> Td3Backend:
        return Td3Backend(self.policy, self._source)

    def _compiled_backend(self, batch_size: int, n_envs: int) -> Backend:
        from sb3_hybrid.fast.deterministic import CompiledTd3

        return CompiledTd3(self.policy, self._source, batch_size, n_envs)
