"""A VecEnv whose envs are in groups: one in this process, or one in each of several workers."""

import os
import pickle
from collections.abc import Callable, Container, Sequence
from itertools import pairwise
from multiprocessing.connection import wait
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_hybrid.stepping import group, worker
from sb3_hybrid.stepping.group import Outcome

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CLOSING_SECONDS = 3.0

for _module in group, worker:
    cloudpickle.register_pickle_by_value(_module)


class WorkerTraceback(Exception):
    """Shows where in a worker an error was raised."""


class _Here:
    """Stands in for a worker, in this process."""

    def __init__(self) -> None:
        self.host = worker.Host()

    @property
    def failure(self) -> tuple[int, bool] | None:
        return self.host.failure

    def send(self, method: str, *arguments: Any) -> None:
        self._call = method, arguments

    def receive(self) -> Any:
        return getattr(self.host, self._call[0])(*self._call[1])

    def close(self) -> None:
        self.host.close()


class _Worker:
    """A process. Loky starts it afresh without running the user's script again, as a notebook needs."""

    failure: tuple[int, bool] | None = None

    def __init__(self) -> None:
        from loky.backend import get_context

        context = get_context("loky")
        self._pipe, theirs = context.Pipe()
        threads = {name: os.environ.get(name, "1") for name in THREAD_VARIABLES}
        self.process = context.Process(target=worker.serve, args=(theirs, os.getpid()), env=threads)
        self.process.start()
        theirs.close()
        self._owes_reply = False
        self.close = Finalize(self, _stop, (self.process, self._pipe), exitpriority=10)

    def send(self, method: str, *arguments: Any) -> None:
        try:
            # Actions are plain data, which pickle packs in half the time
            message = (pickle if method == "step_all" else cloudpickle).dumps((method, arguments))
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"This cannot be sent to a worker process: {error}. Create such things inside the function that "
                "builds the env, or use n_workers=1."
            ) from error
        if self._owes_reply:  # the last call was interrupted
            self._read()
        self._owes_reply, self.failure = True, None
        try:
            self._pipe.send_bytes(message)
        except OSError:
            raise self._gone() from None

    def receive(self) -> Any:
        result, problem = pickle.loads(self._read())
        if problem is not None:
            error, text, self.failure = problem
            raise error from WorkerTraceback(f"\n{text}")
        return result

    def _read(self) -> bytes:
        try:
            # A process that an env has started may hold the pipe open after its worker has died
            while not wait([self._pipe], 1.0):
                if not self.process.is_alive():
                    raise EOFError
            reply, self._owes_reply = self._pipe.recv_bytes(), False
        except (EOFError, OSError):
            raise self._gone() from None
        return reply

    def _gone(self) -> RuntimeError:
        if self._pipe.closed:
            return RuntimeError("These envs have been closed. Make new ones, or give the model some with set_env().")
        self.process.join(CLOSING_SECONDS)
        return RuntimeError(
            f"A worker process died, with exit code {self.process.exitcode}. An env crashed it, or memory ran out. "
            "To see the cause, run again with n_workers=1."
        )


def _stop(process: Any, pipe: Any) -> None:
    pipe.close()  # on which it closes its envs
    process.join(CLOSING_SECONDS)
    if process.is_alive():
        process.terminate()
        process.join(CLOSING_SECONDS)


class GroupedVecEnv(VecEnv):
    """
    Gives the results of a ``DummyVecEnv``, and also holds nested observations and lists.

    :param makers: A function that builds each env.
    :param n_workers: How many processes to spread the envs over. With 1 they stay in this one.
    :param observation_space: What to collect observations as, if not the envs' own space.
    """

    batched_actions = False

    def __init__(
        self, makers: Sequence[Callable[[], gym.Env]], n_workers: int = 1, observation_space: gym.Space | None = None
    ):
        self.n_workers = min(n_workers, len(makers))
        self._hosts: list[Any] = [_Here()] if n_workers == 1 else [_Worker() for _ in range(self.n_workers)]
        ends = [len(makers) * number // self.n_workers for number in range(self.n_workers + 1)]
        self._shares = [slice(*pair) for pair in pairwise(ends)]
        self.closed = False
        try:
            built = self._call("build", [(makers[share], observation_space) for share in self._shares])
        except BaseException:
            self.close()
            raise
        super().__init__(len(makers), *built[0])

    @property
    def envs(self) -> list[gym.Env]:
        if not isinstance(self._hosts[0], _Here):
            raise AttributeError("These envs are in worker processes. Use get_attr, set_attr and env_method.")
        return list(self._hosts[0].host.envs)

    @property
    def failure(self) -> tuple[int, bool] | None:
        """As for :class:`~sb3_hybrid.stepping.group.EnvGroup`."""
        failures = ((share.start, host.failure) for share, host in zip(self._shares, self._hosts, strict=True))
        return next(((first + failure[0], failure[1]) for first, failure in failures if failure), None)

    def reset(self) -> VecEnvObs:
        replies = self._call("reset_all", [(self._seeds[share], self._options[share]) for share in self._shares])
        self.reset_infos = [info for _, infos in replies for info in infos]
        self._reset_seeds()
        self._reset_options()
        return _join([observations for observations, _ in replies])

    def step_seeded(self, actions: Any, seeds: Sequence[int | None], cuts: Container[int], copy_infos: bool) -> Outcome:
        """See :meth:`~sb3_hybrid.stepping.group.EnvGroup.step`."""
        calls = []
        for share in self._shares:
            own_cuts = (
                {index - share.start for index in range(share.start, share.stop) if index in cuts} if cuts else ()
            )
            calls.append((actions[share], seeds[share], own_cuts, copy_infos))
        observations, rewards, dones, infos, reset_infos = zip(*self._call("step_all", calls), strict=True)
        for share, fresh in zip(self._shares, reset_infos, strict=True):
            for index, info in fresh.items():
                self.reset_infos[share.start + index] = info
        return _join(observations), _join(rewards), _join(dones), [info for part in infos for info in part]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.step_seeded(self._actions, [None] * self.num_envs, (), True)
        return observations, rewards.astype(np.float32), dones, infos

    def apply(self, function: Callable[[Any, Any], Any], indices: VecEnvIndices = None) -> list[Any]:
        """Call ``function(env, its latest observation)`` where each env is. A lambda spares a worker our imports."""
        wanted = [index % self.num_envs for index in self._get_indices(indices)]
        owned = [[index for index in wanted if share.start <= index < share.stop] for share in self._shares]
        calls = [
            own and (function, [i - share.start for i in own]) for own, share in zip(owned, self._shares, strict=True)
        ]
        answers = (answer for reply in self._call("apply", calls) for answer in reply)
        by_index = dict(zip((index for own in owned for index in own), answers, strict=True))
        return [by_index[index] for index in wanted]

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

    def close(self) -> None:
        for host in () if self.closed else self._hosts:
            host.close()
        self.closed = True

    def _call(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        """Ask each group that has arguments, all at once."""
        asked = [(host, own) for host, own in zip(self._hosts, arguments, strict=True) if own]
        for host, own in asked:
            host.send(method, *own)
        return [host.receive() for host, _ in asked]


def _join(batches: Sequence[Any]) -> Any:
    first = batches[0]
    if len(batches) == 1:
        return first
    if isinstance(first, dict):
        return {key: _join([batch[key] for batch in batches]) for key in first}
    return tuple(map(_join, zip(*batches, strict=True))) if isinstance(first, tuple) else np.concatenate(batches)
