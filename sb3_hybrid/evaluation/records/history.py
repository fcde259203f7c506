"""The evaluations of a run, and their file ``evaluations.npz``."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats
from sb3_hybrid.evaluation.records.storage import reading
from sb3_hybrid.files.formats import EVALUATION_HISTORY
from sb3_hybrid.files.writing import atomic_write


@dataclass(frozen=True, eq=False)
class Evaluation:
    """
    One evaluation, as arrays with a value for each episode.

    :param metrics: NaN for an episode that does not have the metric.
    :param setting: The conditions that it was played under, if they are known.
    """

    timesteps: int
    training_episodes: int
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray | None
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    setting: str = ""

    @classmethod
    def of(cls, stats: EpisodeStats, timesteps: int, training_episodes: int, setting: str = "") -> "Evaluation":
        episodes = stats.episodes
        return cls(
            timesteps,
            training_episodes,
            np.array([episode.total_reward for episode in episodes]),
            np.array([episode.length for episode in episodes]),
            None if stats.success_rate is None else np.array([bool(episode.success) for episode in episodes]),
            {name: np.array([each.metrics.get(name, math.nan) for each in episodes]) for name in stats.metrics},
            setting,
        )

    def stats(self) -> EpisodeStats:
        episodes = []
        for index, total_reward in enumerate(self.returns.tolist()):
            success = None if self.successes is None else bool(self.successes[index])
            metrics = {name: row.item(index) for name, row in self.metrics.items() if not math.isnan(row[index])}
            episodes.append(Episode(total_reward, int(self.lengths[index]), success, metrics=metrics))
        return EpisodeStats(episodes)

    def reaches(self, success_rate: float) -> bool:
        return self.successes is not None and bool(self.successes.mean() >= success_rate)


def save_history(path: Path, history: list[Evaluation]) -> None:
    """Write the arrays that ``EvalCallback`` writes, and what a continued run needs besides."""
    arrays = {
        "version": np.array(EVALUATION_HISTORY.version),
        "timesteps": np.array([each.timesteps for each in history]),
        "training_episodes": np.array([each.training_episodes for each in history]),
        "n_episodes": np.array([len(each.returns) for each in history]),
        "settings": np.array([each.setting for each in history]),
        "results": _table([each.returns for each in history]),
        "ep_lengths": _table([each.lengths for each in history]),
    }
    if any(each.successes is not None for each in history):
        arrays["successes"] = _table(
            [np.zeros(len(each.returns)) if each.successes is None else each.successes for each in history]
        )
    if names := list(dict.fromkeys(name for each in history for name in each.metrics)):
        arrays["metric_names"] = np.array(names)
        arrays["metrics"] = np.array(
            [_table([each.metrics.get(name, np.full(len(each.returns), np.nan)) for each in history]) for name in names]
        )
    with atomic_write(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_history(path: Path) -> list[Evaluation]:
    """Read our file, or one that ``EvalCallback`` wrote."""
    with reading(path, "an evaluation history"), open(path, "rb") as file, np.load(file) as archive:
        arrays = dict(archive)
        EVALUATION_HISTORY.check(arrays.get("version", 1), path)
        timesteps, results, lengths = arrays["timesteps"], arrays["results"], arrays["ep_lengths"]
        counts = arrays.get("n_episodes", [results.shape[1]] * len(timesteps))
        episodes = arrays.get("training_episodes", [0] * len(timesteps))
        settings = arrays.get("settings", [""] * len(timesteps))
        metrics = dict(zip(map(str, arrays.get("metric_names", ())), arrays.get("metrics", ()), strict=True))
        successes = arrays.get("successes")
        if successes is not None and successes.shape != results.shape:
            successes = None  # EvalCallback left out the episodes that had no flag, so rows cannot be matched
        return [
            Evaluation(
                int(timesteps[row]),
                int(episodes[row]),
                results[row, :count],
                lengths[row, :count],
                None if successes is None else successes[row, :count],
                {name: table[row, :count] for name, table in metrics.items()},
                str(settings[row]),
            )
            for row, count in enumerate(counts)
        ]


def _table(rows: list[np.ndarray]) -> np.ndarray:
    """Stack rows. If a continued run changed their length, pad with each row's mean, which the zoo's plots take."""
    table = np.empty((len(rows), max(map(len, rows))))
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
        if len(row) < len(target):
            target[len(row) :] = row.mean()
    return table
