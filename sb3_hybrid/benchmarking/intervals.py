"""Means over seeds, with 95% intervals that count the noise of both seeds and episodes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from sb3_hybrid.evaluation.episodes.statistics import wilson_interval


class Sample(NamedTuple):
    """One seed's episodes: their mean, their standard deviation as a population, and their number."""

    mean: float
    std: float
    n: int

    @classmethod
    def of_difference(cls, first: np.ndarray, second: np.ndarray, paired: bool) -> "Sample":
        """Unless episodes are paired, none of their noise is taken to cancel."""
        variance = max((first - second).var(), 0.0 if paired else first.var() + second.var())
        return cls(float((first - second).mean()), math.sqrt(variance), len(first))


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def estimate(samples: Sequence[Sample], *, trained: bool = True, is_rate: bool = False) -> Estimate:
    """
    The mean of the seeds' means, and its 95% interval.

    Each seed plays episodes of its own, so the spread of the means holds both kinds of noise, and Student's interval
    over them counts both. A few means may agree by luck, though, so the interval is never narrower than that of the
    episodes alone.

    :param trained: False for a rule, whose seeds differ only in their episodes.
    :param is_rate: Whether each episode is 0 or 1. The episodes' interval is then Wilson's, and all stays in [0, 1].
    """
    means, stds, counts = np.array(samples, np.float64).T
    mean, n = float(means.mean()), int(counts.sum())
    if is_rate:
        low, high = map(float, wilson_interval(mean, n))
    else:
        variance = float(np.average(stds**2 + (means - mean) ** 2, weights=counts))
        radius = _student(n) * math.sqrt(variance / (n - 1)) if n > 1 else 0.0
        low, high = mean - radius, mean + radius
    if trained:
        radius = float(seed_radius(means))
        low, high = min(low, mean - radius), max(high, mean + radius)
    return Estimate(mean, max(low, 0.0), min(high, 1.0)) if is_rate else Estimate(mean, low, high)


def as_rate_gap(gap: Estimate, n: int) -> Estimate:
    """A difference of success rates. Two agents that agree on all ``n`` episodes may still differ on rarer ones."""
    unseen = float(wilson_interval(0.0, n)[1])
    return Estimate(gap.mean, max(-1.0, min(gap.low, gap.mean - unseen)), min(1.0, max(gap.high, gap.mean + unseen)))


def seed_radius(values: ArrayLike) -> np.ndarray:
    """Half the width of Student's 95% interval, from one value or one curve for each seed. For one seed it is 0."""
    array = np.asarray(values, np.float64)
    n = len(array)
    return _student(n) * array.std(axis=0, ddof=1) / math.sqrt(n) if n > 1 else np.zeros(array.shape[1:])


def _student(n: int) -> float:
    return float(stdtrit(n - 1, 0.975))
