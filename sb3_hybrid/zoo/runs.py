"""A model in one of the zoo's run folders, with the config and the normalisation that belong to it."""

import io
import shutil
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3 import create_test_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.experiment import n_eval_envs
from sb3_hybrid.zoo.registry import algorithm_class, import_packages, resolve_env_id

BEST_MODEL = "best_model.zip"


class SavedRun:
    """
    Opens a run folder. Like the zoo, it trusts the files: their pickles and YAML can run code.

    :param path: The folder, for its best model or else its last, or one ``.zip`` in it.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"There is no {path}. Give a run folder, such as logs/ALGO/ENV_1.")
        self.folder = path if path.is_dir() else path.parent
        found = sorted(self.folder.glob("*/args.yml"))
        if len(found) != 1:
            inside = sorted(each.parents[1] for depth in (2, 3) for each in self.folder.glob("*/" * depth + "args.yml"))
            example = inside[-1] if inside else "logs/ALGO/ENV_1"
            raise FileNotFoundError(f"{self.folder} is not a run folder. Give one that train made, such as {example}.")
        self._params_folder = found[0].parent
        self.args = _read_saved(found[0], "algo", "env")
        self.config = _read_saved(found[0].with_name("config.yml"), "policy")
        self.algo: str = self.args["algo"]
        self.env_id: str = self.args["env"]
        self.env_kwargs: dict[str, Any] = self.args.get("env_kwargs") or self.config.get("env_kwargs") or {}
        self.weights = self._best_or_last() if path.is_dir() else path

    def _best_or_last(self) -> Path:
        for name in (BEST_MODEL, f"{EnvironmentName(self.env_id)}.zip"):
            if (self.folder / name).is_file():
                return self.folder / name
        raise FileNotFoundError(f"{self.folder} has no best or last model yet. Let it train, or give a checkpoint.")

    def statistics(self) -> Path | None:
        """The ``VecNormalize`` file that was saved with the weights, if the run normalises."""
        if not self.config.get("normalize"):
            return None
        name, last = self.weights.stem, self._params_folder / "vecnormalize.pkl"
        if name.startswith("best_model"):
            own = self.folder / f"{name.replace('best_model', 'best_vecnormalize')}.pkl"
        elif name.startswith("rl_model_"):
            own = self.folder / f"{name.replace('rl_model', 'rl_model_vecnormalize')}.pkl"
        else:
            own = last
        if own.is_file():
            return own
        if not last.is_file():
            raise FileNotFoundError(f"{self.weights.name} needs its normalisation, but {own} is missing. Restore it.")
        # The unmodified zoo keeps only one file
        warnings.warn(f"There is no {own.name}, so {self.weights.name} gets the run's last statistics.", stacklevel=2)
        return last

    def load_model(self) -> BaseAlgorithm:
        import_packages(self.args.get("gym_packages") or ())
        return algorithm_class(self.algo).load(self.weights, device="cpu")

    def make_env(self, n_episodes: int = 1, render: bool = False) -> VecEnv:
        """
        An unseeded env with the run's wrappers, and the model's normalisation, frozen.

        :param n_episodes: How many will be played. A batched task plays them side by side.
        :param render: Whether it should render to arrays, if it can.
        """
        import_packages(self.args.get("gym_packages") or ())
        env_id, env_kwargs = resolve_env_id(self.env_id), dict(self.env_kwargs)
        if render:
            with gym.make(env_id, **env_kwargs) as probe:
                if "rgb_array" in probe.metadata.get("render_modes", ()):
                    env_kwargs["render_mode"] = "rgb_array"
        with redirect_stdout(io.StringIO()):
            return self.create_test_env(
                env_id,
                n_envs=n_eval_envs(self.config, n_episodes),
                seed=None,
                should_render=False,
                env_kwargs=env_kwargs,
                vec_env_cls=DummyVecEnv,
            )

    def create_test_env(self, env_id: str, **kwargs: Any) -> VecEnv:
        """The zoo's function of that name, with the statistics that match the weights."""
        statistics = self.statistics()
        config = {key: value for key, value in self.config.items() if value is not None}
        config |= {"normalize": statistics is not None, "normalize_kwargs": config.get("normalize")}
        with tempfile.TemporaryDirectory() as folder:  # the zoo takes a folder, and knows one file name
            if statistics is not None:
                shutil.copy(statistics, Path(folder, "vecnormalize.pkl"))
            kwargs.update(stats_path=folder, hyperparams=config)
            return create_test_env(env_id, **kwargs)


def _read_saved(path: Path, *keys: str) -> Config:
    try:
        content = dict(yaml.load(path.read_bytes(), yaml.UnsafeLoader))
        if all(key in content for key in keys):
            return content
    except (yaml.YAMLError, TypeError, ValueError, FileNotFoundError):
        pass
    raise ValueError(f"{path} is missing or damaged, or names a class that is not installed. Restore it.")
