"""Playing episodes."""

import math
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_hybrid.actions.wrappers.adapters import adapt_env
from sb3_hybrid.evaluation.episodes.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.episodes.checks import check_count, time_limit_advice
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics
from sb3_hybrid.evaluation.episodes.normalization import resolve_vec_normalize, shows_normalization
from sb3_hybrid.evaluation.episodes.players import RANDOM, ModelPlayer, Player, RandomPlayer, RulePlayer, at_size_of
from sb3_hybrid.evaluation.episodes.randomness import Seed
from sb3_hybrid.evaluation.episodes.replay_check import ReplayCheck
from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats, without_large_values
from sb3_hybrid.evaluation.episodes.success import Success, SuccessRule
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.stepping.episodes import Episodes
from sb3_hybrid.stepping.making import EnvFactory, EnvSource, Workers, as_vec_env, is_recipe, make_envs
from sb3_hybrid.stepping.seeds import episode_seeds
from sb3_hybrid.stepping.stepper import Stepper, can_reset_early, can_seed
from sb3_hybrid.utils.settings import check_ranges

MOST_ENVS = 20
ENDLESS_STEPS = 100_000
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
    env: EnvSource,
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
    n_envs: int | None = None,
    n_workers: Workers = 1,
) -> EpisodeStats:
    """
    Play episodes, and report their returns, lengths, success rate and metrics.

    The model, its normalisation statistics and the global random generators are left as they were.

    :param model: An SB3 model, or any object with SB3's ``predict``. Or a rule, which is a function
        ``(env, obs) -> native action`` that gets your own env and observation. Or ``"random"``, for legal random play.
    :param env: An env, a ``VecEnv``, an id or a callable, with the same wrappers as the training env.
        ``VecNormalize`` may be left out.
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
        missing, an observation is far outside the range met in training, the env ignores its seed, or deterministic
        play is far worse than the sampled play of training.
    :param n_envs: How many copies to make of an id or a callable. By default, one for every ten episodes, up to 20.
    :param n_workers: How many processes step them, or ``"auto"``. A rule runs beside its envs.
    """
    check_count("n_episodes", n_episodes)
    success_rule, metric_rule = SuccessRule(success, success_at_any_step), MetricRule(metrics, model)
    with envs_for(env, n_episodes, n_envs, n_workers, seed) as envs:
        player = make_player(model, envs, deterministic=deterministic, vec_normalize=vec_normalize, warn=warn)
        check = ReplayCheck() if warn and seed is not None and can_reset_early(player.env) else None
        stats = EpisodeStats(play(player, n_episodes, success_rule, metric_rule, seed=seed, render=render, check=check))
    if warn and success_rule.expects_flag and stats.success_rate is None:
        warnings.warn(success_rule.missing_flag_message(stats.episodes), stacklevel=2)
    if warn and deterministic and hasattr(own := getattr(player, "_model", None), "_compare_with_training"):
        own._compare_with_training([episode.total_reward for episode in stats.episodes])  # type: ignore[union-attr]
    return stats


@contextmanager
def envs_for(
    source: EnvSource, n_episodes: int, n_envs: int | None = None, n_workers: Workers = 1, seed: int | None = None
) -> Iterator[Any]:
    """The envs to play these episodes in. Those that are made here are closed afterwards."""
    with ExitStack() as undo:
        # A game is reset when it is adapted, and swapping np.random drops the normal number that it has in store
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        envs = make_eval_envs(source, n_episodes, n_envs, n_workers, seed)
        if is_recipe(source):
            undo.callback(envs.close)
        yield envs


def make_eval_envs(
    source: EnvSource, n_episodes: int, n_envs: int | None = None, n_workers: Workers = 1, seed: int | None = None
) -> Any:
    check_ranges({"n_workers": n_workers})
    check_count("seed", 0 if seed is None else seed, least=0)
    factory = EnvFactory.of(source, seed)
    if n_envs is None and factory is not None and factory.is_single:
        usual = min(2 * math.ceil(n_episodes / MOST_ENVS), MOST_ENVS, n_episodes)
        n_envs = factory.useful_copies(usual, for_training=False)
    return make_envs(factory or source, n_envs, n_workers)


