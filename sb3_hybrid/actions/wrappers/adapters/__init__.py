"""Envs of other libraries, as the Gymnasium envs and VecEnvs that SB3 takes."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.wrappers.adapters.base import take_row
from sb3_hybrid.actions.wrappers.adapters.games import GodotVecEnv, SuperSuitVecEnv
from sb3_hybrid.actions.wrappers.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_hybrid.actions.wrappers.adapters.old_gym import OldGymEnv
from sb3_hybrid.actions.wrappers.adapters.pettingzoo import Game

__all__ = ["adapt_env", "not_an_env", "take_row"]


def adapt_env(env: Any) -> Any:
    """Convert an old ``gym`` env, a PettingZoo game, or a vector env of Gymnasium, SuperSuit or Godot."""
    if isinstance(env, gym.Env):
        _refuse_old_spaces(env)
        return env
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if "supersuit" in packages and isinstance(env, VecEnv | VectorEnv):
        return SuperSuitVecEnv(env.venv if isinstance(env, VecEnv) else env)  # type: ignore[attr-defined]
    if isinstance(env, VectorEnv):
        return GymnasiumVecEnv(env)
    if "godot_rl" in packages and not isinstance(env, VecEnv):
        return GodotVecEnv(env)
    if "pettingzoo" in packages:
        return Game(env)
    return OldGymEnv(env) if "gym" in packages else env


def not_an_env(given: Any) -> TypeError:
    name = type(given).__name__
    if not hasattr(given, "step"):
        return TypeError(f"Expected an env, a VecEnv, an id, or a function that returns an env, not {given!r}.")
    return TypeError(
        f"{name} is not a Gymnasium env. Write class {name}(gymnasium.Env), and give it an observation_space and an "
        "action_space from gymnasium.spaces. Its reset(self, *, seed=None, options=None) must return (obs, {}), and "
        "its step (obs, reward, terminated, truncated, {}). Or copy the adapter in the manual's \"Envs from other "
        'libraries".'
    )


def _refuse_old_spaces(env: gym.Env) -> None:
    for name in ("observation_space", "action_space"):
        if _has_old_space(getattr(env, name, None)):
            raise TypeError(
                f"The {name} of {type(env.unwrapped).__name__} is built from the old gym package. "
                "Import its spaces with: from gymnasium import spaces"
            )


def _has_old_space(space: Any) -> bool:
    parts = getattr(space, "spaces", ())
    parts = parts.values() if isinstance(parts, dict) else parts
    return type(space).__module__.partition(".")[0] == "gym" or any(map(_has_old_space, parts))
