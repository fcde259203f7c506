"""Playing episodes."""

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_hybrid.evaluation.episodes.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.episodes.checks import check_count
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics
from sb3_hybrid.evaluation.episodes.players import Player, make_player
from sb3_hybrid.evaluation.episodes.randomness import Seed
from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats, without_large_values
from sb3_hybrid.evaluation.episodes.success import Success, SuccessRule
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.stepping.seeds import episode_seeds
from sb3_hybrid.stepping.stepper import Stepper, can_seed

#: A model, a rule ``(env, obs) -> native action``, or ``"random"``
Agent = PolicyPredictor | Callable[[Any, Any], Any] | str


class Step(NamedTuple):
    """One step of all envs. ``observations`` are those acted on, and ``ended`` holds only episodes that count."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    infos: list[dict[str, Any]]
    ended: dict[int, Episode]


def evaluate(
    model: Agent,
    env: gym.Env | VecEnv,
    n_episodes: int = 50,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    success: Success = None,
    success_at_any_step: bool = False,
    metrics: Metrics = None,
    vec_normalize: VecNormalize | PathLike | None = None,
    render: bool = False,
    warn: bool = True,
) -> EpisodeStats:
    """
    Play episodes, and report their returns, lengths, success rate and metrics.

    The model, its normalisation statistics and the global random generators are left as they were.

    :param model: An SB3 model, or any object with SB3's ``predict``. Or a rule, which is a function
        ``(env, obs) -> native action`` that gets your own env and observation. Or ``"random"``, for legal random play.
    :param env: An env or a ``VecEnv``, with the same wrappers as the training env. ``VecNormalize`` may be left out.
    :param n_episodes: How many episodes to play.
    :param deterministic: Whether to take the policy's best action, rather than sample one.
    :param seed: Picks the episodes, which are then the same for every model and any number of envs. It also seeds
        the sampling of actions.
    :param success: What success is. None reads ``info["is_success"]``, else ``info["success"]``, on the last step,
        and an episode with neither is a failure. Otherwise another info key, the least return that counts,
        or a function of the :class:`Episode`.
    :param success_at_any_step: Whether a flag raised on any step counts, rather than only on the last.
    :param metrics: Info keys to sum over each episode, or a dict from key to ``"sum"``, ``"mean"``, ``"max"`` or
        ``"last"``. Steps without the key are skipped. The keys of a model's ``cost_limits`` are always included.
    :param vec_normalize: The ``VecNormalize`` that a reloaded model was trained with, or its file.
        By default the model's own, else the env's.
    :param render: Whether to render the env after each step.
    :param warn: Whether to warn when no episode has the success flag that you asked for, the normalisation seems to be
        missing, or an observation is far outside the range met in training.
    """
    check_count("n_episodes", n_episodes)
    success_rule, metric_rule = SuccessRule(success, success_at_any_step), MetricRule(metrics, model)
    player = make_player(model, env, deterministic=deterministic, vec_normalize=vec_normalize, warn=warn)
    stats = EpisodeStats(play(player, n_episodes, success_rule, metric_rule, seed=seed, render=render))
    if warn and success_rule.expects_flag and stats.success_rate is None:
        warnings.warn(success_rule.missing_flag_message(stats.episodes), stacklevel=2)
    return stats


def play(
    player: Player,
    n_episodes: int,
    success: SuccessRule,
    metrics: MetricRule,
    *,
    seed: int | None = None,
    action_seed: Seed = None,
    render: bool = False,
    on_step: Callable[[Step], None] | None = None,
) -> list[Episode]:
    """
    The loop behind :func:`evaluate`, the callback and traces. Episodes come in the order of their seeds.

    :param action_seed: Seeds the sampling of actions, but not the env, when there is no ``seed``.
    :param on_step: Sees each step, with observations that are not normalised.
    """
    if seed is not None:
        check_count("seed", seed, least=0)
    env, normalizer = player.env, unwrap_vec_normalize(player.env)
    episodes: dict[int, Episode] = {}
    with player.playing(action_seed if seed is None else seed):
        stepper = Stepper(env, evaluating=True)
        for numbers, observations in _rounds(stepper, n_episodes, seed):
            accumulator = EpisodeAccumulator.following(env, success, metrics)
            # Each env owes a fixed share. Taking the first episodes to end would favour short ones.
            owed = [list(reversed(numbers[index :: env.num_envs])) for index in range(env.num_envs)]
            dones = np.ones(env.num_envs, dtype=bool)
            infos: list[dict[str, Any]] = [{}] * env.num_envs
            while len(episodes) < numbers.stop:
                actions = player.act(observations, dones, infos)
                if on_step is not None:
                    # Copies, since an env may reuse its array of observations, or clip an action in place.
                    seen, taken = deepcopy((observations if normalizer is None else normalizer.old_obs, actions))
                observations, rewards, dones, infos = stepper.step(actions)
                if ended := accumulator.step(rewards, dones, infos):
                    ended = {index: episode for index, episode in ended.items() if owed[index]}
                    for index, episode in ended.items():
                        episodes[owed[index].pop()] = without_large_values(episode)
                if on_step is not None:
                    on_step(Step(seen, taken, rewards, infos, ended))
                if render:
                    env.render()
    metrics.check_seen()
    return [episodes[number] for number in range(n_episodes)]


def _rounds(stepper: Stepper, n_episodes: int, seed: int | None) -> Iterator[tuple[range, Any]]:
    """
    Reset all envs, and yield the numbers of the episodes to play from there, with the first observations.

    Each episode has a seed of its own, so any agent in any number of envs meets the same episodes. Of n envs, env i
    plays every n-th from the i-th on. A VecEnv that can be seeded only all at once plays one episode in each a round.
    """
    n_envs, seed_of = stepper.num_envs, episode_seeds(seed)
    firsts = [0]
    if can_seed(stepper.venv):
        stepper.plan(lambda index, number: seed_of(index + number * n_envs))
    elif seed is not None:
        firsts += range(1, n_episodes, n_envs)
    for first, stop in pairwise([*firsts, n_episodes]):
        if seed is not None:
            stepper.seed(seed_of(first))
        yield range(first, stop), stepper.reset()
