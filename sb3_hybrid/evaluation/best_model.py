"""The best model of a run on disk."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid._files import discard_drafts, write_together
from sb3_hybrid.evaluation.history import Evaluation
from sb3_hybrid.evaluation.statistics import EpisodeStats, outranks
from sb3_hybrid.evaluation.storage import check_version, reading, set_aside

VERSION = 1
# Two extra members of the model's zip, which SB3 ignores. No rename replaces several files at once,
# so the zip alone must be enough to know its score and to restore its statistics.
_SCORE_MEMBER = "sb3_hybrid_evaluation.npz"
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
        self.model_path = folder / "best_model.zip"
        self.statistics_path = folder / "best_vecnormalize.pkl"
        self.stats: EpisodeStats | None = None

    def files(self) -> list[Path]:
        """The files that a run may have left."""
        numbered = [*self.folder.glob("best_model_*_steps.zip"), *self.folder.glob("best_vecnormalize_*_steps.pkl")]
        return [self.model_path, self.statistics_path, *numbered]

    def resume(self, history: list[Evaluation]) -> None:
        """Find the score to beat, and finish a save that was cut short."""
        discard_drafts(self.folder, "best_*")
        self.stats = None
        if not self.model_path.exists():
            return
        with reading(self.model_path, "a saved model"), zipfile.ZipFile(self.model_path) as archive:
            members = {name: archive.read(name) for name in archive.namelist() if name.startswith("sb3_hybrid_")}
            if _SCORE_MEMBER in members:
                self.stats = _parse_score(members[_SCORE_MEMBER])
        if self.stats is None and history:  # EvalCallback saved it, for its mean return
            self.stats = max(history, key=lambda each: each.returns.mean()).stats()
        elif self.stats is None:  # nothing says how good it is
            set_aside([self.model_path, self.statistics_path])
        if _STATISTICS_MEMBER in members:
            write_together({self.statistics_path: members[_STATISTICS_MEMBER]})

    def offer(self, model: BaseAlgorithm, evaluation: Evaluation) -> None:
        """Save the model if its evaluation is better than that of the one on disk."""
        stats = evaluation.stats()
        if not outranks(stats, self.stats):
            return
        normalizer = model.get_vec_normalize_env()
        statistics = None if normalizer is None else pickle.dumps(normalizer)
        buffer = io.BytesIO()
        model.save(buffer)
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.writestr(_SCORE_MEMBER, _format_score(evaluation))
            if statistics is not None:
                archive.writestr(_STATISTICS_MEMBER, statistics)

        contents = {}
        for suffix in [f"_{evaluation.timesteps}_steps", ""] if self.keep_all else [""]:
            contents[self.folder / f"best_model{suffix}.zip"] = buffer.getvalue()
            if statistics is not None:
                contents[self.folder / f"best_vecnormalize{suffix}.pkl"] = statistics
        write_together(contents)
        self.stats = stats


def _format_score(evaluation: Evaluation) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, version=VERSION, **{name: value for name, value in vars(evaluation).items() if value is not None})
    return buffer.getvalue()


def _parse_score(content: bytes) -> EpisodeStats:
    arrays = dict(np.load(io.BytesIO(content)))
    check_version(arrays.pop("version"), VERSION)
    arrays.setdefault("successes", None)
    return Evaluation(**arrays).stats()
