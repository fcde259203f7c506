"""Parametrized Deep Q-Networks."""

import math
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_hybrid.algorithms.base import POLICY_NAMES
from sb3_hybrid.algorithms.deterministic import DeterministicAlgorithm
from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.off_policy import constructor_arguments
from sb3_hybrid.policies.actor import inverting_clamp
from sb3_hybrid.policies.off_policy import MAX_PDQN_OPTIONS, PDQNPolicy
from sb3_hybrid.stepping.making import Workers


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

    def __init__(
        self,
        policy: str | type[PDQNPolicy],
        env: EnvArgument,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = (1, "step"),
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        device: th.device | str = "auto",
        *,
        seed: int | None = None,
        normalize: bool = False,
        critic_learning_rate: float | Schedule | None = None,
        updates_per_step: float | None = None,
        policy_delay: int = 1,
        target_update_interval: int | None = None,
        critic_reduction: str = "min",
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        exploration_fraction: float = 0.2,
        exploration_noise: float = 0.2,
        target_policy_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        n_envs: int | None = None,
        n_workers: Workers = 1,
        force_autograd: bool = False,
        monitor_wrapper: bool = True,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        _init_setup_model: bool = True,
    ):
        super().__init__(**constructor_arguments(locals()))

    def _setup_model(self) -> None:
        layout = self.action_space.layout
        if layout.integer_bits and math.prod(choice.n for choice in layout.tree.choices) > MAX_PDQN_OPTIONS:
            self.action_space = self.action_space.without_integer_bits()  # too many combinations to value each
        super()._setup_model()
        self._source = self.policy.source

    def _make_actor(self, n: int) -> Any:
        from sb3_hybrid.fast.off_policy_actor import PdqnActor

        return PdqnActor(self.policy, n)

    def _make_update(self, batch_size: int) -> Any:
        from sb3_hybrid.fast.deterministic import DeterministicUpdate

        return DeterministicUpdate(self, batch_size)

    def _next_values(self, obs: PyTorchObs) -> th.Tensor:
        (per_head,) = self.policy.actor_outputs(obs, self.actor_target)
        candidates = self._source.every(per_head.device)
        values = self._values(self.critic_target, obs, candidates, self._smooth(candidates.columns(per_head)))
        return self.policy.rule_out(values, obs).amax(1)

    def _actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        (per_head,) = self.policy.actor_outputs(obs, self.actor)
        candidates, even = self._source.every(per_head.device), self._source.even_weights(obs, per_head.device)
        return self._parameter_loss(obs, candidates, even, inverting_clamp(per_head))[0].mean()
