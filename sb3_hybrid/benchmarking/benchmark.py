"""Running what a benchmark's folder still lacks."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sb3_hybrid._files import check_writable
from sb3_hybrid.benchmarking.executors import run_locally, run_on_dask
from sb3_hybrid.benchmarking.plan import Run
from sb3_hybrid.benchmarking.report import write_report
from sb3_hybrid.benchmarking.results import Result, load_results, result_path, save_result


def run_benchmark(runs: Sequence[Run], folder: Path, *, n_jobs: int | None, scheduler: str | None) -> None:
    """
    Execute the runs that have no finished result in ``folder``, then report on everything in it.

    :param n_jobs: The number of local processes. By default, one for each core.
    :param scheduler: The address of a Dask scheduler, to use in place of local processes.
    :raises ChildProcessError: At the very end, if any run failed.
    """
    check_writable(folder)
    finished = {path: result for path, result in load_results(folder).items() if "error" not in result}
    todo = [run for run in runs if result_path(folder, run) not in finished]
    print(f"{len(todo)} of {len(runs)} runs to do, in {folder}", flush=True)
    _mention_other_setups(runs, finished)

    failed = []
    if todo:
        outcomes = run_on_dask(todo, scheduler) if scheduler else run_locally(todo, n_jobs or _n_cores())
        with closing(outcomes):
            for count, (run, result) in enumerate(outcomes, start=1):
                save_result(result_path(folder, run), result)
                print(f"[{count}/{len(todo)}] {run}: {_outcome(result)}", flush=True)
                if "error" in result:
                    failed.append(run)
    print(f"\n{write_report(folder)}")
    if failed:
        raise ChildProcessError(
            f"{len(failed)} of {len(runs)} runs failed; the details of the first are in "
            f"{result_path(folder, failed[0])}. The same command retries only those."
        )


def _mention_other_setups(runs: Sequence[Run], finished: dict[Path, Result]) -> None:
    setups = {(run.algo, run.env_id): run.setup for run in runs}
    others = {
        path.parent
        for path, result in finished.items()
        if setups.get((result["algo"], result["env_id"]), result["setup"]) != result["setup"]
    }
    for other in sorted(others):
        print(f"Not reusing {other}, which has other settings. It keeps a row of its own until you delete it.")


def _outcome(result: Result) -> str:
    if "error" in result:
        return f"FAILED. {result['error']}"
    scores = {"success": result["test"]["success_rate"], "return": result["test"]["returns"]["mean"]}
    known = ", ".join(f"{name} {value:.3f}" for name, value in scores.items() if value is not None)
    return f"{known} at {result['best_timesteps']:,} steps ({result['cpu_seconds']:.0f} s of CPU)"


def _n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
