"""How many processes it pays to step envs in."""

import math
import os
import sys
import time
import warnings

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.wrappers.vec_wrapper import VecHybridActionWrapper
from sb3_hybrid.stepping.stepper import Stepper

# What Slurm, Grid Engine, PBS and LSF grant a job. They do not all restrict its affinity.
JOB_VARIABLES = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC")
# Below these, messages cost more than they save: for one env's step, and for a worker's share of a batch
LEAST_STEP_SECONDS, LEAST_SHARE_SECONDS = 8e-5, 5e-4
TIMED_STEPS, TIMED_SECONDS = 20, 0.3
# A run is judged after this long, and is held up if its envs take this share of the time
PATIENCE_SECONDS, MOST_OF_THE_TIME = 3.0, 0.6


def available_cores() -> int:
    """Those that this process may use, by its affinity, its container and its cluster job."""
    from loky import cpu_count

    granted = (os.environ.get(name, "") for name in JOB_VARIABLES)
    return max(min([cpu_count(), *(int(count) for count in granted if count.isdigit())]), 1)


def workers_worth_using(step_seconds: float, n_envs: int) -> int:
    if step_seconds < LEAST_STEP_SECONDS:
        return 1
    most = max(min(available_cores(), n_envs, int(step_seconds * n_envs / LEAST_SHARE_SECONDS)), 1)
    return math.ceil(n_envs / math.ceil(n_envs / most))  # the fewest workers with the same largest share


def time_a_step(venv: VecEnv) -> float:
    """The seconds that a random legal step of one env takes, resets included. Train on other copies."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the real envs will give the same warnings
        wrapper = VecHybridActionWrapper(venv)
        stepper, constraints = (
            Stepper(wrapper),
            Constraints.carried_by(wrapper.observation_space, wrapper.action_space.layout),
        )
        generator, totals, observations = np.random.default_rng(0), [0.0], stepper.reset()
        while len(totals) < 3 or (len(totals) <= TIMED_STEPS and totals[-1] - totals[1] < TIMED_SECONDS):
            observations = stepper.step(constraints.sample(generator, 1, observations))[0]
            totals.append(stepper.env_seconds)
    return float(np.sort(np.diff(totals))[:-1].mean())  # the slowest may have compiled something


class IdleCoreWatch:
    """Says once if a run in one process waits mostly for its envs, while other cores could step them."""

    def __init__(self, stepper: Stepper):
        self._stepper = stepper
        self._is_done = getattr(stepper.venv.unwrapped, "n_workers", 1) > 1
        self._start = time.perf_counter()
        stepper.n_steps, stepper.env_seconds = 0, 0.0  # a trial step before the run may have compiled something

    def check(self) -> None:
        """Call between rollouts."""
        stepper = self._stepper
        if self._is_done or stepper.env_seconds < PATIENCE_SECONDS:
            return
        share = stepper.env_seconds / (time.perf_counter() - self._start)
        if share < MOST_OF_THE_TIME:
            return
        self._is_done, n_envs = True, max(stepper.num_envs, available_cores())
        if (n_workers := workers_worth_using(stepper.env_seconds / stepper.n_steps, n_envs)) > 1:
            print(
                f"sb3_hybrid: the envs take {share:.0%} of the time, on one core. To use {n_workers} cores, give the "
                f"model an id or a function that makes the env, and n_workers={n_workers}.",
                file=sys.stderr,
            )
