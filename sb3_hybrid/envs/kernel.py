"""Compile a task's dynamics, with Numba, to step one env or a whole batch."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from sb3_hybrid.envs.task import Dynamics, State, Transition
from sb3_hybrid.utils.compiling import compile_cached, dependencies, fingerprint

#: What the kernel reports for each env.
RUNNING, TRUNCATED, FAILED, SUCCEEDED = range(4)


@functools.cache
def compile_step(dynamics: Dynamics) -> Callable[..., None]:
    """The function that steps every env once, in place, and restarts those whose episode has ended."""
    start, step, observe = dynamics

    def step_batch(
        states: np.ndarray,
        generators: Sequence[np.random.Generator],
        lengths: np.ndarray,
        returns: np.ndarray,
        settings: Sequence[float],
        max_steps: int,
        parameter_index: np.ndarray,
        choices: np.ndarray,
        parameters: np.ndarray,
        observations: np.ndarray,
        rewards: np.ndarray,
        statuses: np.ndarray,
        ticks: np.ndarray,
        final_observations: np.ndarray,
    ) -> None:
        for i in range(len(states)):
            if statuses[i] != RUNNING:  # the totals of the last episode were left for the caller to read
                lengths[i], returns[i] = 0, 0.0
            choice, rng = choices[i, 0], generators[i]
            parameter = parameters[i, parameter_index[choice]]
            state, reward, terminated, success, ticks[i] = step(states[i], choice, parameter, settings, rng)
            rewards[i] = reward
            returns[i] += reward
            lengths[i] += 1
            if terminated:
                statuses[i] = SUCCEEDED if success else FAILED
            else:
                statuses[i] = TRUNCATED if lengths[i] == max_steps else RUNNING
            if statuses[i] != RUNNING:
                _store(observe(state), final_observations[i])
                state = start(rng)
            _store(state, states[i])
            _store(observe(state), observations[i])

    return _compile(step_batch)


def compile_single_step(dynamics: Dynamics) -> Callable[..., Transition]:
    """``dynamics.step``, for an ordinary env."""
    step = dynamics.step

    def step_one(state: State, choice: int, parameter: float, settings: Any, rng: np.random.Generator) -> Transition:
        return step(state, choice, parameter, settings, rng)

    return _compile(step_one)


def generator_list(generators: Sequence[np.random.Generator]) -> Any:
    """The generators in a list that compiled code reads without converting them on each call. They stay shared."""
    create, append = _list_functions()
    result = create(generators[0])
    for generator in generators[1:]:
        append(result, generator)
    return result


@functools.cache
def _list_functions() -> tuple[Callable, Callable]:
    # Filling a typed list from Python would compile its methods anew in every process.
    def create(item: Any) -> Any:
        return typed_list([item])

    def append(items: Any, item: Any) -> None:
        items.append(item)

    typed_list = numba.typed.List
    return _compile(create), _compile(append)


def _store(values: tuple[float, ...], row: np.ndarray) -> None:
    for j in range(len(values)):
        row[j] = values[j]


def _compile(function: Any) -> Callable:
    """Compile a function and all that it calls, through Numba's cache on disk."""
    for value in dependencies(function):
        if isinstance(value, FunctionType):
            _allow_calls_to(value)
    function.__qualname__ += f"_{fingerprint(function)[:16]}"  # Numba links by name, and each task has its own version
    return compile_cached(function)


@functools.cache
def _allow_calls_to(function: FunctionType) -> None:
    """Let compiled code call a plain function, which stays as it is for Python callers."""
    register_jitable(function)
