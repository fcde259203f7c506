"""The rows of a comparison: the runs of each setup, summarised over their seeds."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sb3_hybrid.benchmarking.intervals import Estimate, Sample, as_rate_gap, estimate
from sb3_hybrid.benchmarking.results import Result, env_name, short_name
from sb3_hybrid.evaluation.episodes.players import RANDOM

_MAX_LABEL = 80


class Measure(NamedTuple):
    """A column of the table. A metric may be named like one of the other two."""

    name: str
    is_metric: bool = True


SUCCESS, RETURN = Measure("success", False), Measure("return", False)


@dataclass(frozen=True, eq=False)
class Row:
    """
    The finished runs of one setup.

    :param label: The algorithm or rule, and what tells this setup from others of the same name and task.
    :param has_flag: Whether any row of the task has a success flag. An env may flag only wins, so none is then 0%.
    """

    task: str
    label: str
    results: list[Result]
    has_flag: bool = False

    @property
    def is_rule(self) -> bool:
        return self.results[0]["rule"] is not None

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return self.results[0]["config"].get("env_kwargs") or {}

    @property
    def swept(self) -> dict[str, Any]:
        """The swept argument and its value in this row, if there is one."""
        return _swept(self.results[0])

    def score(self, measure: Measure) -> Estimate | None:
        """The mean on the test episodes. None if some seed does not have it."""
        samples = [self._sample(result["test"], measure) for result in self.results]
        if any(sample is None for sample in samples):
            return None
        return estimate(samples, trained=not self.is_rule, is_rate=measure == SUCCESS)  # type: ignore[arg-type]

    def difference(self, other: "Row", measure: Measure) -> Estimate | None:
        """This row minus ``other``, on the seeds that both have. None if there are none."""
        samples = []
        for own, theirs in self.pairs(other):
            first, second = self.episodes(own, measure), other.episodes(theirs, measure)
            if (known := np.isfinite(first - second)).any():
                samples.append(Sample.of_difference(first[known], second[known], self.is_paired_with(other)))
        if not samples:
            return None
        gap = estimate(samples, trained=not (self.is_rule and other.is_rule))
        return as_rate_gap(gap, sum(each.n for each in samples)) if measure == SUCCESS else gap

    def is_paired_with(self, other: "Row") -> bool:
        """Whether a seed gave both the same episodes. Not all envs can be made to repeat."""
        return all(result.get("repeats", True) for pair in self.pairs(other) for result in pair)

    def pairs(self, other: "Row") -> list[tuple[Result, Result]]:
        """The runs of the two rows that had the same test seeds."""
        own, theirs = _by_test_seeds(self.results), _by_test_seeds(other.results)
        return [(result, theirs[key]) for key, result in own.items() if key in theirs]

    def episodes(self, result: Result, measure: Measure) -> np.ndarray:
        """One run's value on each test episode, with NaN where it is unknown."""
        table = result["episodes"]
        unknown = [None] * len(table["returns"])
        return self._pick(measure, table["successes"], table["returns"], table["metrics"], unknown)

    def curves(self, measure: Measure) -> tuple[list[int], np.ndarray]:
        """The timesteps at which all seeds were validated, and each seed's values there."""
        curves = [result["curve"] for result in self.results]
        # A callback of the config may have ended some runs early
        steps = sorted(set.intersection(*(set(curve["timesteps"]) for curve in curves)))
        values = []
        for curve in curves:
            unknown = [None] * len(curve["timesteps"])
            picked = self._pick(measure, curve["success_rate"], curve["mean_return"], curve.get("metrics", {}), unknown)
            values.append(picked[np.isin(curve["timesteps"], steps)])
        return steps, np.array(values)

    def _pick(self, measure: Measure, successes: list, returns: list, metrics: dict, unknown: list) -> np.ndarray:
        if measure == SUCCESS:
            return np.nan_to_num(np.array(successes, np.float64), nan=0.0 if self.has_flag else math.nan)
        return np.array(returns if measure == RETURN else metrics.get(measure.name, unknown), np.float64)

    def _sample(self, test: dict[str, Any], measure: Measure) -> Sample | None:
        if measure == SUCCESS:
            return Sample(test["success_rate"] or 0.0, 0.0, test["n_episodes"]) if self.has_flag else None
        summary = test["returns"] if measure == RETURN else test.get("metrics", {}).get(measure.name)
        if summary is None or summary["mean"] is None or summary["std"] is None:
            return None
        # A metric that is not a sum may be missing from some episodes
        count = round(summary["sum"] / summary["mean"]) if summary["mean"] else test["n_episodes"]
        return Sample(summary["mean"], summary["std"], count)


def group_results(results: Iterable[Result]) -> list[Row]:
    """One row for each setup: by task, then in the order of the sweep, then algorithms before rules."""
    finished = sorted((each for each in results if "error" not in each), key=lambda each: each["seed"])
    mixed = len({bool(each["protocol"].get("final")) for each in finished if each["rule"] is None}) > 1
    by_setup: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in finished:
        by_setup[result["env_id"], result["setup"]].append(result)
    same_name: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    env_ids = {each["env_id"] for each in finished}
    flagged = {each["env_id"] for each in finished if _has_flag(each)}
    for (env_id, _), members in by_setup.items():
        members.sort(key=lambda each: each["sweep"] is None)  # the row takes its label from the first
        label = _label(members[0]) + (", final weights" if mixed and members[0]["protocol"].get("final") else "")
        row = Row(task_name(env_id, env_ids), label, members, env_id in flagged)
        same_name[row.task, json.dumps(row.swept), label].append(row)
    rows = [
        replace(row, label=row.label + _differences(row.results[0], [each.results[0] for each in alike]))
        for alike in same_name.values()
        for row in alike
    ]
    return sorted(rows, key=_order)


