"""The user's own metrics: numbers in ``info``, reduced over each episode."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_hybrid.utils.infos import names_in, read_info

Metrics = Iterable[str] | Mapping[str, str] | None

# How a step's value joins those before it. A mean is a sum that is divided at the end.
_REDUCTIONS: dict[str, Callable[[float, float], float]] = {
    "sum": operator.add,
    "mean": operator.add,
    "max": max,
    "last": lambda _, value: value,
}


def check_metrics(metrics: Metrics) -> dict[str, str]:
    """Return the ``metrics`` argument as a dict from info key to reduction, or refuse it."""
    if metrics is None:
        return {}
    keys = [metrics] if isinstance(metrics, str) or not isinstance(metrics, Iterable) else list(metrics)
    if not all(isinstance(key, str) for key in keys):
        raise TypeError(
            f"metrics={metrics!r} is not understood. Pass a list of info keys, such as ['energy'], or a dict such as "
            "{'energy': 'sum', 'delay': 'mean'}."
        )
    reductions = dict(metrics) if isinstance(metrics, Mapping) else dict.fromkeys(keys, "sum")
    for key, how in reductions.items():
        if not isinstance(how, str) or how not in _REDUCTIONS:
            raise ValueError(
                f"metrics: {how!r} is not a known reduction for {key!r}. Choose from: {', '.join(_REDUCTIONS)}."
            )
    return reductions


def parse_metric_flags(flags: Iterable[str]) -> dict[str, str]:
    """Read command-line words such as ``energy`` and ``delay:mean``."""
    pairs = [flag.rpartition(":") for flag in flags]
    return check_metrics(dict((key, how.lower()) if colon else (how, "sum") for key, colon, how in pairs))


class MetricRule:
    """
    Which info keys to follow, and which keys the env has shown so far.

    :param metrics: The keys that the user asked for; see :func:`evaluate`.
    :param model: If it has ``cost_limits``, the sum of each cost is followed too.
    """

    def __init__(self, metrics: Metrics = None, model: Any = None) -> None:
        asked = check_metrics(metrics)
        #: The info key and the reduction of each metric, by its name
        self.sources = {key: (key, how) for key, how in asked.items()}
        #: The limit on each cost, by the name of its metric
        self.limits: dict[str, float] = {}
        for key, limit in (getattr(model, "cost_limits", None) or {}).items():
            name = key if asked.get(key, "sum") == "sum" else f"{key} (sum)"
            self.sources[name], self.limits[name] = (key, "sum"), float(limit)
        self.unseen = set(asked)
        self._seen: set[str] = set()

    def note_keys(self, infos: Sequence[dict[str, Any]]) -> None:
        self._seen |= names_in(infos, self.unseen)
        self.unseen -= self._seen

    def check_seen(self) -> None:
        """Refuse a key that no step has had."""
        if self.unseen:
            raise ValueError(
                f"metrics: no step's info had {', '.join(map(repr, sorted(self.unseen)))}. The keys seen are "
                f"{sorted(self._seen)}. Check the spelling. If the env reports a rare "
                "event only when it happens, have it report None on the other steps."
            )


class MetricTotals:
    """The metrics of the episodes that are under way, one in each env."""

    def __init__(self, rule: MetricRule, n_envs: int) -> None:
        self._rule = rule
        self._sources = [(name, key, _REDUCTIONS[how]) for name, (key, how) in rule.sources.items()]
        self._running: list[dict[str, tuple[float, int]]] = [{} for _ in range(n_envs)]

    def add(self, infos: Sequence[dict[str, Any]]) -> None:
        if self._rule.unseen:
            self._rule.note_keys(infos)
        for info, running in zip(infos, self._running, strict=True):
            for name, key, reduce in self._sources:
                if (value := read_info(info, key)) is None:
                    continue
                number = float(value) if isinstance(value, (float, int)) else _as_number(value, key)
                so_far = running.get(name)
                running[name] = (number, 1) if so_far is None else (reduce(so_far[0], number), so_far[1] + 1)

    def finish(self, index: int) -> dict[str, float]:
        """End one env's episode. If none of its steps had a key, the sum is 0 and other reductions are left out."""
        running, self._running[index] = self._running[index], {}
        metrics = {}
        for name, (_, how) in self._rule.sources.items():
            total, count = running.get(name, (0.0, 0))
            if count or how == "sum":
                metrics[name] = total / count if how == "mean" else total
        return metrics


def _as_number(value: Any, key: str) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(
            f"info[{key!r}] is {value!r}, but a metric is one number or bool a step. Name one part of a dict or an "
            f"array, as in '{key}.part' or '{key}[0]'."
        )
    return float(array.item())
