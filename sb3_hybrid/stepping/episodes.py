"""Counting each env's episodes and steps, and saying which seed an episode starts from."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

#: A number or None, given an env's index and how many episodes that env has finished since all were last reset
PerEpisode = Callable[[int, int], int | None]


class Episodes:
    """The episode that each env is in."""

    def __init__(self, n_envs: int):
        self._seeds: PerEpisode | None = None
        self.restart([None] * n_envs)

    @property
    def steps(self) -> np.ndarray:
        """How many steps each env's episode has had."""
        return self._clock - np.array(self._starts)

    def plan(self, seeds: PerEpisode | None) -> None:
        self._seeds = seeds
        self.next_seeds = [seeds and seeds(index, number + 1) for index, number in enumerate(self.numbers)]

    def restart(self, pending: Sequence[int | None]) -> list[int | None]:
        """Return the seeds for a reset of all envs. Those that the plan leaves open are taken from ``pending``."""
        planned = [self._seeds and self._seeds(index, 0) for index in range(len(pending))]
        self._first_seeds = [own if seed is None else seed for seed, own in zip(planned, pending, strict=True)]
        #: The seed of each env's episode, or None if it continues the env's own stream.
        self.seeds = list(self._first_seeds)
        #: How many episodes each env has finished.
        self.numbers = [0] * len(pending)
        self._clock, self._starts = 0, [0] * len(pending)
        self.plan(self._seeds)
        return list(self._first_seeds)

    def step(self, ended: Iterable[int]) -> None:
        self._clock += 1
        for index in ended:
            self.numbers[index] += 1
            self._starts[index], self.seeds[index] = self._clock, self.next_seeds[index]
            self.next_seeds[index] = self._seeds and self._seeds(index, self.numbers[index] + 1)

    def describe_failure(self, index: int, resetting: bool, stepping: bool) -> str:
        """Where an error happened, with what it takes to get there again."""
        resets_next = resetting and stepping
        seed = (self.next_seeds if resets_next else self.seeds)[index]
        when = "at the reset" if resetting else f"on step {self._clock - self._starts[index] + 1}"
        if seed is not None:
            return f"Env {index} raised this {when} of the episode with seed {seed}."
        origin = "no seed" if self._first_seeds[index] is None else f"seed {self._first_seeds[index]}"
        number = self.numbers[index] + resets_next + 1
        return f"Env {index} raised this {when} of its episode {number}, counting from a reset with {origin}."
