"""``bootstrap_time_outs="auto"``: telling a time limit that the agent can see coming from one that it cannot."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_hybrid.algorithms.learned import Learned
from sb3_hybrid.buffers.rollout import stack_steps

# More than the episodes that share a seed, whose luck could pass for a clock
LEAST_TIME_OUTS = 5


class Clock(Learned):
    """
    Looks for an observed number that moves one way through every episode, and reaches the same value at every time-out.

    No step starts from that value, so a critic never learns it: the episode is over. Saved models refer to this class.
    """

    _learned = ("is_shown",)

    def __init__(self) -> None:
        self.is_shown = False
        self.forget()

    def forget(self) -> None:
        """Weigh new envs afresh. Until they have shown enough, the verdict stands."""
        #: For each number, whether it has risen, has fallen, and has been the same after every last step.
        self._rises = self._falls = np.zeros(1, bool)
        self._is_steady, self._last_values = np.ones(1, bool), np.zeros(0)
        self._n_time_outs = 0

    @property
    def is_ruled_out(self) -> bool:
        return not (self._is_steady & ~(self._rises & self._falls)).any()

    def update(self, before: Any, after: Any, dones: np.ndarray, time_outs: Mapping[int, Any]) -> None:
        """
        Take in a batch of steps, as a VecEnv gives them.

        :param time_outs: By row, the final observation of each step that timed out.
        """
        before, after = _numbers(before), _numbers(after)
        counts, rows = dones == 0, list(time_outs)
        if rows:
            counts[rows], after[rows] = True, _numbers(stack_steps(list(time_outs.values())))
            self._last_values = self._last_values if self._n_time_outs else after[rows[0]]
            is_steady = (after[rows] == self._last_values) & (after[rows] != before[rows])
            self._is_steady, self._n_time_outs = self._is_steady & is_steady.all(0), self._n_time_outs + len(rows)
        self._rises = self._rises | (after > before)[counts].any(0)
        self._falls = self._falls | (after < before)[counts].any(0)
        if self.is_ruled_out:
            self.is_shown = False
        elif self._n_time_outs >= LEAST_TIME_OUTS and not self.is_shown:
            self.is_shown = True
            warnings.warn(
                "The observation holds a clock that runs to this env's time limit, so a truncated episode counts as "
                "ended. To say so yourself, return terminated=True or pass bootstrap_time_outs=False. If the task does "
                "go on, pass bootstrap_time_outs=True.",
                stacklevel=2,
            )


def final_observation(info: Mapping[str, Any]) -> Any:
    """That of an episode which timed out with this info, or else None."""
    return info.get("terminal_observation") if info.get("TimeLimit.truncated") else None


def _numbers(observations: Any) -> np.ndarray:
    parts = [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]
    # A picture holds no clock, and is costly to compare
    return np.hstack([part.reshape(len(part), -1)[:, : None if part.ndim < 4 else 0] for part in parts])
