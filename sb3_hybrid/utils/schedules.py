"""Settings that may change over a run. As in SB3, a schedule is a function of the share of training that remains."""

from numbers import Real
from typing import Any

from stable_baselines3.common.type_aliases import Schedule


def value_at(setting: float | Schedule, progress_remaining: float) -> float:
    """The current value of a number or a schedule."""
    return float(setting(progress_remaining) if callable(setting) else setting)


def check_setting(name: str, setting: Any, *words: str | None) -> None:
    """
    Refuse what is neither a number, NumPy's included, nor a schedule.

    :param words: The other values that this setting takes.
    """
    if not (isinstance(setting, Real) or callable(setting) or setting in words):
        others = "".join(f"{word!r}, " for word in words if word is not None)
        raise TypeError(f"{name} is {setting!r}. Give {others}a number, or a function of the remaining progress.")
