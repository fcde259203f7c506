"""From whatever a user gives as an env to the envs that are stepped."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import gymnasium as gym
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_hybrid.actions.wrappers.adapters import adapt_env
from sb3_hybrid.actions.wrappers.discovery import check_spaces
from sb3_hybrid.stepping.cores import available_cores, time_a_step, workers_worth_using
from sb3_hybrid.stepping.vec_env import LocalVecEnv
from sb3_hybrid.stepping.worker import EpisodeTotals
from sb3_hybrid.stepping.workers import WorkerVecEnv
from sb3_hybrid.utils.settings import check_ranges

#: An env, a vector env, an id, or a callable that returns an env
EnvSource = GymEnv | str | Callable[[], Any]
Workers = int | Literal["auto"]
Maker = Callable[[], gym.Env]


def is_recipe(source: Any) -> bool:
    """Whether copies can be made from this."""
    return isinstance(source, str) or (callable(source) and (isinstance(source, type) or not hasattr(source, "step")))


def make_envs(source: Any, n_envs: int | None = None, n_workers: Workers = 1) -> Any:
    """
    Return a Gymnasium env or a VecEnv. One that is built already is only checked.

    :param n_envs: How many copies to make of an id or a callable. By default, one for each worker.
    """
    check_ranges({"n_envs": n_envs, "n_workers": n_workers})
    copies = Copies.of(source)
    if copies is not None and copies.is_single:
        if n_envs is None and n_workers == "auto":
            n_workers = 1
        return (
            copies.first if n_envs is None and n_workers == 1 else copies.vectorize(int(n_envs or n_workers), n_workers)
        )
    env = source if copies is None else copies.first
    size = getattr(env, "num_envs", 1)
    if n_envs not in (None, size) or n_workers not in (1, "auto"):
        asked = f"n_workers={n_workers}" if n_envs in (None, size) else f"n_envs={n_envs}"
        raise ValueError(
            f"{asked} needs a way to make copies, and this {type(env).__name__} of {size} env(s) is built already. "
            "Pass an id, or a function that returns one env."
        )
    return env


def as_vec_env(env: Any, observation_space: gym.Space | None = None) -> VecEnv:
    """
    A VecEnv as it is, or one env inside a ``Monitor``, which adds up rewards before they are rounded to float32.

    :param observation_space: What to collect one env's observations as, if not its own space.
    """
    env = adapt_env(env)
    if isinstance(env, VecEnv):
        return env
    if not isinstance(env, gym.Env):
        raise TypeError(f"Expected an env, a VecEnv, an id, or a function that returns an env, not {env!r}.")
    return LocalVecEnv([env if is_wrapped(env, Monitor) else Monitor(env)], observation_space)


in_this_process = LocalVecEnv


def in_workers(makers: Sequence[Maker], n_workers: Workers) -> VecEnv:
    """A VecEnv of envs that each have their own maker."""
    if len(makers) > 1:
        copies = Copies(makers[0])
        n_workers = copies.n_workers(len(makers), n_workers)
        copies.first.close()
    return DummyVecEnv(list(makers)) if 1 in (n_workers, len(makers)) else WorkerVecEnv(makers, int(n_workers))


class Copies:
    """Builds copies of an env from an id or a callable, and knows what that costs."""

    def __init__(self, source: str | Callable[[], Any]):
        self._source, self._envs, self._build_seconds = source, [], math.inf  # type: ignore[var-annotated]
        self._make: Callable[[], Any] = partial(_make_by_id, source) if isinstance(source, str) else source
        self._step_seconds: float | None = None
        self.first = self._build()
        #: False if the callable returned a vector env, which is then used as it is.
        self.is_single = isinstance(self.first, gym.Env)
        if not self.is_single and not isinstance(self.first, VecEnv):
            raise TypeError(f"{source!r} returned {self.first!r}. It should return a Gymnasium env.")
        if self.is_single:  # before any more are built
            check_spaces(self.first)
        if isinstance(source, str):  # a worker may not have registered the id
            self._make = partial(gym.make, self.first.spec)

    @classmethod
    def of(cls, source: Any) -> "Copies | None":
        return source if isinstance(source, cls) else cls(source) if is_recipe(source) else None

    def affordable(self, most: int, seconds: float) -> int:
        """The largest of ``most`` and its halves that one process builds in this time."""
        if len(self._envs) < min(2, most) and self._build_seconds * most > seconds:
            self._build()  # the first may have had modules to import
        while most > 1 and most * self._build_seconds > seconds:
            most //= 2
        return most

    def n_workers(self, n_envs: int, asked: Workers) -> int:
        if asked != "auto":
            return min(int(asked), n_envs)
        if n_envs == 1 or self._is_bundled or available_cores() == 1:
            return 1
        if self._step_seconds is None:
            env = adapt_env(self._make())
            self._step_seconds = time_a_step(LocalVecEnv([env]))
            env.close()
        return workers_worth_using(self._step_seconds, n_envs)

    def vectorize(self, n_envs: int, n_workers: Workers = 1) -> VecEnv:
        """A VecEnv of this many copies. Those that were built in this process are used again, or closed."""
        n_workers = self.n_workers(n_envs, n_workers)
        for _ in range(len(self._envs), 0 if n_workers > 1 else n_envs, -1):
            self._envs.pop().close()
        if n_workers > 1:
            make = self._make
            build = (lambda: EpisodeTotals(adapt_env(make()))) if self._adapts else lambda: EpisodeTotals(make())
            return WorkerVecEnv([build] * n_envs, n_workers)
        while len(self._envs) < n_envs:
            self._build()
        if len({id(env.unwrapped) for env in self._envs}) < n_envs:
            raise ValueError("The function returns the same env each time. Build the env inside it: lambda: MyEnv().")
        monitored = [Monitor(env) for env in self._envs]
        if self._is_bundled and n_envs > 1:
            from sb3_hybrid.envs.vec_env import BatchedVecEnv

            return BatchedVecEnv(monitored, self.first.spec.max_episode_steps, native_actions=True)
        return LocalVecEnv(monitored)

    @property
    def _is_bundled(self) -> bool:
        return isinstance(self._source, str) and self.first.spec.namespace == "sb3_hybrid"

    def _build(self) -> Any:
        start = time.perf_counter()
        built = self._make()
        self._build_seconds = min(self._build_seconds, time.perf_counter() - start)
        self._envs.append(adapt_env(built))
        self._adapts = self._envs[-1] is not built
        return self._envs[-1]


def _make_by_id(env_id: str) -> gym.Env:
    """As in SB3, the env can be filmed if it takes a render mode."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*render_mode")
        try:
            return gym.make(env_id, render_mode="rgb_array")
        except TypeError:
            return gym.make(env_id)
