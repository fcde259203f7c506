"""How many processes it pays to step envs in."""

import math
import multiprocessing
import os
import sys
import time

from sb3_hybrid.stepping.vec_env import LocalVecEnv

# What Slurm, Grid Engine, PBS and LSF grant a job. They do not all restrict its affinity.
JOB_VARIABLES = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC")
# Below these, messages cost more than they save: for one env's step, and for a worker's share of a batch
MIN_STEP_SECONDS, MIN_SHARE_SECONDS = 8e-5, 5e-4
# A run is judged after this long, and is held up if its envs take this share of the time
PATIENCE_SECONDS, MIN_ENV_TIME_SHARE = 3.0, 0.6


def available_cores() -> int:
    """Those that this process may use, by its affinity, its container and its cluster job."""
    from loky import cpu_count

    granted = (os.environ.get(name, "") for name in JOB_VARIABLES)
    return max(min([cpu_count(), *(int(count) for count in granted if count.isdigit())]), 1)


def workers_worth_using(step_seconds: float, n_envs: int) -> int:
    if step_seconds < MIN_STEP_SECONDS or multiprocessing.current_process().daemon:  # which may have no children
        return 1
    most = max(min(available_cores(), n_envs, int(step_seconds * n_envs / MIN_SHARE_SECONDS)), 1)
    return math.ceil(n_envs / math.ceil(n_envs / most))  # the fewest workers with the same largest share


class IdleCoreWatch:
    """Says once if a run in one process waits mostly for its envs, while other cores could step them."""

    def __init__(self, venv: LocalVecEnv):
        self._venv, self._is_done, self._start = venv, False, time.perf_counter()
        venv.n_steps, venv.step_seconds = 0, 0.0  # a step before the run may have compiled something

    def check(self) -> None:
        """Call between rollouts."""
        venv = self._venv
        if self._is_done or venv.step_seconds < PATIENCE_SECONDS:
            return
        share = venv.step_seconds / (time.perf_counter() - self._start)
        if share < MIN_ENV_TIME_SHARE:
            return
        self._is_done, n_envs = True, max(venv.num_envs, available_cores())
        if (n_workers := workers_worth_using(venv.step_seconds / venv.n_steps, n_envs)) > 1:
            print(
                f"sb3_hybrid: the envs take {share:.0%} of the time, on one core. To use {n_workers} cores, give the "
                f"model an id or a function that makes the env, and n_workers={n_workers}.",
                file=sys.stderr,
            )
