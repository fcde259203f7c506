"""Where runs execute: in local processes, or on a Dask cluster. Both yield each result as it comes."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from sb3_hybrid.benchmarking.plan import Run
from sb3_hybrid.benchmarking.results import Result, failure
from sb3_hybrid.benchmarking.worker import execute
from sb3_hybrid.utils.extras import require

Outcomes = Generator[tuple[Run, Result], None, None]


def run_locally(runs: Sequence[Run], n_jobs: int) -> Outcomes:
    """
    Execute runs in processes that are reused, since starting one can take longer than a run.

    The standard pools hang or fail every pending run when a process dies. Here it fails only its own.
    """
    waiting = deque(runs)
    workers = [_Worker() for _ in range(min(n_jobs, len(runs)))]
    try:
        for worker in workers:
            worker.begin(waiting.popleft())
        while busy := {worker.pipe: worker for worker in workers if worker.run is not None}:
            ready = wait(list(busy))
            for worker in [worker for pipe, worker in busy.items() if pipe in ready]:
                yield worker.collect()
                if waiting:
                    worker.begin(waiting.popleft())
    finally:
        for worker in workers:
            worker.stop()


def run_on_dask(runs: Sequence[Run], address: str) -> Outcomes:
    """Execute runs on a cluster. Configs and results travel as messages, so no disk is shared."""
    distributed = require("distributed", "benchmark")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"Cannot reach a Dask scheduler at {address}. Check that `dask scheduler` is running there, and give its "
            "address as tcp://HOST:PORT."
        ) from error
    with client:
        if not client.nthreads():
            print(f"The cluster has no workers yet. Start some with: dask worker {address} --nthreads 1", flush=True)
        futures = {client.submit(execute, run, pure=False, priority=-order): run for order, run in enumerate(runs)}
        suspects = []
        for future in distributed.as_completed(futures, loop=client.loop):
            if future.status == "error" and len(runs) > 1:
                suspects.append(futures[future])
            else:
                yield futures[future], _result(future, futures[future])
        # Dask blames a worker's death on all the runs that were queued there. Alone, only the culprit fails again.
        for run in suspects:
            yield run, _result(client.submit(execute, run, pure=False), run)


def _result(future: Any, run: Run) -> Result:
    try:
        return future.result()
    except Exception as error:  # the run killed its workers, or the cluster is gone
        return failure(run, f"{type(error).__name__}: {error}")


class _Worker:
    """A process that executes one run at a time, and is replaced if it dies."""

    def __init__(self) -> None:
        self.run: Run | None = None
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # forking is not safe once PyTorch has threads
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,))
        self.process.start()
        far_end.close()

    def begin(self, run: Run) -> None:
        if not self.process.is_alive():
            self.stop()
            self._start()
        self.run = run
        with suppress(OSError):  # it has just died, which `collect` reports
            self.pipe.send(run)

    def collect(self) -> tuple[Run, Result]:
        run, self.run = self.run, None
        assert run is not None
        try:
            return run, self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            cause = f"Its process died with exit code {self.process.exitcode}. If memory ran out, lower --n-jobs."
            return run, failure(run, cause)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # the parent is gone
        while True:
            pipe.send(execute(pipe.recv()))


def _exit_with_parent() -> None:
    """A parent that is terminated or killed cannot stop its workers, so each watches for that."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
