"""``episodes_per_seed``: episodes that start from one seed have the same luck, which can be taken out of advantages."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_hybrid.stepping.stepper import Stepper, can_reset_early, can_seed

# The most rollouts for which steps wait for the other episodes of their seed
PATIENCE = 16
# In the test for data that restarts: this many different seeds agree on a number, and as many other resets do not
N_SEEDED_STARTS, N_UNSEEDED_STARTS = 16, 6


class SharedSeeds:
    """
    Hands each seed to ``size`` episodes in turn, and matches their steps by seed and by place in the episode.

    Where only an env's first episode can be seeded, envs form groups that draw from equal streams instead.

    :param first_seed: Seeds count up from here.
    """

    def __init__(self, size: int, n_envs: int, first_seed: int, seeds_every_episode: bool):
        self.size, self._first_seed, self.seeds_every_episode = size, first_seed, seeds_every_episode
        self._n_handed_out = 0
        self._episodes: list[dict[int, int]] = [{} for _ in range(n_envs)]
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._start: tuple[list[int], np.ndarray] | None = None
        #: The share of the last rollout's variance of advantages that was luck.
        self.luck_share = 0.0

    def seed_of(self, index: int, number: int) -> int | None:
        """The stepper's plan."""
        return self._first_seed + self._draw(index, number) if self.seeds_every_episode or not number else None

    def _draw(self, index: int, number: int) -> int:
        """Which luck an env's episode has."""
        if not self.seeds_every_episode:
            return number * len(self._episodes) + index // self.size
        if number not in self._episodes[index]:
            self._episodes[index][number] = self._n_handed_out // self.size
            self._n_handed_out += 1
        return self._episodes[index][number]

    def begin_rollout(self, stepper: Stepper) -> None:
        self._start = list(stepper.episodes.numbers), stepper.episodes.steps
        for draws, current in zip(self._episodes, stepper.episodes.numbers, strict=True):
            for number in [number for number in draws if number < current]:
                del draws[number]

    def luck(self, advantages: np.ndarray, episode_starts: np.ndarray) -> np.ndarray:
        """
        The part of each advantage that the same step of the seed's other episodes predicts, by least squares.

        Those do not depend on this episode's actions, so it is a valid baseline (Mao et al., arXiv 1807.02264).

        :param advantages: The rollout's, ``(n_steps, n_envs, n_streams)``.
        """
        if self._start is None:
            return np.zeros_like(advantages)
        keys = self._keys(episode_starts)
        own = advantages.reshape(keys.size, -1) - advantages.mean((0, 1), np.float64)
        all_keys, values = (np.concatenate(each) for each in zip(*self._waiting, (keys.ravel(), own), strict=True))
        order = all_keys.argsort(kind="stable")
        distinct, firsts, counts = np.unique(all_keys[order], return_index=True, return_counts=True)
        group = np.searchsorted(distinct, keys.ravel())
        n_others, others = counts[group, None] - 1, np.add.reduceat(values[order], firsts)[group] - own

        # With a correlation r between any two, the best guess from n others is r / (1 + (n - 1)·r) times their sum
        squares = (n_others * own**2).sum(0)
        correlation = np.divide((own * others).sum(0), squares, out=np.zeros_like(squares), where=squares > 0).clip(
            0, 1
        )
        luck = others * correlation / np.maximum(1 + (n_others - 1) * correlation, correlation + 1e-12)
        self.luck_share = float(1 - np.square(own - luck).sum() / total) if (total := np.square(own).sum()) else 0.0

        oldest = keys[-1].min() >> 32 << 32
        kept = [(each[each >= oldest], rows[each >= oldest]) for each, rows in (*self._waiting, (keys.ravel(), own))]
        self._waiting = [rollout for rollout in kept if len(rollout[0])][-PATIENCE:]
        return luck.reshape(advantages.shape).astype(np.float32)

    def _keys(self, episode_starts: np.ndarray) -> np.ndarray:
        """Each step's draw and place in its episode, as one number."""
        assert self._start is not None
        (numbers, steps), self._start = self._start, None
        clock, starts = np.arange(len(episode_starts))[:, None], episode_starts > 0
        starts[0] = False
        places, later = clock - np.maximum.accumulate(np.where(starts, clock, -steps)), starts.cumsum(0)
        draws = [
            np.array([self._draw(index, numbers[index] + each) for each in range(own[-1] + 1)])[own]
            for index, own in enumerate(later.T)
        ]
        return (np.column_stack(draws) << 32) + places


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
