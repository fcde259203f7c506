"""Counting each env's episodes and steps, and saying which seed an episode starts from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Episodes:
    """
    The episode that each env is in.

    :param seed_of: Gives a seed, or None to go on with the env's stream, for an env's index and the number of episodes
        that it has finished since all were last reset. It is asked an episode ahead.
    """

    def __init__(self, n_envs: int, seed_of: Callable[[int, int], int | None] | None = None):
        self._planned = seed_of
        #: How many episodes each env has finished, and how many steps its present one has had.
        self.numbers, self.steps = [0] * n_envs, np.zeros(n_envs, np.int64)
        self.seeds: list[int | None] = [None] * n_envs
        self.next_seeds, self._first_seeds = list(self.seeds), list(self.seeds)
        #: By env, the copy of a rule with state that is playing its episode.
        self.rules: dict[int, Any] = {}

    def restart(self, pending: Sequence[int | None]) -> list[int | None]:
        """Return the seeds for a reset of all envs. Those that the plan leaves open are taken from ``pending``."""
        indices, self.rules = range(len(pending)), {}
        self.numbers, self.steps = [0] * len(pending), np.zeros(len(pending), np.int64)
        self.seeds = [pending[index] if (seed := self._seed_of(index, 0)) is None else seed for index in indices]
        self.next_seeds, self._first_seeds = [self._seed_of(index, 1) for index in indices], list(self.seeds)
        return list(self.seeds)

    def step(self, ended: list[int]) -> None:
        self.steps = self.steps + 1
        for index in ended:
            self.numbers[index] += 1
            self.rules.pop(index, None)
            self.steps[index], self.seeds[index] = 0, self.next_seeds[index]
            self.next_seeds[index] = self._seed_of(index, self.numbers[index] + 1)

    def describe_failure(self, index: int, resetting: bool, stepping: bool) -> str:
        """Where an error happened, with what it takes to get there again."""
        resets_next = resetting and stepping
        seed = (self.next_seeds if resets_next else self.seeds)[index]
        when = "at the reset" if resetting else f"on step {self.steps[index] + 1}"
        if seed is not None:
            return f"Env {index} raised this {when} of the episode with seed {seed}."
        origin = "no seed" if self._first_seeds[index] is None else f"seed {self._first_seeds[index]}"
        number = self.numbers[index] + resets_next + 1
        return f"Env {index} raised this {when} of its episode {number}, counting from a reset with {origin}."

    def _seed_of(self, index: int, number: int) -> int | None:
        return None if self._planned is None else self._planned(index, number)


class SharedLuck(Episodes):
    """
    ``episodes_per_seed``: hands each seed to a group of ``size`` episodes in turn.

    :param first_seed: Seeds count up from here.
    :param seeds_every_episode: If only an env's first can be seeded, groups of envs draw from equal streams instead.
    """

    def __init__(self, n_envs: int, size: int, first_seed: int, seeds_every_episode: bool):
        super().__init__(n_envs)
        self.size, self._first_seed, self._seeds_every_episode = size, first_seed, seeds_every_episode
        self._n_handed_out = 0
        #: Which luck each env's episode has. The numbers rise over time, and are negative until it has been seeded.
        self.groups = -1 - np.arange(n_envs)

    def restart(self, pending: Sequence[int | None]) -> list[int | None]:
        self._n_handed_out = max(-(-self._n_handed_out // self.size), int(self.groups.max()) + 1) * self.size
        seeds = super().restart(pending)
        self.groups = np.array(seeds, np.int64) - self._first_seed
        return seeds

    def step(self, ended: list[int]) -> None:
        super().step(ended)
        if ended:
            self.groups = groups = self.groups.copy()
            for index in ended:
                if (seed := self.seeds[index]) is not None:
                    groups[index] = seed - self._first_seed
                else:
                    groups[index] += -len(groups) if groups[index] < 0 else len(groups)

    def _seed_of(self, index: int, number: int) -> int | None:
        if number and not self._seeds_every_episode:
            return None
        self._n_handed_out += 1
        return self._first_seed + (self._n_handed_out - 1) // self.size
