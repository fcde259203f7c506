"""Finding out how an env behaves, by playing a few random episodes on copies that are then thrown away."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_hybrid.actions import HybridActionSpace, VecHybridActionWrapper
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.tree import Tree
from sb3_hybrid.stepping.group import EnvTraits
from sb3_hybrid.stepping.vec_env import LocalVecEnv

# Of an episode. Episodes of data may start alike, as days of solar power do, and differ only later.
MAX_STEPS = 300


class RandomPlay:
    """Plays one env, with the same legal actions whenever it sees the same observations."""

    def __init__(self, env: gym.Env):
        self.base, self.step_seconds = LocalVecEnv([env], seed=0), [0.0]
        self._env: Any = self.base
        if not isinstance(env.action_space, HybridActionSpace):
            self.reset(0, True)
            has_masks = MASK_KEY in (self.base.reset_infos[0] or {}) and Tree(env.action_space).choices
            self._env = VecHybridActionWrapper(self.base, bounds=(-1, 1), masks="info" if has_masks else None)
        self._constraints = Constraints.carried_by(self._env.observation_space, self._env.action_space.layout)
        self._observations: Any = None  # if an episode has just begun

    def reset(self, seed: int, passes_seed: bool) -> "RandomPlay":
        self.base._seeds, self.base.passes_seeds = [seed], passes_seed
        self._observations = self._env.reset()
        return self

    def episode(self, action_seed: int = 0) -> list[int]:
        """Play from the last reset, or else the next episode with the luck of seed 0. Return a hash of each step."""
        if self._observations is None:
            self.reset(0, False)
        observations, self._observations = self._observations, None
        generator, hashes, self.base.next_seeds = np.random.default_rng(2**32 + action_seed), [], [0]
        for _ in range(MAX_STEPS):
            parts = observations.values() if isinstance(observations, dict) else [observations]
            seen = [part.tobytes() for part in parts]
            observations, rewards, dones, _ = self._env.step(self._constraints.sample(generator, 1, observations))
            hashes.append(hash((*seen, rewards.tobytes())))
            self.step_seconds.append(self.base.step_seconds)
            if dones[0]:
                self._observations = observations
                break
        return hashes


def probe(first: gym.Env, build: Callable[[], gym.Env]) -> tuple[EnvTraits, float]:
    """
    Return an env's traits, and the seconds that a step takes.

    :param first: A copy to play, which the caller closes.
    :param build: Makes another, should the first not play the same episode twice.
    """
    with _quietly(), ExitStack() as built:

        def fresh(seed: int) -> RandomPlay:
            return RandomPlay(built.enter_context(closing(build()))).reset(seed, True).reset(0, False)

        play = RandomPlay(first).reset(0, True).reset(0, False)
        one, two = play.episode(), play.episode()
        by_resets = by_steps = False
        # Copies that differ by their seeds, or by chance, go their own ways in any case
        if one != two and fresh(1).episode() == one:
            other = fresh(0).reset(0, False)  # which has had a reset in place of the first episode
            by_resets = other.episode() != one
            by_steps = other.episode() != play.episode()
        rewinds = (by_resets or by_steps) and play.reset(0, True).reset(0, False).episode() == one
        seconds = np.sort(np.diff(play.step_seconds))[:-1]  # the slowest may have compiled something
        return EnvTraits(by_resets, by_steps, rewinds, play.base.group.streams.uses_random), float(seconds.mean())
    return EnvTraits(is_unknown=True), 0.0


def repeats(env: gym.Env, *copies: gym.Env) -> bool:
    """Whether a seed and the same actions give the same episode after another, and in copies. Pairing needs that."""
    with _quietly():
        play = RandomPlay(env)
        first, _, again = (play.reset(seed, True).episode() for seed in (0, 1, 0))
        if any(RandomPlay(copy).reset(0, True).episode() != first for copy in copies):
            return False
        if first == again and play.base.find_rewinding(after_episode=True):
            # Evaluation seeds only its first episode, so the second must not depend on how that was played
            pairs = [(play.reset(0, True).episode(action_seed), play.episode()) for action_seed in range(4)]
            return all(second == pairs[0][1] for _, second in pairs)
        return first == again
    return False


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), suppress(Exception):
        warnings.simplefilter("ignore")
        yield
