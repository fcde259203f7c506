"""Episodes, and summaries of them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.logger import Logger

from sb3_hybrid.utils.extras import require
from sb3_hybrid.utils.logging import log_name, record

_Z = 1.959963984540054  # 95% of a normal distribution lies within this many standard deviations
_MAX_KEPT_BYTES = 2048


@dataclass(frozen=True, slots=True)
class Episode:
    """
    One finished episode.

    :param total_reward: Its return: the sum of its rewards, neither discounted nor normalised.
    :param length: Its number of steps.
    :param success: Whether it succeeded, or None if the env did not say.
    :param info: The ``info`` of its last step. In a kept episode, values over 2 KB, such as images, are left out.
    :param metrics: The value of each metric that was asked for.
    """

    total_reward: float
    length: int
    success: bool | None = None
    info: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    metrics: dict[str, float] = field(default_factory=dict, hash=False)


def without_large_values(episode: Episode) -> Episode:
    """The episode as it is kept, so that memory does not grow with the size of observations."""
    info = {key: value for key, value in episode.info.items() if _array_bytes(value) <= _MAX_KEPT_BYTES}
    return episode if len(info) == len(episode.info) else replace(episode, info=info)


def _array_bytes(value: Any) -> int:
    if isinstance(value, (float, int)):
        return 0
    if isinstance(value, (dict, tuple, list)):
        return sum(map(_array_bytes, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", 0)


@dataclass(frozen=True)
class Statistic:
    """A summary of some numbers. Summaries are ordered by :attr:`score`."""

    mean: float
    std: float
    min: float
    max: float
    sum: float

    @classmethod
    def of(cls, values: ArrayLike) -> "Statistic":
        """
        Summarise numbers. The standard deviation is that of the population, as in SB3.

        :param values: At least one number.
        """
        array = np.asarray(values, dtype=np.float64)
        if array.size == 0:
            raise ValueError("A Statistic needs at least one value.")
        return cls(*(float(reduce(array)) for reduce in (np.mean, np.std, np.min, np.max, np.sum)))

    @property
    def score(self) -> float:
        """Mean minus standard deviation: high only for results that are both good and steady."""
        return self.mean - self.std

    def __lt__(self, other: "Statistic") -> bool:
        return self.score < other.score if isinstance(other, Statistic) else NotImplemented

    def __le__(self, other: "Statistic") -> bool:
        return self.score <= other.score if isinstance(other, Statistic) else NotImplemented

    def __str__(self) -> str:
        if 0 < abs(self.mean) < 0.01:
            return f"{self.mean:.3g} +/- {self.std:.3g}"
        decimals = 2 if abs(self.mean) >= 1 else 3
        return f"{self.mean:.{decimals}f} +/- {self.std:.{decimals}f}"


class EpisodeStats:
    """
    The returns, lengths, success rate and metrics of some episodes.

    An episode that does not say whether it succeeded is a failure. If none says,
    ``n_successes``, ``success_rate`` and ``success_interval`` are None. ``metrics`` maps each metric to its
    :class:`Statistic`, over the episodes that have it.

    :param episodes: At least one episode.
    """

    def __init__(self, episodes: Iterable[Episode]) -> None:
        self.episodes = tuple(episodes)
        if not self.episodes:
            raise ValueError("EpisodeStats needs at least one episode.")
        self.n_episodes = len(self.episodes)
        self.returns = Statistic.of([episode.total_reward for episode in self.episodes])
        self.lengths = Statistic.of([episode.length for episode in self.episodes])
        flags = [bool(episode.success) for episode in self.episodes if episode.success is not None]
        self.n_successes = sum(flags) if flags else None
        self.metrics = {
            name: Statistic.of([episode.metrics[name] for episode in self.episodes if name in episode.metrics])
            for name in dict.fromkeys(name for episode in self.episodes for name in episode.metrics)
        }

    @property
    def success_rate(self) -> float | None:
        """The share of all episodes that succeeded."""
        return None if self.n_successes is None else self.n_successes / self.n_episodes

    @property
    def success_interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval of the success rate."""
        if self.success_rate is None:
            return None
        low, high = wilson_interval(self.success_rate, self.n_episodes)
        return float(low), float(high)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as plain values that strict JSON can hold: a number that is not finite becomes None."""
        interval = self.success_interval
        summary = {
            "n_episodes": self.n_episodes,
            "n_successes": self.n_successes,
            "success_rate": self.success_rate,
            "success_interval": None if interval is None else list(interval),
            "returns": _strict(self.returns),
            "lengths": asdict(self.lengths),
        }
        metrics = {name: _strict(statistic) for name, statistic in self.metrics.items()}
        return summary | {"metrics": metrics} if metrics else summary

    def log(self, logger: Logger, prefix: str = "eval") -> None:
        """
        Record the summary in an SB3 logger, under ``EvalCallback``'s keys and a few more. The caller dumps it.

        :param logger: The logger, such as ``model.logger``.
        :param prefix: The section of the keys.
        """
        for key, value in self._scalars(prefix).items():
            record(logger, key, value)

    def write_tensorboard(self, writer: Any, step: int, prefix: str = "eval") -> None:
        """
        Write the summary to TensorBoard.

        :param writer: A ``SummaryWriter``, or the folder to write an event file in.
        :param step: Where the values go on the x axis.
        :param prefix: The section of the tags.
        """
        if hasattr(writer, "add_scalar"):
            for key, value in self._scalars(prefix).items():
                writer.add_scalar(key, value, step)
            return
        require("tensorboard", "tensorboard")
        with require("torch.utils.tensorboard", "tensorboard").SummaryWriter(str(writer)) as opened:
            self.write_tensorboard(opened, step, prefix)

    def _scalars(self, prefix: str) -> dict[str, float]:
        scalars = {
            "mean_reward": self.returns.mean,
            "std_reward": self.returns.std,
            "mean_ep_length": self.lengths.mean,
        }
        if self.success_rate is not None and self.success_interval is not None:
            scalars["success_rate"] = self.success_rate
            scalars["success_rate_low"], scalars["success_rate_high"] = self.success_interval
        scalars |= {metric_key(name): statistic.mean for name, statistic in self.metrics.items()}
        return {f"{prefix}/{name}": value for name, value in scalars.items()}

    def __eq__(self, other: object) -> bool:
        return self.episodes == other.episodes if isinstance(other, EpisodeStats) else NotImplemented

    def __repr__(self) -> str:
        parts = [f"{self.n_episodes} episodes"]
        if self.success_interval is not None:
            low, high = self.success_interval
            parts.append(f"success {self.success_rate:.1%} [{low:.1%}, {high:.1%}]")
        parts += [f"return {self.returns}", f"length {self.lengths}"]
        parts += [f"{name} {statistic}" for name, statistic in self.metrics.items()]
        return f"EpisodeStats({', '.join(parts)})"


def metric_key(name: str) -> str:
    """A metric's logger key, below ``eval/`` or ``rollout/``."""
    return f"metrics/{log_name(name)}"


