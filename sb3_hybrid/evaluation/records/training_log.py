"""What is recorded of a training run, and its file ``training.json``."""

import json
import math
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sb3_hybrid.evaluation.episodes.statistics import Episode, finite_or_none
from sb3_hybrid.evaluation.records.storage import reading
from sb3_hybrid.files.formats import TRAINING_LOG
from sb3_hybrid.files.writing import atomic_write

_FLAGS = (False, True, None)  # indexed by 0, 1 and -1
_AVERAGES_SAVED = 1000


@dataclass
class Series:
    """The values of one logger key over time."""

    timesteps: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


class TrainingRecord:
    """
    Every episode of a run, in 25 bytes each and 8 a metric, and samples of what its algorithm logged.

    :param window: The number of episodes in a moving average.
    """

    def __init__(self, window: int) -> None:
        self.window = window
        self.algorithm = ""
        self.timesteps = array("q")
        self.returns = array("d")
        self.lengths = array("q")
        self.successes = array("b")
        self.episode_metrics: dict[str, array[float]] = {}  # NaN for an episode that does not have the metric
        self.metrics: dict[str, Series] = {}  # by logger key

    def add_episode(self, timesteps: int, episode: Episode) -> None:
        for name in episode.metrics:
            if name not in self.episode_metrics:
                self.episode_metrics[name] = array("d", [math.nan]) * len(self.timesteps)
        for name, column in self.episode_metrics.items():
            column.append(episode.metrics.get(name, math.nan))
        self.timesteps.append(timesteps)
        self.returns.append(episode.total_reward)
        self.lengths.append(episode.length)
        self.successes.append(-1 if episode.success is None else episode.success)

    def add_metric(self, timesteps: int, key: str, value: float) -> None:
        series = self.metrics.setdefault(key, Series())
        if series.timesteps and series.timesteps[-1] == timesteps:
            series.values[-1] = value
        else:
            series.timesteps.append(timesteps)
            series.values.append(value)

    def _even_out(self) -> None:
        """Drop half an episode, which Ctrl-C in the middle of ``add_episode`` leaves."""
        whole = min(map(len, self._columns()))
        for column in self._columns():
            del column[whole:]

    def _columns(self) -> list[array]:
        return [self.timesteps, self.returns, self.lengths, self.successes, *self.episode_metrics.values()]

    def wins(self) -> np.ndarray | None:
        """Whether each episode succeeded, or None if none had a flag."""
        flags = np.array(self.successes)
        return flags == 1 if (flags >= 0).any() else None

    def averages(self) -> dict[str, np.ndarray]:
        """After each episode, the moving averages, and the best so far of those over a full window."""
        averages = {"return": moving_average(np.array(self.returns), self.window)}
        averages["length"] = moving_average(np.array(self.lengths), self.window)
        if (wins := self.wins()) is not None:
            averages["success_rate"] = moving_average(wins, self.window)
        for name in sorted(averages.keys() - {"length"}):
            averages[f"best_{name}"] = best_so_far(averages[name], self.window)
        for name, column in self.episode_metrics.items():
            averages[f"metrics/{name}"] = moving_average(np.array(column), self.window)
        return averages

    def save(self, path: Path) -> None:
        self._even_out()
        rows = spread(len(self.timesteps), _AVERAGES_SAVED)
        content = {
            "version": TRAINING_LOG.version,
            "algorithm": self.algorithm,
            "window": self.window,
            "averages": {
                "timesteps": np.array(self.timesteps)[rows].tolist(),
                **{name: _strict(values[rows]) for name, values in self.averages().items()},
            },
            "metrics": {
                key: {"timesteps": series.timesteps, "values": _strict(series.values)}
                for key, series in self.metrics.items()
            },
            "episodes": {
                "timesteps": self.timesteps.tolist(),
                "returns": _strict(self.returns),
                "lengths": self.lengths.tolist(),
                "successes": [_FLAGS[flag] for flag in self.successes],
            },
            "episode_metrics": {name: _strict(column) for name, column in self.episode_metrics.items()},
        }
        with atomic_write(path) as file:
            file.write(json.dumps(content, allow_nan=False, separators=(",", ":")).encode())

    @classmethod
    def load(cls, path: Path) -> "TrainingRecord":
        with reading(path, "a TrainingRecorder's file"):
            content = json.loads(path.read_bytes())
            TRAINING_LOG.check(content["version"], path)
            record = cls(content["window"])
            record.algorithm = content["algorithm"]
            episodes = content["episodes"]
            record.timesteps.extend(episodes["timesteps"])
            record.returns.extend(_floats(episodes["returns"]))
            record.lengths.extend(episodes["lengths"])
            record.successes.extend(-1 if flag is None else flag for flag in episodes["successes"])
            for name, column in content.get("episode_metrics", {}).items():
                record.episode_metrics[name] = array("d", _floats(column))
            if len(set(map(len, record._columns()))) != 1:
                raise ValueError("columns of different lengths")
            for key, series in content["metrics"].items():
                record.metrics[key] = Series(series["timesteps"], _floats(series["values"]))
            return record


def moving_average(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of the last ``window`` values at each position, leaving out those that are not finite."""

    def moving_sum(terms: np.ndarray) -> np.ndarray:
        totals = np.cumsum(terms, dtype=np.float64)
        totals[window:] -= totals[:-window].copy()
        return totals

    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return moving_sum(np.where(finite, values, 0)) / moving_sum(finite)


def best_so_far(averages: np.ndarray, window: int) -> np.ndarray:
    """The running maximum, from the first full window on: one lucky first episode is not a 100% success rate."""
    return np.fmax.accumulate(np.where(np.arange(len(averages)) >= window - 1, averages, np.nan))


def spread(length: int, count: int) -> np.ndarray:
    """At most ``count`` evenly spaced indices, the first and the last included."""
    return np.linspace(0, length - 1, min(length, count)).round().astype(int)


def _strict(values: Any) -> list[float | None]:
    numbers = np.array(values, dtype=np.float64)
    return numbers.tolist() if np.isfinite(numbers).all() else [finite_or_none(each) for each in numbers.tolist()]


def _floats(values: list[float | None]) -> list[float]:
    return np.array(values, dtype=np.float64).tolist()  # None becomes NaN
