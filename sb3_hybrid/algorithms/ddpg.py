"""Deep Deterministic Policy Gradient for hybrid actions."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_hybrid.algorithms.base import POLICY_NAMES
from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.off_policy import constructor_arguments
from sb3_hybrid.algorithms.td3 import HybridTD3
from sb3_hybrid.policies.off_policy import HybridDDPGPolicy
from sb3_hybrid.stepping.making import Workers


class HybridDDPG(HybridTD3):
    """:class:`HybridTD3` with one critic, no delay for the actor, and no noise in the target."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridDDPGPolicy)

    def __init__(
        self,
        policy: str | type[HybridDDPGPolicy],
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
        max_exact_options: int = 16,
        n_sampled_options: int = 4,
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
