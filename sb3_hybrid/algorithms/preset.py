"""``preset="auto"``: filling in the arguments that the user left out, to suit the envs and the budget."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from stable_baselines3.common.type_aliases import Schedule, TrainFreq
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.utils.schedules import LateSchedule

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# The budget to assume until learn() tells
USUAL_BUDGET = 1_000_000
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


class Recipe(NamedTuple):
    """
    An algorithm's preset.

    :param arguments: Gives its arguments, from the layout, the number of envs, the run and the user's arguments.
    :param n_envs_for: How many envs it wants for a budget.
    :param yields: For an argument, the settings that make way for it, beside the one of the same name.
    """

    arguments: Callable[[Layout, int, Run, Mapping[str, Any]], dict[str, Any]]
    n_envs_for: Callable[[int], int]
    yields: Mapping[str, tuple[str, ...]]

    def overridden_by(self, given: Collection[str]) -> set[str]:
        """The settings that it does not decide once these arguments are given."""
        return {*given, *(name for argument in given for name in self.yields.get(argument, ()))}


def takes_preset(constructor: Constructor) -> Constructor:
    """Give a constructor the preset's value for each argument that the caller left out, whatever its default."""
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        model = given.pop("self")
        constructor(model, **(given if given.get("preset") is None else model._add_preset(given)))

    return cast(Constructor, construct)


def default_of(algorithm: type, name: str) -> Any:
    """An argument's default. A subclass may pass its arguments on without naming them."""
    signatures = (inspect.signature(vars(kind)["__init__"]) for kind in algorithm.__mro__ if "__init__" in vars(kind))
    return next(each.parameters[name].default for each in signatures if name in each.parameters)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, TrainFreq) and first.unit.value == "step" and isinstance(second, int):
        first = first.frequency
    # SB3's schedules have no ==, but print their arguments
    return bool(first == second) or repr(first) == repr(second)


def _as_code(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_as_code(each)}" for key, each in value.items()) + "}"
    return (
        f"{'nn.' * value.__module__.startswith('torch.nn')}{value.__name__}" if isinstance(value, type) else repr(value)
    )


class Preset:
    """The settings that a recipe still decides for a model, and the run that they are for. Saved models refer to it."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] | None = None
        self.run: Run | None = None

    def start(self, recipe: Recipe, env: VecEnv, given: Mapping[str, Any]) -> dict[str, Any]:
        """The constructor's arguments: those that were given, and the recipe's for the others."""
        chosen = recipe.arguments(env.action_space.layout, env.num_envs, Run(USUAL_BUDGET), given)  # type: ignore[attr-defined]
        chosen["normalize"] = unwrap_vec_normalize(env) is None
        policy_kwargs = chosen.pop("policy_kwargs") | (given.get("policy_kwargs") or {})
        self.settings = {name: value for name, value in chosen.items() if name not in recipe.overridden_by(given)}
        return {**self.settings, **given, "policy_kwargs": policy_kwargs}

    def give_way(self, recipe: Recipe, given: Collection[str]) -> set[str]:
        """Stop deciding what these arguments override. Return those of the settings that were not given themselves."""
        if self.settings is None:
            return set()
        dropped = self.settings.keys() & recipe.overridden_by(given)
        self.settings = {name: value for name, value in self.settings.items() if name not in dropped}
        return dropped - set(given)

    def fit(self, recipe: Recipe, layout: Layout, n_envs: int, current: Mapping[str, Any]) -> dict[str, Any]:
        """The recipe's values for ``run``, of the settings that it still decides."""
        assert self.run is not None
        own = self._unchanged(current)
        given = {name: value for name, value in current.items() if name not in own}
        chosen = recipe.arguments(layout, n_envs, self.run, given)
        self.settings = {name: chosen.get(name, value) for name, value in own.items()}
        return self.settings

    def decides(self, recipe: Recipe, current: Mapping[str, Any]) -> list[str]:
        """The arguments to leave out, so that a new model's preset decides as this one would."""
        # Whether to normalise is settled once there are weights
        left = [name for name in self._unchanged(current) if name != "normalize"]
        return left + [name for name, overridden in recipe.yields.items() if set(overridden) <= set(left)]

    def describe(self, n_envs: int, policy_kwargs: Mapping[str, Any]) -> str:
        assert self.run is not None and self.settings is not None
        chosen = {"n_envs": n_envs, **self.settings, "policy_kwargs": policy_kwargs}
        lines = (f"  {name}={_as_code(value)}," for name, value in chosen.items())
        return "\n".join([f"The preset chose these arguments, for {self.run.budget:,} steps:", *lines])

    def _unchanged(self, current: Mapping[str, Any]) -> dict[str, Any]:
        """The user may have changed a setting, in load() or on the model."""
        return {name: value for name, value in (self.settings or {}).items() if _same(current.get(name), value)}
