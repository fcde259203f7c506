"""HybridSAC's two entropy weights."""

import math
from collections.abc import Mapping
from numbers import Real

import torch as th
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_hybrid.utils.schedules import value_at

EntropyWeight = str | float | Schedule

AUTO_START = 0.1


class Temperatures(nn.Module):
    """
    Entropy weights, each given or learned.

    :param settings: By argument name: a number, a schedule, ``"auto"``, or ``"auto_"`` and a starting value.
    :param device: Where the learned values live.
    """

    def __init__(self, settings: Mapping[str, EntropyWeight], device: th.device):
        super().__init__()
        self._settings = list(settings.values())
        starts = [math.log(_start(name, setting)) for name, setting in settings.items()]
        self.log_values = nn.Parameter(th.tensor(starts, device=device))
        self.optimizer = th.optim.Adam([self.log_values], fused=True)

    def values(self, progress_remaining: float) -> list[float]:
        """The current weights."""
        return [
            math.exp(learned) if isinstance(setting, str) else value_at(setting, progress_remaining)
            for setting, learned in zip(self._settings, self.log_values.tolist(), strict=True)
        ]

    def gradient(self, excess_entropies: list[float]) -> list[float]:
        """The gradient of ``log_values``: it lowers a learned weight whose entropy is above its target."""
        return [
            excess * isinstance(setting, str) for setting, excess in zip(self._settings, excess_entropies, strict=True)
        ]

    def adapt(self, excess_entropies: list[float]) -> None:
        """Take one step down that gradient."""
        self.log_values.grad = self.log_values.new_tensor(self.gradient(excess_entropies))
        self.optimizer.step()


def _start(name: str, setting: EntropyWeight) -> float:
    if setting == "auto" or callable(setting) or (isinstance(setting, Real) and float(setting) >= 0):
        return AUTO_START
    try:
        if isinstance(setting, str) and setting.startswith("auto_") and 0 < float(setting[5:]) < math.inf:
            return float(setting[5:])
    except ValueError:
        pass
    raise ValueError(
        f'{name} is {setting!r}. Give a number from 0 up, a schedule, "auto", or "auto_0.5" to learn it from 0.5.'
    )
