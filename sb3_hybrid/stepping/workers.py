"""Envs in worker processes, as the process that owns them sees them."""

import copy
import io
import multiprocessing
import os
import pickle
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.util import Finalize
from types import SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common import monitor

from sb3_hybrid.stepping import group, streams, worker
from sb3_hybrid.stepping.group import EnvTraits, Function, Maker, Outcome

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# How long a worker gets to end. One that nobody closed gets longer, to close its envs.
ENDING_SECONDS, CLOSING_SECONDS = 3.0, 60.0

for _module in group, streams, worker:
    cloudpickle.register_pickle_by_value(_module)
#: The classes that workers were sent by value, such as a script's own. Their replies name them here.
sent_classes = SimpleNamespace()
_PICKLING = threading.Lock()


class WorkerTraceback(Exception):
    """Shows where in a worker an error was raised."""


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self.classes: list[tuple[type, str]] = []

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            setattr(sent_classes, f"class_{id(obj)}", obj)
            self.classes.append((obj, f"{__name__}:sent_classes.class_{id(obj)}"))
        return reduced


def _dumps(value: Any) -> bytes:
    """A value, and the classes that go with it by value. SB3's ``Monitor`` is one, or it would load torch."""
    file = io.BytesIO()
    with _PICKLING:
        cloudpickle.register_pickle_by_value(monitor)
        try:
            pickler = _Pickler(file)
            pickler.dump((value, pickler.classes))  # the list is full by the time that it is reached
        finally:
            cloudpickle.unregister_pickle_by_value(monitor)
    return file.getvalue()


def _registered_specs() -> dict[str, bytes]:
    specs = {}
    for name, spec in gym.registry.items():
        with suppress(Exception):  # it may be one that the env does not need
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                spec = copy.copy(spec)
                spec.entry_point = load_env_creator(spec.entry_point)  # type: ignore[arg-type, assignment]
            specs[name] = _dumps(spec)
    return specs


class _Worker:
    """A process. Loky starts it afresh without running the user's script again, as a notebook needs."""

    failure: tuple[int, bool] | None = None

    def __init__(self) -> None:
        from loky.backend import get_context

        context = get_context("loky")
        (self._pipe, theirs), (watched, lifeline) = context.Pipe(), context.Pipe(duplex=False)
        threads = {name: os.environ.get(name, "1") for name in THREAD_VARIABLES}
        self.process = context.Process(target=worker.serve, args=(theirs, watched, os.getpid()), env=threads)
        self.process.start()
        theirs.close()
        watched.close()
        #: Set while it owes a reply.
        self.busy = threading.Event()
        self.stop = Finalize(self, _stop, (self.process, self._pipe, lifeline, self.busy), exitpriority=10)

    @property
    def is_ready(self) -> bool:
        if self._pipe.closed or not self.process.is_alive():
            return False
        return not self.busy.is_set() or self._pipe.poll(ENDING_SECONDS)

    def send(self, method: str, *arguments: Any) -> None:
        try:
            # Actions are plain data, which pickle packs in half the time
            message = pickle.dumps(((method, arguments), ())) if method == "step" else _dumps((method, arguments))
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"This cannot be sent to a worker process: {error}. Create such things inside the function that "
                "builds the env, or use n_workers=1."
            ) from error
        if self.busy.is_set():  # the last call was interrupted
            self._read()
        self.failure = None
        self.busy.set()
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
            reply = self._pipe.recv_bytes()
            self.busy.clear()
        except (EOFError, OSError):
            raise self._gone() from None
        return reply

    def _gone(self) -> RuntimeError:
        if self._pipe.closed:
            return RuntimeError("These envs have been closed. Make new ones, or give the model some with set_env().")
        self.process.join(ENDING_SECONDS)
        return RuntimeError(
            f"A worker process died, with exit code {self.process.exitcode}. An env crashed it, or memory ran out. "
            "To see the cause, run again with n_workers=1."
        )


