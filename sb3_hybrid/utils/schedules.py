"""Settings that may change over a run. As in SB3, a schedule is a function of the share of training that remains."""

from dataclasses import dataclass

from stable_baselines3.common.type_aliases import Schedule


def value_at(setting: float | Schedule, progress_remaining: float) -> float:
    """The current value of a number or a schedule."""
    return float(setting(progress_remaining) if callable(setting) else setting)


@dataclass(frozen=True)
class LateSchedule:
    """A schedule that runs over only the last ``share`` of training. Saved models refer to this class."""

    schedule: Schedule
    share: float

    def __call__(self, progress_remaining: float) -> float:
        return self.schedule(min(progress_remaining / self.share, 1.0))
