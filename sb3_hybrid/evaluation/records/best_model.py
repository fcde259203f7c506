"""The best model of a run on disk."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid.evaluation.episodes.statistics import outranks
from sb3_hybrid.evaluation.records.history import Evaluation
from sb3_hybrid.evaluation.records.snapshot import Snapshot
from sb3_hybrid.evaluation.records.storage import reading, set_aside, unless_in_use
from sb3_hybrid.files import run_files
from sb3_hybrid.files.formats import BEST_MODEL_SCORE
from sb3_hybrid.files.writing import discard_partial_files, write_together

# Two extra members of the model's zip, which SB3 ignores. No rename replaces several files at once,
# so the zip alone must be enough to know its score and to restore its statistics.
SCORE_MEMBER = "sb3_hybrid_evaluation.npz"
_STATISTICS_MEMBER = "sb3_hybrid_vecnormalize.pkl"


class BestModel:
    """
    Keeps ``best_model.zip`` and ``best_vecnormalize.pkl`` in step with each other.

    :param folder: Where they are.
    :param keep_all: Whether to keep a copy of each under its step number.
    """

    def __init__(self, folder: Path, keep_all: bool) -> None:
        self.folder = folder
        self.keep_all = keep_all
        self.model_path = folder / run_files.BEST_MODEL
        self.statistics_path = run_files.statistics_of(self.model_path)
        self.evaluation: Evaluation | None = None
        self._pending: Snapshot | None = None  # the model and its statistics, until they are written

    def files(self) -> list[Path]:
        """The files that a run may have left."""
        patterns = run_files.NUMBERED_BEST_MODEL.format("*"), run_files.NUMBERED_BEST_STATISTICS.format("*")
        return [self.model_path, self.statistics_path, *(path for each in patterns for path in self.folder.glob(each))]

    def resume(self, history: list[Evaluation]) -> None:
        """Find the score to beat, and finish a save that was cut short."""
        discard_partial_files(self.folder, "best_*")
        self.evaluation = None
        if not self.model_path.exists():
            return
        with reading(self.model_path, "a saved model"), zipfile.ZipFile(self.model_path) as archive:
            names = archive.namelist()
            # What is left of a truncated model opens as the zip of weights inside it
            if not {"data", SCORE_MEMBER}.intersection(names) or archive.testzip() is not None:
                raise zipfile.BadZipFile
            if SCORE_MEMBER in names:
                self.evaluation = _parse_score(archive.read(SCORE_MEMBER), self.model_path)
            statistics = archive.read(_STATISTICS_MEMBER) if _STATISTICS_MEMBER in names else None
        if self.evaluation is None and history:  # EvalCallback saved it, for its mean return
            self.evaluation = max(history, key=lambda each: each.returns.mean())
        elif self.evaluation is None:  # nothing says how good it is
            set_aside([self.model_path, self.statistics_path])
        if statistics is not None:
            with unless_in_use():
                write_together({self.statistics_path: statistics})

    def offer(self, model: BaseAlgorithm, evaluation: Evaluation, limits: Mapping[str, float]) -> None:
        """Take the model, for ``write_pending``, if its evaluation is better than that of the best so far."""
        if self.evaluation is not None and not outranks(evaluation.stats(), self.evaluation.stats(), limits):
            return
        archived, statistics = Snapshot.of(model)
        buffer = io.BytesIO(archived)
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.writestr(SCORE_MEMBER, _format_score(evaluation))
            if statistics is not None:
                archive.writestr(_STATISTICS_MEMBER, statistics)
        self.evaluation, self._pending = evaluation, Snapshot(buffer.getvalue(), statistics)

    def write_pending(self) -> None:
        """Write the best model if it is not on disk yet. While its file is in use, it goes under its step count."""
        if self._pending is None or self.evaluation is None:
            return
        numbered = self.folder / run_files.NUMBERED_BEST_MODEL.format(self.evaluation.timesteps)
        with unless_in_use(f"The best model is kept as {numbered.name}."):
            write_together(self._contents([numbered, self.model_path] if self.keep_all else [self.model_path]))
            self._pending = None
        if self._pending is not None:
            with unless_in_use():
                write_together(self._contents([numbered]))

    def _contents(self, paths: list[Path]) -> dict[Path, bytes]:
        assert self._pending is not None
        return {name: content for path in paths for name, content in self._pending.files(path).items()}


def _format_score(evaluation: Evaluation) -> bytes:
    arrays: dict[str, Any] = {name: value for name, value in vars(evaluation).items() if value is not None}
    metrics = arrays.pop("metrics")
    buffer = io.BytesIO()
    np.savez(
        buffer,
        version=BEST_MODEL_SCORE.version,
        metric_names=np.array(list(metrics), str),
        metrics=np.array(list(metrics.values())),
        **arrays,
    )
    return buffer.getvalue()


def _parse_score(content: bytes, source: Path) -> Evaluation:
    arrays = dict(np.load(io.BytesIO(content)))
    BEST_MODEL_SCORE.check(arrays["version"], source)
    return Evaluation(
        int(arrays["timesteps"]),
        int(arrays["training_episodes"]),
        arrays["returns"],
        arrays["lengths"],
        arrays.get("successes"),
        dict(zip(map(str, arrays.get("metric_names", ())), arrays.get("metrics", ()), strict=True)),
        str(arrays.get("setting", "")),
    )
