"""Our own VecEnvs, which can seed every episode. They also hold nested observations and lists."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_hybrid.stepping.group import EnvGroup, EnvTraits, Function, Maker
from sb3_hybrid.stepping.streams import seed_from_global_stream
from sb3_hybrid.stepping.workers import WorkerGroup

SAME_ENV = "The function returns the same env each time. Build the env inside it: lambda: MyEnv()."


class SeededVecEnv(VecEnv):
    """
    Gives the results of a ``DummyVecEnv``. Unlike there, ``set_attr`` reaches the env.

    :param group: The envs, in this process or in workers.
    """

    batched_actions = False
    _was_reset = False
    #: The seed of each env's next episode, or None to go on with its stream.
    next_seeds: Sequence[int | None] | None = None
    #: Whether an env's ``reset`` gets those, or only the luck that they stand for. The same for ``seed``.
    passes_next_seeds, passes_seeds = False, True
    #: The envs' steps, and the time that they have taken.
    n_steps, step_seconds = 0, 0.0
    #: Keep rewards in float64, and leave the values of an info uncopied until its episode ends.
    evaluating = False
    #: Sees the actions before an env may change them.
    on_actions: Callable[[Any], None] | None = None

    def __init__(self, group: EnvGroup | WorkerGroup, n_envs: int):
        self.group, (observation_space, action_space, metadata) = group, group.description
        VecEnv.__init__(self, n_envs, observation_space, action_space)
        self.metadata = metadata
        #: Whether a seed sends the envs back to the start of their data, once that is known.
        self.rewinds = group.traits.rewinds or None

    @property
    def envs(self) -> list[gym.Env]:
        return self.group.envs

    def resize(self, n_envs: int, for_good: bool = False) -> None:
        """
        Use only the first envs, from the next reset. Wrappers around this VecEnv have to be made anew.

        :param for_good: Close the others. Until then they can be taken back.
        """
        self.num_envs, self.reset_infos = n_envs, [{} for _ in range(n_envs)]
        self._seeds = [*self._seeds, *[None] * n_envs][:n_envs]
        self._options = [*self._options, *[{}] * n_envs][:n_envs]
        self.group.resize(range(n_envs), n_envs, for_good)

    def reset(self) -> VecEnvObs:
        stream_seed = np.random.randint(2**31) if not self._was_reset and None in self._seeds else None
        observations, self.reset_infos[:] = self.group.reset(self._seeds, self._options, self.passes_seeds, stream_seed)
        self._was_reset = True
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        if self.on_actions is not None:
            self.on_actions(self.actions)
        start, seeds = time.perf_counter(), self.next_seeds or [None] * self.num_envs
        observations, rewards, dones, infos, reset_infos = self.group.step(
            self.actions, seeds, self.passes_next_seeds, not self.evaluating
        )
        for index, info in reset_infos:
            self.reset_infos[index] = info
        self.step_seconds += time.perf_counter() - start
        self.n_steps += self.num_envs
        return observations, rewards if self.evaluating else rewards.astype(np.float32), dones, infos

    def apply(self, function: Function, indices: VecEnvIndices = None) -> list[Any]:
        """Call ``function(env, its latest observation)`` where each env is. A lambda spares a worker our imports."""
        calls = [(range(self.num_envs)[index], function) for index in self._get_indices(indices)]
        return self.group.apply(calls, as_rule=False)

    def find_rewinding(self, after_episode: bool) -> bool:
        return self.group.find_rewinding(after_episode)

    def close(self) -> None:
        self.group.close()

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


def first_seeds(seed: int | None, n_envs: int) -> list[int]:
    """For what envs draw from the global generators while they are built."""
    sequence = np.random.SeedSequence(seed_from_global_stream() if seed is None else seed, spawn_key=(1,))
    return sequence.generate_state(n_envs).tolist()


class LocalVecEnv(SeededVecEnv, DummyVecEnv):  # type: ignore[override]
    """
    Steps its envs in this process. As a ``DummyVecEnv``, it tells other code that ``envs`` is at hand.

    :param envs: The envs, or a function that builds each.
    :param observation_space: What to collect observations as, if not the envs' own space.
    :param seed: See :func:`first_seeds`.
    """

    group: EnvGroup

    def __init__(
        self,
        envs: Sequence[gym.Env | Maker],
        observation_space: gym.Space | None = None,
        seed: int | None = None,
        traits: EnvTraits | None = None,
    ):
        makers = [(lambda env=env: env) if isinstance(env, gym.Env) else env for env in envs]
        group = EnvGroup(makers, first_seeds(seed, len(envs)), traits or EnvTraits(), observation_space)
        if len({id(env.unwrapped) for env in group.envs}) < len(envs):
            raise ValueError(SAME_ENV)
        super().__init__(group, len(envs))
