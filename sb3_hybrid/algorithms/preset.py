"""``preset="auto"``: filling in the arguments that the user left out, to suit the envs and the budget."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, cast

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule, TrainFreq
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.algorithms.horizon import HorizonMixin
from sb3_hybrid.stepping.making import Copies, Workers, make_envs
from sb3_hybrid.utils.schedules import LateSchedule
from sb3_hybrid.utils.settings import check_ranges

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# The budget to assume until learn() tells
USUAL_BUDGET = 1_000_000
# How long copies of an env may take to build: in the constructor, and before a run, by its budget
QUICK_BUILD_SECONDS, LONGEST_BUILD_SECONDS, STEPS_FOR_A_SECOND_OF_BUILDING = 3.0, 10.0, 50_000
# A teacher is worth this many steps of training, and leaves this share of the usual exploration
TEACHERS_STEPS, TAUGHT_EXPLORATION = 300_000, 0.05


@dataclass(frozen=True)
class Run:
    """
    What a recipe is for. Saved models refer to this class.

    :param budget: The steps of this call of ``learn``.
    :param trained: The steps that the model has had before.
    :param counted: Those of them that the run's progress counts, as with ``reset_num_timesteps=False``.
    :param taught: Whether the model has been pretrained.
    """

    budget: int
    trained: int = 0
    counted: int = 0
    taught: bool = False

    @property
    def novelty(self) -> float:
        """This run's share of all that the model has learned from. What is known already is not explored again."""
        return (self.budget + 1) / (self.budget + 1 + self.trained + TEACHERS_STEPS * self.taught)

    @property
    def exploration(self) -> float:
        return min(self.novelty, TAUGHT_EXPLORATION) if self.taught else self.novelty

    def linear(self, start: float, end: float, end_fraction: float = 1.0) -> Schedule:
        """A schedule over this call of ``learn``."""
        schedule = LinearSchedule(float(f"{start:.3g}"), float(f"{end:.3g}"), end_fraction)
        return (
            LateSchedule(schedule, self.budget / (self.budget + self.counted))
            if self.counted and self.budget
            else schedule
        )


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
    first = (
        first.frequency
        if isinstance(first, TrainFreq) and first.unit.value == "step" and isinstance(second, int)
        else first
    )
    # SB3's schedules have no ==, but print their arguments
    return bool(first == second) or repr(first) == repr(second)


def _as_code(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_as_code(each)}" for key, each in value.items()) + "}"
    return (
        f"{'nn.' * value.__module__.startswith('torch.nn')}{value.__name__}" if isinstance(value, type) else repr(value)
    )