def make_player(
    model: Any, env: gym.Env | VecEnv, *, deterministic: bool, vec_normalize: VecNormalize | PathLike | None, warn: bool
) -> Player:
    """The player for whatever :func:`evaluate` takes as a model, with that function's arguments."""
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass a model, or a rule (env, obs) -> action.")
    if isinstance(model, str) and model.lower() == RANDOM:
        return RandomPlayer(adapt_env(env))
    if not hasattr(model, "predict"):
        if callable(model):
            return RulePlayer(model, env)
        raise TypeError(
            f"model must have a predict method, or be a rule (env, obs) -> action, or 'random', but is {model!r}. "
            "Load a file first: PPO.load(path)."
        )
    model, vec_env = at_size_of(model, as_vec_env(env))
    statistics = resolve_vec_normalize(model, vec_normalize, vec_env)
    if warn and statistics is None and shows_normalization(model):
        warnings.warn(
            "This model seems to have been trained with VecNormalize, but its statistics are not here. If they "
            "normalised observations, the results will be wrong: pass vec_normalize='path/to/vecnormalize.pkl'.",
            stacklevel=3,
        )
    return ModelPlayer(model, vec_env, statistics, deterministic=deterministic, warn=warn)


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
    check: ReplayCheck | None = None,
) -> list[Episode]:
    """
    The loop behind :func:`evaluate`, the callback and traces. Episodes come in the order of their seeds.

    :param action_seed: Seeds the sampling of actions, but not the env, when there is no ``seed``.
    :param on_step: Sees each step, with observations that are not normalised.
    :param check: Takes the first steps, to play them again at the end.
    """
    if seed is not None:
        check_count("seed", seed, least=0)
    stepper, n_envs = player.stepper, player.env.num_envs

    def play_all(in_order: bool) -> list[Episode]:
        """:param in_order: Give only the first reset its seed, and later ones only their random streams."""
        episodes: dict[int, Episode] = {}
        stepper.always_passes_seeds = seed is not None
        for numbers, observations in _rounds(stepper, n_episodes, seed):
            accumulator = EpisodeAccumulator.following(player.env, success, metrics)
            # Each env owes a fixed share. Taking the first episodes to end would favour short ones.
            owed = [list(reversed(numbers[index::n_envs])) for index in range(n_envs)]
            dones, n_steps = np.ones(n_envs, dtype=bool), 0
            infos: list[dict[str, Any]] = [{}] * n_envs
            while len(episodes) < numbers.stop:
                if in_order or (n_envs == 1 and len(owed[0]) == 1 and stepper.can_apply):  # see _rewinds
                    stepper.always_passes_seeds = False
                actions = player.act(observations, dones, infos)
                if on_step is not None:
                    # Copies, since an env may reuse its array of observations, or clip an action in place.
                    seen, taken = deepcopy((observations if normalizer is None else normalizer.old_obs, actions))
                if check is not None and check.is_recording:
                    observations, rewards, dones, infos = check.step(stepper, observations, actions)
                else:
                    observations, rewards, dones, infos = stepper.step(actions)
                if ended := accumulator.step(rewards, dones, infos):
                    ended = {index: episode for index, episode in ended.items() if owed[index]}
                    for index, episode in ended.items():
                        episodes[owed[index].pop()] = without_large_values(episode)
                if (n_steps := 0 if ended else n_steps + 1) == ENDLESS_STEPS:
                    warnings.warn(
                        f"No episode has ended in {n_steps:,} steps, and the evaluation waits until one does. "
                        f"{time_limit_advice(player.env)}",
                        stacklevel=4,
                    )
                if on_step is not None:
                    on_step(Step(seen, taken, rewards, infos, ended))
                if render:
                    player.env.render()
        return [episodes[number] for number in range(n_episodes)]

    normalizer, in_order = unwrap_vec_normalize(player.env), bool(getattr(stepper.base, "rewinds", None))
    with player.playing(action_seed if seed is None else seed):
        episodes = play_all(in_order)
    if seed is not None and n_episodes > n_envs and not in_order and _rewinds(stepper):
        with player.playing(seed):
            episodes = play_all(in_order=True)
    if check is not None:
        with player.playing(seed):
            stepper.always_passes_seeds = True
            check.replay(stepper, lambda: next(_rounds(stepper, n_episodes, seed))[1])
    metrics.check_seen()
    return episodes


def _rewinds(stepper: Stepper) -> bool:
    """
    Whether every seed sends the env back to the start of data that it otherwise goes on through.

    A lone env's last episode is followed by a reset with no seed, which shows data that moves on by steps.
    """
    base = stepper.base
    if stepper.can_apply and base.rewinds is None and can_reset_early(stepper.venv):
        base.rewinds = base.find_rewinding(after_episode=stepper.num_envs == 1)
    return stepper.can_apply and bool(base.rewinds)


def _rounds(stepper: Stepper, n_episodes: int, seed: int | None) -> Iterator[tuple[range, Any]]:
    """
    Reset all envs, and yield the numbers of the episodes to play from there, with the first observations.

    Each episode has a seed of its own, so any agent in any number of envs meets the same episodes. Of n envs, env i
    plays every n-th from the i-th on. A VecEnv that can be seeded only all at once plays one episode in each a round.
    """
    n_envs, seed_of = stepper.num_envs, episode_seeds(seed)
    firsts = [0]
    if can_seed(stepper.venv):
        stepper.episodes = Episodes(n_envs, lambda index, number: seed_of(index + number * n_envs))
    elif seed is not None:
        firsts += range(1, n_episodes, n_envs)
    for first, stop in pairwise([*firsts, n_episodes]):
        if seed is not None:
            stepper.seed(seed_of(first))
        yield range(first, stop), stepper.reset()
