"""What workers and threads gain, by the clock. These need two idle cores."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
from busy import Busy
from harness import Rows, Work, learning, ratio, time_in_turns
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_hybrid import HybridPPO, evaluate
from sb3_hybrid.stepping.making import make_envs
from sb3_hybrid.zoo.threads import thread_limit

by_the_clock = partial(time_in_turns, seconds=1.5, clock=time.perf_counter)
# The rollout and the epochs that the preset gives a run of a million steps
LONG_RUN = {"preset": "auto", "n_envs": 64, "n_steps": 32, "n_epochs": 4}


def _row(case: str, works: dict[str, Work], repeats: int) -> list[Any]:
    before, after = by_the_clock(works, repeats).values()
    return [case, f"{median(before):,.0f}", f"{median(after):,.0f}", ratio(before, after)]


def workers(repeats: int) -> Rows:
    """Workers, with 64 envs | case | µs a step, one process | with workers | gain"""
    for seconds, n_workers in (1e-3, 2), (1e-5, "auto"):
        make = partial(Busy, seconds)
        models = [HybridPPO("HybridPolicy", make, n_workers=n, **LONG_RUN) for n in (1, n_workers)]
        case = f"steps of {seconds * 1e6:,.0f} µs, `n_workers={n_workers!r}`"
        yield _row(f"training, {case}", {str(i): learning(model) for i, model in enumerate(models)}, repeats)
        for model in models:
            model.env.close()

    def playing(n_workers: int) -> Work:
        return lambda: 50 * evaluate(models[0], partial(Busy, 1e-3), 200, n_workers=n_workers).n_episodes

    yield _row("evaluating 200 episodes, steps of 1,000 µs", {"1": playing(1), "2": playing(2)}, min(repeats, 2))


def vector_envs(repeats: int) -> Rows:
    """64 envs on two cores (Linux) | step | vector env | µs a step | seconds to start | MB in all processes"""
    for seconds in 1e-3, 1e-4:
        makers = [partial(Busy, seconds)] * 64
        builders: dict[str, Callable[[], Any]] = {
            "`n_workers=2`": partial(make_envs, makers[0], 64, 2),
            "`SubprocVecEnv`": partial(SubprocVecEnv, makers, "fork"),
            "`AsyncVectorEnv`": partial(gym.vector.AsyncVectorEnv, makers, context="fork"),
        }
        for name, build in builders.items():
            start = time.perf_counter()
            with closing(build()) as envs:
                envs.reset()
                started = time.perf_counter() - start
                is_batched = isinstance(envs, gym.vector.VectorEnv)
                actions = envs.action_space.sample() if is_batched else [envs.action_space.sample()] * 64
                (costs,) = by_the_clock({name: lambda e=envs, a=actions: len(e.step(a)[1])}, repeats).values()
                yield [
                    f"{seconds * 1e6:,.0f} µs",
                    name,
                    f"{median(costs):.0f}",
                    f"{started:.1f}",
                    _megabytes(os.getpid()),
                ]


def _megabytes(pid: int) -> int:
    """Of a process and its descendants. A page that several share counts once."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    own = next((int(line.split()[1]) for line in lines if line.startswith("Pss:")), 0)
    return own // 1024 + sum(_megabytes(int(child)) for child in children)


def threads(repeats: int) -> Rows:
    """HybridPPO's update | networks | µs a step, one thread | two | gain"""
    options = {"n_envs": 8, "n_steps": 256, "batch_size": 512, "policy_kwargs": {"net_arch": [256, 256]}}
    model = HybridPPO("HybridPolicy", partial(Busy, 0), **options).learn(1)

    def update(n_threads: int) -> int:
        with thread_limit(n_threads):
            model.train()
        return 2048

    yield _row("256×256, batches of 512", {str(n): partial(update, n) for n in (1, 2)}, repeats)