def _stop(process: Any, pipe: Any, lifeline: Any, busy: threading.Event) -> None:
    pipe.close()  # on which it closes any envs that are open
    process.join(ENDING_SECONDS if busy.is_set() else CLOSING_SECONDS)
    lifeline.close()
    if process.is_alive():
        process.terminate()
        process.join(ENDING_SECONDS)


class WorkerGroup:
    """An :class:`~sb3_hybrid.stepping.group.EnvGroup` whose envs are dealt out to worker processes in turn."""

    def __init__(self, makers: Sequence[Maker], seeds: Sequence[int], traits: EnvTraits, n_workers: int):
        if multiprocessing.current_process().daemon:
            raise ValueError(
                f"n_workers={n_workers} needs processes, and a daemonic one, such as a worker of Dask or of a "
                'multiprocessing.Pool, may not start any. Pass n_workers="auto" or 1.'
            )
        self.traits = traits
        self._started = self._workers = [_Worker() for _ in range(n_workers)]
        try:
            try:
                self.description = self._ask("build", [makers, seeds], traits, {})[0]
            except gym.error.UnregisteredEnv:  # only this process knows the id
                self.description = self._ask("build", [makers, seeds], traits, _registered_specs())[0]
        except BaseException:
            for each in self._started:
                each.stop()
            raise
        self.resize(range(len(makers)), len(makers))

    @property
    def envs(self) -> list[gym.Env]:
        raise AttributeError("These envs are in worker processes. Use get_attr, set_attr and env_method.")

    @property
    def failure(self) -> tuple[int, bool] | None:
        failures = ((first, each.failure) for first, each in enumerate(self._workers) if each.failure)
        return next(((first + row * len(self._workers), resetting) for first, (row, resetting) in failures), None)

    def resize(self, places: Sequence[int], n_places: int, for_good: bool = False) -> None:
        self._workers = self._started
        self._ask("resize", [places], n_places, for_good)
        self._workers = self._started[:n_places]

    def reset(self, seeds: Sequence[int | None], options: Sequence[Any], *for_all: Any) -> tuple[Any, list[Any]]:
        return _interleave(self._ask("reset", [seeds, options], *for_all))

    def step(self, actions: Any, seeds: Sequence[int | None], passes_seeds: bool, copy_infos: bool) -> Outcome:
        replies = self._ask("step", [actions, seeds], passes_seeds, False)  # which are copies in any case
        observations, rewards, dones, infos = _interleave([reply[:4] for reply in replies])
        return observations, rewards, dones, infos, [pair for reply in replies for pair in reply[4]]

    def apply(self, calls: Sequence[tuple[int, Function]], as_rule: bool) -> list[Any]:
        n = len(self._workers)
        for first in (asked := sorted({index % n for index, _ in calls})):
            own = [(index // n, function) for index, function in calls if index % n == first]
            self._workers[first].send("apply", own, as_rule)
        answers = {first: iter(self._workers[first].receive()) for first in asked}
        return [next(answers[index % n]) for index, _ in calls]

    def find_rewinding(self, after_episode: bool) -> bool:
        self._workers[0].send("find_rewinding", after_episode)
        return self._workers[0].receive()

    def close(self) -> None:
        """Waits for the envs to close, however long that takes, unless a worker has died or is stuck in a step."""
        ready = [each for each in self._started if each.is_ready]
        try:
            for each in ready:
                each.send("close")
            for each in ready:
                each.receive()
                each.busy.set()  # it has nothing left to wait for
        finally:
            for each in self._started:
                each.stop()

    def _ask(self, method: str, for_each_env: Sequence[Any], *for_all: Any) -> list[Any]:
        """Have all workers start on their shares before waiting for any."""
        for first, each in enumerate(self._workers):
            each.send(method, *(values[first :: len(self._workers)] for values in for_each_env), *for_all)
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
