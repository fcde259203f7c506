"""Noticing an env that ignores its seed, by playing the start of an evaluation twice."""

import random
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_hybrid.stepping.stepper import Stepper

N_STEPS = 3


class Opening:
    """The first few steps of an evaluation. None of them ends an episode, so playing them again records nothing."""

    def __init__(self) -> None:
        self.is_open = True
        self._seen: list[Any] = []
        self._actions: list[Any] = []

    def step(self, stepper: Stepper, observations: Any, actions: Any) -> VecEnvStepReturn:
        """Step the envs, which have just shown ``observations``."""
        try:
            self._seen, kept = self._seen or [deepcopy(observations)], deepcopy(actions)
        except TypeError:  # a rule's observations need not be copyable
            self.is_open = False
            return stepper.step(actions)
        observations, rewards, dones, _ = outcome = stepper.step(actions)
        if not dones.any():
            self._seen.append(deepcopy((observations, rewards)))
            self._actions.append(kept)
        self.is_open = not dones.any() and len(self._actions) < N_STEPS
        return outcome

    def check(self, stepper: Stepper, reset: Callable[[], Any]) -> None:
        """
        Warn unless the envs repeat. One that is seen to draw from its ``np_random`` alone is left as it is.

        :param reset: Resets the envs with the same seeds, and returns their observations.
        """

        seed = stepper.episodes.seeds[0]

        def keeps_to_its_seed(env: Any, _: Any) -> bool:
            state = vars(env.unwrapped)
            kinds = np.random.Generator, np.random.RandomState, random.Random
            generators = {id(value): value for value in state.values() if isinstance(value, kinds)}
            if list(generators) != [id(state.get("_np_random"))] or state.get("_np_random_seed") != seed:
                return False
            return state["_np_random"].bit_generator.state != np.random.PCG64(seed).state

        if not self._seen or (stepper.can_apply and stepper.apply(keeps_to_its_seed, [0])[0]):
            return
        replays = (stepper.step(actions)[:2] for actions in self._actions)
        if not (_same(reset(), self._seen[0]) and all(map(_same, replays, self._seen[1:]))):
            warnings.warn(
                "The same seed and actions did not give the same episode, so this result cannot be repeated, and "
                "agents do not meet the same episodes. In the env's reset, call super().reset(seed=seed), and draw "
                "every random number from self.np_random.",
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
