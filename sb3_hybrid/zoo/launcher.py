"""``train``: start a run, continue a model in a new one, finish one that stopped, or tune."""

import importlib
import inspect
import os
import random
import time
import uuid
from argparse import Namespace
from pathlib import Path
from typing import Any

import stable_baselines3
from stable_baselines3.common.utils import set_random_seed

from sb3_hybrid.files.writing import explained
from sb3_hybrid.utils.extras import require
from sb3_hybrid.zoo.flags import train_flags
from sb3_hybrid.zoo.registry import import_packages, resolve_env_id
from sb3_hybrid.zoo.runs import RunFolder
from sb3_hybrid.zoo.threads import thread_limit
from sb3_hybrid.zoo.training.resuming import Resumption, check_unchanged, furthest, is_finished
from sb3_hybrid.zoo.training.run import Training

# The manager's arguments whose flags have other names
_RENAMED = {"env_id": "env", "n_eval_episodes": "eval_episodes", "vec_env_type": "vec_env", "config": "conf_file"}
_RENAMED["show_progress"] = "progress"


def train(own: Namespace) -> None:
    """:param own: Our own flags, with the zoo's still unread."""
    flags = train_flags()
    flags.set_defaults(metrics=own.metrics, objective=own.objective, num_threads=1, n_workers=None)
    given = {name: value for name in ("metrics", "num_threads", "n_workers") if (value := getattr(own, name))}
    if own.resume is None:
        args = _with_env(flags.parse_args(own.zoo_flags, Namespace(**given, working_folder=os.getcwd())))
        if args.objective is not None and not args.optimize_hyperparameters:
            raise ValueError("--objective says what to tune for. Add -optimize, or leave it out.")
        _launch(Training, args)
        return

    run = RunFolder(own.resume)
    if is_finished(run):
        print(f"{run.folder} has used its budget already. To train it further: -i {run.last_model}")
        return
    run.import_user_code()
    flags.set_defaults(**run.args | {"resume": run.folder})  # new flags, such as --device, go on top
    args = _with_env(flags.parse_args(own.zoo_flags, Namespace(**given)))
    check_unchanged(run, args, flags.parse_args([]))
    if (progress := furthest(run)) is not None:
        print(f"Resuming from {progress.weights}, at step {progress.timesteps} of {progress.budget}")
        args.trained_agent = str(progress.weights)
    _launch(Resumption, args)


def _with_env(args: Namespace) -> Namespace:
    import_packages(args.gym_packages)
    args.env = resolve_env_id(args.env)
    return args


def _launch(manager: type[Training], args: Namespace) -> None:
    if args.trained_agent and not (args.trained_agent.endswith(".zip") and Path(args.trained_agent).is_file()):
        raise FileNotFoundError(f"There is no model {args.trained_agent}. Give -i the path of a .zip file.")
    if args.track or args.tensorboard_log:
        require("tensorboard", "tensorboard")
    args.seed = random.SystemRandom().randrange(2**31) if args.seed < 0 else args.seed
    set_random_seed(args.seed)
    print(f"Training {args.algo} on {args.env}. Seed: {args.seed}")
    tracker = _start_tracking(args) if args.track else None

    flag_of = {name: _RENAMED.get(name, name) for name in inspect.signature(manager).parameters}
    arguments = {name: getattr(args, flag) for name, flag in flag_of.items() if flag in args}
    with thread_limit(args.num_threads), explained(Path(args.log_folder)):
        experiment = manager(args, uuid_str=f"_{uuid.uuid4()}" if args.uuid else "", **arguments)
        if (built := experiment.setup_experiment()) is None:
            experiment.hyperparameters_optimization()
            return
        if tracker is not None:
            tracker.config.setdefaults({"saved_hyperparams": built[1]})
        experiment.learn(built[0])


def _start_tracking(args: Namespace) -> Any:
    """Weights & Biases reads what goes to TensorBoard."""
    try:
        wandb = importlib.import_module("wandb")
    except ModuleNotFoundError as error:
        raise ImportError("--track needs Weights & Biases. Run: pip install wandb") from error
    name = "__".join(map(str, (args.env, args.algo, args.seed, int(time.time()))))
    where = {"project": args.wandb_project_name, "entity": args.wandb_entity, "group": args.wandb_group}
    tags, args.tensorboard_log = [*args.wandb_tags, f"v{stable_baselines3.__version__}"], f"runs/{name}"
    uploads = dict.fromkeys(("sync_tensorboard", "monitor_gym", "save_code"), True)
    config = vars(args) | {"storage": None}  # a database's address may hold its password
    return wandb.init(name=name, tags=tags, config=config, **where, **uploads)
