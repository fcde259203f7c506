"""``train --resume``: finishing a run where it stopped, in its own folder."""

import json
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import check_writable
from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.config_checks import check_config
from sb3_hybrid.zoo.registry import algorithm_class
from sb3_hybrid.zoo.runs import RunFolder
from sb3_hybrid.zoo.training.run import Training

# The arguments that say what the run is, rather than how it is carried out
_FIXED_ARGS = (
    *("algo", "env", "env_kwargs", "eval_env_kwargs", "conf_file", "hyperparams", "n_timesteps", "metrics", "seed"),
    *("log_folder", "trained_agent", "optimize_hyperparameters", "trial_id"),
)


class Progress(NamedTuple):
    """How far a saved model had got."""

    timesteps: int
    budget: int
    weights: Path


def furthest(run: RunFolder) -> Progress | None:
    """The model to go on from, if any was saved."""
    own = [run.last_model, run.folder / run_files.AUTOSAVE, *run.folder.glob(run_files.CHECKPOINT.format("*"))]
    if not run.args.get("trained_agent"):  # else the best model may be that of the earlier run
        own.append(run.folder / run_files.BEST_MODEL)
    return max(filter(None, map(_progress, own)), key=lambda each: each.timesteps, default=None)


def is_finished(run: RunFolder) -> bool:
    last = _progress(run.last_model)
    return last is not None and last.timesteps >= last.budget


def check_unchanged(run: RunFolder, args: Namespace, defaults: Namespace) -> None:
    """Refuse flags that would make it another run. Those that it was started with may be given again."""
    for name in _FIXED_ARGS:
        if getattr(args, name) != getattr(defaults, name):
            raise ValueError(
                f"--resume finishes {run.folder} as it was started, so --{name.replace('_', '-')} cannot change. "
                "Leave that out, or continue the model in a new run with -i."
            )


class Resumption(Training):
    """The arguments name the run, and its furthest model if it has one."""

    def setup_experiment(self) -> tuple[BaseAlgorithm, Config] | None:
        self._run = RunFolder(Path(self.args.resume))
        # With nothing saved, the run starts again as it did the first time
        self._has_progress = self.continue_training and Path(self.trained_agent).parent.samefile(self._run.folder)
        return super().setup_experiment()

    def _read_settings(self) -> Config:
        config = self._run.config | ({"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {})
        config |= {} if self.args.n_workers is None else {"n_workers": self.args.n_workers}
        return check_config(config, algorithm_class(self.algo), str(self._run.folder))

    def create_log_folder(self) -> None:
        self.save_path = str(self._run.folder)
        check_writable(self.save_path)

    def _load_pretrained_agent(self, hyperparams: Config, env: VecEnv) -> BaseAlgorithm:
        if not self._has_progress:
            return super()._load_pretrained_agent(hyperparams, env)
        model = super()._load_pretrained_agent({}, env)  # its settings are saved with it, as training left them
        model.set_random_seed((self.seed + model.num_timesteps) % 2**31)  # or it would play its first episodes again
        return model

    def _last_step(self, model: BaseAlgorithm, start: int) -> int:
        return model._total_timesteps if self._has_progress else super()._last_step(model, start)


def _progress(weights: Path) -> Progress | None:
    try:
        with zipfile.ZipFile(weights) as archive:
            data = json.loads(archive.read("data"))
    except (FileNotFoundError, zipfile.BadZipFile):  # SB3 writes in place, so a kill can leave half a file
        return None
    return Progress(data["num_timesteps"], data["_total_timesteps"], weights)
