"""Counting each env's episodes and steps, and saying which seed an episode starts from and how long it may last."""

from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

#: A number or None, given an env's index and how many episodes that env has finished since all were last reset
PerEpisode = Callable[[int, int], int | None]


class Episodes:
    """The episode that each env is in."""

    def __init__(self, n_envs: int):
        self._seeds: PerEpisode | None = None
        self._limits: PerEpisode | None = None
        self.restart([None] * n_envs)

    @property
    def steps(self) -> np.ndarray:
        """How many steps each env's episode has had."""
        return self._clock - np.array(self._starts)

    def plan(self, seeds: PerEpisode | None, limits: PerEpisode | None) -> None:
        self._seeds, self._limits = seeds, limits
        self.next_seeds: list[int | None] = [None] * len(self.numbers)
        self._deadlines: dict[int, int] = {}
        for index in range(len(self.numbers)):
            self._look_ahead(index)

    def restart(self, pending: Sequence[int | None]) -> list[int | None]:
        """Return the seeds for a reset of all envs. Those that the plan leaves open are taken from ``pending``."""
        planned = [self._seeds and self._seeds(index, 0) for index in range(len(pending))]
        self._first_seeds = [own if seed is None else seed for seed, own in zip(planned, pending, strict=True)]
        #: The seed of each env's episode, or None if it continues the env's own stream.
        self.seeds = list(self._first_seeds)
        #: How many episodes each env has finished.
        self.numbers = [0] * len(pending)
        self._clock, self._starts = 0, [0] * len(pending)
        self.plan(self._seeds, self._limits)
        return list(self._first_seeds)

    def begin_step(self) -> Container[int]:
        """Return the envs whose episodes must end with this step."""
        self._clock = clock = self._clock + 1
        return {index for index, deadline in self._deadlines.items() if deadline <= clock} if self._deadlines else ()

    def end(self, indices: Iterable[int]) -> None:
        for index in indices:
            self.numbers[index] += 1
            self._starts[index], self.seeds[index] = self._clock, self.next_seeds[index]
            if self._seeds is not None or self._limits is not None:
                self._look_ahead(index)

    def describe_failure(self, index: int, resetting: bool) -> str:
        """Where an error happened, with what it takes to get there again."""
        resets_next = resetting and self._clock > 0
        seed = (self.next_seeds if resets_next else self.seeds)[index]
        when = "at the reset" if resetting else f"on step {self._clock - self._starts[index]}"
        if seed is not None:
            return f"Env {index} raised this {when} of the episode with seed {seed}."
        origin = "no seed" if self._first_seeds[index] is None else f"seed {self._first_seeds[index]}"
        number = self.numbers[index] + resets_next + 1
        return f"Env {index} raised this {when} of its episode {number}, counting from a reset with {origin}."

    def _look_ahead(self, index: int) -> None:
        number = self.numbers[index]
        if self._seeds is not None:
            self.next_seeds[index] = self._seeds(index, number + 1)
        if self._limits is not None and (limit := self._limits(index, number)) is not None:
            self._deadlines[index] = self._starts[index] + limit
        else:
            self._deadlines.pop(index, None)
