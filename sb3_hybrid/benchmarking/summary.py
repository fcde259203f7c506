"""Summarising runs over their seeds."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sb3_hybrid.benchmarking.results import Result

_N_RESAMPLES = 10_000
_MAX_LABEL = 80


@dataclass(frozen=True)
class Row:
    """
    The finished runs of one setup.

    :param label: The algorithm, and what tells this setup from others of the same algorithm and task.
    """

    task: str
    label: str
    results: list[Result]


def group_results(results: Iterable[Result]) -> list[Row]:
    """One row for each setup, ordered by task and algorithm."""
    groups: dict[tuple[str, str], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=lambda each: each["seed"]):
        if "error" not in result:
            algo = result["algo"] + (", stochastic" if result["protocol"].get("stochastic") else "")
            groups[task_name(result["env_id"]), algo][result["setup"]].append(result)
    rows = [
        Row(task, algo + _differences(members[0], [each[0] for each in setups.values()]), members)
        for (task, algo), setups in groups.items()
        for members in setups.values()
    ]
    return sorted(rows, key=lambda row: (_natural(row.task), _natural(row.label)))


def task_name(env_id: str) -> str:
    return env_id.removeprefix("sb3_hybrid/")


def success_rates(values: Sequence[Any]) -> np.ndarray:
    """Rates as an array, all NaN if none is known. An env may flag only wins, so otherwise a missing one is 0."""
    array = np.array(values, dtype=np.float64)
    return array if np.isnan(array).all() else np.nan_to_num(array)


def bootstrap(values: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    The mean over seeds, and the ends of its 95% percentile bootstrap interval. The result always repeats.

    :param values: One value, or one curve, for each seed.
    """
    array = np.asarray(values, dtype=np.float64)
    n_seeds = len(array)
    counts = np.random.default_rng(0).multinomial(n_seeds, np.full(n_seeds, 1 / n_seeds), _N_RESAMPLES)
    low, high = np.quantile(counts @ array / n_seeds, [0.025, 0.975], axis=0)
    return array.mean(axis=0), low, high


def _differences(result: Result, rivals: list[Result]) -> str:
    if len(rivals) == 1:
        return ""
    own, others = _settings(result), [_settings(rival) for rival in rivals]
    differing = [f"{key}={own[key]}" for key in sorted(own) if any(each.get(key) != own[key] for each in others)]
    text = ", ".join(differing)
    text = text if len(text) <= _MAX_LABEL else f"{text[:_MAX_LABEL]}..."
    return f"-{result['setup']}" + (f" ({text})" if text else "")


def _settings(result: Result) -> dict[str, str]:
    settings: dict[str, Any] = result["config"] | result["protocol"]
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}


def _natural(text: str) -> list[Any]:
    """A sort key that puts HardMove10 after HardMove8."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]
