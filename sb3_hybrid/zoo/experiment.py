"""The zoo's experiment manager, taught our configs and raw envs. Training, tuning and benchmarks build on it."""

from collections import OrderedDict
from copy import deepcopy
from functools import partial
from typing import Any

from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_hybrid.actions import VecHybridActionWrapper
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.stepping.making import in_workers
from sb3_hybrid.tools.pretraining.teaching import pretrain
from sb3_hybrid.zoo.config import BATCHED, Config, check_takes_actions
from sb3_hybrid.zoo.config_checks import NORMALIZE_IN_MODEL, build_objects, teacher_of
from sb3_hybrid.zoo.registry import algorithm_class


def n_eval_envs(config: Config, n_episodes: int, otherwise: int = 1) -> int:
    """Copies of a batched task cost next to nothing. Any other env may be too heavy to copy."""
    return min(n_episodes, 50 if config.get("vec_env_wrapper") == BATCHED else otherwise)


class Experiment(ExperimentManager):
    """Builds envs and a model from ``settings``, a checked config that is set before ``setup_experiment``."""

    settings: Config
    #: Whether it has made a run folder. Otherwise it writes nothing.
    _owns_folder = False

    def setup_experiment(self) -> tuple[BaseAlgorithm, Config] | None:
        if (built := super().setup_experiment()) is not None and not self.continue_training:
            self.pretrain(built[0])
        return built

    def pretrain(self, model: BaseAlgorithm) -> None:
        if self.settings.get("pretrain") is not None:
            pretrain(model, teacher_of(self.settings), self.settings.get("pretrain_steps"))

    def create_log_folder(self) -> None:
        pass

    def _save_config(self, saved_hyperparams: Config) -> None:
        if self._owns_folder:
            super()._save_config(saved_hyperparams)

    def read_hyperparameters(self) -> tuple[Config, Config]:
        # The zoo changes the first in place, and saves the second
        return deepcopy(self.settings), OrderedDict(sorted(self.settings.items()))

    def _preprocess_hyperparams(self, hyperparams: Config) -> tuple[Config, Any, Any, Any]:
        for key in ("metrics", "pretrain", "pretrain_steps"):
            hyperparams.pop(key, None)
        n_workers = hyperparams.pop("n_workers", 1)
        if (n_workers != 1 or self.vec_env_class is DummyVecEnv) and hyperparams.get("vec_env_wrapper") != BATCHED:
            self.vec_env_class, self.vec_env_kwargs = partial(in_workers, n_workers=n_workers), {}  # type: ignore[assignment]
        objects = build_objects(hyperparams)
        arguments, env_wrapper, callbacks, vec_env_wrapper = super()._preprocess_hyperparams(
            {key: value for key, value in hyperparams.items() if key not in objects}
        )
        if NORMALIZE_IN_MODEL in arguments:
            arguments["normalize"] = arguments.pop(NORMALIZE_IN_MODEL)
        self.monitor_kwargs = _for_monitor(self.monitor_kwargs or {})
        # The zoo gives a config's env_kwargs to the training env only
        self.eval_env_kwargs = self._eval_env_kwargs_args or self.env_kwargs
        return arguments | objects, env_wrapper, callbacks, vec_env_wrapper

    def _preprocess_action_noise(self, hyperparams: Config, saved_hyperparams: Config, env: VecEnv) -> Config:
        check_takes_actions(self.algo, self.env_name.gym_id, env.action_space)
        is_ours = issubclass(algorithm_class(self.algo), HybridAlgorithm)
        if is_ours and hyperparams.get("noise_type") and not isinstance(env.action_space, spaces.Box):
            env = VecHybridActionWrapper(env)  # noise is added to flat actions
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        return super().create_envs(n_envs, eval_env, no_log=True)  # MonitorFiles writes a run's logs

    def create_eval_env(self) -> VecEnv:
        """An env whose episodes are not those of training. With ``n_eval_envs`` 0, it is as wide as is cheap."""
        cheap = n_eval_envs(self.settings, self.n_eval_episodes) if self.vec_env_class is DummyVecEnv else 1
        env = self.create_envs(self.n_eval_envs or cheap, eval_env=True)
        env.seed(self.seed + self.n_envs)
        return env


def _for_monitor(kwargs: Config) -> Config:
    """``Monitor`` needs its keywords as tuples, which YAML lacks."""
    keywords = {key: value or () for key, value in kwargs.items() if key.endswith("_keywords")}
    return kwargs | {key: (value,) if isinstance(value, str) else tuple(value) for key, value in keywords.items()}
