"""A training record as curves to draw, and the mean of several runs' curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_hybrid.evaluation.records.training_log import TrainingRecord, best_so_far, moving_average, spread

_POINTS = 400


class Curve(NamedTuple):
    timesteps: np.ndarray
    values: np.ndarray


class Run:
    """A record's curves. Those of episodes are moving averages over ``window`` episodes."""

    def __init__(self, record: TrainingRecord) -> None:
        self.record = record
        self._kept = _surviving(np.array(record.timesteps))
        count = int(self._kept.sum())
        # A long run is averaged over a round number near a hundredth of it, or its curve would be unreadable.
        self.window = max(record.window, int(float(f"{count / 100:.1g}")))
        first = min(self.window, count // 10)  # the average of the first few episodes is mostly noise
        self._rows = first + spread(count - first, _POINTS)
        self._steps = np.array(record.timesteps)[self._kept][self._rows]
        self.episodes_averaged = np.minimum(self._rows + 1, self.window)

    def returns(self) -> Curve:
        return self._averaged(np.array(self.record.returns))

    def best_returns(self) -> Curve:
        averages = moving_average(np.array(self.record.returns)[self._kept], self.window)
        return Curve(self._steps, best_so_far(averages, self.window)[self._rows])

    def success(self) -> Curve | None:
        wins = self.record.wins()
        return None if wins is None else self._averaged(wins)

    def metric(self, name: str) -> Curve | None:
        column = self.record.episode_metrics.get(name)
        return None if column is None else self._averaged(np.array(column))

    def logged(self, key: str) -> Curve | None:
        """The samples of a logger key."""
        if (series := self.record.metrics.get(key)) is None:
            return None
        kept = _surviving(np.array(series.timesteps))
        return Curve(np.array(series.timesteps)[kept], np.array(series.values)[kept])

    def rate_keys(self) -> list[str]:
        return sorted(
            (key for key in self.record.metrics if key.startswith("train/") and key.endswith("learning_rate")), key=len
        )

    def choices(self) -> dict[str, dict[str, Curve]]:
        """The share of each option, by its choice's path."""
        choices: dict[str, dict[str, Curve]] = {}
        for key in self.record.metrics:
            if key.startswith("choices/") and (shares := self.logged(key)):
                path, _, option = key.removeprefix("choices/").rpartition("/")
                choices.setdefault(path, {})[option] = shares
        return choices

    def end(self) -> int:
        logged = [step for series in self.record.metrics.values() for step in series.timesteps[-1:]]
        return max([1, *self.record.timesteps[-1:], *logged])

    def _averaged(self, values: np.ndarray) -> Curve:
        return Curve(self._steps, moving_average(values[self._kept], self.window)[self._rows])


def mean_curve(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """
    The timesteps that all curves cover, and their mean, least and greatest value there.

    A mean that went on without the shorter runs would jump where one ends.
    """
    if len(curves) == 1:
        steps, values = curves[0]
        return steps, values, values, values
    start, stop = max(curve.timesteps[0] for curve in curves), min(curve.timesteps[-1] for curve in curves)
    steps = np.unique(np.clip(curves[0].timesteps, min(start, stop), stop))
    table = np.array([np.interp(steps, *curve) for curve in curves])
    return steps, table.mean(0), table.min(0), table.max(0)


def _surviving(timesteps: np.ndarray) -> np.ndarray:
    """A mask that hides what a run did between a checkpoint and being resumed from that checkpoint."""
    return timesteps <= np.minimum.accumulate(timesteps[::-1])[::-1]
