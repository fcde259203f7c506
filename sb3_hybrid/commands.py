"""What each ``sb3-hybrid`` command does with its arguments. Each imports only what it needs."""

import json
import sys
from argparse import Namespace
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

import sb3_hybrid
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from sb3_hybrid.files import run_files
from sb3_hybrid.utils.extras import require
from sb3_hybrid.zoo.config import parse_zoo_pairs, with_metrics
from sb3_hybrid.zoo.registry import import_packages, resolve_env_id
from sb3_hybrid.zoo.threads import thread_limit

if TYPE_CHECKING:
    from sb3_hybrid.zoo.runs import SavedRun


def train(args: Namespace) -> None:
    launcher = require("sb3_hybrid.zoo.launcher", "zoo")
    if args.resume is None:
        launcher.train(args.zoo_flags, args.num_threads, args.metrics, args.objective)
    else:
        launcher.resume(args.resume, args.zoo_flags, args.num_threads, args.metrics)


def enjoy(args: Namespace) -> None:
    with thread_limit(args.num_threads):
        require("sb3_hybrid.zoo.watching", "zoo").Viewer(args.zoo_flags).play()


def record_video(args: Namespace) -> None:
    with thread_limit(args.num_threads):
        require("sb3_hybrid.zoo.watching", "zoo").VideoRecorder(args.zoo_flags).play()


def check(args: Namespace) -> int:
    import_packages(args.gym_packages)
    spec = gym.spec(resolve_env_id(args.env))
    make = partial(spec.make, disable_env_checker=True, **parse_zoo_pairs(args.env_kwargs))
    return int(any(finding.fatal for finding in sb3_hybrid.check_env(make)))


def evaluate(args: Namespace) -> None:
    run = _open_run(args)
    with thread_limit(1), closing(run.make_env(args.episodes, changes=parse_zoo_pairs(args.env_kwargs))) as env:
        stats = sb3_hybrid.evaluate(
            run.load_model(),
            env,
            args.episodes,
            deterministic=not args.stochastic,
            seed=args.seed,
            metrics=with_metrics(run.config, args.metrics).get("metrics"),
        )
    print(json.dumps({"version": 1, **stats.to_dict()}) if args.json else stats)


def trace(args: Namespace) -> None:
    run = _open_run(args)
    from sb3_hybrid.tools import tracing

    output = args.output or run.folder / run_files.TRACE
    if output.suffix.lower() in (".png", ".pdf", ".svg"):
        output, figure = output.with_suffix(".csv"), output
    else:
        figure = output.with_suffix(".png")
    with thread_limit(1), closing(run.make_env(changes=parse_zoo_pairs(args.env_kwargs))) as env:
        table = tracing.trace(run.load_model(), env, args.seed, deterministic=not args.stochastic)
    tracing.save_trace(table, output)
    tracing.plot_trace(table, figure)
    print(f"Wrote {output} and {figure}")


def plot(args: Namespace) -> None:
    from sb3_hybrid.benchmarking.results import holds_results

    if len(args.runs) == 1 and holds_results(args.runs[0]):
        from sb3_hybrid.benchmarking.report import plot_benchmark

        if len(args.metrics) > 1:
            raise ValueError("A benchmark's figure shows one metric. Plot each to a file of its own, with -o.")
        print(f"Wrote {plot_benchmark(args.runs[0], args.output, *args.metrics)}")
        return
    first = args.runs[0] if args.runs[0].is_dir() else args.runs[0].parent
    output = args.output or (first / run_files.TRAINING_PLOT if len(args.runs) == 1 else Path("comparison.png"))
    if wanted := set(args.metrics) - {"success", "return"}:
        _check_recorded(args.runs, wanted)
    sb3_hybrid.plot_training(args.runs, output, labels=args.labels)
    print(f"Wrote {output}")


def all_plots(args: Namespace) -> None:
    require("sb3_hybrid.zoo.plots", "zoo").all_plots(args)


def plot_from_file(args: Namespace) -> None:
    require("sb3_hybrid.zoo.plots", "zoo").plot_from_file(args.zoo_flags)


def push(args: Namespace) -> None:
    run = _open_run(args)
    from sb3_hybrid.zoo.hub_layout import zoo_files

    record = run.folder / run_files.TRAINING_LOG
    with thread_limit(1), closing(run.make_env(render=True)) as env:
        model = run.load_model()
        contents: dict[str, Any] = {
            "eval_env": env,
            "vec_normalize": run.statistics() or False,
            "env_id": gym.spec(resolve_env_id(run.env_id)).id,  # without the path of the user's file
            "n_eval_episodes": args.episodes,
            "metrics": with_metrics(run.config, args.metrics).get("metrics"),
            "training_record": record if record.is_file() else None,
            "extra_files": zoo_files(run),
        }
        if args.save_to is not None:
            print(f"Wrote {sb3_hybrid.save_for_hub(model, args.save_to, repo_id=args.repo_id, **contents)}")
        else:
            contents |= {"private": args.private, "overwrite": args.overwrite}
            print(f"Pushed to {sb3_hybrid.push_to_hub(model, args.repo_id, **contents)}")


def pull(args: Namespace) -> None:
    import_packages(args.gym_packages)
    pulling = require("sb3_hybrid.zoo.pulling", "zoo")
    folder = pulling.pull(args.repo_id, args.folder, args.revision, args.env, args.conf_file, args.gym_packages)
    print(f"Wrote {folder}")


def export(args: Namespace) -> None:
    run = _open_run(args)
    output = args.output or run.weights.with_suffix(".onnx")
    with closing(run.make_env()) as env:
        sb3_hybrid.export_onnx(
            run.load_model(),
            output,
            vec_normalize=run.statistics() or False,
            env=env,
            float32=args.float32,
            probabilities=args.probabilities,
        )
    print(f"Wrote {output}")


def benchmark(args: Namespace) -> None:
    for module in ("rl_zoo3", "matplotlib"):  # now, rather than after hours of training
        require(module, "zoo")
    from sb3_hybrid.benchmarking import command

    command.benchmark(args)


def _check_recorded(runs: list[Path], metrics: set[str]) -> None:
    paths = [run / run_files.TRAINING_LOG if run.is_dir() else run for run in runs]
    recorded = {name for path in paths for name in TrainingRecord.load(path).episode_metrics}
    if missing := sorted(metrics - recorded):
        raise ValueError(
            f"No run recorded {', '.join(map(repr, missing))}. Their metrics are {sorted(recorded)}. "
            "To record another, train with --metrics."
        )


def _open_run(args: Namespace) -> "SavedRun":
    require("rl_zoo3", "zoo")
    from sb3_hybrid.zoo.runs import SavedRun

    import_packages(args.gym_packages)
    run = SavedRun(args.run)
    print(f"Using {run.weights}", file=sys.stderr)
    return run
