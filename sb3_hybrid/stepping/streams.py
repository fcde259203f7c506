"""
An env's random numbers, wherever it draws them from. Workers are sent this module's code: see ``group``.

Its *luck* is all that these decide in an episode. Two episodes with equal luck differ only by their actions.
"""

import itertools
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import mtrand

# Swapping `random` costs as much as a cheap step. So it is swapped for good only if it is used in this many first
# steps, or is found to have moved in a check that is made at this interval.
WATCHED_STEPS, CHECK_INTERVAL = 300, 200
_LIBRARIES = {"gymnasium", "stable_baselines3", "numpy", "pandas", "torch", "builtins", "random"}


class GlobalStreams:
    """
    Gives each of several envs an ``np.random`` and a ``random`` of its own, and leaves the caller's as they are.

    :param uses_random: Whether the envs are known to draw from ``random``.
    """

    def __init__(self, seeds: Sequence[int], uses_random: bool = False):
        #: For ``np.random.set_bit_generator``. While :attr:`swaps_random` is false, that does the work of ``run``.
        self.bit_generators = [np.random.MT19937(0) for _ in seeds]
        self.uses_random, self.swaps_random = uses_random, True
        self._states: list[Any] = [None] * len(seeds)
        self._n_steps, self._due, self._last_seen = 0, WATCHED_STEPS, random.getstate()
        for index, seed in enumerate(seeds):
            self.seed(index, seed)

    def seed(self, index: int, seed: int) -> None:
        outer = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self.bit_generators[index])
        np.random.seed(seed % 2**32)
        mtrand.set_bit_generator(outer)
        self._states[index] = int(seed) % 2**64

    def call(self, index: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function on an env's streams."""
        callers = self.save()
        try:
            return self.run(index, function, *args, **kwargs)
        finally:
            self.restore(callers)

    def save(self) -> tuple[Any, Any]:
        return mtrand.get_bit_generator(), random.getstate() if self.swaps_random else None

    @staticmethod
    def restore(saved: tuple[Any, Any]) -> None:
        mtrand.set_bit_generator(saved[0])
        if saved[1] is not None:
            random.setstate(saved[1])

    def run(self, index: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """:meth:`call`, for a loop that is between one :meth:`save` and :meth:`restore`."""
        mtrand.set_bit_generator(self.bit_generators[index])
        if not self.swaps_random:
            return function(*args, **kwargs)
        if isinstance(before := self._states[index], int):  # a seed that has not been used yet
            random.seed(before)
            before = None if self.uses_random else random.getstate()
        else:
            random.setstate(before)
        result = function(*args, **kwargs)
        self._states[index] = random.getstate()
        self.uses_random = self.uses_random or self._states[index] != before
        return result

    def count(self, n_steps: int) -> None:
        """Call after each batch of steps, and with 0 after a pause in which others may have drawn from ``random``."""
        self._n_steps += n_steps
        if self._n_steps >= self._due or not (n_steps or self.swaps_random):
            state = random.getstate()
            self.uses_random |= bool(n_steps) and not self.swaps_random and state != self._last_seen
            self.swaps_random, self._last_seen = self.uses_random, state
            self._due = self._n_steps + CHECK_INTERVAL * max(n_steps, 1)


def seed_from_global_stream() -> int:
    """A seed that follows ``np.random.seed``, and draws nothing from the user's stream."""
    source = mtrand.get_bit_generator()
    copy = type(source)(0)
    copy.state = source.state
    return int(copy.random_raw()) % 2**31


def attributes(env: gym.Env) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The attributes of an env, of its wrappers, and of the objects that those hold, each with its path."""
    seen: set[int] = set()

    def walk(holder: Any, path: tuple[Any, ...], depth: int) -> Iterator[tuple[tuple[Any, ...], Any]]:
        seen.add(id(holder))
        for name, value in list(vars(holder).items()):
            is_library = type(value).__module__.partition(".")[0] in _LIBRARIES
            has_attributes = hasattr(value, "__dict__")  # a simulator that is written in C has none
            if name == "env" and has_attributes and hasattr(type(value), "step") and id(value) not in seen:
                yield from walk(value, (*path, name), depth)
            elif is_library or not depth or not has_attributes or isinstance(value, type):
                yield (*path, name), value
            elif id(value) not in seen:
                yield from walk(value, (*path, name), depth - 1)

    return walk(env, (), 2)


def own_generators(env: gym.Env) -> list[Any]:
    """Those that an env holds, other than as ``np_random``."""
    kinds, usual = (np.random.Generator, np.random.RandomState, random.Random), vars(env.unwrapped).get("_np_random")
    held = (value for path, value in attributes(env) if value is not usual or path[-1] != "_np_random")
    return list({id(value): value for value in held if isinstance(value, kinds)}.values())


def reset_with_luck(env: gym.Env, seed: int, generators: Sequence[Any], **options: Any) -> Any:
    """
    Call ``reset`` with no seed, as SB3 does between episodes, and let ``seed`` decide the episode's luck all the same.

    Given the seed itself, an env might go back to the start of its data.

    :param generators: The env's own, which it made when it was last given a seed.
    """
    if isinstance(usual := vars(env.unwrapped).get("_np_random"), np.random.Generator | None):
        gym.Env.reset(env.unwrapped, seed=seed)
    elif isinstance(usual, np.random.RandomState):  # which has other methods
        generators = [usual, *generators]
    others = itertools.count(seed + 2**32, 2**32)
    for generator, other in zip(generators, others, strict=False):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(other).state
        else:
            generator.seed(other if isinstance(generator, random.Random) else divmod(other, 2**32))
    return reset_with_entropy(env, next(others), **options)


def reset_with_entropy(env: gym.Env, entropy: int, **arguments: Any) -> Any:
    """
    Call ``reset``. If it passes on a seed of None, as in ``default_rng(seed)``, use ``entropy`` and not the system's.

    NumPy and ``random`` have no hook for that, so a function of each is replaced during the call, for this thread.
    """
    module: Any = np.random.bit_generator
    numbers, thread = itertools.count(entropy, 2**32), threading.get_ident()
    # Those that are found may be another thread's stand-ins, which must not be put back
    randbits, seed = getattr(module.randbits, "real", module.randbits), getattr(random.seed, "real", random.seed)

    def own_randbits(n_bits: int) -> int:
        return next(numbers) if threading.get_ident() == thread else randbits(n_bits)

    def own_seed(a: Any = None, version: int = 2) -> None:
        seed(next(numbers) if a is None and threading.get_ident() == thread else a, version)

    own_randbits.real, own_seed.real = randbits, seed  # type: ignore[attr-defined]
    module.randbits, random.seed = own_randbits, own_seed
    try:
        return env.reset(**arguments)
    finally:
        module.randbits, random.seed = randbits, seed
