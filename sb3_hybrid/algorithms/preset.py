"""``preset="auto"``: filling in the settings that the user left out, and fitting them to the envs and the budget."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.algorithms.horizon import Horizon
from sb3_hybrid.stepping.making import Copies, Workers, make_envs
from sb3_hybrid.utils.settings import check_ranges

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# The budget to assume until learn() tells
USUAL_BUDGET = 1_000_000
# How long copies of an env may take to build: in the constructor, and before a run, by its budget
QUICK_BUILD_SECONDS, LONGEST_BUILD_SECONDS, STEPS_FOR_A_SECOND_OF_BUILDING = 3.0, 10.0, 50_000


def takes_preset(constructor: Constructor) -> Constructor:
    """Give a constructor the preset's value for each argument that the caller left out, whatever its default."""
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        model = given.pop("self")
        constructor(model, **(given if given.get("preset") is None else model._add_preset(given)))

    return cast(Constructor, construct)


def _same(first: Any, second: Any) -> bool:
    # SB3's schedules have no ==, but print their arguments
    return bool(first == second) or repr(first) == repr(second)


class PresetMixin(HybridAlgorithm):
    """An algorithm with a preset. Its constructor is decorated with :func:`takes_preset`."""

    #: How many copies of an env the preset makes, from an id or a callable.
    preset_n_envs: ClassVar[int]
    #: For an argument, the preset's settings that it makes way for, beside the one of the same name.
    _preset_yields: ClassVar[dict[str, tuple[str, ...]]] = {}
    #: The settings that the preset still decides, with their values.
    _preset_settings: dict[str, Any] | None = None
    #: Until the first run: how to make more envs, and the ``n_workers`` that was asked for.
    _undecided: tuple[Copies, Workers] | None = None

    @staticmethod
    @abstractmethod
    def _recipe(n_envs: int, budget: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """The preset's arguments, beside those that the user has given."""

    @staticmethod
    @abstractmethod
    def _for_horizon(horizon: Horizon) -> dict[str, Any]:
        """Those of them that follow the horizon."""

    def _add_preset(self, given: dict[str, Any]) -> dict[str, Any]:
        if given["preset"] != "auto":
            raise ValueError(f'preset is {given["preset"]!r}. Use "auto", or leave it out for SB3\'s defaults.')
        check_ranges(given)  # before the envs are built
        env, n_envs, n_workers = given["env"], given.get("n_envs"), given.get("n_workers", 1)
        copies = Copies.of(env)
        if n_envs is None and copies is not None and copies.is_single:
            # The budget has the last word on their number, so workers wait for learn()
            self._undecided = copies, n_workers
            n_envs, n_workers = copies.affordable(self.preset_n_envs, QUICK_BUILD_SECONDS), 1
        env = env if env is None else make_envs(copies or env, n_envs, n_workers)
        given = given | {"n_envs": getattr(env, "num_envs", 1), "n_workers": 1}
        self._horizon = Horizon()
        recipe = self._recipe(getattr(env, "num_envs", 1), USUAL_BUDGET, given) | self._for_horizon(self._horizon)
        recipe["normalize"] = not isinstance(env, VecEnv) or unwrap_vec_normalize(env) is None
        policy_kwargs = recipe.pop("policy_kwargs") | (given.get("policy_kwargs") or {})
        overridden = {*given, *(name for argument in given for name in self._preset_yields.get(argument, ()))}
        self._preset_settings = {name: value for name, value in recipe.items() if name not in overridden}
        return self._preset_settings | given | {"env": env, "policy_kwargs": policy_kwargs}

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self._undecided is not None:
            self._decide_envs(total_timesteps)
        if self._preset_settings is not None:
            self._fit_preset(total_timesteps + (0 if reset_num_timesteps else self.num_timesteps))
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def set_env(self, *args: Any, **kwargs: Any) -> None:
        super().set_env(*args, **kwargs)
        self._undecided = None

    def _decide_envs(self, budget: int) -> None:
        """Before the first run, make as many copies as its budget calls for."""
        assert self._undecided is not None
        (copies, n_workers), self._undecided = self._undecided, None
        seconds = min(max(budget / STEPS_FOR_A_SECOND_OF_BUILDING, QUICK_BUILD_SECONDS), LONGEST_BUILD_SECONDS)
        n_workers = copies.n_workers(self.preset_n_envs, n_workers)
        n_envs = max(copies.affordable(self._n_envs_for(budget), seconds * n_workers), n_workers)
        n_envs = self.n_envs if self._holds_steps() else n_envs
        if (n_envs, n_workers) != (self.n_envs, 1):
            self.n_envs = n_envs
            self.set_env(copies.vectorize(n_envs, n_workers))
            self._fit_buffer()
            self._seed_envs(self.seed)

    @staticmethod
    @abstractmethod
    def _n_envs_for(budget: int) -> int:
        """How many envs the recipe wants, if they cost nothing to build."""

    def _holds_steps(self) -> bool:
        """Whether the model has stored steps of its present envs."""
        return False

    @abstractmethod
    def _fit_buffer(self) -> None:
        """Follow a change in the number of envs."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_undecided"]

    def _is_presets(self, name: str) -> bool:
        """Whether a setting is as the preset left it. The user may have changed it, in load() or on the model."""
        assert self._preset_settings is not None
        return name in self._preset_settings and _same(getattr(self, name, None), self._preset_settings[name])

    def _left_to_preset(self) -> list[str]:
        # Whether to normalise is settled once there are weights
        left = [name for name in self._preset_settings or () if name != "normalize" and self._is_presets(name)]
        return left + [name for name, overridden in self._preset_yields.items() if set(overridden) <= set(left)]

    def _adopt(self, settings: dict[str, Any]) -> None:
        """Take these values for the settings that the preset still decides."""
        assert self._preset_settings is not None
        for name, value in settings.items():
            if not self._is_presets(name):
                self._preset_settings.pop(name, None)
            elif not _same(value, self._preset_settings[name]):
                self._preset_settings[name] = value
                setattr(self, name, value)

    def _fit_preset(self, budget: int) -> None:
        assert self._preset_settings is not None
        given = {name: value for name, value in vars(self).items() if not self._is_presets(name)}
        self._adopt(self._recipe(self.n_envs, budget, given) | self._for_horizon(self._horizon))
        if self.verbose >= 1:
            print(f"The preset chose, for {self.n_envs} env(s) and {budget:,} steps:")
            for name, value in (self._preset_settings | {"policy_kwargs": self.policy_kwargs}).items():
                print(f"  {name}: {value}")

    def _fit_horizon(self, rewards: np.ndarray, episode_starts: np.ndarray) -> None:
        if self._preset_settings is not None:
            self._horizon.update(rewards, episode_starts)
            self._adopt(self._for_horizon(self._horizon))
            self.logger.record("train/horizon", self._horizon.steps)
