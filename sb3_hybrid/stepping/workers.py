"""Envs in worker processes, as the process that owns them sees them."""

import os
import pickle
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from sb3_hybrid.stepping import group, worker
from sb3_hybrid.stepping.vec_env import GroupedVecEnv

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CLOSING_SECONDS = 3.0

for _module in group, worker:
    cloudpickle.register_pickle_by_value(_module)


class WorkerTraceback(Exception):
    """Shows where in a worker an error was raised."""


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


class WorkerVecEnv(GroupedVecEnv):
    """
    Deals its envs out to worker processes in turn.

    :param makers: A function that builds each env.
    """

    def __init__(self, makers: Sequence[Callable[[], gym.Env]], n_workers: int):
        self.n_workers = n_workers = min(n_workers, len(makers))
        self._workers = [_Worker() for _ in range(n_workers)]
        try:
            spaces = self._ask("build", makers)[0]
        except BaseException:
            self.close()
            raise
        super().__init__(len(makers), *spaces)

    @property
    def envs(self) -> list[gym.Env]:
        raise AttributeError("These envs are in worker processes. Use get_attr, set_attr and env_method.")

    @property
    def failure(self) -> tuple[int, bool] | None:
        failures = ((first, each.failure) for first, each in enumerate(self._workers) if each.failure)
        return next(((first + row * self.n_workers, resetting) for first, (row, resetting) in failures), None)

    def _reset(self) -> Any:
        observations, infos = zip(*self._ask("reset_all", self._seeds, self._options), strict=True)
        self.reset_infos = _interleave(infos)
        return _interleave(observations)

    def _step(self, actions: Any, seeds: Sequence[int | None]) -> group.Outcome:
        *outcome, reset_infos = zip(*self._ask("step_all", actions, seeds, copy_infos=False), strict=True)
        for first, fresh in enumerate(reset_infos):
            for row, info in fresh.items():
                self.reset_infos[first + row * self.n_workers] = info
        observations, rewards, dones, infos = map(_interleave, outcome)
        return observations, rewards, dones, infos

    def _apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int]) -> list[Any]:
        n = self.n_workers
        for first in (asked := sorted({index % n for index in indices})):
            self._workers[first].send("apply", function, [index // n for index in indices if index % n == first])
        answers = {first: iter(self._workers[first].receive()) for first in asked}
        return [next(answers[index % n]) for index in indices]

    def close(self) -> None:
        for each in self._workers:
            each.close()
        self.closed = True

    def _ask(self, method: str, *for_each_env: Sequence[Any], **for_all: Any) -> list[Any]:
        """Have all workers start on their shares before waiting for any."""
        for first, each in enumerate(self._workers):
            each.send(method, *(values[first :: self.n_workers] for values in for_each_env), *for_all.values())
        return [each.receive() for each in self._workers]


def _interleave(shares: Sequence[Any]) -> Any:
    """The workers' lists or batches as one, in the order of the envs."""
    first, size = shares[0], sum(map(len, shares))
    if isinstance(first, dict):
        return {key: _interleave([share[key] for share in shares]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_interleave, zip(*shares, strict=True)))
    whole: Any = [None] * size if isinstance(first, list) else np.empty((size, *first.shape[1:]), first.dtype)
    for start, share in enumerate(shares):
        whole[start :: len(shares)] = share
    return whole
