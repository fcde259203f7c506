"""``choice_noise_steps`` and ``parameter_noise_steps``. The engine holds noise in the same way as it draws."""

from collections.abc import Callable

import numpy as np
import torch as th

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


class HeldNoise:
    """
    Keeps each env's noise over the steps of one rollout.

    :param steps: How long an env keeps it, on average.
    :param draw: Gives new noise in the shape of a tensor.
    :param episode_starts: Tells which envs have just begun an episode. They always get new noise.
    """

    def __init__(self, steps: float, draw: Callable[[th.Tensor], th.Tensor], episode_starts: Callable[[], np.ndarray]):
        self._steps, self._draw, self._episode_starts = steps, draw, episode_starts
        self._held: th.Tensor | None = None
        self._last_starts: np.ndarray | None = None

    def __call__(self, like: th.Tensor) -> th.Tensor:
        noise, episode_starts = self._draw(like), self._episode_starts()
        # A second call within one step comes from a callback, and gets fresh noise
        if episode_starts is self._last_starts or len(noise) != len(episode_starts):
            return noise
        self._last_starts, starts = episode_starts, th.as_tensor(episode_starts, device=like.device).bool()
        if self._held is not None:
            renews = starts | (th.rand_like(starts, dtype=noise.dtype) < 1 / self._steps)
            noise = th.where(renews[:, None], noise, self._held)
        self._held = noise
        return noise
