"""What random play shows of an env."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.wrappers.observed_rows import read_own_rewards
from sb3_hybrid.evaluation import Episode, EpisodeAccumulator
from sb3_hybrid.evaluation.episodes.checks import time_limit_advice
from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.tools.checking.findings import Finding, failure
from sb3_hybrid.tools.checking.random_play import OutOfTimeError, Player, Recording, Step

# Play goes on until it has this many steps and episodes, or reaches a maximum
WANTED_STEPS, WANTED_EPISODES = 5_000, 5
MAX_STEPS, MAX_EPISODES, MAX_FAILURES = 50_000, 1_000, 3
# With fewer steps than this, an episode that has not ended may just be slow
MIN_ENDLESS_STEPS = 1_000
# Shares of the time. What is recorded has to be replayed several times in the rest.
PLAYING_TIME, RECORDING_TIME = 0.5, 0.1
MAX_RECORDED_STEPS, MAX_RECORDED_SLOTS = 10_000, 2_000_000


class Survey:
    """
    Plays random episodes, and keeps what the findings need. Observations are not kept.

    :param player: Plays the episodes.
    :param success: What counts as a success.
    """

    def __init__(self, player: Player, success: SuccessRule):
        self.player, self.success = player, success
        self.steps = 0
        self.episodes: list[Episode] = []  # those that ended
        self.recordings: list[Recording] = []
        self._faults: dict[Any, Finding] = {}  # the first of each kind
        self._rewards: set[tuple[float, int]] = set()  # with a hash of those of agents, which may cancel
        self._unfinished = 0

    def run(self) -> None:
        failures = 0
        for seed in range(MAX_EPISODES):
            try:
                self._play(seed)
            except OutOfTimeError:
                return
            except Exception as error:
                # Errors that differ only in their numbers have one cause
                kind = type(error), re.sub(r"[^A-Za-z]", "", str(error))[:50]
                self._faults.setdefault(kind, failure(error, self.player.doing))
                failures, self._unfinished = failures + 1, 0
            enough = self.steps >= WANTED_STEPS and len(self.episodes) >= WANTED_EPISODES
            if enough or self.steps >= MAX_STEPS or failures >= MAX_FAILURES + len(self.episodes):
                return

    def findings(self) -> Iterator[Finding]:
        yield from self._faults.values()
        longest = max((episode.length for episode in self.episodes), default=0)
        if self._unfinished >= max(MIN_ENDLESS_STEPS, 10 * longest) and not _has_time_limit(self.player.env):
            yield Finding(
                f"An episode had not ended after {self._unfinished:,} steps. If episodes never end, nothing is logged "
                f"and no evaluation finishes. {time_limit_advice(self.player.env)}"
            )
        if self.has_no_flag and self.success.expects_flag:
            yield Finding(f"There is no success flag. {self.success.missing_flag_message(self.episodes)}")

    @property
    def has_no_flag(self) -> bool:
        return bool(self.episodes) and all(episode.success is None for episode in self.episodes)

    @property
    def constant_reward(self) -> float | None:
        """The reward of every step, if there was only one."""
        return next(iter(self._rewards))[0] if len(self._rewards) == 1 and self.steps >= 100 else None

    def _play(self, seed: int) -> None:
        recording = Recording(seed, [name for name in self.player.constraints.questions if name != "action_masks"])
        max_recorded = min(MAX_RECORDED_STEPS, MAX_RECORDED_SLOTS / self.player.space.layout.n_slots)
        accumulator = EpisodeAccumulator(1, success=self.success.success, success_at_any_step=self.success.any_step)
        for length, step in enumerate(islice(self.player.play(seed), MAX_STEPS - self.steps + 1)):
            self.player.check_time(PLAYING_TIME)
            self._inspect(step)
            self._unfinished = 0 if step.done else length
            if step.action is not None:
                self.steps += 1
                own_rewards = read_own_rewards(self.player.space.layout.entities, [step.info])
                self._rewards.add((step.reward, hash(own_rewards.tobytes())))
                accumulator.step(np.array([step.reward]), np.array([step.done]), [step.info])
            if self.steps <= max_recorded and self.player.time_used < RECORDING_TIME:
                recording.add(step)
                if length == 1:
                    self.recordings.append(recording)
        self.episodes += accumulator.episodes

    def _inspect(self, step: Step) -> None:
        space = self.player.env.observation_space
        for key, part in space.items() if isinstance(space, spaces.Dict) else [(None, space)]:
            value = np.asarray(step.observation if key is None else step.observation[key])
            if key not in self._faults and (finding := _outside(part, value, key)):
                self._faults[key] = finding


def _outside(space: spaces.Space, value: np.ndarray, key: str | None) -> Finding | None:
    name = "observation" if key in (None, "observation") else f"observation[{key!r}]"
    if not isinstance(space, spaces.Box):
        if space.contains(value):
            return None
        return Finding(
            f"An observation is outside its space: {name} was {value}, which is not in {space}. "
            "Correct the value, or widen observation_space.",
            fatal=not isinstance(space, spaces.MultiBinary),  # it cannot be one-hot encoded
        )
    outside = (value < space.low) | (value > space.high)
    if not outside.any():
        return None
    index = tuple(np.argwhere(outside)[0].tolist())
    return Finding(
        f"An observation is outside its space: {name}{list(index)} was {value[index]!s}, and its range is "
        f"[{space.low[index]:g}, {space.high[index]:g}]. Correct the value, or widen observation_space."
    )


def _has_time_limit(env: Any) -> bool:
    return env.has_wrapper_attr("_max_episode_steps")
