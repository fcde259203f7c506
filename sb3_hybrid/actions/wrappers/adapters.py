"""Envs of other libraries, as the Gymnasium envs and VecEnvs that SB3 takes."""

import copy
import importlib.util
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn
from stable_baselines3.common.vec_env.patch_gym import _patch_env


def adapt_env(env: Any) -> Any:
    """Convert an old ``gym`` env, or a vector env of Gymnasium, SuperSuit or Godot. Anything else is left as it is."""
    if isinstance(env, gym.Env):
        return env
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if "supersuit" in packages and isinstance(env, VecEnv | VectorEnv):
        return SuperSuitVecEnv(env.venv if isinstance(env, VecEnv) else env)  # type: ignore[attr-defined]
    if isinstance(env, VectorEnv):
        return GymnasiumVecEnv(env)
    if "godot_rl" in packages and not isinstance(env, VecEnv):
        return GodotVecEnv(env)
    if "pettingzoo" in packages:
        raise TypeError(
            "A PettingZoo game has to become a vector env first: supersuit.pettingzoo_env_to_vec_env_v1(parallel_env)."
        )
    if "gym" not in packages:
        return env
    if importlib.util.find_spec("shimmy") is None:
        raise ImportError(f"{type(env).__name__} uses the old gym package. To convert it, run: pip install shimmy")
    return _patch_env(env)


def vectorize(env: gym.Env) -> VecEnv:
    """A VecEnv of one env. Unlike ``DummyVecEnv``, it takes nested observations."""
    try:
        return DummyVecEnv([lambda: env])
    except NotImplementedError:
        return GymnasiumVecEnv(SyncVectorEnv([lambda: env]))


def stack(space: spaces.Space, values: Sequence[Any]) -> Any:
    """One value for each env, as one array, or as a tuple or dict of arrays, with a row for each env."""
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def take_row(batch: Any, index: int) -> Any:
    """One env's part of an array, or of nested tuples and dicts of arrays."""
    if isinstance(batch, dict):
        return {key: take_row(part, index) for key, part in batch.items()}
    return tuple(take_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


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
        if self.batched is None and isinstance(base, DummyVecEnv | SubprocVecEnv | _AdaptedVecEnv):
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


class _AdaptedVecEnv(VecEnv):
    """What the adapters below share. They take a list of actions, or batched arrays."""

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


class GymnasiumVecEnv(_AdaptedVecEnv):
    """
    A Gymnasium ``VectorEnv`` as an SB3 VecEnv. An env that ends is reset within the same step, as SB3 expects.

    :param env: A ``SyncVectorEnv`` or ``AsyncVectorEnv``, or another whose autoreset mode is not ``NEXT_STEP``.
    """

    def __init__(self, env: VectorEnv):
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_itself = mode is AutoresetMode.SAME_STEP
        self._has_sub_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if mode is AutoresetMode.NEXT_STEP and not self._has_sub_envs:
            raise ValueError(
                f"{type(env.unwrapped).__name__} spends a step on each reset, which would be learnt from as a real "
                'one. Give it the autoreset mode SAME_STEP or DISABLED, or use make_vec(vectorization_mode="sync").'
            )
        super().__init__(DictInfoToList(env), env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        return copy.deepcopy(super().reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self._result(*self.env.step(self._actions))
        ended = np.flatnonzero(dones).tolist()
        if self._resets_itself:
            for index in ended:
                info = self.reset_infos[index] = infos[index]
                infos[index] = info.pop("final_info", {}) | {
                    "TimeLimit.truncated": info.pop("TimeLimit.truncated"),
                    "terminal_observation": info.pop("final_obs"),
                }
        elif ended:
            for index in ended:
                infos[index]["terminal_observation"] = copy.deepcopy(take_row(observations, index))
            observations, reset_infos = self.env.reset(options={"reset_mask": dones.copy()})
            for index in ended:
                self.reset_infos[index] = reset_infos[index]
        # A vector env may write the next observations into the same arrays
        return copy.deepcopy(observations), rewards, dones, infos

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
        return self.env_method("get_wrapper_attr", attr_name, indices=indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if not self._has_sub_envs:
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        answers = self._core.call(method_name, *args, **kwargs)
        return [answers[index] for index in self._get_indices(indices)]


class SuperSuitVecEnv(_AdaptedVecEnv):
    """
    One of SuperSuit's vector envs, in which each agent of a PettingZoo game is an env, as a complete SB3 VecEnv.

    SuperSuit's own SB3 class cannot be seeded or asked for attributes, and reports time-outs as real endings.
    """

    def __init__(self, env: Any):
        super().__init__(env, env.observation_space, env.action_space)

    def step_wait(self) -> VecEnvStepReturn:
        result = self._result(*self.env.step(self._actions))
        self.reset_infos = result[3]  # SuperSuit merges them into the last step's
        return result

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.env.render()]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        # active_when and its like are attributes of the game
        game = getattr(getattr(self.env, "vec_envs", [self.env])[0], "par_env", None)
        value = getattr(getattr(game, "unwrapped", None), attr_name, None)
        if value is not None and not callable(value):
            return [value for _ in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)


class GodotVecEnv(_AdaptedVecEnv):
    """
    Godot RL Agents' ``GodotEnv``, in which each agent of a game is an env, as an SB3 VecEnv.

    Godot's own SB3 class squeezes hybrid actions into a Box, and refuses a choice of more than two beside a number.
    """

    def __init__(self, env: Any):
        self.render_mode = None
        super().__init__(env, env.observation_space, env.action_space)

    def reset(self) -> Any:
        observations, self.reset_infos = self.env.reset()  # a game is seeded when it is launched
        return stack(self.observation_space, observations)

    def step_wait(self) -> VecEnvStepReturn:
        observations, *outcome = self.env.step(self._actions)
        return self._result(stack(self.observation_space, observations), *outcome)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        owner = self if attr_name == "render_mode" else self.env
        return [getattr(owner, attr_name) for _ in self._get_indices(indices)]
