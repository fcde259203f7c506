"""What ``gamma="auto"`` and ``n_steps="auto"`` stand for, from how episodes end."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# What each batch keeps of the running sums
MEMORY = 0.9
# A time limit matters once it has ended this share of all episodes
NOTABLE_TIME_OUTS = 0.01


class EpisodeEnds(Learned):
    """How long episodes last, how they end, and how much their last steps pay. Saved models refer to this class."""

    _learned = ("_recent", "_ends")

    def __init__(self) -> None:
        self._recent = np.zeros(4)  # steps, ends, the squares of all rewards, and those of the last steps' rewards
        self._ends = np.zeros(2)  # all so far, and those at a time limit

    def update(self, rewards: np.ndarray, dones: np.ndarray, time_outs: np.ndarray) -> None:
        """Take in a batch of steps."""
        squares = np.square(rewards, dtype=np.float64)
        self._recent = MEMORY * self._recent + [dones.size, dones.sum(), squares.sum(), squares[dones].sum()]
        self._ends = self._ends + np.array([dones.sum(), time_outs.sum()])

    def settings(self, bootstraps: bool) -> dict[str, float]:
        """Both settings, or neither until an episode has ended."""
        steps, ends, squares, last_squares = self._recent.tolist()
        if not ends:
            return {}
        length, times_out = steps / ends, bootstraps and self._ends[1] >= NOTABLE_TIME_OUTS * self._ends[0]
        # A critic does not see a time limit coming. If a delay costs less than its errors, the agent puts rewards off.
        gamma = min(max(1 - 1 / (2 * length), 0.97), 0.99) if times_out else 0.99
        # Joined steps bring a final reward back sooner, but add the noise of their exploration to every target
        n_steps = round(min(max(length / 20, 1), 3)) if last_squares > squares / 2 else 1
        return {"gamma": gamma, "n_steps": n_steps}
