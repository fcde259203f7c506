"""From whatever a user gives as an env to the envs that are stepped."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, Literal

import gymnasium as gym
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.wrappers.adapters import adapt_env, not_an_env
from sb3_hybrid.actions.wrappers.discovery import check_spaces
from sb3_hybrid.stepping.cores import workers_worth_using
from sb3_hybrid.stepping.group import EnvTraits, Maker
from sb3_hybrid.stepping.streams import GlobalStreams
from sb3_hybrid.stepping.trial import probe
from sb3_hybrid.stepping.vec_env import SAME_ENV, LocalVecEnv, SeededVecEnv, first_seeds
from sb3_hybrid.stepping.workers import WorkerGroup
from sb3_hybrid.utils.settings import check_ranges

#: An env, a vector env, an id, or a callable that returns an env
EnvSource = GymEnv | str | Callable[[], Any]
Workers = int | Literal["auto"]

# Each copy of an env that walks through data skips the others' episodes, which costs a reset each
MAX_COPIES_SHARING_DATA = 8
LONG_BUILD_SECONDS = 20.0


def is_recipe(source: Any) -> bool:
    """Whether copies can be made from this."""
    return isinstance(source, str) or (callable(source) and (isinstance(source, type) or not hasattr(source, "step")))


def make_envs(
    source: Any, n_envs: int | None = None, n_workers: Workers = 1, seed: int | None = None, default: int | None = None
) -> Any:
    """
    Return a Gymnasium env or a VecEnv. One that is built already is only checked.

    :param n_envs: How many copies to make of an id or a callable. If None, ``default``, or else one for each worker.
    :param seed: See :class:`EnvFactory`.
    """
    check_ranges({"n_envs": n_envs, "n_workers": n_workers})
    factory = EnvFactory.of(source, seed)
    if factory is not None and factory.is_single:
        return factory.vectorize(int(n_envs or default or (1 if n_workers == "auto" else n_workers)), n_workers)
    env = source if factory is None else factory.first
    size = getattr(env, "num_envs", 1)
    if n_envs not in (None, size) or n_workers not in (1, "auto"):
        asked = f"n_workers={n_workers}" if n_envs in (None, size) else f"n_envs={n_envs}"
        raise ValueError(
            f"{asked} needs a way to make copies, and this {type(env).__name__} of {size} env(s) is built already. "
            "Pass an id, or a function that returns one env."
        )
    return env


def as_vec_env(env: Any, observation_space: gym.Space | None = None, monitored: bool = True) -> VecEnv:
    """
    A VecEnv as it is, or one env inside a ``Monitor``, which adds up rewards before they are rounded to float32.

    :param observation_space: What to collect one env's observations as, if not its own space.
    """
    env = adapt_env(env)
    if isinstance(env, VecEnv):
        return env
    if not isinstance(env, gym.Env):
        raise not_an_env(env)
    return LocalVecEnv([_monitored(env) if monitored else env], observation_space)


def in_workers(makers: Sequence[Maker], n_workers: Workers = 1) -> VecEnv:
    """A VecEnv of envs that each have their own maker. It can stand in for ``DummyVecEnv`` in ``make_vec_env``."""
    return LocalVecEnv(makers) if len(makers) == 1 else EnvFactory(makers[0]).spread(makers, n_workers)


class EnvFactory:
    """
    Builds copies of an env from an id or a callable. Before it builds several, it tries one out.

    :param seed: For what an env draws from ``np.random`` or ``random`` while it is built.
    """

    def __init__(self, source: str | Callable[[], Any], seed: int | None = None):
        self._source, self._seed = source, seed
        self._make: Callable[[], Any] = partial(_make_by_id, source) if isinstance(source, str) else source
        self.first = self._build()
        #: False if the callable returned a vector env, which is then used as it is.
        self.is_single = isinstance(self.first, gym.Env)
        if not self.is_single and not isinstance(self.first, VecEnv):
            raise not_an_env(self.first)
        if self.is_single:  # before any more are built
            check_spaces(self.first)
        if isinstance(source, str):  # a worker is spared our imports
            can_film = self.first.render_mode in self.first.metadata.get("render_modes", ())
            self._make = partial(gym.make, source, **({"render_mode": self.first.render_mode} if can_film else {}))

    @classmethod
    def of(cls, source: Any, seed: int | None = None) -> "EnvFactory | None":
        return source if isinstance(source, cls) else cls(source, seed) if is_recipe(source) else None

    def useful_copies(self, most: int, for_training: bool = True) -> int:
        """How many to make, if the user has not said."""
        traits = EnvTraits() if most == 1 else self._probed[0]
        if not for_training:  # copies that may go through the same data would count an episode twice
            return 1 if traits.moved_by_resets or traits.moved_by_steps or traits.is_unknown else most
        if traits.moved_by_steps:
            warnings.warn(
                "Each episode of this env goes on from where the last one ended, so copies of it would all go through "
                "the same data. Only one is made, in one process. To have more, draw each episode's start and every "
                "random number from self.np_random, or pass n_envs.",
                stacklevel=5,
            )
            return 1
        return min(most, MAX_COPIES_SHARING_DATA) if traits.moved_by_resets else most

    def vectorize(self, n_envs: int, n_workers: Workers = 1) -> VecEnv:
        if self._is_bundled and n_envs > 1 and n_workers in (1, "auto"):
            from sb3_hybrid.envs.vec_env import BatchedVecEnv

            envs = [Monitor(self._make()) for _ in range(n_envs)]
            return BatchedVecEnv(envs, self.first.spec.max_episode_steps, native_actions=True)
        if n_envs == 1 and "_probed" not in vars(self):
            return LocalVecEnv([_monitored(self.first)], seed=self._seed)
        make, adapts, has_monitor = self._make, self._adapts, is_wrapped(self.first, Monitor)
        adapted = (lambda: adapt_env(make())) if adapts else make
        return self.spread([adapted if has_monitor else lambda: Monitor(adapted())] * n_envs, n_workers)

    def spread(self, makers: Sequence[Maker], n_workers: Workers) -> VecEnv:
        """A VecEnv of envs like the first, in this process or in workers."""
        traits, step_seconds = self._probed
        n_workers = workers_worth_using(step_seconds, len(makers)) if n_workers == "auto" else n_workers
        n_workers = min(n_workers, len(makers))
        if self._build_seconds * len(makers) / n_workers > LONG_BUILD_SECONDS:
            self._build().close()  # the first may have had modules to import
        if (seconds := self._build_seconds * len(makers) / n_workers) > LONG_BUILD_SECONDS:
            print(
                f"sb3_hybrid: building {len(makers)} envs will take about {seconds:.0f} s. For fewer, pass n_envs.",
                file=sys.stderr,
            )
        if n_workers == 1:
            return LocalVecEnv(makers, seed=self._seed, traits=traits)
        return SeededVecEnv(WorkerGroup(makers, first_seeds(self._seed, len(makers)), traits, n_workers), len(makers))

    @cached_property
    def _probed(self) -> tuple[EnvTraits, float]:
        if self._is_bundled:
            return EnvTraits(), 0.0
        with closing(self.first):
            return probe(self.first, self._build)

    @property
    def _is_bundled(self) -> bool:
        return isinstance(self._source, str) and self.first.spec.namespace == "sb3_hybrid"

    def _build(self) -> Any:
        start, streams = time.perf_counter(), GlobalStreams(first_seeds(self._seed, 1))
        built = streams.call(0, self._make)
        self._build_seconds = time.perf_counter() - start
        env = streams.call(0, adapt_env, built)
        if hasattr(self, "first") and env.unwrapped is self.first.unwrapped:
            raise ValueError(SAME_ENV)
        self._adapts = env is not built
        return env


def _monitored(env: gym.Env) -> gym.Env:
    return env if is_wrapped(env, Monitor) else Monitor(env)


def _make_by_id(env_id: str) -> gym.Env:
    """As in SB3, the env can be filmed if it takes a render mode."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*render_mode")
        try:
            return gym.make(env_id, render_mode="rgb_array")
        except (TypeError, ValueError, AssertionError):  # it takes no mode, or refuses this one
            return gym.make(env_id)
