"""The evaluations of a run, and their file ``evaluations.npz``."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sb3_hybrid._files import atomic_write
from sb3_hybrid.evaluation.statistics import Episode, EpisodeStats
from sb3_hybrid.evaluation.storage import check_version, reading

VERSION = 1


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One evaluation, without the infos of its episodes, which may hold whole images."""

    timesteps: int
    training_episodes: int
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray | None

    @classmethod
    def of(cls, stats: EpisodeStats, timesteps: int, training_episodes: int) -> "Evaluation":
        returns = np.array([episode.total_reward for episode in stats.episodes])
        lengths = np.array([episode.length for episode in stats.episodes])
        successes = np.array([bool(episode.success) for episode in stats.episodes])
        return cls(timesteps, training_episodes, returns, lengths, None if stats.success_rate is None else successes)

    def stats(self) -> EpisodeStats:
        flags = [None] * len(self.returns) if self.successes is None else self.successes.astype(bool).tolist()
        return EpisodeStats(map(Episode, self.returns.tolist(), self.lengths.astype(int).tolist(), flags))

    def reaches(self, success_rate: float) -> bool:
        return self.successes is not None and bool(self.successes.mean() >= success_rate)


def save_history(path: Path, history: list[Evaluation]) -> None:
    """Write the arrays that ``EvalCallback`` writes, and what a continued run needs besides."""
    arrays = {
        "version": np.array(VERSION),
        "timesteps": np.array([each.timesteps for each in history]),
        "training_episodes": np.array([each.training_episodes for each in history]),
        "n_episodes": np.array([len(each.returns) for each in history]),
        "results": _table([each.returns for each in history]),
        "ep_lengths": _table([each.lengths for each in history]),
    }
    if any(each.successes is not None for each in history):
        arrays["successes"] = _table(
            [np.zeros(len(each.returns)) if each.successes is None else each.successes for each in history]
        )
    with atomic_write(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_history(path: Path) -> list[Evaluation]:
    """Read our file, or one that ``EvalCallback`` wrote."""
    with reading(path, "an evaluation history"), open(path, "rb") as file, np.load(file) as archive:
        arrays = dict(archive)
        check_version(arrays.get("version", VERSION), VERSION)
        timesteps, results, lengths = arrays["timesteps"], arrays["results"], arrays["ep_lengths"]
        counts = arrays.get("n_episodes", [results.shape[1]] * len(timesteps))
        episodes = arrays.get("training_episodes", [0] * len(timesteps))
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
