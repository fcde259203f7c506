"""Finding out what an env or a VecEnv declares about its actions, and how it serves masks and moving bounds."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.mask_forms import MaskParser, unordered_dicts
from sb3_hybrid.actions.constraints.masks import MASK_KEY, Masks, has_mask
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import Tree
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.adapters.base import AdaptedEnv, take_row
from sb3_hybrid.actions.wrappers.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_hybrid.actions.wrappers.adapters.roster import DECLARATIONS, Roster
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter
from sb3_hybrid.actions.wrappers.observed_rows import resolve_entities

MaskSource = Literal["observation", "method", "info"] | None


class IgnoredConstraintWarning(UserWarning):
    """An env limits its actions in a way that the wrapper does not honour."""


class EnvReader:
    """Asks one env for its attributes."""

    has_sub_envs = True

    def __init__(self, env: Any):
        self.env = env

    def name(self, index: int = 0) -> str:
        """What messages call an env: its id or class."""
        core = self.env.unwrapped
        own = str(core) if isinstance(core, AdaptedEnv) else type(core).__name__
        return self.env.spec.id if self.env.spec else own

    def has(self, name: str) -> bool:
        return self.env.has_wrapper_attr(name)

    def serves(self, name: str) -> bool:
        """Whether :meth:`ask` has an answer."""
        return self.has(name)

    def get(self, name: str) -> Any:
        """The attribute of the first env, or None."""
        return self.env.get_wrapper_attr(name) if self.has(name) else None

    def ask(self, name: str) -> list[Any]:
        """What a method returns, for each env. Some envs keep their masks as an attribute or a property instead."""
        method = self.env.get_wrapper_attr(name)
        return [method() if callable(method) else method]

    def has_bounds_method(self) -> bool:
        """Whether ``action_bounds`` is there, and can be called with no argument."""

        def takes_no_argument(attribute: Any) -> bool:
            try:
                inspect.signature(attribute).bind()
            except (TypeError, ValueError):
                return False
            return True

        return self._look_at("action_bounds", takes_no_argument)

    def _look_at(self, name: str, look: Callable[[Any], Any]) -> Any:
        return look(self.get(name))

    def first_answer(self, name: str, understand: Callable[[Any], Any]) -> Any:
        """``understand`` what a method returns. Many have no answer before the first reset, and then get one."""
        with contextlib.suppress(Exception):
            if (answer := self.ask(name)[0]) is not None:
                return understand(answer)
        self._reset()
        return understand(self.ask(name)[0])

    def _reset(self) -> None:
        self.env.reset()


class VecEnvReader(EnvReader):
    """Asks a VecEnv. Many that were written by hand answer only what SB3 itself asks."""

    def __init__(self, env: VecEnv):
        super().__init__(env)
        self._base: Any = env.unwrapped
        runner = self._base.env.unwrapped if isinstance(self._base, GymnasiumVecEnv) else self._base
        self._in_workers = isinstance(runner, SubprocVecEnv | gym.vector.AsyncVectorEnv)
        self._can_apply = hasattr(type(self._base), "apply")  # our own VecEnv, whose workers survive an error
        in_process = isinstance(runner, DummyVecEnv | gym.vector.SyncVectorEnv)
        self.has_sub_envs = self._in_workers or self._can_apply or in_process

    def name(self, index: int = 0) -> str:
        name = type(self._base).__name__
        if isinstance(self._base, DummyVecEnv):
            name = EnvReader(self._base.envs[index]).name()
        elif self.has_sub_envs:
            name = self._base.env_method("__str__", indices=[index])[0]
        return f"{name} (env {index} of the VecEnv)"

    def has(self, name: str) -> bool:
        try:
            return self.env.has_attr(name)
        except (AttributeError, NotImplementedError):
            return False

    def serves(self, name: str) -> bool:
        if not self.has(name):
            return False
        if self.has_sub_envs or self.get(name) is not None:
            return True
        # A stub get_attr answers None to everything, so only env_method can tell
        with contextlib.suppress(Exception):
            return self.first_answer(name, lambda answer: answer is not None)
        return False

    def get(self, name: str) -> Any:
        try:
            return self.env.get_attr(name, [0])[0] if self.has(name) else None
        except (AttributeError, NotImplementedError):
            return None
        except EOFError:
            raise ValueError(
                f"A worker could not pickle its env's {name!r}. Wrap each env instead: "
                "make_vec_env(..., wrapper_class=HybridActionWrapper)."
            ) from None

    def ask(self, name: str) -> list[Any]:
        unchanged = type(self.env).env_method in (type(self._base).env_method, VecEnvWrapper.env_method)
        if unchanged and type(self._base) is DummyVecEnv:  # here an attribute works too, as for a single env
            return [EnvReader(env).ask(name)[0] for env in self._base.envs]
        if unchanged and self._can_apply:
            return self._base.apply(lambda env, _: found() if callable(found := env.get_wrapper_attr(name)) else found)
        return self.env.env_method(name)

    def has_bounds_method(self) -> bool:
        if self.has_sub_envs or self.get("action_bounds") is not None:
            return super().has_bounds_method()
        return self.serves("action_bounds")  # other VecEnvs can only be asked through env_method

    def _look_at(self, name: str, look: Callable[[Any], Any]) -> Any:
        if self._can_apply and self.has(name):  # fetching a method from a worker would pickle its whole env
            return self._base.apply(lambda env, _: look(env.get_wrapper_attr(name)), 0)[0]
        return super()._look_at(name, look)

    def first_answer(self, name: str, understand: Callable[[Any], Any]) -> Any:
        if self._in_workers:  # an error would end the worker
            self._reset()
        return super().first_answer(name, understand)

    def _reset(self) -> None:
        # The seeds and options are meant for the first reset of training
        pending = {name: value for name, value in vars(self._base).items() if name in ("_seeds", "_options")}
        self._base.reset()
        vars(self._base).update(pending)


def declared_spaces(reader: EnvReader, options: dict[str, Any]) -> tuple[HybridActionSpace, spaces.Space]:
    """
    The env's flat action space, and its observation space with the most that each list can hold.

    :param options: The wrapper's. A declaration that is None is taken from the env's attribute of that name.
    """
    options = _for_joint_action(reader, options)
    options |= {name: reader.get(name) for name in DECLARATIONS if options[name] is None}
    entities = declared_entities(reader.get("entities")) if options["entities"] is None else options["entities"]
    options["entities"], observed = resolve_entities(entities, reader.env.observation_space)
    space = HybridActionSpace(reader.env.action_space, **options)
    if space.layout.integer_bits and _has_moving_bounds(reader):
        return space.without_integer_bits(), observed  # action_bounds() may limit any integer Box
    return space, observed


def _for_joint_action(reader: EnvReader, options: dict[str, Any]) -> dict[str, Any]:
    """For a game, options are written for one agent's action."""
    if not isinstance(roster := reader.get("game_roster"), Roster):
        return dict(options)
    return {name: given if name == "entities" else roster.lift(name, given) for name, given in options.items()}


