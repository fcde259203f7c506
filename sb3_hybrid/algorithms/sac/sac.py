"""Soft Actor-Critic for hybrid actions."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import RolloutReturn, Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_hybrid.algorithms.base import POLICY_NAMES
from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.off_policy import HybridOffPolicyAlgorithm, constructor_arguments
from sb3_hybrid.algorithms.preset import takes_preset
from sb3_hybrid.algorithms.sac import preset
from sb3_hybrid.algorithms.sac.averaging import WeightAverage
from sb3_hybrid.algorithms.sac.episodes import USUAL_GAMMA, EpisodeEnds
from sb3_hybrid.algorithms.sac.shared_errors import SharedErrors
from sb3_hybrid.algorithms.sac.survival import Survival
from sb3_hybrid.backends.off_policy import Backend
from sb3_hybrid.backends.sac import SacBackend, SacSettings
from sb3_hybrid.backends.temperatures import EntropyWeight, Temperatures
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.off_policy import HybridSACPolicy
from sb3_hybrid.stepping.making import Workers

if TYPE_CHECKING:
    from sb3_hybrid.fast.off_policy_actor import SacActor

AUTO_TARGETS = {"target_entropy_discrete": 0.3, "target_entropy_continuous": -1.0}
PRETRAINED_TEMPERATURE = 0.003


class HybridSAC(HybridOffPolicyAlgorithm):
    """
    SAC with categorical choices and squashed Gaussian parameters, each with its own temperature.

    Beside the arguments of :class:`HybridOffPolicyAlgorithm`, it takes:

    :param preset: ``"auto"`` chooses every setting that you do not pass, to suit the envs and the budget. From an id or
        a callable it makes up to ``preset_n_envs`` envs.
    :param cost_limits: Limits on costs, by ``info`` key, as for :class:`HybridPPO`.
    :param ent_coef: The default for the next two: a number, a schedule, ``"auto"`` to learn it from 0.1, or such as
        ``"auto_0.5"`` to learn it from another value.
    :param ent_coef_discrete: The entropy weight of the choices.
    :param ent_coef_continuous: The entropy weight of the parameters.
    :param target_entropy_discrete: What a learned weight aims for, as a share of the entropy of choosing evenly among
        the legal options; a number or a schedule. ``"auto"`` is 0.3.
    :param target_entropy_continuous: The same in nats for each active parameter. ``"auto"`` is -1.
    :param entropy_in_target: Count future entropy as reward, as SAC does. Turn it off when the agent decides how long
        an episode lasts: the bonus then rewards making it longer, or ending it.
    :param max_exact_options: With up to this many combinations of options, expectations sum over all of them.
    :param n_sampled_options: With more, the actor compares this many samples, and the target uses one.
    :param exact_target: If false, the target uses one sample even of few options, which is cheaper and noisier.
    :param deterministic_target: Value the deterministic policy in the target, and not the one that explores.
    :param unplayed_option_weight: How much the parameters of an option learn where the policy does not play it. At 1
        every option's learn alike, and at 0 in proportion to its probability.
    :param bounds_coef: The weight of a penalty on a mean or a noise so large that tanh puts most draws at a bound.
        No gradient brings those back.
    :param episodes_per_seed: How many training episodes start from each seed. A batch then holds the same step of each.
    :param shared_error_weight: The weight of those steps' mean TD error, mostly luck, beside 1 for their differences.
        ``"auto"`` measures it.
    :param gamma: ``"auto"``, here and for ``n_steps``, follows how long episodes last and how they end.
    :param ent_coef_learning_rate: Rate or schedule for the weights that are learned. By default, ``learning_rate``.
    :param explore_survivors: Let random options favour those that have let an episode go on.
    :param bootstrap_time_outs: Whether the value of a truncated episode's last observation counts, as in SB3.
        ``"auto"`` leaves it out if the observation holds a clock that shows the limit.
    :param trial_share: The share of the budget to play again in trials, as for :class:`HybridPPO`.
    :param average_last: End on the mean of the actors in this last share of the run. Each alone swings about a limit
        on cost, while their mean keeps it.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridSACPolicy)
    policy: HybridSACPolicy
    ent_coef: EntropyWeight
    ent_coef_discrete: EntropyWeight | None
    ent_coef_continuous: EntropyWeight | None
    entropy_in_target: bool
    max_exact_options: int
    n_sampled_options: int
    exact_target: bool
    deterministic_target: bool
    unplayed_option_weight: float
    bounds_coef: float
    shared_error_weight: float | str
    ent_coef_learning_rate: float | Schedule | None
    explore_survivors: bool
    average_last: float

    recipe, preset_n_envs = preset.RECIPE, preset.N_ENVS
    _survival: Survival | None = None
    _average: WeightAverage | None = None

    @takes_preset
    def __init__(
        self,
        policy: str | type[HybridSACPolicy],
        env: EnvArgument,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float | str = 0.99,
        train_freq: int | tuple[int, str] = (1, "step"),
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | str = 1,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        device: th.device | str = "auto",
        *,
        seed: int | None = None,
        preset: str | None = None,
        normalize: bool = False,
        cost_limits: dict[str, float] | None = None,
        critic_learning_rate: float | Schedule | None = None,
        updates_per_step: float | None = None,
        policy_delay: int = 1,
        target_update_interval: int | None = None,
        critic_reduction: str = "min",
        exploration_initial_eps: float = 0.0,
        exploration_final_eps: float = 0.0,
        exploration_fraction: float = 0.2,
        ent_coef: EntropyWeight = "auto",
        ent_coef_discrete: EntropyWeight | None = None,
        ent_coef_continuous: EntropyWeight | None = None,
        target_entropy: str = "auto",
        target_entropy_discrete: str | float | Schedule = "auto",
        target_entropy_continuous: str | float | Schedule = "auto",
        entropy_in_target: bool = True,
        max_exact_options: int = 16,
        n_sampled_options: int = 4,
        exact_target: bool = True,
        deterministic_target: bool = False,
        unplayed_option_weight: float = 1.0,
        bounds_coef: float = 0.0,
        episodes_per_seed: int = 1,
        shared_error_weight: float | str = "auto",
        ent_coef_learning_rate: float | Schedule | None = None,
        explore_survivors: bool = False,
        average_last: float = 0.0,
        bootstrap_time_outs: bool | str = True,
        trial_share: float | None = None,
        n_envs: int | None = None,
        n_workers: Workers = 1,
        force_autograd: bool = False,
        monitor_wrapper: bool = True,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        _init_setup_model: bool = True,
    ):
        if target_entropy != "auto":
            raise TypeError("HybridSAC has two targets. Set target_entropy_discrete and target_entropy_continuous.")
        self._episode_ends, self._shared_errors = EpisodeEnds(), SharedErrors()
        super().__init__(**constructor_arguments(locals()))

    def _setup_model(self) -> None:
        super()._setup_model()
        self._source = CandidateSource(self.policy.spaces, self.max_exact_options, self.n_sampled_options)
        n_options = self.action_space.layout.routing.n_options
        if not self.explore_survivors or self.policy.option_prior is not None:
            self._survival = None
        elif self._survival is None or len(self._survival.logits) != n_options:  # entities may have another count
            self._survival = Survival(n_options)
        weights = {"ent_coef_discrete": self.ent_coef_discrete, "ent_coef_continuous": self.ent_coef_continuous}
        settings = {name: self.ent_coef if weight is None else weight for name, weight in weights.items()}
        self.temperatures = Temperatures(settings, self.device)
        if self.deterministic_target and self.entropy_in_target:
            raise ValueError(
                "A deterministic target has no entropy. Set deterministic_target or entropy_in_target to False."
            )
        if not 0 <= self._target("target_entropy_discrete") < 1:
            raise ValueError("target_entropy_discrete is a share of the greatest entropy. Keep it from 0 to below 1.")
        if self._target("target_entropy_continuous") > 0.68:
            raise ValueError(
                "target_entropy_continuous is more than a parameter in [-1, 1] can have. Use 0.68 or less."
            )

    def _auto_values(self) -> dict[str, float]:
        measured = self._episode_ends.settings(self._episode_length, self._bootstraps_time_outs)
        return {"gamma": USUAL_GAMMA, "n_steps": 1} | self._auto | measured

    def _target(self, name: str) -> float:
        target = getattr(self, name)
        if isinstance(target, str) and target != "auto":
            raise ValueError(f'{name} is {target!r}. Give a number, a schedule or "auto".')
        return AUTO_TARGETS[name] if target == "auto" else self._scheduled(target)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._average = None
        return super()._setup_learn(*args, **kwargs)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)
        if self._current_progress_remaining < self.average_last:
            if self._multipliers is not None:
                self._multipliers.keep_episodes()
            self._average = self._average or WeightAverage(self.actor)
            self._average.update()
            if self._current_progress_remaining == 0:
                self._average.apply()
        return rollout

    def _update_schedules(self) -> None:
        super()._update_schedules()
        rate = self._scheduled(self.lr_schedule if self.ent_coef_learning_rate is None else self.ent_coef_learning_rate)
        update_learning_rate(self.temperatures.optimizer, rate * self._actor_rate_share())

    def _observe_steps(
        self, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray, time_outs: np.ndarray
    ) -> None:
        super()._observe_steps(actions, rewards, dones, time_outs)
        self._episode_ends.update(rewards, dones, time_outs)
        self._update_auto_settings()
        for name, value in self._auto.items():
            self.logger.record(f"train/{name}", value)
        if self._survival is not None:
            layout = self.action_space.layout
            self._survival.update(layout, layout.compact(actions).choices, dones.ravel())
            self.policy.random_logits.copy_(th.from_numpy(self._survival.logits))

    def _shared_error_weights(self) -> Any:
        if self.episodes_per_seed == 1:
            return 1.0
        return self._shared_errors.weights if self.shared_error_weight == "auto" else self.shared_error_weight

    def _observe_errors(self, errors: np.ndarray) -> None:
        if self.episodes_per_seed > 1 and self.shared_error_weight == "auto":
            self._shared_errors.update(errors, int(self.episodes_per_seed))
            self.logger.record("train/shared_error_weight", self._shared_errors.weights[-1])

    def _start_from_teacher(self) -> None:
        super()._start_from_teacher()
        self.temperatures.log_values.data.fill_(math.log(PRETRAINED_TEMPERATURE))

    def _optimizers(self) -> tuple[th.optim.Optimizer, ...]:
        return *super()._optimizers(), self.temperatures.optimizer

    def _make_actor(self, n: int) -> "SacActor":
        from sb3_hybrid.fast.off_policy_actor import SacActor

        return SacActor(self.policy, n)

    def _autograd_backend(self) -> SacBackend:
        return SacBackend(self.policy, self._source, self.temperatures)

    def _compiled_backend(self, batch_size: int, n_envs: int) -> Backend:
        from sb3_hybrid.fast.sac import CompiledSac

        return CompiledSac(self.policy, self._source, self.temperatures, batch_size, n_envs)

    def _settings(self) -> SacSettings:
        return SacSettings(
            **vars(super()._settings()),
            entropy_in_target=self.entropy_in_target,
            exact_target=self.exact_target,
            deterministic_target=self.deterministic_target,
            unplayed_option_weight=float(self.unplayed_option_weight),
            bounds_coef=float(self.bounds_coef),
            target_entropies=(self._target("target_entropy_discrete"), self._target("target_entropy_continuous")),
            progress_remaining=self._current_progress_remaining,
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_average"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "temperatures", "temperatures.optimizer"], []
