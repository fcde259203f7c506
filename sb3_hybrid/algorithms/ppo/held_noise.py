"""What the named values of ``choice_noise_steps`` and ``parameter_noise_steps`` stand for."""

import numpy as np

from sb3_hybrid.algorithms.episode_length import EpisodeLength

# At first, an episode of these lengths has this many independent draws of noise
LENGTHS, DRAWS = (200, 1000), (40, 20)
EXPLORING_SHARE, LATE_CHOICE_STEPS = 0.3, 20.0


def choice_steps(setting: str, length: EpisodeLength, progress_remaining: float) -> float:
    """Fresh noise ends any stall by luck, which deterministic play will not have. A stall makes an episode longer."""
    if progress_remaining <= 0.5:
        return LATE_CHOICE_STEPS if setting == "auto" or length.varies else 1.0
    return max(parameter_steps(setting, length, progress_remaining) / 2, 1.0) if setting == "sparse" else 1.0


def parameter_steps(setting: str, length: EpisodeLength, progress_remaining: float) -> float:
    """Over a long episode fresh noise cancels out, and takes the agent nowhere new."""
    at_first = min(length.steps, LENGTHS[-1]) / float(np.interp(length.steps, LENGTHS, DRAWS))
    return max(at_first * (1 - (1 - progress_remaining) / EXPLORING_SHARE), 1.0)
