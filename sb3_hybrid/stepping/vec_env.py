"""Our own VecEnvs, which can seed every episode. They also hold nested observations and lists."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_hybrid.stepping.group import EnvGroup, Outcome


class GroupedVecEnv(VecEnv):
    """Gives the results of a ``DummyVecEnv``, wherever its envs are. Unlike there, ``set_attr`` reaches the env."""

    batched_actions = closed = False
    #: The seed of each env's next episode, or None to go on with its stream.
    next_seeds: Sequence[int | None] | None = None
    #: Keep rewards in float64, and leave the values of an info uncopied until its episode ends.
    evaluating = False
    #: Sees the actions before an env may change them.
    on_actions: Callable[[Any], None] | None = None

    def __init__(self, num_envs: int, observation_space: gym.Space, action_space: gym.Space, metadata: dict[str, Any]):
        VecEnv.__init__(self, num_envs, observation_space, action_space)
        self.metadata = metadata

    @abstractmethod
    def _reset(self) -> Any: ...

    @abstractmethod
    def _step(self, actions: Any, seeds: Sequence[int | None]) -> Outcome: ...

    @abstractmethod
    def _apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int]) -> list[Any]: ...

    def reset(self) -> VecEnvObs:
        observations = self._reset()
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        if self.on_actions is not None:
            self.on_actions(self.actions)
        observations, rewards, dones, infos = self._step(self.actions, self.next_seeds or [None] * self.num_envs)
        return observations, rewards if self.evaluating else rewards.astype(np.float32), dones, infos

    def apply(self, function: Callable[[Any, Any], Any], indices: VecEnvIndices = None) -> list[Any]:
        """Call ``function(env, its latest observation)`` where each env is. A lambda spares a worker our imports."""
        return self._apply(function, [range(self.num_envs)[index] for index in self._get_indices(indices)])

    def has_attr(self, attr_name: str) -> bool:
        return self.apply(lambda env, _: env.has_wrapper_attr(attr_name), 0)[0]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.apply(lambda env, _: env.get_wrapper_attr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.apply(lambda env, _: env.set_wrapper_attr(attr_name, value), indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self.apply(lambda env, _: env.get_wrapper_attr(method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        name = wrapper_class.__module__, wrapper_class.__qualname__  # the class itself would load its module there

        def is_wrapped(env: Any, _: Any = None) -> bool:
            kinds = ((kind.__module__, kind.__qualname__) for kind in type(env).__mro__)
            return isinstance(env, gym.Wrapper) and (name in kinds or is_wrapped(env.env))

        return self.apply(is_wrapped, indices)

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")


class LocalVecEnv(GroupedVecEnv, DummyVecEnv):
    """
    Steps its envs in this process.

    :param observation_space: What to collect observations as, if not the envs' own space.
    """

    def __init__(self, envs: Sequence[gym.Env], observation_space: gym.Space | None = None):
        space = envs[0].observation_space if observation_space is None else observation_space
        self.envs = list(envs)
        self._group = EnvGroup(self.envs, space)
        super().__init__(len(envs), space, envs[0].action_space, envs[0].metadata)
        self.share_reset_infos(self.reset_infos)

    def share_reset_infos(self, reset_infos: list[dict[str, Any]]) -> None:
        self.reset_infos = self._group.reset_infos = reset_infos

    @property
    def failure(self) -> tuple[int, bool] | None:
        return self._group.failure

    def _reset(self) -> Any:
        return self._group.reset(self._seeds, self._options)

    def _step(self, actions: Any, seeds: Sequence[int | None]) -> Outcome:
        return self._group.step(actions, seeds, not self.evaluating)

    def _apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int]) -> list[Any]:
        return self._group.apply(function, indices)
