"""What all of our algorithms share: the preset, normalisation, limits on cost and the diagnosis."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule

from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.algorithms import trials
from sb3_hybrid.algorithms.clock import Clock
from sb3_hybrid.algorithms.cost_limits import ON_POLICY_GAINS, Multipliers, check_cost_limits
from sb3_hybrid.algorithms.diagnosis import Diagnosis, RunSummary, far_below
from sb3_hybrid.algorithms.episode_length import EpisodeLength
from sb3_hybrid.algorithms.native_env import EnvArgument, NativeEnvAlgorithm
from sb3_hybrid.algorithms.preset import Preset, Recipe, Run, default_of
from sb3_hybrid.fast import support
from sb3_hybrid.fast.binding import Binding
from sb3_hybrid.fast.devices import choose_device
from sb3_hybrid.files import formats, legacy
from sb3_hybrid.policies.normalizer import measured_spaces
from sb3_hybrid.stepping.making import Workers
from sb3_hybrid.stepping.stepper import can_reset_early
from sb3_hybrid.utils.glitches import GlitchGuard
from sb3_hybrid.utils.schedules import value_at
from sb3_hybrid.utils.settings import check_ranges

# One policy class serves every kind of observation
STOCK_POLICY_NAMES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
POLICY_NAMES = ("HybridPolicy", *STOCK_POLICY_NAMES)
# A pretrained actor's rate rises from 0 over this share of a run, while the critic learns its values
PRETRAINED_RAMP = 0.2
# A lone reward that is this many times as large as any other is far beyond any real jackpot
REWARD_GLITCH = 1e6


class HybridAlgorithm(NativeEnvAlgorithm):
    """Listed before an SB3 algorithm. The subclass gives ``policy_aliases`` a ``"HybridPolicy"`` entry."""

    #: The preset, if the algorithm has one. Its constructor is then decorated with ``takes_preset``.
    recipe: ClassVar[Recipe | None] = None
    #: The most copies of an env that the preset makes, from an id or a callable.
    preset_n_envs: ClassVar[int]
    #: The methods that the engine stands in for, as they are defined here. A subclass that changes one gets autograd.
    _engine_methods: ClassVar[dict[str, Any]] = {}
    #: The setting that keeps options in use, for the diagnosis.
    _exploration_hint: ClassVar[str]
    _cost_gains: ClassVar[tuple[float, float]] = ON_POLICY_GAINS
    _cost_warm_up: ClassVar[float] = 0.0

    # These are also the values for a model that was saved without them
    preset: str | None = None
    normalize = False
    bootstrap_time_outs: bool | str = True
    cost_limits: dict[str, float] | None = None
    trial_share: float | None = None
    #: By observation key, the lowest and the highest values met in training. Unknown behind a ``VecNormalize``.
    observation_range: dict[str, tuple[np.ndarray, np.ndarray]] | None = None
    trained_with_vec_normalize = False
    format_version = 1
    _multipliers: Multipliers | None = None
    _summary: RunSummary | None = None
    #: What this run may spend on trials, and the weights that it must improve on.
    _trial_steps = 0.0
    _weights_before: trials.Weights | None = None
    _pretrained = _warned_of_autograd = False

    def __init__(self, policy: Any, env: EnvArgument, n_envs: int | None, n_workers: Workers, **kwargs: Any):
        check_ranges(vars(self) | kwargs)
        self._preset: Preset = getattr(self, "_preset", Preset())
        self._diagnosis, self._clock, self._episode_length = Diagnosis(), Clock(), EpisodeLength()
        self._reward_guard = GlitchGuard(REWARD_GLITCH, trusts_first=True)
        #: The settings that are ``"auto"``, with the numbers that they were last given.
        self._auto: dict[str, float] = {}
        for name in ("gamma", "gae_lambda", "n_steps"):
            if kwargs.get(name) == "auto" and name not in self._auto_values():
                raise TypeError(f'{name} is "auto", which {type(self).__name__} does not take. Give a number.')
        self._requested_device = kwargs["device"]
        kwargs["device"] = "cpu" if self._requested_device == "auto" else self._requested_device
        super().__init__("HybridPolicy" if policy in STOCK_POLICY_NAMES else policy, env, n_envs, n_workers, **kwargs)

    def _add_preset(self, given: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments, with the preset's for those that were left out."""
        assert self.recipe is not None
        if given["preset"] != "auto":
            raise ValueError(f'preset is {given["preset"]!r}. Use "auto", or leave it out for SB3\'s defaults.')
        check_ranges(given)  # before the envs are built
        env, self._preset = self._make_preset_envs(given, self.preset_n_envs), Preset()
        return self._preset.start(self.recipe, env, given) | {"env": env, "n_envs": env.num_envs, "n_workers": 1}

    def _setup_model(self) -> None:
        self._resolve_settings()
        if not isinstance(self.normalize, bool | np.bool_):
            raise TypeError(f"normalize is {self.normalize!r}. Give True or False.")
        self._set_up_multipliers()
        if self.normalize:
            self.policy_kwargs = {**self.policy_kwargs, "normalize_observations": True}
        self._choose_device()
        self._note_env_form()
        super()._setup_model()  # type: ignore[safe-super]
        self._acting, self._training = Binding(), Binding()
        self._clock.forget()
        self._measured = measured_spaces(self.observation_space, self.policy.normalize_images)

    def _resolve_settings(self) -> None:
        """Bring a loaded model up to date, and give each ``"auto"`` setting its number."""
        formats.MODEL.check(self.format_version)
        self.format_version = formats.MODEL.version
        legacy.upgrade(self)
        # An argument of load() overrides the preset, as one of the constructor does
        given = vars(self).pop("_given_to_load", ())
        displaced = set() if self.recipe is None else self._preset.give_way(self.recipe, given)
        vars(self).update({name: default_of(type(self), name) for name in displaced})
        self._auto = {name: value for name, value in self._auto.items() if name not in {*given, *displaced}}
        self._update_auto_settings()

    def set_env(self, *args: Any, **kwargs: Any) -> None:
        super().set_env(*args, **kwargs)
        self._clock.forget()

    def _auto_values(self) -> dict[str, float]:
        """What each setting that may be ``"auto"`` now stands for."""
        return {}

    def _settings_as_given(self) -> dict[str, Any]:
        """An ``"auto"`` setting holds a number, since SB3 reads it. One that the user changes stays changed."""
        return vars(self) | {name: "auto" for name, value in self._auto.items() if getattr(self, name) == value}

    def _update_auto_settings(self) -> None:
        given = self._settings_as_given()
        self._auto = {name: value for name, value in self._auto_values().items() if given[name] == "auto"}
        vars(self).update(self._auto)

    def _left_to_preset(self) -> list[str]:
        return [] if self.recipe is None else self._preset.decides(self.recipe, self._settings_as_given())

    def _fit_preset(self, recipe: Recipe, budget: int, counted: int) -> None:
        """:param counted: The steps so far that the run's progress counts."""
        is_resumed = self._preset.run is not None and counted and counted + budget == self._total_timesteps
        if not is_resumed:
            self._preset.run = Run(budget, self._steps_before + self.num_timesteps, counted, self._pretrained)
        settings = self._preset.fit(recipe, self.action_space.layout, self.n_envs, self._settings_as_given())
        vars(self).update(settings)
        if "learning_rate" in settings:
            self._setup_lr_schedule()
        if self.verbose >= 1:
            print(self._preset.describe(self.n_envs, self.policy_kwargs))

    def _choose_device(self) -> None:
        def needs_torch() -> bool:
            if self._own_unsupported_reason():
                return True
            policy = self.policy_class(self.observation_space, self.action_space, lambda _: 0.0, **self.policy_kwargs)
            optimizers: list[Any] = [
                module.optimizer for module in policy.modules() if getattr(module, "optimizer", None)
            ]
            return support.unsupported_reason(policy, optimizers) is not None

        normalizes = self.policy_kwargs.get("normalize_observations", False)
        announced, self.device = self.device, choose_device(self._requested_device, needs_torch, normalizes)
        if self.verbose >= 1 and self.device != announced:
            print(f"Moving to the {self.device} device")

    def _set_up_multipliers(self) -> None:
        self.cost_limits = check_cost_limits(self.cost_limits)
        if self.cost_limits is None:
            self._multipliers = None
        elif self._multipliers is None or self._multipliers.keys != list(self.cost_limits):
            self._multipliers = Multipliers(list(self.cost_limits), self._cost_gains)

    @property
    def cost_multipliers(self) -> dict[str, float]:
        """What a unit of each cost in ``cost_limits`` now takes off the reward."""
        multipliers = self._multipliers
        return {} if multipliers is None else dict(zip(multipliers.keys, multipliers.values.tolist(), strict=True))

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.recipe is not None and self._preset.settings is not None:
            self._fit_preset(self.recipe, int(total_timesteps), 0 if reset_num_timesteps else self.num_timesteps)
        self._update_auto_settings()
        check_ranges(vars(self))
        self._warn_of_autograd()
        resets_envs = self._resets_envs(reset_num_timesteps)
        total, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self._update_current_progress_remaining(self.num_timesteps, total)
        self.trained_with_vec_normalize = self._vec_normalize_env is not None
        self._open_trials(total_timesteps)
        if self.policy.normalizer is not None and not self.policy.normalizer.count:
            self._update_statistics(self._last_obs)
        self._set_up_multipliers()
        if self._multipliers is not None and (resets_envs or not self._multipliers.is_running):
            self._multipliers.start_run(self.n_envs, self.num_timesteps)
        self._summary = RunSummary(self.action_space.layout) if self.verbose >= 1 else None
        if self.verbose >= 1:
            print(f"Update path: {self.update_path}")
        return total, callback

    def _open_trials(self, budget: int) -> None:
        assert self.env is not None
        share = self.trial_share
        if share is None:
            share = trials.USUAL_SHARE if self.cost_limits or self._pretrained else 0.0
        self._trial_steps = share * budget if share and can_reset_early(self.env) else 0.0
        if self._trial_steps and self._pretrained and self._weights_before is None:  # else a run is being resumed
            self._weights_before = {name: each.cpu() for name, each in trials.snapshot(self.policy).items()}
        if self._trial_steps and self.trial_share and self._is_untrained():
            trials.measure_features(self._play_trial, self.policy, self.n_envs)
            self._choose_start(self._trial_steps / 2)

    def _is_untrained(self) -> bool:
        """A model with no steps of its own may have been given another's weights, as by ``set_parameters``."""
        normalizer = self.policy.normalizer
        has_statistics = normalizer is not None and normalizer.count.item() > self.n_envs  # more than a reset's
        has_weights = self._pretrained or has_statistics or self._optimizers()[0].state
        return not (self._steps_before or self.num_timesteps or has_weights)

    def _choose_start(self, budget: float) -> None:
        """Find out, in about this many steps of trials, where a new policy's parameters should start."""

    def _lower_costs(self, prices: np.ndarray) -> None:
        """Change the actor so that it costs less at these prices, by learning from the steps that are stored."""

    def _judge_policy(self) -> None:
        """After the last update: see that deterministic play keeps its limits, and is no worse than it should be."""
        n_episodes, self._trial_steps = self._trial_steps / max(self._episode_length.steps, 1), 0.0
        before, self._weights_before = self._weights_before, None
        # Limits and a clone are promises, which are worth more than their share where a round of episodes is long
        allowance = 4 if self.cost_limits or before is not None else 1
        if allowance * n_episodes < max(self.n_envs, trials.FEWEST_EPISODES):
            return
        limits, length = self.cost_limits or {}, self._episode_length.steps
        act = partial(self._predict_flat, deterministic=True)
        judge = trials.Judge(self._play_trial, self.policy, act, limits, self.n_envs, n_episodes, length)
        if self._multipliers is not None:
            judge.meet_limits(self._lower_costs, self._multipliers.values > 0)
        if before is not None:
            judge.keep_the_better(before)
        elif not limits and not far_below(self._diagnosis.first_returns, judge.returns):
            judge.check_against_random_play(self._reward_guard.largest.item())
        if self._multipliers is not None:
            self._multipliers.note_trial(judge.costs)
        self.logger.record("trial/return", judge.returns.mean())

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        if dones is not None and self._multipliers is not None:
            self._multipliers.observe(infos, dones)
        if dones is not None and self._summary is not None:
            self._summary.add_episodes(infos, dones)
        if not self._pretrained:
            self._diagnosis.note_first(self.ep_info_buffer)

    @property
    def _bootstraps_time_outs(self) -> bool:
        """Whether a truncated episode would have gone on."""
        return not self._clock.is_shown if self.bootstrap_time_outs == "auto" else bool(self.bootstrap_time_outs)

    @property
    def _seeks_clock(self) -> bool:
        return self.bootstrap_time_outs == "auto" and not self._clock.is_ruled_out

    def _seek_clock(self, before: Any, after: Any, dones: np.ndarray, time_outs: Mapping[int, Any]) -> None:
        self._clock.update(before, after, dones, time_outs)
        self.logger.record("train/bootstraps_time_outs", int(self._bootstraps_time_outs))

    def _penalties(self, rewards: np.ndarray) -> np.ndarray | float:
        """Adjust the multipliers to the steps since the last call, which had these rewards, and price their costs."""
        if self._multipliers is None or self.cost_limits is None:
            return 0.0
        self._last_costs = costs = self._multipliers.adjust(
            self.cost_limits, rewards, self.num_timesteps, self._total_timesteps, self._cost_warm_up
        )
        self._multipliers.log(self.logger)
        return costs @ self._multipliers.values

    def _limit_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """With ``normalize=True``, take in a batch of rewards and return it without a glitch."""
        if not self.normalize:
            return rewards
        limited = self._reward_guard(rewards.reshape(-1, 1)).reshape(rewards.shape)
        if (limited != rewards).any():
            warnings.warn(
                f"A reward of {rewards[limited != rewards][0]:.3g} is over {REWARD_GLITCH:,.0f} times as large as any "
                f"other, so it was taken for a glitch, and counts as {limited[limited != rewards][0]:.3g}. Check the "
                "env. Should such rewards keep coming, they will count in full.",
                stacklevel=2,
            )
        return limited

    def _end_learn(self) -> None:
        """Say what the run showed."""
        if self._current_progress_remaining == 0:
            self._judge_policy()
        if self._multipliers is not None and self.cost_limits is not None:
            self._multipliers.end_run(self.cost_limits)
        if not self.cost_limits:
            self._diagnosis.check_training(self.ep_info_buffer)
        if self._summary is not None:
            hint = 'preset="auto"' if self.preset is None and self.recipe is not None else None
            for line in self._summary.findings(list(self.ep_success_buffer or ()), self._exploration_hint, hint):
                print(line)

    def _compare_with_training(self, returns: list[float]) -> None:
        """``evaluate`` calls this with the returns of deterministic play."""
        self._diagnosis.check_deterministic(self.ep_info_buffer, returns)

    def _start_from_teacher(self) -> None:
        """Explore gently from now on, since the policy is worth keeping."""
        self._pretrained, self._weights_before = True, None

    def _actor_rate_share(self) -> float:
        return min((1 - self._current_progress_remaining) / PRETRAINED_RAMP, 1.0) if self._pretrained else 1.0

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot the end of training
        self._current_progress_remaining = max(1 - num_timesteps / max(total_timesteps, 1), 0.0)

    def _scheduled(self, setting: float | Schedule) -> float:
        return value_at(setting, self._current_progress_remaining)

    def _update_statistics(self, observations: Any) -> None:
        """Add a batch of training observations to the running statistics and to ``observation_range``."""
        if self.policy.normalizer is not None:
            self.policy.normalizer.update(observations)
        if self._vec_normalize_env is not None:
            self.observation_range = None
            return
        parts = observations if isinstance(observations, dict) else {OBSERVATION_KEY: observations}
        known, self.observation_range = self.observation_range or {}, {}
        for key in self._measured:
            values = np.concatenate([parts[key], known[key]]) if key in known else parts[key]
            self.observation_range[key] = values.min(0), values.max(0)

    @property
    def update_path(self) -> str:
        """``"fast"`` for the compiled engine, or ``"autograd: "`` and the reason. It follows changes to the model."""
        reason = self._unsupported_reason()
        return "fast" if reason is None else f"autograd: {reason.text}"

    def _unsupported_reason(self) -> support.Reason | None:
        """Why the engine cannot train this model, or None."""
        return self._own_unsupported_reason() or self._training.check(self.policy, *self._optimizers())

    def _own_unsupported_reason(self) -> support.Reason | None:
        """The same, whatever its policy."""
        if self.force_autograd:
            return support.Reason("force_autograd=True")
        name = support.replaced_method(self, self._engine_methods)
        return support.Reason(f"{name} is overridden") if name else None

    def _warn_of_autograd(self) -> None:
        if (reason := self._unsupported_reason()) and reason.fix and not self._warned_of_autograd:
            self._warned_of_autograd = True
            warnings.warn(
                f"This model trains on autograd, which is several times slower than the compiled engine, because "
                f"{reason.text}. {reason.fix} Or pass force_autograd=True, to keep it as it is without this warning.",
                stacklevel=2,
            )

    def _diverged(self) -> ValueError:
        """The error for a gradient that is not finite. The update that found it has changed nothing."""
        return ValueError(
            f"Training stopped at step {self.num_timesteps:,}, because a gradient is NaN or infinite. The weights are "
            "intact. Observations or rewards may be too large: pass normalize=True, or lower the learning rate."
        )

    @abstractmethod
    def _optimizers(self) -> tuple[th.optim.Optimizer, ...]:
        """Those that train the policy."""

    def _excluded_save_params(self) -> list[str]:
        of_a_run = "_summary", "_last_costs", "_trial_steps", "_warned_of_autograd"
        return [*super()._excluded_save_params(), "_training", "_measured", "_requested_device", *of_a_run]
