"""What the named values of ``choice_noise_steps`` and ``parameter_noise_steps`` stand for."""

import numpy as np

from sb3_hybrid.algorithms.horizon import Horizon

# Below this horizon, rewards are dense enough to punish a stall without held noise
FREQUENT = 30.0
# At first, an episode of these lengths has this many independent draws of noise
LENGTHS, DRAWS = (200, 1000), (40, 20)
EXPLORING_SHARE = 0.3


def choice_steps(setting: str, horizon: Horizon, progress_remaining: float) -> float:
    """Fresh noise ends any stall by luck, which deterministic play will not have."""
    is_sparse = setting == "sparse" and horizon.steps > FREQUENT
    if progress_remaining <= 0.5:
        return 20.0 if is_sparse or setting == "auto" else 1.0
    return max(parameter_steps(setting, horizon, progress_remaining) / 2, 1.0) if is_sparse else 1.0


def parameter_steps(setting: str, horizon: Horizon, progress_remaining: float) -> float:
    """Over a long episode fresh noise cancels out, and takes the agent nowhere new."""
    at_first = horizon.episode_steps / float(np.interp(horizon.episode_steps, LENGTHS, DRAWS))
    return max(at_first * (1 - (1 - progress_remaining) / EXPLORING_SHARE), 1.0)
