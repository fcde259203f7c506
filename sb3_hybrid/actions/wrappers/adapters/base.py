"""Batches of nested values, and what the adapters of vector envs share."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn


def stack(space: spaces.Space, values: Sequence[Any]) -> Any:
    """One value for each env, as one array, or as a tuple or dict of arrays, with a row for each env."""
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def take_row(batch: Any, index: int) -> Any:
    """One env's part of an array, or of nested tuples and dicts of arrays."""
    if isinstance(batch, dict):
        return {key: take_row(part, index) for key, part in batch.items()}
    return tuple(take_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def as_batch(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """One env's arrays as a batch of one."""
    return {key: np.asarray(value)[None] for key, value in arrays.items()}


class ActionSender:
    """
    Steps a VecEnv, given a list of native actions, in the form that it takes.

    SB3's own VecEnvs take the list. Others get one array if the action space is a single leaf. With a Tuple or Dict,
    nothing says which they want, so the first step tries the list, and then batched arrays if that raises.

    :param batched: Whether the VecEnv takes batched arrays. By default, its ``batched_actions`` attribute, if any.
    """

    def __init__(self, venv: VecEnv, batched: bool | None = None):
        self._venv, base = venv, venv.unwrapped
        self.batched = getattr(base, "batched_actions", None) if batched is None else batched
        if self.batched is None and isinstance(base, DummyVecEnv | SubprocVecEnv | AdaptedVecEnv):
            self.batched = False
        if self.batched is None and (isinstance(base, VectorEnv) or venv.action_space.shape is not None):
            self.batched = True

    def step_async(self, actions: list[Any]) -> None:
        if self.batched is None:
            self._first_actions = actions
        else:
            self._venv.step_async(stack(self._venv.action_space, actions) if self.batched else actions)  # type: ignore[arg-type]

    def step_wait(self) -> VecEnvStepReturn:
        if self.batched is not None:
            return self._venv.step_wait()
        try:
            result, self.batched = self._venv.step(self._first_actions), False  # type: ignore[arg-type]
        except (TypeError, ValueError, LookupError, AttributeError, AssertionError):
            result, self.batched = self._venv.step(stack(self._venv.action_space, self._first_actions)), True
        return result


class AdaptedVecEnv(VecEnv):
    """A vector env of another library as a VecEnv. It takes a list of actions, or batched arrays."""

    def __init__(self, env: Any, observation_space: spaces.Space, action_space: spaces.Space):
        self.env, self._core = env, getattr(env, "unwrapped", env)
        super().__init__(env.num_envs, observation_space, action_space)

    def step_async(self, actions: Any) -> None:
        self._actions = stack(self.action_space, actions) if isinstance(actions, list) else actions

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._core, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError(f"Set {attr_name!r} through the {type(self._core).__name__} itself.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        # A method of the vector env answers for all its envs
        answers = getattr(self._core, method_name)(*args, **kwargs)
        return [take_row(answers, index) for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def reset(self) -> Any:
        observations, self.reset_infos = self.env.reset(seed=self._seeds[0], options=dict(self._options[0]) or None)
        self._reset_seeds()
        self._reset_options()
        return observations

    @staticmethod
    def _result(observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> VecEnvStepReturn:
        timed_out = np.logical_and(truncated, np.logical_not(terminated)).tolist()
        infos = [info | {"TimeLimit.truncated": flag} for info, flag in zip(infos, timed_out, strict=True)]
        return observations, np.array(rewards, np.float32), np.logical_or(terminated, truncated), infos