def measures(rows: Sequence[Row]) -> list[Measure]:
    """Success, return, and every metric that some row has."""
    names = (name for row in rows for result in row.results for name in result["test"].get("metrics", ()))
    return [SUCCESS, RETURN, *map(Measure, dict.fromkeys(names))]


def chosen_measure(curve: str | None, rows: Sequence[Row]) -> Measure:
    """What a figure of these rows shows: the one that ``--curve`` names, else success, else return."""
    if curve is None:
        return SUCCESS if any(row.has_flag for row in rows) else RETURN
    if Measure(curve) in measures(rows):
        return Measure(curve)
    return {"success": SUCCESS, "return": RETURN}.get(curve.lower(), Measure(curve))


def with_references(rows: Sequence[Row], reference: str | None) -> list[tuple[Row, Row]]:
    """Pair rows with the one that they are compared with, which played in the same env."""
    pairs = []
    for row in rows:
        peers = [each for each in rows if (each.task, each.env_kwargs) == (row.task, row.env_kwargs)]
        if reference is None:
            named = [each for each in peers if each.is_rule] or peers
        else:
            named = [each for each in peers if each.label == reference]
            named = named or [each for each in peers if reference in _names(each.results[0])]
        if named and named[0] is not row and row.pairs(named[0]):
            pairs.append((row, named[0]))
    return pairs


def check_names(curve: str | None, reference: str | None, results: Sequence[Result]) -> None:
    """Refuse a ``--curve`` or ``--reference`` that these results lack, even once they are finished."""
    known = dict.fromkeys(["success", "return"])
    for result in results:
        known |= result["metrics"] | (result["config"].get("cost_limits") or {})
        known |= result.get("test", {}).get("metrics", {})
    if curve is not None and curve not in known and curve.lower() not in ("success", "return"):
        raise ValueError(f"--curve: there is no {curve!r}. Choose from {', '.join(known)}, or add it to --metrics.")
    labels = [row.label for row in group_results(each for each in results if "test" in each)]
    if reference is not None and reference not in labels and not any(reference in _names(each) for each in results):
        rows = "; ".join(dict.fromkeys(map(_label, results)))
        raise ValueError(f"--reference: there is no row {reference!r}. Choose from: {rows}.")


def task_name(env_id: str, others: Iterable[str] = ()) -> str:
    """:param others: The ids of the report's envs. Two files may name their classes alike."""
    same_name = {env_name(each, qualified=True) for each in others if env_name(each) == env_name(env_id)}
    return env_name(env_id, qualified=len(same_name) > 1).removeprefix("sb3_hybrid/")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _by_test_seeds(results: list[Result]) -> dict[tuple[int, int], Result]:
    return {(each["env_seeds"]["test"], each["test"]["n_episodes"]): each for each in results if "episodes" in each}


def _has_flag(result: Result) -> bool:
    return any(rate is not None for rate in [result["test"]["success_rate"], *result["curve"]["success_rate"]])


def _swept(result: Result) -> dict[str, Any]:
    return {result["sweep"]["key"]: result["config"]["env_kwargs"][result["sweep"]["key"]]} if result["sweep"] else {}


def _label(result: Result) -> str:
    parts = [short_name(result["algo"]), result["variant"], "stochastic" * bool(result["protocol"].get("stochastic"))]
    return ", ".join(filter(None, parts))


def _names(result: Result) -> set[str]:
    """What a user may call a row."""
    return {_label(result), result["variant"] or result["algo"]}


def _order(row: Row) -> tuple[Any, ...]:
    sweep = row.results[0]["sweep"] or {"key": "", "position": 0}
    place = sweep["key"], sweep["position"], _natural(json.dumps(row.swept))
    return _natural(row.task), place, row.is_rule, row.label == RANDOM, _natural(row.label)


def _differences(result: Result, similar: list[Result]) -> str:
    if len(similar) == 1:
        return ""
    own, others = _settings(result), [_settings(each) for each in similar]
    differing = [f"{key}={own[key]}" for key in sorted(own) if any(each.get(key) != own[key] for each in others)]
    text = ", ".join(differing)
    text = text if len(text) <= _MAX_LABEL else f"{text[:_MAX_LABEL]}..."
    return f"-{result['setup']}" + (f" ({text})" if text else "")


def _settings(result: Result) -> dict[str, str]:
    protocol = {key: value for key, value in result["protocol"].items() if value}
    settings = result["config"] | protocol | {"name": result["algo"]}
    settings |= settings.pop("env_kwargs", None) or {}
    return {key: as_text(value) for key, value in settings.items()}


def _natural(text: str) -> list[Any]:
    """A sort key that puts HardMove10 after HardMove8."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]
