"""``check``, ``evaluate``, ``trace`` and ``plot``. The first and the last work without the zoo."""

import json
import sys
from argparse import Namespace
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

import sb3_hybrid
from sb3_hybrid.evaluation.episodes.randomness import private_randomness
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from sb3_hybrid.files import run_files
from sb3_hybrid.zoo.config import parse_zoo_pairs, with_metrics
from sb3_hybrid.zoo.registry import import_packages, resolve_env_id
from sb3_hybrid.zoo.threads import thread_limit

if TYPE_CHECKING:
    from sb3_hybrid.zoo.runs import SavedRun


def check(args: Namespace) -> int:
    import_packages(args.gym_packages)
    spec = gym.spec(resolve_env_id(args.env))
    make = partial(spec.make, disable_env_checker=True, **parse_zoo_pairs(args.env_kwargs))
    return int(any(finding.fatal for finding in sb3_hybrid.check_env(make)))


def evaluate(args: Namespace) -> None:
    run = open_run(args)
    with thread_limit(1), closing(_seeded_env(run, args, args.episodes)) as env:
        stats = sb3_hybrid.evaluate(
            run.load_model(env),
            env,
            args.episodes,
            deterministic=not args.stochastic,
            seed=args.seed,
            metrics=with_metrics(run.config, args.metrics).get("metrics"),
        )
    print(json.dumps({"version": 1, **stats.to_dict()}) if args.json else stats)


def trace(args: Namespace) -> None:
    run = open_run(args)
    from sb3_hybrid.tools import tracing

    output = args.output or run.folder / run_files.TRACE
    if output.suffix.lower() in (".png", ".pdf", ".svg"):
        output, figure = output.with_suffix(".csv"), output
    elif output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json"):
        raise ValueError(f"A trace is written as CSV, which spreadsheets open. Use -o {output.with_suffix('.csv')}.")
    else:
        figure = output.with_suffix(".png")
    with thread_limit(1), closing(_seeded_env(run, args, 1)) as env:
        table = tracing.trace(run.load_model(env), env, args.seed, deterministic=not args.stochastic)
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


def _seeded_env(run: "SavedRun", args: Namespace, n_episodes: int) -> VecEnv:
    with private_randomness(None, args.seed):  # an env may draw from np.random while it is built
        return run.make_env(n_episodes, changes=parse_zoo_pairs(args.env_kwargs))


def _check_recorded(runs: list[Path], metrics: set[str]) -> None:
    paths = [run / run_files.TRAINING_LOG if run.is_dir() else run for run in runs]
    recorded = {name for path in paths for name in TrainingRecord.load(path).episode_metrics}
    if missing := sorted(metrics - recorded):
        raise ValueError(
            f"No run recorded {', '.join(map(repr, missing))}. Their metrics are {sorted(recorded)}. "
            "To record another, train with --metrics."
        )


def open_run(args: Namespace) -> "SavedRun":
    from sb3_hybrid.zoo.runs import SavedRun

    import_packages(args.gym_packages)
    run = SavedRun(args.run)
    print(f"Using {run.weights}", file=sys.stderr)
    return run