def declared_entities(attribute: Any) -> Any:
    """Many simulators keep their own objects under the name ``entities``. Those are no declaration."""
    is_own = isinstance(attribute, Mapping) and any(
        isinstance(kind, Mapping) and kind.keys() & {"observation", "action", "chosen_by", "agents"}
        for kind in attribute.values()
    )
    return attribute if is_own else None


def check_spaces(env: gym.Env) -> None:
    """Refuse spaces that no wrapper could take, without resetting the env."""
    if not isinstance(env.action_space, HybridActionSpace):
        Tree(env.action_space)
        declaration = declared_entities(EnvReader(env).get("entities"))
        ObservationAdapter(resolve_entities(declaration, env.observation_space)[1])


def check_rewrapping(reader: EnvReader, masks: str | None, options: dict[str, Any]) -> None:
    """A second wrapper does nothing, so options that differ from the first one's would be lost."""
    space, given = reader.env.action_space, {name: value for name, value in options.items() if value is not None}
    given = _for_joint_action(reader, given)
    same = masks is None or has_mask(reader.env.observation_space)
    if "entities" in given:
        native = reader.get("native_observation_space") or reader.env.observation_space
        given["entities"] = resolve_entities(given["entities"], native)[0]
    if given:
        current = {name: space.layout.description.get(name) for name in (*DECLARATIONS, "entities")}
        same &= HybridActionSpace(space.native_space, **current | given) == space
    if not same:
        raise ValueError("This env is wrapped already, with other options. Give these options to the first wrapper.")


