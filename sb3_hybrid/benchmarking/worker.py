"""Training and scoring one run, wherever the worker is."""

import io
import math
import platform
import tempfile
import threading
import time
import traceback
from argparse import Namespace
from contextlib import ExitStack, closing, redirect_stdout, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.benchmarking.plan import Run
from sb3_hybrid.benchmarking.results import Result, failures, result_of
from sb3_hybrid.benchmarking.validation import Validation, score
from sb3_hybrid.evaluation import EpisodeStats, TrainingRecorder, evaluate
from sb3_hybrid.evaluation.episodes.players import RANDOM
from sb3_hybrid.evaluation.episodes.statistics import finite_or_none
from sb3_hybrid.files import run_files
from sb3_hybrid.stepping.trial import repeats
from sb3_hybrid.zoo.config import BATCHED, WRAPPER, Config, make_env
from sb3_hybrid.zoo.experiment import Experiment, n_eval_envs
from sb3_hybrid.zoo.registry import import_packages, is_bundled, load_callable, register_algorithms, resolve_env_id
from sb3_hybrid.zoo.runs import run_contents
from sb3_hybrid.zoo.threads import thread_limit

#: The key under which a result carries a kept model's files to the process that writes them
MODEL_FILES = "model_files"
_PACKAGES = ("sb3-hybrid", "stable-baselines3", "sb3-contrib", "rl_zoo3", "gymnasium", "torch", "numpy", "numba")
_MAX_EVAL_ENVS = 16  # more would mostly wait for the last episodes to end
_TRIAL_EPISODES = 20
# A Dask worker may have several threads, but the random generators and the CPU clock belong to the process
_ONE_AT_A_TIME = threading.Lock()


def execute(job: list[Run]) -> list[Result]:
    """Train a model and score it for each run, or score a rule. An exception becomes failed results."""
    run = job[0]
    try:
        with _ONE_AT_A_TIME, thread_limit(1), redirect_stdout(io.StringIO()):
            cpu, wall = time.process_time(), time.perf_counter()
            register_algorithms()
            import_packages(run.gym_packages)
            resolve_env_id(run.env_id)  # registers an env that is named by its class
            repeating = list(map(_repeats, job))
            scores = _train_and_score(job) if run.rule is None else [_score_rule(run)]
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    except Exception as error:
        return failures(job, f"{type(error).__name__}: {error}", traceback.format_exc())
    costs = {"cpu_seconds": round(cpu, 2), "wall_seconds": round(wall, 2), "versions": _versions()}
    return [
        result_of(each, **own, repeats=flag, **costs) for each, own, flag in zip(job, scores, repeating, strict=True)
    ]


def _repeats(run: Run) -> bool:
    """Each row builds its own envs, which may draw their layout while they are built."""
    with closing(make_env(run.config, run.env_id)) as env, closing(make_env(run.config, run.env_id)) as copy:
        return repeats(env, copy)


def _train_and_score(job: list[Run]) -> list[dict[str, Any]]:
    run, seed = job[0], job[0].seeds["training"]
    set_random_seed(seed)
    experiment = Experiment(
        Namespace(), run.algo, run.env_id, "", eval_freq=-1, seed=seed, verbose=0, device=run.device
    )
    experiment.settings = settings = _batched_if_bundled(run)
    built = experiment.setup_experiment()
    assert built is not None
    model = built[0]
    assert model.env is not None
    model.set_logger(Logger(None, []))  # SB3's default makes a temporary folder

    n_envs = n_eval_envs(settings, run.protocol.test_episodes, otherwise=min(experiment.n_envs, _MAX_EVAL_ENVS))
    with closing(model.env), ExitStack() as envs, tempfile.TemporaryDirectory() as scratch:

        def env_for(config: Config) -> VecEnv:
            experiment.eval_env_kwargs = config.get("env_kwargs") or {}
            env = envs.enter_context(closing(experiment.create_envs(n_envs, eval_env=True)))
            if run.metrics or run.protocol.train_at:  # a misspelt key or a wrong size fails now, and not after training
                score(run, model, env, "validation", min(_TRIAL_EPISODES, run.protocol.test_episodes))
            return env

        validation = Validation(run, env_for(settings))
        tested_in = [env_for(each.config) for each in job] if run.protocol.train_at else [validation.env]
        callbacks = [*experiment.callbacks, validation] if run.protocol.n_evaluations else [*experiment.callbacks]
        if run.keep_model:
            callbacks.append(TrainingRecorder(scratch, save_interval=math.inf, plot=False, metrics=run.metrics))
        model.learn(experiment.n_timesteps, callbacks or None, log_interval=None)  # type: ignore[arg-type]
        statistics, outcome = None, {}
        if validation.best is not None:
            statistics, model.num_timesteps = validation.best.snapshot.restore(model), validation.best.timesteps
        if run.keep_model:
            config = settings | ({"metrics": run.metrics} if run.metrics else {})
            outcome[MODEL_FILES] = run_contents(
                model, run.algo, run.env_id, config, vec_normalize=statistics, gym_packages=run.gym_packages, seed=seed
            ) | {Path(run_files.TRAINING_LOG): Path(scratch, run_files.TRAINING_LOG).read_bytes()}
        trained = {"best_timesteps": model.num_timesteps, **outcome}
        tests = [
            score(each, model, env, "test", run.protocol.test_episodes, statistics)
            for each, env in zip(job, tested_in, strict=True)
        ]
        return [_scores(test, validation.curve) | trained for test in tests]


def _score_rule(run: Run) -> dict[str, Any]:
    rule = RANDOM if run.algo == RANDOM else load_callable(run.algo)
    with make_env(run.config, run.env_id) as env:
        stats = evaluate(rule, env, run.protocol.test_episodes, seed=run.seeds["test"], metrics=run.metrics, warn=False)
    return _scores(stats, {})


def _scores(test: EpisodeStats, curve: dict[int, EpisodeStats]) -> dict[str, Any]:
    """The outcome of a run, as JSON values."""
    points = [each.to_dict() for each in curve.values()]
    return {
        "test": test.to_dict(),
        "curve": {
            "timesteps": list(curve),
            "success_rate": [point["success_rate"] for point in points],
            "mean_return": [point["returns"]["mean"] for point in points],
            "metrics": {
                name: [point.get("metrics", {}).get(name, {}).get("mean") for point in points] for name in test.metrics
            },
        },
        "episodes": {
            "returns": [finite_or_none(episode.total_reward) for episode in test.episodes],
            "lengths": [episode.length for episode in test.episodes],
            "successes": [episode.success for episode in test.episodes],
            "metrics": {
                name: [finite_or_none(episode.metrics.get(name, math.nan)) for episode in test.episodes]
                for name in test.metrics
            },
        },
    }


def _batched_if_bundled(run: Run) -> Config:
    """A batched task gives the same results sooner, so it stands in wherever no wrapper would be lost."""
    if (
        is_bundled(run.env_id)
        and run.config.get("env_wrapper") in (None, WRAPPER)
        and run.config.get("vec_env_wrapper") in (None, "sb3_hybrid.VecHybridActionWrapper")
    ):
        return run.training_config | {"vec_env_wrapper": BATCHED}
    return run.training_config


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
