"""``episodes_per_seed``: which training episodes start from the same seed, and so share their luck."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_hybrid.stepping.stepper import Stepper, can_reset_early, can_seed

# In the test for data that restarts: this many different seeds agree on a number, and as many other resets do not
N_SEEDED_STARTS, N_UNSEEDED_STARTS = 16, 6


class SeedPlan:
    """
    Hands each seed to ``size`` episodes in turn.

    Where only an env's first episode can be seeded, envs form groups that draw from equal streams instead.

    :param first_seed: Seeds count up from here.
    """

    def __init__(self, size: int, n_envs: int, first_seed: int, seeds_every_episode: bool):
        self.size, self._first_seed, self._seeds_every_episode = size, first_seed, seeds_every_episode
        self._n_handed_out = 0
        self._groups: list[dict[int, int]] = [{} for _ in range(n_envs)]

    def attach(self, stepper: Stepper) -> None:
        self._episodes = stepper.episodes
        stepper.plan(self._seed_of)

    @property
    def groups(self) -> np.ndarray:
        """Which luck each env's episode has."""
        return np.array([self._group_of(*episode) for episode in enumerate(self._episodes.numbers)])

    @property
    def steps(self) -> np.ndarray:
        """Each env's place in its episode."""
        return self._episodes.steps

    def _seed_of(self, index: int, number: int) -> int | None:
        return self._first_seed + self._group_of(index, number) if self._seeds_every_episode or not number else None

    def _group_of(self, index: int, number: int) -> int:
        if not self._seeds_every_episode:
            return number * len(self._groups) + index // self.size
        if number not in (groups := self._groups[index]):
            groups[number] = self._n_handed_out // self.size
            groups.pop(number - 2, None)
            self._n_handed_out += 1
        return groups[number]


def can_seed_every_episode(stepper: Stepper, policy: Any, first_seed: int) -> bool:
    """Whether the envs can be, without losing anything by it. This resets them, and plays a step."""
    if not can_seed(stepper.venv):
        return False
    if not can_reset_early(stepper.venv) or not _restarts_when_seeded(stepper, policy, first_seed):
        return True
    warnings.warn(
        "This env starts the same way whenever it is seeded, and goes on to other data when it is not. So only each "
        "env's first episode is seeded. To share more luck, draw each episode's start from self.np_random.",
        stacklevel=2,
    )
    return False


def _restarts_when_seeded(stepper: Stepper, policy: Any, first_seed: int) -> bool:
    """Whether some number in the first observation is the same for every seed, and never that without one."""

    def start(seed: int | None) -> tuple[Any, np.ndarray]:
        stepper.plan(lambda index, _: None if seed is None else seed + index)
        observations = stepper.reset()
        layer = unwrap_vec_normalize(stepper.venv)
        raw = observations if layer is None else layer.get_original_obs()
        parts = raw.values() if isinstance(raw, dict) else raw if isinstance(raw, tuple) else [raw]
        return observations, np.hstack([np.reshape(part, (stepper.num_envs, -1)) for part in parts])

    observations, (usual, *others) = start(first_seed)
    suspects = np.all([usual == each for each in (usual, *others)], 0)
    for _ in range(-(-N_UNSEEDED_STARTS // stepper.num_envs)):
        if not suspects.any():
            return False
        stepper.step(policy.predict(observations, deterministic=True)[0])
        observations, numbers = start(None)
        suspects &= (numbers != usual).all(0)
    for seed in range(first_seed + stepper.num_envs, first_seed + N_SEEDED_STARTS, stepper.num_envs):
        if suspects.any():
            suspects &= (start(seed)[1] == usual).all(0)
    return bool(suspects.any())
