"""``choice_noise_steps`` with torch. The engine does the same as it draws."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_hybrid.distributions.followers import gumbel_noise


class HeldNoise:
    """
    The noise that samples each env's choices, over the steps of one rollout.

    :param steps: How long an env keeps its noise, on average.
    :param episode_starts: Tells which envs have just begun an episode. They always get new noise.
    """

    def __init__(self, steps: float, episode_starts: Callable[[], np.ndarray]):
        self._steps, self._episode_starts = steps, episode_starts
        self._held: th.Tensor | None = None
        self._last_starts: np.ndarray | None = None

    def __call__(self, scores: th.Tensor) -> th.Tensor:
        noise, episode_starts = gumbel_noise(scores), self._episode_starts()
        # Each step has an array of its own, and one call: any other is a callback's
        if episode_starts is self._last_starts or len(noise) != len(episode_starts):
            return noise
        self._last_starts, starts = episode_starts, th.as_tensor(episode_starts, device=scores.device).bool()
        if self._held is not None:
            renews = starts | (th.rand_like(starts, dtype=noise.dtype) < 1 / self._steps)
            noise = th.where(renews[:, None], noise, self._held)
        self._held = noise
        return noise
