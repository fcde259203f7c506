"""The range of each numeric setting, for our algorithms and for those of SB3, which use the same names."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple


class Range(NamedTuple):
    """
    :param text: The range in words.
    :param others: The values that the setting takes beside numbers.
    :param scheduled: Whether it may be a function of the remaining progress, whose first value is then checked.
    """

    text: str
    low: float
    high: float = math.inf
    others: tuple[str | None, ...] = ()
    scheduled: bool = False
    whole: bool = False

    def or_else(self, *others: str | None, scheduled: bool = False) -> "Range":
        return self._replace(others=others, scheduled=scheduled)


TINY, HUGE = math.ulp(0), math.nextafter(math.inf, 0)
SHARE = Range("a number from 0 to 1", 0, 1)
FINITE = Range("a finite number", -HUGE, HUGE)
WEIGHT = Range("a number from 0 up", 0, HUGE)
POSITIVE = Range("a positive number", TINY)
COUNT = Range("a whole number from 1 up", 1, whole=True)

RANGES = {
    **dict.fromkeys(("gamma", "gae_lambda"), SHARE.or_else("auto")),
    **dict.fromkeys(("tau", "average_last", "unplayed_option_weight"), SHARE),
    **dict.fromkeys(("exploration_initial_eps", "exploration_final_eps", "exploration_fraction"), SHARE),
    **dict.fromkeys(("vf_coef", "bounds_coef", "exploration_noise", "target_policy_noise"), WEIGHT),
    **dict.fromkeys(("episodes_per_seed", "n_epochs", "buffer_size", "policy_delay", "stats_window_size"), COUNT),
    **dict.fromkeys(("batch_size", "target_update_interval"), COUNT.or_else(None)),
    **dict.fromkeys(("target_kl", "updates_per_step"), POSITIVE.or_else(None)),
    **dict.fromkeys(("learning_starts", "target_noise_clip", "max_exact_options"), WEIGHT._replace(high=math.inf)),
    "learning_rate": WEIGHT.or_else(scheduled=True),
    "critic_learning_rate": WEIGHT.or_else(None, scheduled=True),
    "clip_range": POSITIVE.or_else(scheduled=True),
    "clip_range_vf": POSITIVE.or_else(None, scheduled=True),
    "shared_error_weight": Range("a number above 0, up to 1", TINY, 1, ("auto",)),
    "max_grad_norm": POSITIVE,
    "n_steps": COUNT.or_else("auto"),
    "kl_coef": POSITIVE.or_else(None, scheduled=True),
    "ent_coef_offset": FINITE.or_else(scheduled=True),
    "ent_coef_learning_rate": WEIGHT.or_else(None, scheduled=True),
    "parameter_noise_steps": Range("1 or more", 1, others=("auto",), scheduled=True),
    "bootstrap_time_outs": Range("True, or False", 0, 1, ("auto",), whole=True),
    "normalize_advantage": Range("True, or False", 0, 1, ("running",), whole=True),
    "trial_share": SHARE.or_else(None),
    "n_envs": COUNT.or_else(None),
    "n_workers": COUNT.or_else("auto"),
    "gradient_steps": Range("a whole number from 0 up, or -1 for one a step", -1, whole=True),
    # A negative weight makes a policy decisive. SAC's temperatures have a narrower range, and check it themselves.
    "ent_coef": FINITE.or_else("auto", scheduled=True),
    "ent_coef_discrete": FINITE.or_else("auto", None, scheduled=True),
    "ent_coef_continuous": FINITE.or_else("auto", None, scheduled=True),
    "target_entropy_discrete": Range("a share of the greatest entropy, from 0 to 1", 0, 1, ("auto",), True),
    "choice_noise_steps": Range("1 or more", 1, others=("auto", "sparse"), scheduled=True),
}


def check_ranges(settings: Mapping[str, Any]) -> None:
    """Refuse a setting that is outside its range. Names without a range are passed over."""
    for name, allowed in RANGES.items():
        value = given = settings.get(name)
        word = value.partition("_")[0] if isinstance(value, str) else value  # SAC's "auto_0.5" is a kind of "auto"
        if name not in settings or (isinstance(word, str | None) and word in allowed.others):
            continue
        if allowed.scheduled and callable(value):
            value = value(1.0)
            given = f"a schedule that starts at {value}"
        value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[union-attr]
        is_number = isinstance(value, Real)
        if is_number and allowed.low <= value <= allowed.high and not (allowed.whole and value % 1):  # type: ignore[operator]
            continue
        choices = [allowed.text, *(f'"{word}"' for word in allowed.others if word)]
        choices += ["a function of the remaining progress"] * allowed.scheduled
        shown = given if callable(settings[name]) or is_number else repr(given)
        raise (ValueError if is_number else TypeError)(f"{name} is {shown}. Give {', or '.join(choices)}.")
