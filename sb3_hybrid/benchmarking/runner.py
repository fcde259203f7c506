"""Running what a benchmark's folder still lacks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sb3_hybrid.benchmarking.executors import run_locally, run_on_dask
from sb3_hybrid.benchmarking.plan import Run, sharing_models
from sb3_hybrid.benchmarking.report import write_report
from sb3_hybrid.benchmarking.results import Result, load_results, result_path, save_result
from sb3_hybrid.benchmarking.worker import MODEL_FILES, OTHERS
from sb3_hybrid.files.writing import check_writable
from sb3_hybrid.stepping.cores import available_cores
from sb3_hybrid.zoo.checkpoints import write_run


def run_benchmark(
    runs: Sequence[Run],
    folder: Path,
    *,
    n_jobs: int | None,
    scheduler: str | None,
    curve: str | None = None,
    reference: str | None = None,
) -> None:
    """
    Execute the runs that have no finished result in ``folder``, then report on everything in it.

    :param n_jobs: The number of local processes. By default, one for each core.
    :param scheduler: The address of a Dask scheduler, to use in place of local processes.
    :param curve: As for :func:`write_report`, and so is ``reference``.
    :raises ChildProcessError: At the very end, if any run failed.
    """
    check_writable(folder)
    results = load_results(folder)
    finished = {path: result for path, result in results.items() if "error" not in result}
    known = {(result["setup"], result["seed"]): path for path, result in results.items()}

    def path_of(run: Run) -> Path:
        return known.get((run.setup, run.seed)) or result_path(folder, run)

    todo = []
    for run in runs:
        stored = finished.get(path := path_of(run))
        if stored is None:
            todo.append(run)
        elif _lacks_something(stored, run, path):
            todo.append(replace(run, metrics=stored["metrics"] | run.metrics))
        elif (stored["variant"], stored["sweep"]) != (run.variant, run.sweep or stored["sweep"]):
            save_result(path, stored | {"variant": run.variant, "sweep": run.sweep or stored["sweep"]})
    print(f"{len(todo)} of {len(runs)} runs to do, in {folder}", flush=True)

    failed = []
    if todo:
        jobs = sharing_models(todo)
        outcomes = run_on_dask(jobs, scheduler) if scheduler else run_locally(jobs, n_jobs or available_cores())
        with closing(outcomes):
            for count, (run, result) in enumerate(_unfolded(outcomes), start=1):
                if MODEL_FILES in result:
                    write_run(path_of(run).with_suffix(""), result.pop(MODEL_FILES))
                if "error" not in result or path_of(run) not in finished:
                    save_result(path_of(run), result)
                print(f"[{count}/{len(todo)}] {run}: {_outcome(result)}", flush=True)
                if "error" in result:
                    failed.append(run)
    print(f"\n{write_report(folder, curve, reference)}")
    if failed:
        first = path_of(failed[0])
        details = "" if first in finished else f"; the details of the first are in {first}"
        raise ChildProcessError(
            f"{len(failed)} of {len(runs)} runs failed{details}. The same command retries only those."
        )


def _unfolded(outcomes: Iterable[tuple[Run, Result]]) -> Iterator[tuple[Run, Result]]:
    for run, result in outcomes:
        yield from zip((run, *run.others), (result, *result.pop(OTHERS, ())), strict=False)


def _lacks_something(stored: Result, run: Run, path: Path) -> bool:
    """Whether a finished run must be done again: for a new metric, for its model, or since its rule was edited."""
    return (
        not run.metrics.items() <= stored["metrics"].items()
        or (run.keep_model and not path.with_suffix("").is_dir())
        or run.rule != stored["rule"]
    )


def _outcome(result: Result) -> str:
    if "error" in result:
        return f"FAILED. {result['error']}"
    scores = {"success": result["test"]["success_rate"], "return": result["test"]["returns"]["mean"]}
    known = ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if value is not None)
    steps = f" at {result['best_timesteps']:,} steps" if result["rule"] is None else ""
    return f"{known}{steps} ({result['cpu_seconds']:.0f} s of CPU)"
