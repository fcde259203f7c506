"""Playing episodes with a model."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_hybrid._files import PathLike
from sb3_hybrid.evaluation.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.checks import as_vec_env, check_actions, check_count, check_observations
from sb3_hybrid.evaluation.normalization import (
    check_statistics_fit,
    frozen_normalization,
    resolve_vec_normalize,
    shows_normalization,
)
from sb3_hybrid.evaluation.randomness import private_randomness
from sb3_hybrid.evaluation.statistics import Episode, EpisodeStats
from sb3_hybrid.evaluation.success import Success, SuccessRule

#: Called after each step with the raw observations acted on, the actions, the rewards, and the episodes that ended.
StepHook = Callable[[Any, Any, np.ndarray, dict[int, Episode]], None]


def evaluate(
    model: PolicyPredictor,
    env: gym.Env | VecEnv,
    n_episodes: int = 50,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    success: Success = None,
    success_at_any_step: bool = False,
    vec_normalize: VecNormalize | PathLike | None = None,
    render: bool = False,
    warn: bool = True,
) -> EpisodeStats:
    """
    Play episodes, and report their returns, lengths and success rate.

    The model, its normalisation statistics and the global random generators are left as they were.

    :param model: An SB3 model, or any object with SB3's ``predict``.
    :param env: An env or a ``VecEnv``, with the same wrappers as the training env. ``VecNormalize`` may be left out.
    :param n_episodes: How many episodes to play.
    :param deterministic: Whether to take the policy's best action, rather than sample one.
    :param seed: Seeds the env and the sampling of actions, so that the result repeats.
    :param success: What success is. None reads ``info["is_success"]``, else ``info["success"]``, on the last step,
        and an episode with neither is a failure. Otherwise another info key, the least return that counts,
        or a function of the :class:`Episode`.
    :param success_at_any_step: Whether a flag raised on any step counts, rather than only on the last.
    :param vec_normalize: The ``VecNormalize`` that a reloaded model was trained with, or its file.
        By default the model's own, else the env's.
    :param render: Whether to render the env after each step.
    :param warn: Whether to warn when no episode has a success flag, or the normalisation seems to be missing.
    """
    if not hasattr(model, "predict"):
        raise TypeError(f"model must have a predict method, but is {model!r}. Load a file first: PPO.load(path).")
    check_count("n_episodes", n_episodes)
    if seed is not None:
        check_count("seed", seed, least=0)
    rule = SuccessRule(success, success_at_any_step)
    vec_env = as_vec_env(env)
    statistics = resolve_vec_normalize(model, vec_normalize, vec_env)
    if warn and statistics is None and shows_normalization(model):
        warnings.warn(
            "This model seems to have been trained with VecNormalize, but its statistics are not here. If they "
            "normalised observations, the results will be wrong: pass vec_normalize='path/to/vecnormalize.pkl'.",
            stacklevel=2,
        )
    episodes = play(model, vec_env, n_episodes, rule, statistics, deterministic=deterministic, seed=seed, render=render)
    stats = EpisodeStats(episodes)
    if warn and stats.success_rate is None:
        warnings.warn(rule.missing_flag_message(episodes), stacklevel=2)
    return stats


def play(
    model: PolicyPredictor,
    env: VecEnv,
    n_episodes: int,
    rule: SuccessRule,
    statistics: VecNormalize | None,
    *,
    deterministic: bool,
    seed: int | None = None,
    entropy: Sequence[int] | None = None,
    render: bool = False,
    on_step: StepHook | None = None,
) -> list[Episode]:
    """
    The loop behind :func:`evaluate` and the callback.

    :param entropy: Seeds the sampling of actions, but not the env, when there is no ``seed``.
    :param on_step: Sees each step, and of the episodes that end, only those that count.
    """
    check_observations(model, env)
    check_statistics_fit(statistics, env)
    layer = unwrap_vec_normalize(env)
    accumulator = EpisodeAccumulator(env, success=rule.success, success_at_any_step=rule.any_step, window=0)
    # Each env owes a fixed share. Taking the first episodes to end would favour short ones.
    owed = [len(range(index, n_episodes, env.num_envs)) for index in range(env.num_envs)]
    episodes: list[Episode] = []

    with private_randomness(model, entropy if seed is None else seed), frozen_normalization(statistics, env) as prepare:
        if seed is not None:
            env.seed(int(seed))
        observations = env.reset()
        state, dones, checked = None, np.ones(env.num_envs, dtype=bool), False
        while len(episodes) < n_episodes:
            actions, state = model.predict(
                prepare(observations), state=state, episode_start=dones, deterministic=deterministic
            )
            if not checked:
                check_actions(model, env, actions)
                checked = True
            if on_step is not None:
                # Copies, since an env may reuse its array of observations, or clip an action in place.
                seen, taken = deepcopy((observations if layer is None else layer.old_obs, actions))
            observations, rewards, dones, infos = env.step(actions)
            ended = {
                index: episode for index, episode in accumulator.step(rewards, dones, infos).items() if owed[index]
            }
            for index, episode in ended.items():
                owed[index] -= 1
                episodes.append(episode)
            if on_step is not None:
                on_step(seen, taken, rewards, ended)
            if render:
                env.render()
    return episodes
