"""``benchmark``: running what its folder still lacks."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sb3_hybrid.benchmarking.executors import run_locally, run_on_dask
from sb3_hybrid.benchmarking.plan import Run, as_jobs, plan_runs
from sb3_hybrid.benchmarking.report import write_report
from sb3_hybrid.benchmarking.results import Result, load_results, result_of, result_path, save_result
from sb3_hybrid.benchmarking.summary import check_names
from sb3_hybrid.benchmarking.worker import MODEL_FILES
from sb3_hybrid.files.writing import check_writable
from sb3_hybrid.stepping.cores import available_cores
from sb3_hybrid.zoo.runs import write_run


def benchmark(args: Namespace) -> None:
    """Execute the runs that have no finished result in the folder, then report on everything in it."""
    runs = [] if args.report_only else plan_runs(args)
    failed = _complete(runs, args) if runs else []
    print(f"\n{write_report(args.output, args.curve, args.reference)}")
    if failed:
        details = f"; the details of the first are in {failed[0]}" if failed[0] else ""
        raise ChildProcessError(
            f"{len(failed)} of {len(runs)} runs failed{details}. The same command retries only those."
        )


def _complete(runs: Sequence[Run], args: Namespace) -> list[Path | None]:
    """Return the file of each run that failed, or None where an earlier result was kept."""
    results = load_results(folder := args.output)
    check_names(args.curve, args.reference, [*map(result_of, runs), *results.values()])  # before hours of training
    check_writable(folder)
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
    if not (jobs := as_jobs(todo)):
        return []

    failed = []
    done = run_on_dask(jobs, args.scheduler) if args.scheduler else run_locally(jobs, args.n_jobs or available_cores())
    with closing(done):
        outcomes = (outcome for job, results in done for outcome in zip(job, results, strict=True))
        for count, (run, result) in enumerate(outcomes, start=1):
            path = path_of(run)
            if MODEL_FILES in result:
                write_run(path.with_suffix(""), result.pop(MODEL_FILES))
            if is_stored := "error" not in result or path not in finished:
                save_result(path, result)
            print(f"[{count}/{len(todo)}] {run}: {_outcome(result)}", flush=True)
            if "error" in result:
                failed.append(path if is_stored else None)
    return failed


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
