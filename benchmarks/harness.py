"""Timing models against each other. Import this first: it sets one thread before NumPy and torch start."""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import statistics  # noqa: E402
import time  # noqa: E402
from collections.abc import Iterable, Sequence  # noqa: E402
from typing import Any  # noqa: E402


def time_in_turns(models: dict[str, Any], repeats: int, seconds: float = 0.3) -> dict[str, list[float]]:
    """
    CPU microseconds a step through ``learn()``, for each model and repeat, after one rollout of warm-up.

    The models take turns, so that a busy spell on the machine slows all of them.
    """
    for model in models.values():
        model.learn(1)
    costs: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(repeats):
        for name, model in models.items():
            start, first_step = time.process_time(), model.num_timesteps
            while time.process_time() - start < seconds:
                model.learn(1, reset_num_timesteps=False)
            costs[name].append(1e6 * (time.process_time() - start) / (model.num_timesteps - first_step))
    return costs


def speed_up(baseline: Sequence[float], costs: Sequence[float]) -> str:
    """The median of the ratios within each repeat, and their range."""
    ratios = [theirs / ours for theirs, ours in zip(baseline, costs, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
