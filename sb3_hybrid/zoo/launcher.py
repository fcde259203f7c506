"""``train``: the zoo's script, with our defaults, env names and experiment managers."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from sb3_hybrid.utils.extras import require
from sb3_hybrid.zoo.registry import import_packages, resolve_env_id
from sb3_hybrid.zoo.resuming import Resumption, check_unchanged, furthest, is_finished
from sb3_hybrid.zoo.runs import RunFolder
from sb3_hybrid.zoo.scripts import run_script
from sb3_hybrid.zoo.threads import thread_limit
from sb3_hybrid.zoo.train import Training

# The zoo's 5 episodes say little of a success rate
_DEFAULTS = {"algo": "hybrid_ppo", "eval_episodes": 100, "n_eval_envs": 0, "metrics": []}


def train(flags: Sequence[str], num_threads: int | None, metrics: Sequence[str], objective: str | None) -> None:
    """
    Start a run, continue a model in a new one, or tune.

    :param flags: Those of the zoo's ``train``.
    """

    def parse(parser: ArgumentParser) -> Namespace:
        parser.set_defaults(**_DEFAULTS | {"metrics": list(metrics)}, num_threads=num_threads or 1, objective=objective)
        args = _with_env(parser.parse_args(flags))
        if objective is not None and not args.optimize_hyperparameters:
            raise ValueError("--objective says what to tune for. Add -optimize, or leave it out.")
        args.working_folder = os.getcwd()
        return args

    with thread_limit(num_threads):
        run_script("train", "train", parse, ExperimentManager=Training)


def resume(folder: Path, flags: Sequence[str], num_threads: int | None, metrics: Sequence[str]) -> None:
    """Finish a run with the flags that it was started with. Others, such as ``--device``, go on top."""
    run = RunFolder(folder)
    if is_finished(run):
        print(f"{run.folder} has used its budget already. To train it further: -i {run.last_model}")
        return
    run.import_user_code()
    num_threads = run.args.get("num_threads", 1) if num_threads is None else num_threads

    def parse(parser: ArgumentParser) -> Namespace:
        parser.set_defaults(**_DEFAULTS | run.args | {"num_threads": num_threads, "resume": run.folder})
        args = _with_env(parser.parse_args(flags, Namespace(metrics=list(metrics)) if metrics else None))
        check_unchanged(run, args, parser.parse_args([]))
        if (progress := furthest(run)) is not None:
            print(f"Resuming from {progress.weights}, at step {progress.timesteps} of {progress.budget}")
            args.trained_agent = str(progress.weights)
        return args

    with thread_limit(num_threads):
        run_script("train", "train", parse, ExperimentManager=Resumption)


def _with_env(args: Namespace) -> Namespace:
    import_packages(args.gym_packages)
    args.env = resolve_env_id(args.env)
    if args.track or args.tensorboard_log:
        require("tensorboard", "tensorboard")
    return args
