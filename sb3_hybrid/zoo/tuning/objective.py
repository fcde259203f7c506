"""What a study maximises."""

import math
from types import SimpleNamespace

from sb3_hybrid.evaluation import EpisodeStats
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, check_metrics
from sb3_hybrid.evaluation.episodes.statistics import excess_cost
from sb3_hybrid.zoo.config import Config

_TIE_BREAK = 1e-6  # less than one episode's share of a success rate
_OVER_LIMITS = -1e15  # less than any return or metric


class Objective:
    """
    Turns a trial's evaluation into one number. Trials that exceed a cost limit rank last, by how much they do.

    :param text: ``success`` (the default), ``return``, or an ``info`` key. A key is a cost to minimise, unless it is
        written ``max:KEY``.
    :param config: Its ``metrics`` say how a key is reduced over an episode. By default, it is summed.
    """

    def __init__(self, text: str | None, config: Config) -> None:
        text = text or "success"
        direction, _, name = text.partition(":") if text.startswith(("min:", "max:")) else ("", "", text)
        self.name = name
        self.is_metric = name not in ("success", "return")
        self.sign = -1 if direction == "min" or (self.is_metric and not direction) else 1
        self.metrics = check_metrics([name] if self.is_metric else None) | check_metrics(config.get("metrics"))
        self.limits = MetricRule(self.metrics, SimpleNamespace(cost_limits=config.get("cost_limits"))).limits

    def value(self, stats: EpisodeStats) -> float:
        if excess := excess_cost(stats, self.limits):
            return _OVER_LIMITS * (1 + excess)
        if self.name == "success":
            return self.sign * success_value(stats)
        return self.sign * (stats.metrics[self.name] if self.is_metric else stats.returns).mean

    def __str__(self) -> str:
        return f"{'maximise' if self.sign > 0 else 'minimise'} {self.name}"


def success_value(stats: EpisodeStats) -> float:
    """
    The success rate, plus under a millionth that grows with the mean return and so breaks ties.

    If no episode has a flag, the mean return, squeezed into (-1, 0). An env may flag only its wins, and then a trial
    without any must rank below every trial with one.
    """
    mean = stats.returns.mean
    if stats.success_rate is None:
        return math.atan(mean) / math.pi - 0.5
    # asinh first, or large returns would differ by less than a float can hold beside the rate
    return stats.success_rate + _TIE_BREAK * (math.atan(math.asinh(mean)) / math.pi + 0.5)
