"""Envs for the old ``gym`` package."""

import importlib.util
import warnings
from typing import Any

from stable_baselines3.common.vec_env.patch_gym import _patch_env

from sb3_hybrid.actions.wrappers.adapters.base import AdaptedEnv


class OldGymEnv(AdaptedEnv):
    """Converts through shimmy, as SB3 does. Unlike there, the env need not have a ``seed`` method."""

    def __init__(self, env: Any):
        if importlib.util.find_spec("shimmy") is None:
            raise ImportError(f"{type(env).__name__} uses the old gym package. To convert it, run: pip install shimmy")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You provided an OpenAI Gym")  # for every copy
            converted = _patch_env(env)
        self.adapted, self._converted = env, converted
        self.observation_space, self.action_space = converted.observation_space, converted.action_space
        self.metadata, self.render_mode = converted.metadata, converted.render_mode
        self._takes_seed = "V21" not in type(converted).__name__ or callable(getattr(env.unwrapped, "seed", None))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._converted.reset(seed=seed if self._takes_seed else None, options=options)

    def step(self, action: Any) -> Any:
        return self._converted.step(action)

    def render(self) -> Any:
        return self._converted.render()
