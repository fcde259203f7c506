"""Noticing an env that ignores its seed, by playing the start of an evaluation twice."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_hybrid.stepping.stepper import Stepper

N_STEPS = 3


class ReplayCheck:
    """The first few steps of an evaluation. None of them ends an episode, so playing them again records nothing."""

    def __init__(self) -> None:
        self.is_recording = True
        self._seen: list[Any] = []
        self._actions: list[Any] = []

    def step(self, stepper: Stepper, observations: Any, actions: Any) -> VecEnvStepReturn:
        """Step the envs, which have just shown ``observations``."""
        try:
            self._seen, kept = self._seen or [deepcopy(observations)], deepcopy(actions)
        except TypeError:  # a rule's observations need not be copyable
            self.is_recording = False
            return stepper.step(actions)
        observations, rewards, dones, _ = outcome = stepper.step(actions)
        if not dones.any():
            self._seen.append(deepcopy((observations, rewards)))
            self._actions.append(kept)
        self.is_recording = not dones.any() and len(self._actions) < N_STEPS
        return outcome

    def replay(self, stepper: Stepper, reset: Callable[[], Any]) -> None:
        """
        Warn unless the envs repeat.

        :param reset: Resets the envs with the same seeds, and returns their observations.
        """
        if not self._seen:
            return
        replays = (stepper.step(actions)[:2] for actions in self._actions)
        if not (_same(reset(), self._seen[0]) and all(map(_same, replays, self._seen[1:]))):
            warnings.warn(
                "The same seed and actions did not give the same episode, so this result cannot be repeated, and "
                "agents do not meet the same episodes. In the env's reset, call super().reset(seed=seed), clear what "
                "the last episode left, and draw every random number from self.np_random.",
                stacklevel=4,
            )


def _same(first: Any, second: Any) -> bool:
    """Only numbers count, since other objects may equal nothing but themselves."""
    if isinstance(first, dict):
        return all(key in second and _same(value, second[key]) for key, value in first.items())
    if isinstance(first, list | tuple) or (isinstance(first, np.ndarray) and first.dtype == object):
        return len(first) == len(second) and all(map(_same, first, second))
    if not isinstance(first, np.ndarray | np.number | int | float) or np.asarray(first).dtype.kind not in "biuf":
        return True
    return np.shape(first) == np.shape(second) and np.allclose(first, second, atol=0, equal_nan=True)
