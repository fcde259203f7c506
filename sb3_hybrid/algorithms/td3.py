"""Twin Delayed DDPG for hybrid actions."""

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
from sb3_hybrid.distributions.losses import ranking_loss
from sb3_hybrid.policies.actor import inverting_clamp
from sb3_hybrid.policies.candidates import Candidates, CandidateSource
from sb3_hybrid.policies.off_policy import HybridTD3Policy
from sb3_hybrid.stepping.making import Workers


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
    max_exact_options: int
    n_sampled_options: int

    def __init__(
        self,
        policy: str | type[HybridTD3Policy],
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
        policy_delay: int = 2,
        target_update_interval: int | None = None,
        critic_reduction: str = "min",
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        exploration_fraction: float = 0.2,
        exploration_noise: float = 0.2,
        target_policy_noise: float = 0.2,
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

    def _setup_model(self) -> None:
        super()._setup_model()
        self._source = CandidateSource(self.policy.spaces, self.max_exact_options, self.n_sampled_options)

    def _make_actor(self, n: int) -> Any:
        from sb3_hybrid.fast.off_policy_actor import Td3Actor

        return Td3Actor(self.policy, n)

    def _make_update(self, batch_size: int) -> Any:
        from sb3_hybrid.fast.deterministic import Td3Update

        return Td3Update(self, batch_size)

    def _next_values(self, obs: PyTorchObs) -> th.Tensor:
        scores, per_head = self.policy.scores_and_outputs(obs, self.actor_target)
        chosen = Candidates.of(scores.layout, scores.pick()[:, None])
        return self._values(self.critic_target, obs, chosen, self._smooth(chosen.columns(per_head))).squeeze(1)

    def _actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        scores, per_head = self.policy.scores_and_outputs(obs, self.actor)
        candidates, even = self._source.rivals(scores.pick(), obs)
        loss, values = self._parameter_loss(obs, candidates, even, inverting_clamp(per_head))
        return (loss + ranking_loss(candidates.leads(scores, candidates.best(values, even)), values, even)).mean()
