"""Playing random legal episodes, and replaying them."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.stepping.group import check_api


class OutOfTimeError(Exception):
    """The check has used up its time."""


class Step(NamedTuple):
    """An action and what came of it. A reset has no action, and no reward."""

    action: np.ndarray | None
    observation: Any
    reward: float
    done: bool
    info: dict[str, Any]

    @property
    def fingerprint(self) -> int:
        """A hash of what an agent learns from. Info is left out, as it may hold timings or echo the action."""
        parts = self.observation.values() if isinstance(self.observation, dict) else [self.observation]
        return hash((*(np.asarray(part).tobytes() for part in parts), self.reward.hex(), self.done))


@dataclass
class Recording:
    """What it takes to play an episode again, and to tell whether it went the same way."""

    seed: int
    #: The observations' entries that decoding needs.
    keys: list[str]
    actions: list[np.ndarray] = field(default_factory=list)
    fingerprints: list[int] = field(default_factory=list)
    entries: list[dict[str, np.ndarray]] = field(default_factory=list)
    ended: bool = False

    def add(self, step: Step) -> None:
        if step.action is not None:
            self.actions.append(step.action)
        self.fingerprints.append(step.fingerprint)
        self.entries.append({key: step.observation[key].copy() for key in self.keys})
        self.ended = step.done


class Player:
    """
    Steps a wrapped env.

    :param env: An env with a :class:`HybridActionSpace`.
    :param seconds: How long it may be used for.
    """

    def __init__(self, env: gym.Env, seconds: float):
        assert isinstance(env.action_space, HybridActionSpace)
        self.env, self.space = env, env.action_space
        self.constraints = Constraints.carried_by(env.observation_space, self.space.layout)
        self._start, self._seconds = time.monotonic(), seconds
        self.rng = np.random.default_rng(2**32)  # not an episode's seed, or the env would draw the same numbers
        self.seed: int | None = None
        self.doing = ""  # for the report, if the env fails

    def play(self, seed: int) -> Iterator[Step]:
        """Play one episode at random."""
        yield (step := self.reset(seed))
        while not step.done:
            yield (step := self._step(self._draw(step.observation)))

    def repeats(self, recording: Recording, actions: np.ndarray | None = None) -> bool:
        """Whether an episode goes as recorded, with its own actions or with these."""
        if self.reset(recording.seed).fingerprint != recording.fingerprints[0]:
            return False
        steps = zip(recording.actions if actions is None else actions, recording.fingerprints[1:], strict=True)
        return all(self._step(action).fingerprint == fingerprint for action, fingerprint in steps)

    @property
    def time_used(self) -> float:
        """The share of its time that has passed."""
        return (time.monotonic() - self._start) / self._seconds

    def check_time(self, share: float = 1.0) -> None:
        if self.time_used > share:
            raise OutOfTimeError

    def reset(self, seed: int | None) -> Step:
        self.check_time()
        if seed is not None:  # as in training and evaluation
            random.seed(seed)
            np.random.seed(seed)
        self.seed, self._steps, self.doing = seed, 0, f"reset(seed={seed})"
        try:
            observation, info = self.env.reset(seed=seed)
        except Exception as error:
            check_api(self.env, error, resetting=True)
            raise
        return Step(None, observation, 0.0, False, info)

    def _step(self, action: np.ndarray) -> Step:
        self.check_time()
        self._steps += 1
        self.doing = f"Step {self._steps} after reset(seed={self.seed})"
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception as error:
            check_api(self.env, error, resetting=False)
            raise
        return Step(action, observation, float(reward), bool(terminated or truncated), info)

    def _draw(self, observation: Any) -> np.ndarray:
        entries = {key: observation[key][None] for key in self.constraints.spaces}
        (action,) = self.constraints.sample(self.rng, 1, entries)
        # Agents often play a parameter's very limit, which is where envs divide by zero
        slots = self.space.layout.parameter_slot
        action[slots] = np.clip(1.1 * action[slots], -1, 1)
        return action
