"""Cheap checks on every step, for mistakes that would otherwise spoil training without a word."""

import itertools
import warnings
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.wrappers.adapters.base import take_row
from sb3_hybrid.actions.wrappers.discovery import EnvReader, IgnoredConstraintWarning

# The action space is compared on each of the first steps, and then at an interval that no episode length divides
FIRST_STEPS, INTERVAL = 200, 97
# SB3 keeps rewards in float32
LARGEST_REWARD = float(np.finfo(np.float32).max)


def all_finite(values: Any) -> bool:
    finite = np.isfinite(values)
    return np.count_nonzero(finite) == finite.size  # three times as quick as all() on a small array


class FiniteGuard:
    """
    Refuses NaN and infinity in observations and rewards.

    :param space: The observation space: a leaf, or a Dict of leaves.
    :param name_env: Gives the name of the env with a given index.
    :param skip: Keys that are not the env's own.
    """

    def __init__(self, space: spaces.Space, name_env: Callable[[int], str], skip: Container[Any] = ()):
        parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self._keys = [key for key, part in parts.items() if key not in skip and np.dtype(part.dtype).kind == "f"]
        self._name_env = name_env

    def check(self, observation: Any, reward: Any = 0.0, index: int = 0) -> None:
        """Check one env's step."""
        try:
            finite = bool(-LARGEST_REWARD <= reward <= LARGEST_REWARD)
        except (TypeError, ValueError):  # a reward for each of several objectives
            finite = all_finite(reward)
        if not finite:
            raise self._error(index, f"a reward of {reward}")
        for key in self._keys:
            values = observation if key is None else observation[key]
            if not all_finite(values):
                position = int(np.isfinite(values).argmin())
                part = "" if key is None else f" of {key!r}"
                raise self._error(index, f"an observation with {np.ravel(values)[position]} at index {position}{part}")

    def check_batch(self, observations: Any, rewards: np.ndarray | None = None) -> None:
        """Check a VecEnv's step."""
        finite = rewards is None or all_finite(rewards)
        for key in self._keys:
            finite = finite and all_finite(observations if key is None else observations[key])
        if not finite:
            for index in itertools.count():  # the check of the env at fault raises
                self.check(take_row(observations, index), 0.0 if rewards is None else rewards[index], index)

    def _error(self, index: int, what: str) -> ValueError:
        return ValueError(
            f"{self._name_env(index)} gave {what}. Nothing was learnt from this step. NaN and infinite values would "
            "spoil the model: fix the env, or replace them in a wrapper directly around it."
        )


class NormalizerGuard:
    """A ``VecNormalize`` inside our wrapper takes in each step before it can be checked. This undoes a bad one."""

    def __init__(self, normalizer: VecNormalize, name_env: Callable[[int], str]):
        self._normalizer, self._finite = normalizer, FiniteGuard(normalizer.venv.observation_space, name_env)

    def remember(self) -> None:
        """Call before a step or a reset."""
        moments = vars(self._normalizer).get("obs_rms", {})
        kept = [self._normalizer.ret_rms, *(moments.values() if isinstance(moments, dict) else [moments])]
        # An update replaces their arrays, so these need no copies
        self._statistics = [(each, dict(vars(each))) for each in kept]

    def check(self, stepped: bool) -> None:
        """Call after it. Normalising clips an infinity, so this looks at the raw values."""
        normalizer = self._normalizer
        try:
            self._finite.check_batch(normalizer.old_obs, normalizer.old_reward if stepped else None)
        except ValueError:
            for moments, state in self._statistics:
                vars(moments).update(state)
            normalizer.returns = np.zeros(normalizer.num_envs)
            raise


class IgnoredConstraintGuard:
    """Warns once of a mask in ``info``, and of an ``action_space`` that changes, unless ``constraints`` cover them."""

    def __init__(self, reader: EnvReader, constraints: Constraints):
        self._reader = reader
        self._has_choices = bool(constraints.layout.tree.choices)
        self._watch_space = not constraints.moving_bounds
        self._watch_info = "action_masks" not in constraints.questions if self._has_choices else self._watch_space
        self._limits, self._steps = self._read_limits(), 0

    def check(self, info: Mapping[str, Any]) -> None:
        if self._watch_info and info and MASK_KEY in info:
            self._watch_info = False
            fix = 'wrap the env with HybridActionWrapper(env, masks="info"), or a VecEnv with VecHybridActionWrapper.'
            if not self._has_choices:
                fix = (
                    "give the env an action_bounds() method, in which a masked number has equal limits: "
                    'return {"": (low * mask, high * mask)}. In a Dict or Tuple, the key is the Box\'s path.'
                )
            warnings.warn(
                f'{self._reader.name()} gives info["{MASK_KEY}"], which is being ignored. To honour it, {fix}',
                IgnoredConstraintWarning,
                stacklevel=3,
            )
        self._steps += 1
        due = self._watch_space and (self._steps < FIRST_STEPS or self._steps % INTERVAL == 0)
        if due and self._read_limits() != self._limits:
            self._watch_space = False
            warnings.warn(
                f"{self._reader.name()} has changed its action_space, which is being ignored: the space is read once. "
                "Declare the widest range, and return each step's limits from an action_bounds() method, as in "
                '{"spend": (0, cash)}. For choices, use action_masks().',
                IgnoredConstraintWarning,
                stacklevel=3,
            )

    def _read_limits(self) -> Any:
        return _limits(self._reader.get("action_space") or self._reader.env.action_space)


def _limits(space: Any) -> Any:
    """A copy of a space's limits, which an env may change in place."""
    if isinstance(space, spaces.Box):
        return np.asarray(space.low).tobytes(), np.asarray(space.high).tobytes()
    if isinstance(space, spaces.Dict):
        return {key: _limits(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return [_limits(part) for part in space.spaces]
    return [np.asarray(getattr(space, name, 0)).tobytes() for name in ("n", "nvec", "start")]
