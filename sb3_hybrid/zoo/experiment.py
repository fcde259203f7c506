"""The zoo's experiment manager, taught our configs and raw envs. Training, tuning and benchmarks build on it."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions import VecHybridActionWrapper
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.registry import algorithm_class
from sb3_hybrid.zoo.settings import build_objects

BATCHED = "sb3_hybrid.envs.batched"


class Experiment(ExperimentManager):
    """Builds envs and a model from ``settings``, a checked config that is set before ``setup_experiment``."""

    settings: Config

    def read_hyperparameters(self) -> tuple[Config, Config]:
        # The zoo changes the first in place, and saves the second
        return deepcopy(self.settings), OrderedDict(sorted(self.settings.items()))

    def _preprocess_hyperparams(self, hyperparams: Config) -> tuple[Config, Any, Any, Any]:
        objects = build_objects(hyperparams)
        arguments, env_wrapper, callbacks, vec_env_wrapper = super()._preprocess_hyperparams(
            {key: value for key, value in hyperparams.items() if key not in objects}
        )
        # The zoo gives a config's env_kwargs to the training env only
        self.eval_env_kwargs = self._eval_env_kwargs_args or self.env_kwargs
        return arguments | objects, env_wrapper, callbacks, vec_env_wrapper

    def _preprocess_action_noise(self, hyperparams: Config, saved_hyperparams: Config, env: VecEnv) -> Config:
        if isinstance(env.action_space, spaces.Tuple | spaces.Dict | spaces.OneOf):
            if not issubclass(algorithm_class(self.algo), HybridAlgorithm):
                raise ValueError(
                    f"{self.algo} cannot take the actions of {self.env_name.gym_id} as they are. "
                    "Add to the config: 'env_wrapper: sb3_hybrid.HybridActionWrapper'."
                )
            env = VecHybridActionWrapper(env)  # noise is added to flat actions
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)
