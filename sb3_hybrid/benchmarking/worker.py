"""Training and scoring one run, wherever the worker is."""

import io
import platform
import threading
import time
import traceback
from argparse import Namespace
from contextlib import closing, redirect_stdout, suppress
from importlib import metadata
from typing import Any

import gymnasium as gym
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.benchmarking.plan import Run
from sb3_hybrid.benchmarking.results import Result, failure, result_of
from sb3_hybrid.benchmarking.validation import Validation
from sb3_hybrid.evaluation import evaluate
from sb3_hybrid.evaluation.statistics import finite_or_none
from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.experiment import BATCHED, Experiment, n_eval_envs
from sb3_hybrid.zoo.registry import import_packages, register_algorithms
from sb3_hybrid.zoo.threads import thread_limit

_PACKAGES = ("sb3-hybrid", "stable-baselines3", "sb3-contrib", "rl_zoo3", "gymnasium", "torch", "numpy", "numba")
# A Dask worker may have several threads, but the random generators and the CPU clock belong to the process
_ONE_AT_A_TIME = threading.Lock()


class _FilelessExperiment(Experiment):
    """Leaves nothing on the worker's disk."""

    def create_log_folder(self) -> None:
        pass

    def _save_config(self, saved_hyperparams: Config) -> None:
        pass

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        return super().create_envs(n_envs, eval_env, no_log=True)


def execute(run: Run) -> Result:
    """Train and score a run. An exception becomes a failed result."""
    try:
        with _ONE_AT_A_TIME, thread_limit(1), redirect_stdout(io.StringIO()):
            cpu, wall = time.process_time(), time.perf_counter()
            scores = _train_and_score(run)
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    except Exception as error:
        return failure(run, f"{type(error).__name__}: {error}", traceback.format_exc())
    return result_of(run, **scores, cpu_seconds=round(cpu, 2), wall_seconds=round(wall, 2), versions=_versions())


def _train_and_score(run: Run) -> dict[str, Any]:
    register_algorithms()
    import_packages(run.gym_packages)
    seeds = run.seeds
    set_random_seed(seeds["training"])
    experiment = _FilelessExperiment(
        Namespace(), run.algo, run.env_id, "", eval_freq=-1, seed=seeds["training"], verbose=0, device=run.device
    )
    experiment.settings = settings = _batched_if_bundled(run)
    built = experiment.setup_experiment()
    assert built is not None
    model = built[0]
    assert model.env is not None
    model.set_logger(Logger(None, []))  # SB3's default makes a temporary folder

    n_envs = n_eval_envs(settings, run.protocol.test_episodes, otherwise=experiment.n_envs)
    with closing(model.env), closing(experiment.create_envs(n_envs, eval_env=True)) as env:
        validation = Validation(env, experiment.n_timesteps, run.protocol, seeds["validation"])
        model.learn(experiment.n_timesteps, [*experiment.callbacks, validation], log_interval=None)  # type: ignore[arg-type]
        best = validation.best
        assert best is not None
        model.policy.load_state_dict(best.weights)
        stats = evaluate(
            model,
            env,
            run.protocol.test_episodes,
            deterministic=not run.protocol.stochastic,
            seed=seeds["test"],
            vec_normalize=best.vec_normalize,
            warn=False,
        )
    return {
        "best_timesteps": best.timesteps,
        "test": stats.to_dict(),
        "curve": {
            "timesteps": list(validation.curve),
            "success_rate": [each.success_rate for each in validation.curve.values()],
            "mean_return": [finite_or_none(each.returns.mean) for each in validation.curve.values()],
        },
    }


def _batched_if_bundled(run: Run) -> Config:
    """A task's batched twin gives the same results sooner, so it stands in wherever no wrapper would be lost."""
    if (
        str(gym.spec(run.env_id).entry_point).startswith("sb3_hybrid.envs.")
        and run.config.get("env_wrapper") in (None, "sb3_hybrid.HybridActionWrapper")
        and run.config.get("vec_env_wrapper") in (None, "sb3_hybrid.VecHybridActionWrapper")
    ):
        return run.config | {"vec_env_wrapper": BATCHED}
    return run.config


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
