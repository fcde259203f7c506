"""Where jobs execute: in local processes, or on a Dask cluster. Both yield each job with its results as they come."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any

from sb3_hybrid.benchmarking.plan import Run
from sb3_hybrid.benchmarking.results import Result, failures
from sb3_hybrid.benchmarking.worker import execute
from sb3_hybrid.utils.extras import require

Outcomes = Generator[tuple[list[Run], list[Result]], None, None]


def run_locally(jobs: Sequence[list[Run]], n_processes: int) -> Outcomes:
    """
    Execute jobs in processes that are reused, since starting one can take longer than a job.

    A pool fails all its jobs when one of its processes dies, so each process is a pool of its own.
    """
    context = multiprocessing.get_context("spawn")  # forking is not safe once PyTorch has threads
    waiting, (workers_end, own_end) = deque(jobs), context.Pipe(duplex=False)
    running: dict[Future, tuple[list[Run], ProcessPoolExecutor]] = {}
    idle: list[ProcessPoolExecutor] = []
    with workers_end, own_end:
        while waiting or running:
            while waiting and len(running) < n_processes:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _live_until_closed, (workers_end,))
                job = waiting.popleft()
                running[pool.submit(execute, job)] = job, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, pool = running.pop(future)
                if future.exception() is None:
                    idle.append(pool)
                yield job, _results(future, job)


def run_on_dask(jobs: Sequence[list[Run]], address: str) -> Outcomes:
    """Execute jobs on a cluster. Configs and results travel as messages, so no disk is shared."""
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
        futures = {client.submit(execute, job, pure=False, priority=-order): job for order, job in enumerate(jobs)}
        retries = []
        for future in distributed.as_completed(futures, loop=client.loop):
            if future.status == "error" and len(jobs) > 1:
                retries.append(futures[future])
            else:
                yield futures[future], _results(future, futures[future])
        # Dask blames a worker's death on all the jobs that were queued there. Alone, only the culprit fails again.
        for job in retries:
            yield job, _results(client.submit(execute, job, pure=False), job)


def _results(future: Any, job: list[Run]) -> list[Result]:
    try:
        return future.result()
    except BrokenProcessPool:
        return failures(job, "Its process crashed or was killed. If memory ran out, lower --n-jobs.")
    except Exception as error:  # the job killed its Dask workers, or the cluster is gone
        return failures(job, f"{type(error).__name__}: {error}")


def _live_until_closed(pipe: Connection) -> None:
    """Have this worker exit when its parent closes the pipe, as it does however it ends, even if it is killed."""

    def watch() -> None:
        multiprocessing.connection.wait([pipe])
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    threading.Thread(target=watch, daemon=True).start()