class PresetMixin(HorizonMixin):
    """An algorithm with a preset. Its constructor is decorated with :func:`takes_preset`."""

    #: The most copies of an env that the preset makes, from an id or a callable.
    preset_n_envs: ClassVar[int]
    #: For an argument, the preset's settings that it makes way for, beside the one of the same name.
    _preset_yields: ClassVar[dict[str, tuple[str, ...]]] = {}
    #: The settings that the preset still decides, with their values.
    _preset_settings: dict[str, Any] | None = None
    _run: Run | None = None
    #: The ``n_workers`` that was asked for, while the preset has yet to settle the number of envs.
    _waiting_workers: Workers | None = None

    @staticmethod
    @abstractmethod
    def _recipe(layout: Layout, n_envs: int, run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
        """The preset's arguments, beside those that the user has given."""

    @staticmethod
    @abstractmethod
    def _n_envs_for(budget: int) -> int:
        """How many envs the recipe wants, if they cost nothing to build."""

    @abstractmethod
    def _fit_buffer(self) -> None:
        """Follow a change in the number of envs."""

    def _holds_steps(self) -> bool:
        """Whether the model has stored steps of its present envs."""
        return False

    def _add_preset(self, given: dict[str, Any]) -> dict[str, Any]:
        if given["preset"] != "auto":
            raise ValueError(f'preset is {given["preset"]!r}. Use "auto", or leave it out for SB3\'s defaults.')
        check_ranges(given)  # before the envs are built
        n_envs, n_workers = given.get("n_envs"), given.get("n_workers", 1)
        self._copies = copies = Copies.of(given["env"])
        if n_envs is None and copies is not None and copies.is_single:
            self._waiting_workers = n_workers  # the number of envs depends on the budget, so workers start in learn()
            n_envs, n_workers = copies.affordable(self.preset_n_envs, QUICK_BUILD_SECONDS), 1
        env = make_envs(copies or given["env"], n_envs, n_workers)
        env = self._wrap_env(env, given.get("verbose", 0), given.get("monitor_wrapper", True))
        recipe = self._recipe(env.action_space.layout, env.num_envs, Run(USUAL_BUDGET), given)  # type: ignore[attr-defined]
        recipe["normalize"] = unwrap_vec_normalize(env) is None
        policy_kwargs = recipe.pop("policy_kwargs") | (given.get("policy_kwargs") or {})
        overridden = {*given, *(name for argument in given for name in self._preset_yields.get(argument, ()))}
        self._preset_settings = {name: value for name, value in recipe.items() if name not in overridden}
        made = {"env": env, "n_envs": env.num_envs, "n_workers": 1, "policy_kwargs": policy_kwargs}
        return self._preset_settings | given | made

    def set_env(self, *args: Any, **kwargs: Any) -> None:
        super().set_env(*args, **kwargs)
        self._waiting_workers = None

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self._waiting_workers is not None:
            self._settle_envs(int(total_timesteps), self._waiting_workers)
        if self._preset_settings is not None:
            counted = 0 if reset_num_timesteps else self.num_timesteps
            is_resumed = self._run is not None and counted and counted + total_timesteps == self._total_timesteps
            if not is_resumed:
                self._run = Run(
                    int(total_timesteps), self._steps_before + self.num_timesteps, counted, self._pretrained
                )
            self._fit_preset()
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _settle_envs(self, budget: int, n_workers: Workers) -> None:
        """Before the first run, make as many copies as its budget calls for."""
        copies, self._waiting_workers = self._copies, None
        assert copies is not None
        seconds = min(max(budget / STEPS_FOR_A_SECOND_OF_BUILDING, QUICK_BUILD_SECONDS), LONGEST_BUILD_SECONDS)
        n_workers = copies.n_workers(self.preset_n_envs, n_workers)
        n_envs = max(copies.affordable(self._n_envs_for(budget), seconds * n_workers), n_workers)
        n_envs = self.n_envs if self._holds_steps() else n_envs
        if (n_envs, n_workers) != (self.n_envs, 1):
            self.n_envs = n_envs
            self.set_env(copies.vectorize(n_envs, n_workers))
            self._copies = copies
            self._fit_buffer()
            self._seed_envs(self.seed)

    def _is_presets(self, name: str) -> bool:
        """Whether a setting is as the preset left it. The user may have changed it, in load() or on the model."""
        assert self._preset_settings is not None
        return name in self._preset_settings and _same(self._as_given(name), self._preset_settings[name])

    def _left_to_preset(self) -> list[str]:
        # Whether to normalise is settled once there are weights
        left = [name for name in self._preset_settings or () if name != "normalize" and self._is_presets(name)]
        return left + [name for name, overridden in self._preset_yields.items() if set(overridden) <= set(left)]

    def _fit_preset(self) -> None:
        """Take the recipe's values for the settings that the preset still decides."""
        assert self._preset_settings is not None and self._run is not None
        given = {name: value for name, value in vars(self).items() if not self._is_presets(name)}
        recipe = self._recipe(self.action_space.layout, self.n_envs, self._run, given)
        self._preset_settings = {
            name: recipe.get(name, value) for name, value in self._preset_settings.items() if name not in given
        }
        vars(self).update(self._preset_settings)
        if "learning_rate" in self._preset_settings:
            self._setup_lr_schedule()
        if isinstance(self, OffPolicyAlgorithm):
            self._convert_train_freq()
        if self.verbose >= 1:
            print(f"The preset chose these arguments, for {self._run.budget:,} steps:")
            chosen = {"n_envs": self.n_envs, **self._preset_settings, "policy_kwargs": self.policy_kwargs}
            for name, value in chosen.items():
                print(f"  {name}={_as_code(value)},")

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_waiting_workers"]
