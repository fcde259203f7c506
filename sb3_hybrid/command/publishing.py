"""``push``, ``pull`` and ``export``."""

from argparse import Namespace
from contextlib import closing
from typing import Any

import gymnasium as gym

import sb3_hybrid
from sb3_hybrid.command.inspection import open_run
from sb3_hybrid.files import run_files
from sb3_hybrid.zoo import pulling
from sb3_hybrid.zoo.config import with_metrics
from sb3_hybrid.zoo.hub_layout import zoo_files
from sb3_hybrid.zoo.registry import import_packages, resolve_env_id
from sb3_hybrid.zoo.threads import thread_limit


def push(args: Namespace) -> None:
    run = open_run(args)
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
    folder = pulling.pull(args.repo_id, args.folder, args.revision, args.env, args.conf_file, args.gym_packages)
    print(f"Wrote {folder}")


def export(args: Namespace) -> None:
    run = open_run(args)
    output = args.output or run.weights.with_suffix(".onnx")
    with closing(run.make_env()) as env:
        output = sb3_hybrid.export_onnx(
            run.load_model(),
            output,
            vec_normalize=run.statistics() or False,
            env=env,
            float32=args.float32,
            probabilities=args.probabilities,
        )
    print(f"Wrote {output}")
