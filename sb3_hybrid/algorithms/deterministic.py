"""What the algorithms with a deterministic actor share: their arguments, and how they explore."""

from typing import Any

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import Schedule

from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.off_policy import HybridOffPolicyAlgorithm, constructor_arguments
from sb3_hybrid.backends.deterministic import DeterministicSettings
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.off_policy import DeterministicPolicy
from sb3_hybrid.stepping.making import Workers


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

    def __init__(
        self,
        policy: str | type[DeterministicPolicy],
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
        super()._setup_model()
        self.actor_target = self.policy.actor_target

    def _parameter_noise(self) -> float:
        return float(self.exploration_noise) if self.action_noise is None else 0.0

    def _settings(self) -> DeterministicSettings:
        noise, limit = float(self.target_policy_noise), float(self.target_noise_clip)
        return DeterministicSettings(**vars(super()._settings()), target_policy_noise=noise, target_noise_clip=limit)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "actor_target"]
