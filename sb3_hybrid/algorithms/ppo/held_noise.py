"""What the named values of ``choice_noise_steps`` and ``parameter_noise_steps`` stand for."""

import numpy as np

from sb3_hybrid.algorithms.episode_length import EpisodeLength
from sb3_hybrid.algorithms.learned import Learned

# At first, an episode of these lengths has this many independent draws of noise
LENGTHS, DRAWS = (200, 1000), (40, 20)
EXPLORING_SHARE, LATE_CHOICE_STEPS = 0.3, 20.0
# Where a reward is hard to find, rollouts take turns to hold the noise for at least these steps
SEARCH_STEPS = (1, 2, 4, 8, 16, 32)
# Such a reward must turn up in this many rollouts before the critic knows of it
N_FINDS = 10


class RewardSearch(Learned):
    """
    Until one reward differs from another, no action has shown any effect. Saved models refer to this class.

    Advantages are then only the critic's errors, and a policy that followed them would stop exploring.
    """

    _learned = ("is_over",)

    def __init__(self) -> None:
        self.is_over, self._first_reward, self._n_finds, self._n_rollouts = False, 0.0, 0, 0
        #: Whether the last rollout's advantages are worth following.
        self.has_signal = True
        self.start_run()

    def start_run(self) -> None:
        #: The share of this run that the search has taken.
        self.share = 0.0
        if self.is_over:
            self._n_rollouts = 0

    @property
    def noise_steps(self) -> int:
        return SEARCH_STEPS[self._n_rollouts % len(SEARCH_STEPS)]

    def update(self, rewards: np.ndarray, has_terminated: bool, progress: float) -> None:
        """Take in a rollout. An episode that has terminated earns 0 from then on."""
        if not (self.is_over or self._n_rollouts):
            self._first_reward = float(rewards.flat[0])
        differs = bool((rewards != self._first_reward).any()) or (has_terminated and self._first_reward != 0)
        self.has_signal, self._n_finds = self.is_over or differs, self._n_finds + differs
        self.is_over |= self._n_finds >= (N_FINDS if self._n_rollouts else 1)
        if not self.is_over:
            self.share = progress
        if self.share:  # a search that took any time goes on taking turns, while the held noise fades
            self._n_rollouts += 1


def choice_steps(setting: str, length: EpisodeLength, search: RewardSearch, progress_remaining: float) -> float:
    """Fresh noise ends any stall by luck, which deterministic play will not have. A stall makes an episode longer."""
    if progress_remaining <= 0.5 and (setting == "auto" or (length.varies and search.is_over)):
        return LATE_CHOICE_STEPS
    return max(parameter_steps(setting, length, search, progress_remaining) / 2, 1.0) if setting == "sparse" else 1.0


def parameter_steps(setting: str, length: EpisodeLength, search: RewardSearch, progress_remaining: float) -> float:
    """Over a long episode fresh noise cancels out, and takes the agent nowhere new."""
    at_first = max(min(length.steps, LENGTHS[-1]) / float(np.interp(length.steps, LENGTHS, DRAWS)), search.noise_steps)
    return max(at_first * (1 - max(1 - progress_remaining - search.share, 0) / EXPLORING_SHARE), 1.0)
