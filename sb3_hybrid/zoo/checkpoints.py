"""Writing a model into a run folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import get_latest_run_id
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.evaluation.records.snapshot import Snapshot
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import check_writable, write_together
from sb3_hybrid.zoo.config import Config


def new_run_folder(logs: Path, algo: str, env_id: str) -> Path:
    """Create the next ``logs/ALGO/ENV_N``."""
    check_writable(logs / algo)
    name = EnvironmentName(env_id)
    number = get_latest_run_id(str(logs / algo), name) + 1
    while True:
        try:
            (folder := logs / algo / f"{name}_{number}").mkdir()
            return folder
        except FileExistsError:  # a run that started at the same time took the number
            number += 1


def run_contents(
    model: BaseAlgorithm,
    algo: str,
    env_id: str,
    config: Config,
    *,
    vec_normalize: VecNormalize | None = None,
    gym_packages: Sequence[str] = (),
    seed: int | None = None,
) -> dict[Path, bytes]:
    """
    The files of a run whose last model is ``model``, by their paths within the run's folder.

    :param config: What it was trained with, ``env_kwargs`` included.
    :param vec_normalize: The statistics that belong to the weights, around an env. By default, the model's own.
    """
    name = EnvironmentName(env_id)
    args = {
        "algo": algo,
        "env": env_id,
        "env_kwargs": config.get("env_kwargs"),
        "gym_packages": list(gym_packages),
        "seed": seed,
        "working_folder": os.getcwd(),
    }
    return Snapshot.of(model, vec_normalize).files(Path(run_files.last_model(name))) | {
        Path(name, run_files.CONFIG): yaml.dump(config).encode(),
        Path(name, run_files.ARGUMENTS): yaml.dump(args).encode(),
    }


def write_run(folder: Path, contents: Mapping[Path, bytes]) -> None:
    """Write what :func:`run_contents` returned, which may come from another machine."""
    write_together({folder / path: content for path, content in contents.items()})
