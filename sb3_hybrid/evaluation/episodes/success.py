"""What counts as a success."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from sb3_hybrid.evaluation.episodes.statistics import Episode
from sb3_hybrid.utils.infos import LOWEST_KEY, SUCCESS_KEYS, names_in, read_info

Success = str | float | Callable[[Episode], bool] | None


class SuccessRule:
    """
    Decides whether an episode succeeded.

    :param success: None for ``info["is_success"]``, else ``info["success"]``; another info key; the least
        return that counts; or a function of the :class:`Episode`.
    :param any_step: Whether a flag raised on any step counts, rather than only on the last.
    """

    def __init__(self, success: Success = None, any_step: bool = False) -> None:
        is_number = isinstance(success, Real) and not isinstance(success, bool) and not math.isnan(success)
        if not (success is None or isinstance(success, str) or is_number or callable(success)):
            raise TypeError(
                f"success={success!r} is not understood. Pass an info key (success='reached_goal'), the least return "
                "that counts (success=200), or a function (success=lambda episode: episode.length < 100)."
            )
        if any_step and (is_number or callable(success)):
            raise ValueError(
                "success_at_any_step=True looks for a flag in each step's info, but a return or a function judges "
                "the whole episode. Pass an info key as `success`, or leave success_at_any_step out."
            )
        self.success = success
        self.any_step = any_step
        self.keys = (success,) if isinstance(success, str) else SUCCESS_KEYS

    @property
    def expects_flag(self) -> bool:
        """Whether the user asked for a flag. If not, an env without one just has no notion of success."""
        return self.success is not None or self.any_step

    def flag(self, info: dict[str, Any]) -> bool | None:
        """Read one step's flag, or None if it has none."""
        for key in self.keys:
            value = read_info(info.get(LOWEST_KEY, info), key)  # in a game, every agent must succeed
            if value is not None:
                return bool(value) if isinstance(value, (bool, np.bool_)) else _as_flag(value, key)
        return None

    def judge(self, episode: Episode) -> bool | None:
        """:param episode: A finished one, whose ``success`` is what its steps have flagged, if any step counts."""
        if self.success is None or isinstance(self.success, str):
            return episode.success if self.any_step else self.flag(episode.info)
        return bool(self.success(episode) if callable(self.success) else episode.total_reward >= self.success)

    def missing_flag_message(self, episodes: Iterable[Episode]) -> str:
        """Explain that none of these episodes had a flag, and what to do about it."""
        wanted = " or ".join(f"info[{key!r}]" for key in self.keys)
        found = sorted(names_in(episode.info for episode in episodes))
        where = "on any step" if self.any_step else "on its last step"
        return (
            f"No episode had {wanted} {where} (keys on last steps: {found}), so success_rate is None. "
            "Say what success is: success='an_info_key', success=200 (the least return that counts), "
            "success=lambda episode: ..., or success_at_any_step=True for a flag raised mid-episode. "
            "If the env sets its flag only on wins, there were no wins."
        )


def _as_flag(value: Any, key: str) -> bool:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(
            f"info[{key!r}] is {value!r}, but a success flag is one bool or number. "
            f"Say how to read it: success=lambda episode: episode.info[{key!r}] == ..."
        )
    # Partial credit, such as 0.4, is not a success.
    return bool(array.item() >= 1)
