"""How far ahead an action's credit must reach, as measured from the rewards."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# What each batch keeps of the running statistics
MEMORY = 0.9
# The horizon before any step is seen, and while neither a change of reward nor an episode's start has been
USUAL, LONGEST = 16.0, 1000.0
# A time limit matters once it has ended this share of all episodes
NOTABLE_TIME_OUTS = 0.01


class Horizon(Learned):
    """
    The usual number of steps between rewards that matter. Saved models refer to this class.

    If one step in n has all the reward, the rewards' kurtosis is about n, whatever their units. With dense rewards it
    is small, and the critic can be trusted after a few steps. It need never exceed an episode's length.
    """

    _learned = ("_sums", "_ends")
    _ends = np.zeros(2)  # those in a terminal state, and those at a time limit

    def __init__(self) -> None:
        self._sums = np.zeros(4)

    def update(self, rewards: np.ndarray, episode_starts: np.ndarray) -> None:
        """Take in a batch of steps, ``(n_steps, n_envs)``."""
        squares = np.square(rewards - rewards.mean(dtype=np.float64))
        self._sums = MEMORY * self._sums + [1.0, squares.mean(), np.square(squares).mean(), episode_starts.mean()]

    def add_end(self, timed_out: bool) -> None:
        """Take in how an episode ended."""
        self._ends = np.add(self._ends, [not timed_out, timed_out])

    @property
    def times_out(self) -> bool:
        """Whether a time limit cuts episodes short, or may: until an episode ends, nothing says otherwise."""
        return bool(self._ends[1] >= NOTABLE_TIME_OUTS * self._ends.sum())

    @property
    def steps(self) -> float:
        """The horizon."""
        weight, variance, fourth_moment, _ = self._sums.tolist()
        return min(fourth_moment * weight / variance**2 if fourth_moment else LONGEST, self.episode_steps)

    @property
    def episode_steps(self) -> float:
        """The mean length of an episode."""
        weight, *_, start_rate = self._sums.tolist()
        return min(weight / start_rate, LONGEST) if start_rate else LONGEST if weight else USUAL
