"""``push`` and ``export``."""

import io
import json
import pickle
import zipfile
from argparse import Namespace
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from huggingface_sb3 import EnvironmentName, ModelName
from stable_baselines3.common.vec_env import VecNormalize

import sb3_hybrid
from sb3_hybrid.command.inspection import open_run
from sb3_hybrid.files import run_files
from sb3_hybrid.hub.privacy import without_paths
from sb3_hybrid.zoo.config import with_metrics
from sb3_hybrid.zoo.registry import resolve_env_id
from sb3_hybrid.zoo.runs import SavedRun
from sb3_hybrid.zoo.threads import thread_limit

# The other arguments name folders, databases and accounts
_SHARED_ARGS = (
    *("algo", "env", "gym_packages", "env_kwargs", "eval_env_kwargs", "hyperparams", "n_timesteps", "seed"),
    *("eval_freq", "eval_episodes", "n_eval_envs", "vec_env", "device", "num_threads"),
)


def push(args: Namespace) -> None:
    run = open_run(args)
    record = run.folder / run_files.TRAINING_LOG
    with thread_limit(1), closing(run.make_env(render=True)) as env:
        model = run.load_model(env)
        env_id = gym.spec(resolve_env_id(run.env_id)).id  # without the path of the user's file
        contents: dict[str, Any] = {
            "eval_env": env,
            "vec_normalize": run.statistics() or False,
            "env_id": env_id,
            "n_eval_episodes": args.episodes,
            "metrics": with_metrics(run.config, args.metrics).get("metrics"),
            "training_record": record if record.is_file() else None,
            "extra_files": _zoo_files(run, env_id),
        }
        if args.save_to is not None:
            print(f"Wrote {sb3_hybrid.save_for_hub(model, args.save_to, repo_id=args.repo_id, **contents)}")
        else:
            contents |= {"private": args.private, "overwrite": args.overwrite}
            print(f"Pushed to {sb3_hybrid.push_to_hub(model, args.repo_id, **contents)}")


def export(args: Namespace) -> None:
    run = open_run(args)
    output = args.output or run.weights.with_suffix(".onnx")
    with closing(run.make_env()) as env:
        output = sb3_hybrid.export_onnx(
            run.load_model(env),
            output,
            vec_normalize=run.statistics() or False,
            env=env,
            float32=args.float32,
            probabilities=args.probabilities,
        )
    print(f"Wrote {output}")


def _zoo_files(run: SavedRun, env_id: str) -> dict[str, bytes]:
    """The files that ``rl_zoo3.load_from_hub`` expects. Sharing takes local paths out of the model's zip."""
    documents = {
        run_files.ARGUMENTS: {key: run.args[key] for key in _SHARED_ARGS if key in run.args},
        run_files.CONFIG: run.config,
        run_files.ENV_KWARGS: run.env_kwargs,
    }
    return {
        ModelName(run.algo, EnvironmentName(run.env_id)).filename: run.weights.read_bytes(),
        "train_eval_metrics.zip": _metrics(run, env_id),
        **{name: yaml.dump(without_paths(content)).encode() for name, content in documents.items()},
        "vec_normalize.pkl": _statistics(run),
    }


def _statistics(run: SavedRun) -> bytes:
    if (path := run.statistics()) is not None:
        return path.read_bytes()
    # The zoo's download fails without the file, so it gets one that changes nothing
    with closing(run.make_env()) as env:
        return pickle.dumps(VecNormalize(env, training=False, norm_obs=False, norm_reward=False))


def _metrics(run: SavedRun, env_id: str) -> bytes:
    """The monitor files and the evaluations, without the env's file and arguments, which may be local paths."""
    local, shared = (json.dumps(name).encode() for name in (run.env_id, env_id))
    monitors = sorted(run.folder.glob(run_files.MONITOR.format("*")))
    files = {path.name: path.read_bytes().replace(local, shared, 1) for path in monitors}
    if (path := run.folder / run_files.EVALUATIONS).is_file():
        with np.load(path) as arrays:
            np.savez(evaluations := io.BytesIO(), **{key: arrays[key] for key in arrays if key != "settings"})
        files[path.name] = evaluations.getvalue()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