def find_constraints(reader: EnvReader, layout: Layout, masks: str | None) -> tuple[Constraints, MaskSource]:
    """
    The env's constraints, and where the masks come from.

    :param masks: The wrapper's option.
    """
    if masks not in (None, "info"):
        raise ValueError(f'masks is {masks!r}. Give "info" to read info["action_mask"], or None.')
    source: MaskSource = None
    n_covered = layout.tree.mask_ends[1]
    if masks == "info":
        source = "info"
    elif has_mask(reader.env.observation_space):
        source, n_covered = "observation", _covered_by_observation(reader, layout)
    elif reader.serves("action_masks"):
        source, n_covered = "method", _covered_by_method(reader, layout)
    has_totals = bool(layout.totals) and reader.serves("action_totals")
    if not layout.totals and reader.has_sub_envs and reader.has("action_totals"):
        warnings.warn(
            f"{reader.name()} has action_totals(), which is being ignored. Declare each total's widest range in "
            'sums_to, as in {"ship": (0, 100)}.',
            IgnoredConstraintWarning,
            stacklevel=3,
        )
    return Constraints(layout, source and Masks(layout, n_covered), _has_moving_bounds(reader), has_totals), source


def _has_moving_bounds(reader: EnvReader) -> bool:
    """Anything but a method that returns a dict is the env's own business."""
    try:
        return reader.has_bounds_method() and reader.first_answer(
            "action_bounds", lambda answer: isinstance(answer, Mapping)
        )
    except NotImplementedError:
        return False


def _covered_by_method(reader: EnvReader, layout: Layout) -> int:
    """Observations have room for the bits' flags only if the env gives them: models saved without still fit."""
    if Masks(layout).n_covered == len(layout.tree.choices):
        return 0
    parse = MaskParser(layout)
    try:
        return reader.first_answer("action_masks", lambda answer: parse([answer]).n_covered)
    except ValueError:  # the first reset will say what is wrong with the mask
        return 0


def _covered_by_observation(reader: EnvReader, layout: Layout) -> int:
    space = reader.env.observation_space[MASK_KEY]
    blank = gym.vector.utils.create_empty_array(space, 1)
    try:
        n_covered = MaskParser(layout)([take_row(blank, 0)], True).n_covered
    except ValueError as error:
        raise ValueError(
            f"The observation's {MASK_KEY!r} does not fit the actions. {error} Masks cannot go through VecFrameStack; "
            "stack frames inside HybridActionWrapper with gymnasium.wrappers.FrameStackObservation."
        ) from None
    if not isinstance(space, spaces.Dict):
        _check_flat_order(Tree(reader.env.action_space, layout.integer_bits), n_covered)
    return n_covered


def _check_flat_order(tree: Tree, n_covered: int) -> None:
    """Flat flags are read with each Dict's keys sorted, which may not be the order that the env's author meant."""
    fix = f"Make {MASK_KEY!r} a Dict with the flags of each choice by path, or return those from action_masks()."
    for node, keys in unordered_dicts(tree, n_covered):
        declared = [key for key in node.space.spaces if key in keys]
        if declared != keys:
            raise ValueError(
                f"The observation's {MASK_KEY!r} is flat, and the choices {declared} were declared in one order and "
                f"sort in another, so each could get another's mask. {fix}"
            )
        # Gymnasium sorts the keys of a plain dict, and then nothing shows how they were written
        warnings.warn(
            f"The observation's {MASK_KEY!r} is flat, and is read in the order {keys}. If that is not its order: {fix}",
            stacklevel=5,
        )
