"""What all of our algorithms share: normalisation, the way to the engine, and loading."""

import io
import pathlib
import threading
import warnings
import zipfile
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.algorithms.clock import Clock
from sb3_hybrid.algorithms.cost_limits import ON_POLICY_GAINS, Multipliers, check_cost_limits
from sb3_hybrid.algorithms.diagnosis import FIRST_EPISODES, RunSummary, worse_than_at_first, worse_when_deterministic
from sb3_hybrid.algorithms.glitches import RewardRange
from sb3_hybrid.algorithms.learned import Learned
from sb3_hybrid.algorithms.native_env import NativeEnvMixin
from sb3_hybrid.fast import support
from sb3_hybrid.fast.binding import Binding
from sb3_hybrid.fast.devices import choose_device
from sb3_hybrid.files import formats
from sb3_hybrid.policies.base import ConstrainedPolicy
from sb3_hybrid.policies.normalizer import measured_spaces
from sb3_hybrid.stepping.cores import IdleCoreWatch
from sb3_hybrid.stepping.making import Copies, EnvSource, Workers, is_recipe, make_envs
from sb3_hybrid.stepping.seeds import training_seed
from sb3_hybrid.stepping.stepper import Stepper
from sb3_hybrid.utils.schedules import value_at
from sb3_hybrid.utils.settings import check_ranges

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="HybridAlgorithm")
EnvArgument = EnvSource | None

# One policy class serves every kind of observation
STOCK_POLICY_NAMES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
POLICY_NAMES = ("HybridPolicy", *STOCK_POLICY_NAMES)
# For a larger batch, torch's overhead no longer counts
MAX_ENGINE_BATCH = 1024
# The engine has one workspace for each batch size, which threads must take in turns
_PREDICTING = threading.Lock()
# A pretrained actor's rate rises from 0 over this share of a run, while the critic learns its values
PRETRAINED_RAMP = 0.2


