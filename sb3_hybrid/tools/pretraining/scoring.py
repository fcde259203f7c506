"""How near a clone comes to its teacher: in play for a rule, and on steps that were held out for a log."""

import math
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.playing import make_player, play
from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.tools.pretraining.steps import Step

# A large gap, as a share of the teacher's return; and a poor fit, as a share of the error of a constant action
LARGE_GAP, POOR_FIT = 0.2, 0.8
ADVICE = (
    "The teacher may act on something that the observation lacks: add that to it. Or give more steps, or widen "
    "net_arch."
)


class Score(NamedTuple):
    text: str
    is_poor: bool


class _Endless(Exception):
    pass


def in_play(model: Any, rule: Any, env: VecEnv, n_episodes: int, usual_length: float) -> Score:
    """The rule and the deterministic clone play the same episodes."""
    seed = int(np.random.randint(2**30))

    def returns(agent: Any) -> np.ndarray:
        steps = iter(range(int(100 + 20 * usual_length * math.ceil(n_episodes / env.num_envs))))

        def count(_: Any) -> None:
            if next(steps, None) is None:
                raise _Endless

        player = make_player(agent, env, deterministic=True, vec_normalize=None, warn=False)
        try:
            episodes = play(player, n_episodes, SuccessRule(), MetricRule(), seed=seed, on_step=count)
        except _Endless:
            return np.full(n_episodes, np.nan)
        return np.array([episode.total_reward for episode in episodes])

    theirs, ours = returns(rule), returns(model.policy)
    teacher, gaps = theirs.mean(), theirs - ours
    text = f"On the same {n_episodes} episode(s), the teacher returns {teacher:.5g} and the clone {ours.mean():.5g}."
    if np.isnan(gaps).any():
        return Score(f"{text} NaN stands for an episode that did not end.", not np.isnan(teacher))
    if not gaps.mean() > 2 * gaps.std() / math.sqrt(max(n_episodes - 1, 1)):
        return Score(text, False)
    # Where a return of 0 means little, random play gives the scale
    lead = teacher - returns("random").mean()
    scale = np.clip(abs(teacher), lead / 10, lead) if lead > 0 else abs(teacher)
    return Score(text, gaps.mean() > LARGE_GAP * scale)


def on_steps(policy: Any, steps: Step, rows: np.ndarray) -> Score:
    """Compare the clone's actions on these rows with the teacher's, and with the best action that ignores the state."""
    layout, taught = policy.spaces.layout, steps.taught[rows]
    chunks = np.array_split(rows, math.ceil(len(rows) / 256))
    own = np.vstack([policy.predict(take_row(steps.observation, each), deterministic=True)[0] for each in chunks])
    choices, own_choices = layout.choices(taught), layout.choices(own)
    chosen = np.where(layout.active_choices(choices), choices, np.nan)[:, : layout.tree.n_visible]
    shared = layout.active_parameters(choices) & layout.active_parameters(own_choices)
    values = np.where(shared, taught[:, layout.parameter_slot] / 2, np.nan)  # in ranges

    n_chosen, n_values = (max(np.isfinite(each).sum(), 1) for each in (chosen, values))
    wrong = (abs(chosen - own_choices[:, : layout.tree.n_visible]) > 0).sum() / n_chosen
    off = np.nansum(abs(values - own[:, layout.parameter_slot] / 2)) / n_values
    usually_wrong = sum(len(each) - np.bincount(each.astype(int)).max() for each in _known(chosen)) / n_chosen
    usually_off = sum(abs(each - np.median(each)).sum() for each in _known(values)) / n_values

    parts = [f"{wrong:.0%} of the clone's choices differ from the teacher's"] * bool(chosen.size)
    parts += [f"the clone's parameters are off by {off:.1%} of their range"] * bool(values.size)
    text = f"On {len(rows):,} steps that a first fit left out, {', and '.join(parts)}."
    return Score(text, wrong + off > max(POOR_FIT * (usually_wrong + usually_off), 0.02))


def _known(table: np.ndarray) -> list[np.ndarray]:
    """The numbers of each column that has any."""
    return [column[np.isfinite(column)] for column in table.T if np.isfinite(column).any()]
