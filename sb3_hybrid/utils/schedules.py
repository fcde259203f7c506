"""Settings that may change over a run. As in SB3, a schedule is a function of the share of training that remains."""

from stable_baselines3.common.type_aliases import Schedule


def value_at(setting: float | Schedule, progress_remaining: float) -> float:
    """The current value of a number or a schedule."""
    return float(setting(progress_remaining) if callable(setting) else setting)
