"""Giving each episode a seed of its own, so that any agent in any number of envs meets the same episodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

_LAST_START = 2**30  # some simulators take no seed of 2**31 or more

#: The numbers of the episodes to play, and the first observations. Of n envs, env i plays every n-th from the i-th on.
Round = tuple[range, VecEnvObs]


def episode_seeds(seed: int | None) -> Callable[[int], int | None]:
    """The seed of each episode: ``seed`` for the first, and then a run of seeds far from those of ``seed + 1``."""
    if seed is None:
        return lambda number: None
    start = int(np.random.SeedSequence(seed).generate_state(1)[0]) % _LAST_START
    return lambda number: start + number if number else int(seed)


@contextmanager
def episode_rounds(env: VecEnv, n_episodes: int, seed: int | None) -> Iterator[Iterator[Round]]:
    """
    Yield the rounds in which to play ``n_episodes``. Each begins with a reset of all envs.

    A ``VecEnv`` resets a finished env without a seed. A ``DummyVecEnv`` is made to pass one, so it needs one round.
    Other kinds can be seeded only all at once, with consecutive seeds, so each of their envs plays one episode a round.
    """
    base, seed_of = env.unwrapped, episode_seeds(seed)
    in_process = type(base) is DummyVecEnv
    firsts = [0] if in_process or seed is None else [0, *range(1, n_episodes, env.num_envs)]

    def rounds() -> Iterator[Round]:
        for first, stop in pairwise([*firsts, n_episodes]):
            if seed is not None:
                env.seed(seed_of(first))
            if seed is not None and in_process:
                base._seeds = [seed_of(index) for index in range(env.num_envs)]
            yield range(first, stop), env.reset()

    if in_process:
        vars(base)["step_wait"] = _SeededSteps(base, seed_of)  # type: ignore[arg-type]
    try:
        yield rounds()
    finally:
        if in_process:
            del vars(base)["step_wait"]


class _SeededSteps:
    """Stands in for ``DummyVecEnv.step_wait``. It also skips the deep copies, which take most of a step."""

    def __init__(self, base: DummyVecEnv, seed_of: Callable[[int], int | None]) -> None:
        self._base = base
        self._seed_of = seed_of
        self._episode_numbers = list(range(base.num_envs))

    def __call__(self) -> VecEnvStepReturn:
        base = self._base
        rewards, dones, infos = np.empty(base.num_envs), np.zeros(base.num_envs, bool), []
        for index, env in enumerate(base.envs):
            observation, rewards[index], terminated, truncated, info = env.step(base.actions[index])
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if terminated or truncated:
                dones[index] = True
                info["terminal_observation"] = observation
                info = {key: _detached(value) for key, value in info.items()}  # the reset may change them in place
                self._episode_numbers[index] += base.num_envs
                seed = self._seed_of(self._episode_numbers[index])
                observation, base.reset_infos[index] = env.reset(seed=seed)
            base._save_obs(index, observation)
            infos.append(info)
        observations = dict_to_obs(base.observation_space, {key: part.copy() for key, part in base.buf_obs.items()})
        return observations, rewards, dones, infos


def _detached(value: Any) -> Any:
    """A deep copy that is quick for what infos usually hold."""
    if isinstance(value, (float, int, str)):
        return value
    if type(value) is dict:
        return {key: _detached(part) for key, part in value.items()}
    return value.copy() if type(value) is np.ndarray else deepcopy(value)
