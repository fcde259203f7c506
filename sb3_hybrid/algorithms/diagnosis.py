"""What a run showed, in a few lines after ``learn``, with the setting to try."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.routing import CompactActions

N_STAGES = 10
EARLY_STAGES = 3
# An option is dead below this share of an even choice's. With more options than this, most are not needed anyway.
DEAD, MAX_OPTIONS = 0.02, 16
# A parameter is stuck if it is this near one end, on this share of its last steps
NEAR, STUCK, LEAST_STEPS = 0.98, 0.9, 30
WIDEN = "Widen its range if it can go further, or else try a higher ent_coef_continuous or more exploration noise."
IDLE = "If more of it should pay off later, try a higher gae_lambda or n_steps, a larger budget, or pretrain()."
SOLVED = 0.9
MAX_LINES = 6
# How many of a model's first returns stand for random play, and the fewest that can be compared
FIRST_EPISODES, LEAST_EPISODES = 20, 5

#: A model's ``ep_info_buffer``
Episodes = Sequence[dict[str, Any]] | None


def far_below(returns: Any, others: Any, margin: float = 0.0, paired: bool = False) -> bool:
    """Whether the mean is lower than that of the others by more than luck explains, and by more than ``margin``."""
    if min(len(returns), len(others)) < LEAST_EPISODES:
        return False
    error = np.sqrt(sum(np.var(each, ddof=1) / len(each) for each in (returns, others)))
    if paired:
        error = np.std(np.subtract(returns, others), ddof=1) / np.sqrt(len(returns))
    return bool(np.mean(others) - np.mean(returns) > max(4 * error, margin, 0.05 * abs(np.mean(others))))


class Diagnosis:
    """Compares a model's returns with its first ones. Saved models refer to this class."""

    def __init__(self) -> None:
        self.first_returns: tuple[float, ...] = ()

    def note_first(self, episodes: Episodes) -> None:
        if len(self.first_returns) < FIRST_EPISODES and episodes:
            self.first_returns = _returns(episodes)[:FIRST_EPISODES]

    def check_training(self, episodes: Episodes) -> None:
        """Warn if training has lowered the returns."""
        first, last = self.first_returns, _returns(episodes)
        if far_below(last, first):
            warnings.warn(
                f"Training made the agent worse: its last episodes return {np.mean(last):.4g}, and its first ones "
                f"{np.mean(first):.4g}. Unless the env has changed, lower the learning rate, and declare entities if "
                "the action has many similar parts.",
                stacklevel=4,
            )

    def check_deterministic(self, episodes: Episodes, played: Sequence[float]) -> None:
        """Warn if deterministic play has lost most of what sampled play gained in training."""
        first, last = self.first_returns, _returns(episodes)
        if first and last and far_below(played, last, margin=0.5 * float(abs(np.mean(last) - np.mean(first)))):
            warnings.warn(
                f"Deterministic play returns {np.mean(played):.4g}, but the last training episodes, which were "
                f"sampled, returned {np.mean(last):.4g}, and the first ones {np.mean(first):.4g}. If this env is like "
                "the training env, the policy relies on its noise: train for longer, or evaluate with "
                "deterministic=False.",
                stacklevel=4,
            )


def _returns(episodes: Episodes) -> tuple[float, ...]:
    return tuple(float(episode["r"]) for episode in episodes or ())


class RunSummary:
    """Counts, for each tenth of a run, the options that were taken and the parameters that were at an end."""

    def __init__(self, layout: Layout):
        self._layout = layout
        self._taken = np.zeros((N_STAGES, layout.routing.n_options))
        self._ends = np.zeros((N_STAGES, 3, layout.n_slots + 1))  # steps that were active, at the low end, at the high
        self.n_episodes = self.n_successes = 0

    def add_actions(self, actions: CompactActions, progress_remaining: float) -> None:
        routing, stage = self._layout.routing, min(int((1 - progress_remaining) * N_STAGES), N_STAGES - 1)
        options = (actions.choices + routing.choice_first_option)[self._layout.active_choices(actions.choices)]
        self._taken[stage] += np.bincount(options, minlength=routing.n_options)
        slots, values = routing.parameter_slots(*routing.heads(actions.choices)).ravel(), actions.parameters.ravel()
        for counts, rows in zip(self._ends[stage], (..., values <= -NEAR, values >= NEAR), strict=True):
            counts += np.bincount(slots[rows], minlength=len(counts))

    def add_episodes(self, infos: Sequence[dict[str, Any]], dones: np.ndarray) -> None:
        for index in dones.nonzero()[0].tolist():
            self.n_episodes += 1
            self.n_successes += bool(infos[index].get("is_success", infos[index].get("success")))

    def findings(self, recent_successes: Sequence[bool], keep_options: str, preset_hint: str | None) -> list[str]:
        """
        :param recent_successes: The last episodes' success flags, if the env has them.
        :param keep_options: The algorithm's setting that keeps options in use.
        :param preset_hint: The setting to try first, if the model does without it.
        """
        if len(recent_successes) and np.mean(recent_successes) >= SOLVED:
            return []
        lines = [*self._dead_options(preset_hint or keep_options), *self._stuck_parameters()]
        if not self.n_episodes:
            lines.insert(0, "No episode ended. Train for longer, or give the env a gymnasium.wrappers.TimeLimit.")
        elif len(recent_successes) and not self.n_successes:
            lines.insert(
                0,
                f"None of the {self.n_episodes:,} episodes was a success. Try {preset_hint or 'a larger budget'}, a "
                "reward for getting closer, or pretrain() from a rule.",
            )
        return lines[:MAX_LINES]

    def _dead_options(self, setting: str) -> Iterator[str]:
        for index, choice in enumerate(self._layout.tree.visible_choices):
            taken = self._taken[:, self._layout.options_of(index)]
            later = taken[EARLY_STAGES:]
            if choice.n > MAX_OPTIONS or later.sum() < LEAST_STEPS * choice.n:
                continue
            # One that was never taken is masked
            dead = np.flatnonzero(taken.any(0) & (later.sum(0) < DEAD * later.sum() / choice.n))
            if len(dead):
                yield (
                    f"Option {', '.join(map(str, dead + choice.start))} of {choice.name} was all but dropped within "
                    f"the first {EARLY_STAGES / N_STAGES:.0%} of the run. If it should pay, try {setting}."
                )

    def _stuck_parameters(self) -> Iterator[str]:
        layout = self._layout
        last = self._ends[np.flatnonzero(self._ends.any((1, 2)))[-1:]].sum(0)
        for node in layout.tree.of_kind("parameter"):
            for element in range(node.size):
                name = node.element_path(element) if node.size > 1 else node.path
                active, *at_ends = last[:, node.first_slot + element]
                zero = layout.zero_slots[node.first_slot + element]
                for end, count in zip((-1, 1), at_ends, strict=True):
                    if active >= LEAST_STEPS and count >= STUCK * active:
                        advice = WIDEN if end != zero else IDLE
                        yield (
                            f"{name!r} is stuck at its {'upper' if end > 0 else 'lower'} bound, on "
                            f"{count / active:.0%} of its last steps. {advice}"
                        )
