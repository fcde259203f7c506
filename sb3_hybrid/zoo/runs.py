"""The zoo's run folders: the config, the models, and the normalisation that belongs to each."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3 import create_test_env
from rl_zoo3.utils import get_latest_run_id
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from sb3_hybrid.evaluation.records.snapshot import Snapshot
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import check_writable, write_together
from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.experiment import n_eval_envs
from sb3_hybrid.zoo.registry import algorithm_class, allow_imports_from, import_packages, resolve_env_id


class RunFolder:
    """What a run was started with. Like the zoo, it trusts the files: their pickles and YAML can run code."""

    def __init__(self, folder: Path) -> None:
        if not folder.exists():
            raise FileNotFoundError(f"There is no {folder}. Give a run folder, such as logs/ALGO/ENV_1.")
        self.folder = folder if folder.is_dir() else folder.parent
        found = sorted(self.folder.glob(f"*/{run_files.ARGUMENTS}"))
        if len(found) != 1:
            deeper = [each for depth in (2, 3) for each in self.folder.glob("*/" * depth + run_files.ARGUMENTS)]
            example = max(deeper).parents[1] if deeper else "logs/ALGO/ENV_1"
            raise FileNotFoundError(f"{self.folder} is not a run folder. Give one that train made, such as {example}.")
        self.args = _read_saved(found[0], "algo", "env")
        self.config = _read_saved(found[0].with_name(run_files.CONFIG), "policy")
        self.algo: str = self.args["algo"]
        self.env_id: str = self.args["env"]
        self.env_kwargs: dict[str, Any] = self.args.get("env_kwargs") or self.config.get("env_kwargs") or {}
        self.eval_env_kwargs: dict[str, Any] = self.args.get("eval_env_kwargs") or self.env_kwargs
        self.last_model = self.folder / f"{EnvironmentName(self.env_id)}.zip"

    def import_user_code(self) -> None:
        """Import the run's modules: from the current folder, else from the one that it was started in."""
        allow_imports_from(".")
        allow_imports_from(self.args.get("working_folder") or ".")
        import_packages(self.args.get("gym_packages") or ())


class SavedRun(RunFolder):
    """
    One model of a run.

    :param path: The folder, for its best model or else its last, or one ``.zip`` in it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.weights = self._best_or_last() if path.is_dir() else path

    def _best_or_last(self) -> Path:
        for path in (self.folder / run_files.BEST_MODEL, self.last_model):
            if path.is_file():
                return path
        raise FileNotFoundError(f"{self.folder} has no best or last model yet. Let it train, or give a checkpoint.")

    def statistics(self) -> Path | None:
        """The ``VecNormalize`` file that was saved with the weights, if the run normalises."""
        if not self.config.get("normalize"):
            return None
        own, last = run_files.statistics_of(self.weights), run_files.statistics_of(self.last_model)
        if own.is_file():
            return own
        if not last.is_file():
            raise FileNotFoundError(f"{self.weights.name} needs its normalisation, but {own} is missing. Restore it.")
        # The unmodified zoo keeps only one file
        warnings.warn(f"There is no {own}, so {self.weights.name} gets the run's last statistics.", stacklevel=2)
        return last

    def load_model(self, env: VecEnv | None = None, device: str = "cpu") -> BaseAlgorithm:
        """:param env: For HER's replay buffer, which cannot be loaded without one."""
        self.import_user_code()
        needs_env = "HerReplayBuffer" in str(self.config.get("replay_buffer_class"))
        return algorithm_class(self.algo).load(self.weights, env if needs_env else None, device)

    def make_env(self, n_episodes: int = 1, render: bool = False, changes: Config | None = None) -> VecEnv:
        """
        An unseeded env with the run's wrappers, and the model's normalisation, frozen.

        :param n_episodes: How many will be played. A batched task plays them side by side.
        :param render: Whether it should render to arrays, if it can.
        :param changes: Env arguments that replace the run's.
        """
        self.import_user_code()
        env_id, env_kwargs = resolve_env_id(self.env_id), self.env_kwargs | (changes or {})
        if render and renders_arrays(env_id, env_kwargs):
            env_kwargs["render_mode"] = "rgb_array"
        n_envs = n_eval_envs(self.config, n_episodes)
        return self.create_test_env(env_id, n_envs=n_envs, seed=None, should_render=False, env_kwargs=env_kwargs)

    def create_test_env(self, env_id: str, **kwargs: Any) -> VecEnv:
        """The zoo's function of that name, with the statistics that match the weights. Its own knows only the last."""
        config = {key: value for key, value in self.config.items() if value is not None}
        env = create_test_env(env_id, hyperparams=config, vec_env_cls=DummyVecEnv, **kwargs)
        if (statistics := self.statistics()) is not None:
            env = VecNormalize.load(str(statistics), env)
            env.training = env.norm_reward = False
        return VecFrameStack(env, config["frame_stack"]) if config.get("frame_stack", 0) > 0 else env


def renders_arrays(env_id: str, env_kwargs: Config) -> bool:
    with closing(gym.spec(env_id).make(**env_kwargs)) as probe:
        return "rgb_array" in probe.metadata.get("render_modes", ())


def _read_saved(path: Path, *keys: str) -> Config:
    try:
        content = dict(yaml.load(path.read_bytes(), yaml.UnsafeLoader))
        if all(key in content for key in keys):
            return content
    except (yaml.YAMLError, TypeError, ValueError, FileNotFoundError):
        pass
    raise ValueError(f"{path} is missing or damaged, or names a class that is not installed. Restore it.")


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
    return Snapshot.of(model, vec_normalize).files(Path(f"{name}.zip")) | {
        Path(name, run_files.CONFIG): yaml.dump(config).encode(),
        Path(name, run_files.ARGUMENTS): yaml.dump(args).encode(),
    }


def write_run(folder: Path, contents: Mapping[Path, bytes]) -> None:
    """Write what :func:`run_contents` returned, which may come from another machine."""
    write_together({folder / path: content for path, content in contents.items()})
