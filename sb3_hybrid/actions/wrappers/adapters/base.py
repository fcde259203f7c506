"""Batches of nested values, and what the adapters of vector envs share."""

from collections.abc import Callable, Container, Mapping, Sequence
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


def take_row(batch: Any, index: int | slice | np.ndarray) -> Any:
    """One env's part of an array, or of nested tuples and dicts of arrays."""
    if isinstance(batch, dict):
        return {key: take_row(part, index) for key, part in batch.items()}
    return tuple(take_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def unstack(batch: Any, size: int) -> Sequence[Any]:
    """The inverse of :func:`stack`. An array is a sequence of its rows already."""
    return [take_row(batch, row) for row in range(size)] if isinstance(batch, dict | tuple) else batch


def as_batch(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """One env's arrays as a batch of one."""
    return {key: np.asarray(value)[None] for key, value in arrays.items()}


def takes_batches(venv: VecEnv) -> bool:
    """Whether a VecEnv takes its actions as arrays with a row for each env, rather than as a list."""
    base = venv.unwrapped
    if (declared := getattr(base, "batched_actions", None)) is not None:
        return declared
    if isinstance(base, DummyVecEnv | SubprocVecEnv):
        return False
    if isinstance(base, VectorEnv) or venv.action_space.shape is not None:
        return True
    raise TypeError(
        f"{type(base).__name__} does not say in which form its step takes actions. Add to the class "
        "batched_actions = False if it takes a list with an action for each env, or batched_actions = True if it "
        "takes a tuple or dict of arrays with a row for each. VecHybridActionWrapper takes this as an argument too."
    )


def allows_any(mask: Any) -> bool:
    """False for a mask whose flags are all 0, as games give an agent that cannot act."""
    if isinstance(mask, Mapping | tuple | list):
        return not mask or any(map(allows_any, mask.values() if isinstance(mask, Mapping) else mask))
    return mask is None or bool(np.any(mask))


class AdaptedEnv(gym.Env):
    """An env of another library as a Gymnasium env. Its own attributes can be read and set through this one."""

    adapted: Any
    #: Those that are not passed on, since they would have to be translated.
    _withheld: Container[str] = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "adapted" or name in self._withheld:
            raise AttributeError(name)
        return getattr(self.adapted if hasattr(self.adapted, name) else self.adapted.unwrapped, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        for holder in self.adapted.unwrapped, self.adapted:
            if hasattr(holder, name):
                setattr(holder, name, value)
                return True
        return super().set_wrapper_attr(name, value, force=force)

    def ask_rule(self, rule: Callable[[Any, Any], Any], observation: Any) -> Any:
        """A rule gets the user's own env."""
        return rule(self.adapted.unwrapped, observation)

    def close(self) -> None:
        self.adapted.close()

    def __str__(self) -> str:
        return type(self.adapted.unwrapped).__name__


class AdaptedVecEnv(VecEnv):
    """A vector env of another library as a VecEnv. It takes a list of actions, or batched arrays."""

    batched_actions = False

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
