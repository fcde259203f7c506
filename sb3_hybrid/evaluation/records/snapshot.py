"""A model and its normalisation, as they were at one moment."""

import io
import pickle
from pathlib import Path
from typing import NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.files import run_files


class Snapshot(NamedTuple):
    """The bytes of SB3's zip, and of the pickled ``VecNormalize`` if there is one."""

    archive: bytes
    statistics: bytes | None

    @classmethod
    def of(cls, model: BaseAlgorithm, vec_normalize: VecNormalize | None = None) -> "Snapshot":
        """:param vec_normalize: By default, that of the model's env."""
        model.save(archive := io.BytesIO())
        statistics = vec_normalize or model.get_vec_normalize_env()
        return cls(archive.getvalue(), None if statistics is None else pickle.dumps(statistics))

    def files(self, weights: Path) -> dict[Path, bytes]:
        """What to write, by path. The model goes last, so that whoever finds it finds its statistics."""
        contents = {} if self.statistics is None else {run_files.statistics_of(weights): self.statistics}
        return contents | {weights: self.archive}

    def restore(self, model: BaseAlgorithm) -> VecNormalize | None:
        """Give the model these weights, and return the statistics that belong to them."""
        model.set_parameters(io.BytesIO(self.archive), device=model.device)  # type: ignore[arg-type]
        if self.statistics is None or (current := model.get_vec_normalize_env()) is None:
            return None
        statistics: VecNormalize = pickle.loads(self.statistics)
        statistics.set_venv(current.venv)
        return statistics
