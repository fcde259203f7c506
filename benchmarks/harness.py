"""Timing things against each other, and printing tables. Import this first: it sets one thread before torch starts."""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import statistics  # noqa: E402
import time  # noqa: E402
from collections.abc import Callable, Iterable, Iterator, Sequence  # noqa: E402
from typing import Any  # noqa: E402

Rows = Iterator[list[Any]]
#: Does some work, and returns how many steps or calls that was.
Work = Callable[[], int]

TASK = "sb3_hybrid/Moving-v0"
COMMON = {"seed": 0, "device": "cpu"}
VECTOR = {"n_steps": 256, "batch_size": 256, **COMMON}


def learning(model: Any, steps: int = 1, callback: Any = None) -> Work:
    """A call of ``learn``, for at least this many steps."""

    def work() -> int:
        before = model.num_timesteps
        model.learn(steps, callback, reset_num_timesteps=False)
        return model.num_timesteps - before

    return work


def calling(function: Callable[[], Any], n: int = 100) -> Work:
    def work() -> int:
        for _ in range(n):
            function()
        return n

    return work


def time_in_turns(
    works: dict[str, Work], repeats: int, seconds: float = 0.3, clock: Callable[[], float] = time.process_time
) -> dict[str, list[float]]:
    """
    Microseconds a step (of CPU, by default), for each work and repeat, after one call to warm up.

    They take turns, so that a busy spell on the machine slows all of them.
    """
    for work in works.values():
        work()
    costs: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            start, steps = clock(), 0
            while clock() - start < seconds:
                steps += work()
            costs[name].append(1e6 * (clock() - start) / steps)
    return costs


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The median of the ratios within each repeat, and their range."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    digits = 1 if min(ratios) > 3 else 2
    return f"{statistics.median(ratios):.{digits}f}× ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def against_first(case: str, works: dict[str, Work], repeats: int) -> Rows:
    """A row for each work but the first, with the first's cost, its own, and their ratio."""
    (_, baseline), *others = time_in_turns(works, repeats).items()
    for name, cost in others:
        yield [case, name, *(f"{statistics.median(each):.0f}" for each in (baseline, cost)), ratio(baseline, cost)]


def mean_and_error(values: Sequence[float], digits: int) -> str:
    """The mean over seeds, with its standard error."""
    return f"{statistics.fmean(values):,.{digits}f}±{statistics.stdev(values) / len(values) ** 0.5:,.{digits}f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
