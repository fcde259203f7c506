"""Paired episodes on a model's training envs, by which it compares policies."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_hybrid.buffers.costs import read_costs
from sb3_hybrid.stepping.episodes import Episodes
from sb3_hybrid.stepping.stepper import Stepper


class SidePlay(NamedTuple):
    """A row for each episode."""

    returns: np.ndarray
    costs: np.ndarray


def play_aside(
    stepper: Stepper,
    act: Callable[[Any], np.ndarray],
    n_episodes: int,
    first_seed: int,
    cost_keys: Sequence[str],
    max_steps: int,
) -> SidePlay:
    """
    Play episode ``k`` with the luck of ``first_seed + k``. Rewards are raw, and a ``VecNormalize`` learns nothing.

    All envs step, so a multiple of their number wastes least. The stepper's own plan is kept, for its next reset.

    :param act: Gives flat actions for a batch of observations.
    :param cost_keys: The info keys to sum over each episode.
    :param max_steps: An episode that is longer counts up to there.
    """
    n_envs, normalizer = stepper.num_envs, unwrap_vec_normalize(stepper.venv)
    totals, todo = np.zeros((n_episodes, 1 + len(cost_keys))), list(range(n_episodes))
    with ExitStack() as undo:
        undo.callback(setattr, stepper, "episodes", stepper.episodes)
        undo.callback(setattr, stepper, "has_stepped", stepper.has_stepped)  # so training may start its data again
        stepper.has_stepped = True
        if normalizer is not None:
            undo.callback(setattr, normalizer, "training", normalizer.training)
            normalizer.training = False
        while todo:  # an episode that is too long takes a reset of all envs
            owed, is_cut = [todo[index::n_envs] for index in range(n_envs)], False
            seeds = {(i, n): first_seed + k for i, own in enumerate(owed) for n, k in enumerate(own)}
            stepper.episodes = Episodes(n_envs, lambda *episode: seeds.get(episode))  # noqa: B023
            totals[todo], observations = 0, stepper.reset()
            while any(owed) and not is_cut:
                observations, rewards, dones, infos = stepper.step(act(observations))
                rewards, costs = rewards if normalizer is None else normalizer.old_reward, read_costs(infos, cost_keys)
                for index, own in enumerate(owed):
                    if own:
                        totals[own[0]] += [rewards[index], *costs[index]]
                        if dones[index] or stepper.episodes.steps[index] >= max_steps:
                            todo.remove(own.pop(0))
                            is_cut |= not dones[index]
    return SidePlay(totals[:, 0], totals[:, 1:])
