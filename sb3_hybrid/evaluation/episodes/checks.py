"""Catching an evaluation env that does not fit the model, before it gives wrong numbers."""

from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_hybrid.actions.wrappers.discovery import EnvReader, VecEnvReader
from sb3_hybrid.actions.wrappers.mismatch import describe_mismatch
from sb3_hybrid.policies.resizing import counts

_SAME_WRAPPERS = "The evaluation env needs the same wrappers as the training env."


def check_observations(model: Any, env: VecEnv) -> None:
    """Refuse an env whose observations an SB3 model cannot read. Models and agents that convert them pass."""
    converts = not isinstance(model, (BaseAlgorithm, BasePolicy)) or getattr(model, "_native_observations", None)
    if not converts and not _fits(env.observation_space, model.observation_space):
        has_entities = bool(counts(model.action_space))
        raise ValueError(
            describe_mismatch(model.observation_space, env.observation_space, _SAME_WRAPPERS, has_entities)
        )


def check_actions(model: Any, env: VecEnv, actions: Any) -> None:
    """Refuse a batch of actions that was meant for a wrapped version of the env."""
    if not isinstance(actions, np.ndarray) or actions.dtype == object:
        return
    space = env.action_space
    own = model.action_space if isinstance(model, (BaseAlgorithm, BasePolicy)) else None
    if getattr(model, "_native_actions", False):  # it answers in the actions of a raw env
        own = model.action_space.native_space
    if isinstance(own, spaces.Box) and own == space:  # even if the model is of a format with shorter flat actions
        return
    if space.shape is None or actions.size != env.num_envs * np.prod(space.shape):
        raise ValueError(
            f"The model gives each action as an array of shape {actions.shape[1:]}, "
            f"but the evaluation env takes actions in {space}. {_SAME_WRAPPERS}"
        )
    if isinstance(own, spaces.Box) and not (
        isinstance(space, spaces.Box) and np.allclose(own.low, space.low) and np.allclose(own.high, space.high)
    ):
        raise ValueError(f"The model acts in {own}, but the evaluation env takes actions in {space}. {_SAME_WRAPPERS}")


def check_eval_env(model: BaseAlgorithm, training_env: VecEnv, eval_env: VecEnv) -> None:
    """Refuse, before training starts, an env that the first evaluation would fail or mislead on."""
    check_observations(model, eval_env)
    if training_env.action_space.shape is not None:
        check_actions(model, eval_env, np.zeros((eval_env.num_envs, *training_env.action_space.shape)))
    layer = unwrap_vec_normalize(eval_env)
    if layer is not None and layer.norm_obs and model.get_vec_normalize_env() is None:
        raise ValueError(f"eval_env has a VecNormalize, but the model trains on raw observations. {_SAME_WRAPPERS}")

    def cores(env: VecEnv) -> set[int]:
        base = env.unwrapped
        return {id(each.unwrapped) for each in getattr(base, "envs", [base])}

    if cores(training_env) & cores(eval_env):
        raise ValueError(
            "eval_env is the env that the model trains on, so evaluating would cut training episodes short. "
            "Make a second env for evaluation."
        )


def time_limit_advice(env: Any) -> str:
    """Gymnasium's ``TimeLimit`` takes only a Gymnasium env."""
    is_adapted = (VecEnvReader if isinstance(env, VecEnv) else EnvReader)(env).has("adapted")
    inner = "HybridActionWrapper(env)" if is_adapted else "env"
    return f"Return terminated or truncated from step(), or use gymnasium.wrappers.TimeLimit({inner}, n_steps)."


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")


def check_rate(name: str, value: Any) -> None:
    """Refuse an argument that is neither None nor a share."""
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be between 0 and 1 (0.9 is 90%), not {value!r}.")


def _fits(given: spaces.Space, expected: spaces.Space) -> bool:
    if isinstance(expected, spaces.Dict):
        return (
            isinstance(given, spaces.Dict)
            and given.keys() == expected.keys()
            and all(_fits(given[key], expected[key]) for key in expected)
        )
    if isinstance(expected, spaces.Discrete):
        return given == expected
    shape = given.shape
    # `predict` moves the channels of an image to the front by itself.
    return shape == expected.shape or (
        shape is not None and is_image_space(expected) and shape[-1:] + shape[:-1] == expected.shape
    )