def excess_cost(stats: EpisodeStats, limits: Mapping[str, float]) -> float:
    """How far the mean costs are over their limits, each as a share of its limit. It is 0 if all are met."""
    excess = 0.0
    for name, limit in limits.items():
        cost = stats.metrics[name].mean if name in stats.metrics else math.nan
        excess += math.inf if math.isnan(cost) else max(0.0, cost - limit) / (abs(limit) or 1.0)
    return excess


def rank(stats: EpisodeStats, limits: Mapping[str, float], by_mean: bool) -> tuple[float, float, float]:
    """
    What orders evaluations: the limits on cost, then the success rate, then the returns.

    :param by_mean: For an env without success, where returns are the aim itself. Their score would rank an agent that
        does nothing above one that earns more in an env driven by luck.
    """
    value = stats.returns.mean if by_mean else stats.returns.score
    # A NaN compares as neither better nor worse, and would hold first place for ever.
    return -excess_cost(stats, limits), stats.success_rate or 0.0, -math.inf if math.isnan(value) else value


def outranks(stats: EpisodeStats, other: EpisodeStats | None, limits: Mapping[str, float] | None = None) -> bool:
    """Whether ``stats`` is strictly better than ``other``."""
    by_mean = other is not None and stats.success_rate is None and other.success_rate is None
    return other is None or rank(stats, limits or {}, by_mean) > rank(other, limits or {}, by_mean)


def wilson_interval(rate: float | np.ndarray, n: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """
    The 95% Wilson score interval: (p + z²/2n ± z·sqrt(p(1 − p)/n + z²/4n²)) / (1 + z²/n).

    Unlike p ± 2 standard errors, it keeps a width at 0% and 100%.

    :param rate: The observed share of successes, p.
    :param n: The number of trials.
    """
    centre = rate + _Z**2 / (2 * n)
    radius = _Z * np.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    # Rounding must not leave the rate outside its own interval.
    return np.where(rate == 0, 0.0, (centre - radius) / scale), np.where(rate == 1, 1.0, (centre + radius) / scale)


def _strict(statistic: Statistic) -> dict[str, float | None]:
    return {name: finite_or_none(value) for name, value in asdict(statistic).items()}


def finite_or_none(value: float) -> float | None:
    """Strict JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None
