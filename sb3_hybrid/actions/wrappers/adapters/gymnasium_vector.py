"""Gymnasium's vector envs and their wrappers."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers.vector import DictInfoToList, NormalizeObservation
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_hybrid.actions.wrappers.adapters.base import AdaptedVecEnv, stack, take_row


class GymnasiumVecEnv(AdaptedVecEnv):
    """
    A Gymnasium ``VectorEnv`` as an SB3 VecEnv. An env that ends is reset within the same step, as SB3 expects.

    :param env: A ``SyncVectorEnv`` or ``AsyncVectorEnv``, or another whose autoreset mode is not ``NEXT_STEP``.
    """

    def __init__(self, env: VectorEnv):
        core: Any = env.unwrapped
        self._has_sub_envs = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(core.autoreset_mode if self._has_sub_envs else declared)
        if self._mode is AutoresetMode.NEXT_STEP and not self._has_sub_envs:
            raise ValueError(
                f"{type(core).__name__} spends a step on each reset, which would be learnt from as a real one. "
                'Give it the autoreset mode SAME_STEP or DISABLED, or use make_vec(vectorization_mode="sync").'
            )
        self._wrappers = _wrappers(env)
        for name in {type(layer).__name__ for layer in self._wrappers} & {"NumpyToTorch", "JaxToTorch"}:
            raise TypeError(f"SB3 steps envs with NumPy arrays. Remove the {name} wrapper, or use JaxToNumpy.")
        listed = env if any(isinstance(layer, DictInfoToList) for layer in self._wrappers) else DictInfoToList(env)
        super().__init__(listed, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        return copy.deepcopy(super().reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self._result(*self.env.step(self._actions))
        observations = copy.deepcopy(observations)  # a vector env may write the next ones into the same arrays
        ended = np.flatnonzero(dones).tolist()
        if self._mode is AutoresetMode.SAME_STEP:
            for index in ended:
                info = self.reset_infos[index] = infos[index]
                added = {key: info.pop(key) for key in ("episode", "TimeLimit.truncated") if key in info}
                infos[index] = info.pop("final_info", {}) | added | {"terminal_observation": info.pop("final_obs")}
        elif ended:
            rows = [take_row(observations, index) for index in range(self.num_envs)]
            first_observations, reset_infos = self._reset_ended(dones)
            for index in ended:
                infos[index]["terminal_observation"] = rows[index]
                rows[index], self.reset_infos[index] = take_row(first_observations, index), reset_infos[index]
            observations = stack(self.observation_space, rows)
        return observations, rewards, dones, infos

    def _reset_ended(self, dones: np.ndarray) -> tuple[Any, list[dict[str, Any]]]:
        """Reset some envs through the wrappers, most of which assume that a reset is of all."""
        per_env = [
            (layer, name, value[~dones])
            for layer in self._wrappers
            for name, value in vars(layer).items()
            if isinstance(value, np.ndarray) and value.shape[:1] == dones.shape and value.flags.writeable
        ]
        with ExitStack() as undo:
            for layer, reset in self._partial_resets().items():
                layer.reset = reset
                undo.callback(delattr, layer, "reset")
            result = self.env.reset(options={"reset_mask": dones.copy()})
        for layer, name, running in per_env:  # such as the returns so far
            getattr(layer, name)[~dones] = running
        return result

    def _partial_resets(self) -> dict[Any, Callable[..., Any]]:
        """A ``reset`` for each layer whose own cannot take a ``reset_mask``."""
        resets: dict[Any, Callable[..., Any]] = {
            layer: partial(VectorObservationWrapper.reset, layer)
            for layer in self._wrappers
            if isinstance(layer, NormalizeObservation)
        }
        if self._mode is AutoresetMode.NEXT_STEP and not getattr(self._core, "shared_memory", True):
            resets[self._core] = partial(_reset_by_stepping, self._core)
        return resets

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        # RecordEpisodeStatistics writes the same info["episode"] as a Monitor
        recorded = any(getattr(layer, "_stats_key", None) == "episode" for layer in self._wrappers)
        return [recorded and wrapper_class is Monitor for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env.render()

    def has_attr(self, attr_name: str) -> bool:
        return (
            all(self.env_method("has_wrapper_attr", attr_name)) if self._has_sub_envs else super().has_attr(attr_name)
        )

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if not self._has_sub_envs:
            return super().get_attr(attr_name, indices)
        if not self.has_attr(attr_name):  # an error in a worker would end it
            raise AttributeError(f"The envs have no attribute {attr_name!r}.")
        values = self.env_method("get_wrapper_attr", attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if not self._has_sub_envs:
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        if (args or kwargs) and len(set(self._get_indices(indices))) < self.num_envs:
            raise NotImplementedError(
                f"A {type(self._core).__name__} would pass these arguments to {method_name}() of every env. "
                "Omit indices, or use an SB3 VecEnv."
            )
        answers = self._core.call(method_name, *args, **kwargs)
        return [answers[index] for index in self._get_indices(indices)]


def _wrappers(env: VectorEnv) -> list[VectorWrapper]:
    return [env, *_wrappers(env.env)] if isinstance(env, VectorWrapper) else []


def _reset_by_stepping(env: Any, *, seed: None = None, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Without shared memory, an ``AsyncVectorEnv``'s worker resets on its next step even after a reset. So step it."""
    rows = [take_row(env.observations, index) for index in range(env.num_envs)]
    ended = np.flatnonzero(options["reset_mask"]).tolist()
    for index in ended:
        env.parent_pipes[index].send(("step", None))
    replies = {index: env.parent_pipes[index].recv() for index in ended}
    env._raise_if_errors([index not in replies or replies[index][1] for index in range(env.num_envs)])
    infos: dict[str, Any] = {}
    for index, (step, _) in replies.items():
        rows[index], *_, info = step
        infos = env._add_info(infos, info, index)
    return stack(env.single_observation_space, rows), infos
