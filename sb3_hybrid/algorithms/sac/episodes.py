"""What ``gamma="auto"`` and ``n_steps="auto"`` stand for, from how episodes end."""

import numpy as np

from sb3_hybrid.algorithms.episode_length import MEMORY, EpisodeLength
from sb3_hybrid.algorithms.learned import Learned

# A time limit matters once it has ended this share of all episodes
NOTABLE_TIME_OUTS = 0.01
USUAL_GAMMA, LOWEST_GAMMA = 0.99, 0.97


class EpisodeEnds(Learned):
    """How episodes end, and how much their last steps pay. Saved models refer to this class."""

    _learned = ("_squares", "_ends")

    def __init__(self) -> None:
        self._squares = np.zeros(2)  # of all recent rewards, and of those of last steps
        self._ends = np.zeros(2)  # all so far, and those at a time limit

    def update(self, rewards: np.ndarray, dones: np.ndarray, time_outs: np.ndarray) -> None:
        """Take in a batch of steps."""
        squares = np.square(rewards, dtype=np.float64)
        self._squares = MEMORY * self._squares + [squares.sum(), squares[dones].sum()]
        self._ends = np.add(self._ends, [dones.sum(), time_outs.sum()])

    def settings(self, length: EpisodeLength, bootstraps: bool) -> dict[str, float]:
        """Both settings, or neither until an episode has ended."""
        if not self._ends[0]:
            return {}
        if bootstraps and self._ends[1] >= NOTABLE_TIME_OUTS * self._ends[0]:
            # A critic does not see the limit coming. If a delay costs less than its errors, the agent puts rewards off.
            gamma = min(max(1 - 1 / (2 * length.steps), LOWEST_GAMMA), USUAL_GAMMA)
        else:
            # An end that the agent cannot put off already shortens the horizon, and a discount only distorts its aim
            gamma = USUAL_GAMMA if length.varies else min(USUAL_GAMMA + 1 / length.steps, 1.0)
        # Joined steps bring a final reward back sooner, but add the noise of their exploration to every target
        n_steps = round(min(max(length.steps / 20, 1), 3)) if self._squares[1] > self._squares[0] / 2 else 1
        return {"gamma": gamma, "n_steps": n_steps}