class HybridAlgorithm(NativeEnvMixin, Learned):
    """Mixin, listed before an SB3 algorithm. The subclass gives ``policy_aliases`` a ``"HybridPolicy"`` entry."""

    policy: ConstrainedPolicy
    #: The methods that the engine stands in for, as they are defined here. A subclass that changes one gets autograd.
    _engine_methods: ClassVar[dict[str, Any]] = {}

    # These are also the values for a model that was saved without them
    preset: str | None = None
    normalize = False
    force_autograd = False
    bootstrap_time_outs: bool | str = True
    cost_limits: dict[str, float] | None = None
    #: By observation key, the lowest and the highest values met in training. Unknown behind a ``VecNormalize``.
    observation_range: dict[str, tuple[np.ndarray, np.ndarray]] | None = None
    trained_with_vec_normalize = False
    format_version = 1
    _multipliers: Multipliers | None = None
    _pretrained = _own_streams = False
    _warned_of_autograd = False
    _summary: RunSummary | None = None
    _stepper: Stepper | None = None
    #: How to make more envs, if the model was given a way.
    _copies: Copies | None = None
    _reward_range: RewardRange | None = None
    #: The steps of earlier runs that ``num_timesteps`` no longer counts.
    _steps_before = 0
    _first_returns: tuple[float, ...] = ()
    _idle_cores: IdleCoreWatch | None = None
    #: The setting that keeps options in use, for the diagnosis.
    _keeps_options: ClassVar[str]
    #: The settings that may be ``"auto"`` to follow the horizon.
    _follows_horizon: ClassVar[tuple[str, ...]] = ()
    _cost_gains: ClassVar[tuple[float, float]] = ON_POLICY_GAINS
    _cost_warm_up: ClassVar[float] = 0.0

    def __init__(self, policy: Any, env: EnvArgument, n_envs: int | None, n_workers: Workers, **kwargs: Any):
        check_ranges(vars(self) | kwargs)
        for name in ("gamma", "gae_lambda", "n_steps"):
            if kwargs.get(name) == "auto" and name not in self._follows_horizon:
                raise TypeError(f'{name} is "auto", which {type(self).__name__} does not take. Give a number.')
        self._requested_device = kwargs["device"]
        kwargs["device"] = "cpu" if self._requested_device == "auto" else self._requested_device
        self._own_streams = n_envs is not None
        self._copies = self._copies or Copies.of(env)
        env = None if env is None else make_envs(self._copies if is_recipe(env) else env, n_envs, n_workers)
        super().__init__("HybridPolicy" if policy in STOCK_POLICY_NAMES else policy, env, **kwargs)

    def _setup_model(self) -> None:
        formats.MODEL.check(self.format_version)
        self.format_version = formats.MODEL.version
        if not isinstance(self.normalize, bool | np.bool_):
            raise TypeError(f"normalize is {self.normalize!r}. Give True or False.")
        self._set_up_multipliers()
        if self.normalize:
            self._reward_range = self._reward_range or RewardRange()
            self.policy_kwargs = {**self.policy_kwargs, "normalize_observations": True}
        self._choose_device()
        super()._setup_model()
        self._acting, self._training, self._clock = Binding(), Binding(), Clock()
        self._measured = measured_spaces(self.observation_space, self.policy.normalize_images)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._seed_envs(seed)

    def _seed_envs(self, seed: int | None) -> None:
        if seed is not None and self.env is not None and self._own_streams:
            self.env.seed(training_seed(seed))  # SB3's seed + i gives runs 0 and 1 all but one env alike

    def set_env(self, env: EnvSource, force_reset: bool = True, n_workers: Workers = 1) -> None:
        """Train on ``env`` from now on. Of an id or a callable, as many copies are made as the model has had."""
        copies = Copies.of(env)
        super().set_env(make_envs(copies or env, self.n_envs if copies else None, n_workers), force_reset)
        self._copies, self._clock = copies, Clock()

    def _choose_device(self) -> None:
        def needs_torch() -> bool:
            if self._own_obstacle():
                return True
            policy = self.policy_class(self.observation_space, self.action_space, lambda _: 0.0, **self.policy_kwargs)
            optimizers = [module.optimizer for module in policy.modules() if getattr(module, "optimizer", None)]
            return support.obstacle(policy, optimizers) is not None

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
        check_ranges(vars(self))
        self._warn_of_autograd()
        self._steps_before += self.num_timesteps * reset_num_timesteps
        resets_envs = reset_num_timesteps or self._last_obs is None
        self._set_up_stepper(resets_envs)
        env, self.env = self.env, self._stepper  # so that SB3's reset takes the planned seeds
        try:
            total, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        finally:
            self.env = env
        callback = self._init_callback(callback, progress_bar)
        self._update_current_progress_remaining(self.num_timesteps, total)
        self.trained_with_vec_normalize = self._vec_normalize_env is not None
        if self.policy.normalizer is not None and not self.policy.normalizer.count:
            self._take_in(self._last_obs)
        self._set_up_multipliers()
        if self._multipliers is not None and (resets_envs or not self._multipliers.is_running):
            self._multipliers.start_run(self.n_envs, self.num_timesteps)
        self._summary = RunSummary(self.action_space.layout) if self.verbose >= 1 else None
        if self.verbose >= 1:
            print(f"Update path: {self.update_path}")
        return total, callback

    def _set_up_stepper(self, resets_envs: bool) -> None:
        assert self.env is not None
        decodes = (
            self._obstacle() is None and not self.policy.spaces.constraints and not self.action_space.layout.totals
        )
        goes_on = self._stepper if self._stepper and self._stepper.venv is self.env and not resets_envs else None
        decode = self._make_decoder(self.n_envs) if decodes else None
        self._stepper = Stepper(self.env, decode, goes_on.episodes if goes_on else None)
        self._plan_episodes(self._stepper, resets_envs)
        self._idle_cores = IdleCoreWatch(self._stepper)

    def _plan_episodes(self, stepper: Stepper, resets_envs: bool) -> None:
        """Give the stepper a plan, if episodes need one. Each ``learn`` calls this, before it resets the envs."""

    def _stepped(self, env: VecEnv) -> VecEnv:
        """What to step in place of ``env``, for one rollout."""
        if self._idle_cores is not None:
            self._idle_cores.check()
        return self._stepper if self._stepper is not None and self._stepper.venv is env else env

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> Any:
        return super().collect_rollouts(self._stepped(env), *args, **kwargs)  # type: ignore[misc]

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        if dones is not None and self._multipliers is not None:
            self._multipliers.observe(infos, dones)
        if dones is not None and self._summary is not None:
            self._summary.add_episodes(infos, dones)
        if dones is not None and self.bootstrap_time_outs is not True:
            self._end_at_time_outs([infos[index] for index in dones.nonzero()[0].tolist()])
        if len(self._first_returns) < FIRST_EPISODES and self.ep_info_buffer and not self._pretrained:
            self._first_returns = self._last_returns()[:FIRST_EPISODES]

    def _end_at_time_outs(self, last_infos: list[dict[str, Any]]) -> None:
        """Unmark the time-outs that count as true ends. Callbacks have seen them, and buffers have yet to."""
        for info in last_infos:
            if info.get("TimeLimit.truncated") and (final := info.get("terminal_observation")) is not None:
                is_auto = self.bootstrap_time_outs == "auto"
                info["TimeLimit.truncated"] = (
                    not self._clock.is_shown_by(final) if is_auto else self.bootstrap_time_outs
                )

    def _penalties(self, rewards: np.ndarray) -> np.ndarray | float:
        """Adjust the multipliers to the steps since the last call, which had these rewards, and price their costs."""
        if self._multipliers is None or self.cost_limits is None:
            return 0.0
        costs = self._multipliers.adjust(
            self.cost_limits, rewards, self.num_timesteps, self._total_timesteps, self._cost_warm_up
        )
        self._multipliers.log(self.logger)
        return costs @ self._multipliers.values

    def _limit_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """With ``normalize=True``, take in a batch of rewards and return it without a glitch."""
        return rewards if self._reward_range is None else self._reward_range.limit(rewards)

    def _end_learn(self) -> None:
        """Say what the run showed."""
        if self._multipliers is not None and self.cost_limits is not None:
            self._multipliers.end_run(self.cost_limits)
        if not self.cost_limits and (message := worse_than_at_first(self._first_returns, self._last_returns())):
            warnings.warn(message, stacklevel=3)
        if self._summary is not None:
            hint = 'preset="auto"' if self.preset is None and hasattr(self, "preset_n_envs") else None
            for line in self._summary.findings(list(self.ep_success_buffer or ()), self._keeps_options, hint):
                print(line)

    def _last_returns(self) -> tuple[float, ...]:
        return tuple(float(episode["r"]) for episode in self.ep_info_buffer or ())

    def _compare_with_training(self, returns: list[float]) -> None:
        """``evaluate`` calls this with the returns of deterministic play."""
        if message := worse_when_deterministic(self._first_returns, self._last_returns(), returns):
            warnings.warn(message, stacklevel=3)

    def _start_from_teacher(self) -> None:
        """Explore gently from now on, since the policy is worth keeping."""
        self._pretrained = True

    def _actor_rate_share(self) -> float:
        return min((1 - self._current_progress_remaining) / PRETRAINED_RAMP, 1.0) if self._pretrained else 1.0

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot the end of training
        self._current_progress_remaining = max(1 - num_timesteps / max(total_timesteps, 1), 0.0)

    def _scheduled(self, setting: float | Schedule) -> float:
        return value_at(setting, self._current_progress_remaining)

    def _take_in(self, observations: Any) -> None:
        """Add a batch of training observations to the running statistics and to ``observation_range``."""
        self._clock.take_in(observations)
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
        reason = self._obstacle()
        return "fast" if reason is None else f"autograd: {reason}"

    def _obstacle(self) -> str | None:
        return self._own_obstacle() or self._training.check(self.policy, *self._optimizers())

    def _own_obstacle(self) -> str | None:
        """Why this algorithm needs autograd whatever its policy, or None."""
        if self.force_autograd:
            return "force_autograd=True"
        name = support.replaced_method(self, self._engine_methods)
        return name and f"{name} is overridden"

    def _warn_of_autograd(self) -> None:
        if isinstance(reason := self._obstacle(), support.Mendable) and not self._warned_of_autograd:
            self._warned_of_autograd = True
            warnings.warn(
                f"This model trains on autograd, which is several times slower than the compiled engine, because "
                f"{reason}. {reason.fix} Or pass force_autograd=True, to keep it as it is without this warning.",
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

    @abstractmethod
    def _make_actor(self, n: int) -> Any:
        """The engine's twin of the policy, for ``n`` observations at a time."""

    def _predict_flat(self, observation: Any, deterministic: bool) -> np.ndarray:
        with _PREDICTING:
            n = None if self.force_autograd else _batch_size(observation, self.observation_space)
            if n is not None and n <= MAX_ENGINE_BATCH and self._acting.check(self.policy) is None:
                actor = self._acting.twin(self._make_actor, n or 1)
                if not deterministic:
                    actor.reseed()
                actor.act(observation, deterministic)
                return (actor.draws.clipped if n else actor.draws.clipped[0]).copy()
        return super()._predict_flat(observation, deterministic)

    def _to_native(self, flat: np.ndarray, observation: Any) -> Any:
        with _PREDICTING:
            if self._acting.is_bound and not self.policy.spaces.constraints and not self.action_space.layout.totals:
                actions = self._acting.twin(self._make_decoder, 1 if flat.ndim == 1 else len(flat))(flat)
                if flat.ndim == 1:
                    return actions[0]
                return actions if self.action_space.native_space.shape is None else np.array(actions)
        return super()._to_native(flat, observation)

    def _make_decoder(self, n: int) -> Any:
        from sb3_hybrid.fast.decoding import Decoder

        return Decoder(self.action_space, n)

    def _excluded_save_params(self) -> list[str]:
        of_a_run = "_summary", "_stepper", "_copies", "_clock", "_idle_cores", "_warned_of_autograd"
        return [*super()._excluded_save_params(), "_acting", "_training", "_measured", "_requested_device", *of_a_run]

    @classmethod
    def load(
        cls: type[SelfAlgorithm],
        path: str | pathlib.Path | io.BufferedIOBase,
        env: EnvArgument = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        n_envs: int | None = None,
        n_workers: Workers = 1,
        **kwargs: Any,
    ) -> SelfAlgorithm:
        """
        Load a saved model, as SB3 does. An env with another action space is refused.

        :param env: An env, a VecEnv, an id or a callable. With entities, it may be of another size.
        :param n_envs: How many copies to make of an id or a callable. By default, as many as the model had.
        :param n_workers: How many processes step them, or ``"auto"``.
        """
        check_ranges(kwargs)
        kwargs["_requested_device"] = device  # the file is read on the CPU, since the choice depends on what it holds
        try:
            if env is not None:
                saved = load_from_zip_file(path, custom_objects=custom_objects, device="cpu")[0] or {}
                copies = Copies.of(env)
                if n_envs is None and copies is not None and copies.is_single:
                    n_envs = saved.get("n_envs")
                env = cls._wrap_env(make_envs(copies or env, n_envs, n_workers), saved.get("verbose", 0))
                custom_objects = (custom_objects or {}) | cls._spaces_for(saved, env)
                kwargs["_copies"] = copies
            return super().load(path, env, "cpu", custom_objects, print_system_info, force_reset, **kwargs)
        except ValueError as error:
            if not isinstance(error.__cause__, zipfile.BadZipFile):
                raise
            raise ValueError(
                f"{path} is not a whole zip file: it is truncated, damaged or not a model. "
                "Copy or download it again, or load an earlier checkpoint."
            ) from error


def _batch_size(observation: Any, space: Any) -> int | None:
    """How many observations a batch holds, or 0 for a single one. None leaves an unusual form to SB3."""
    if isinstance(space, spaces.Dict):
        if not isinstance(observation, dict) or observation.keys() != space.spaces.keys():
            return None
        size, *others = {_batch_size(observation[key], part) for key, part in space.spaces.items()}
        return None if others else size
    if type(observation) is not np.ndarray and not isinstance(observation, np.generic):
        return None
    if observation.shape == space.shape:
        return 0
    return (np.size(observation, 0) or None) if observation.ndim and observation.shape[1:] == space.shape else None
