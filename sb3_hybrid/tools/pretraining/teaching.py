"""The order of pretraining: who plays, and what is fitted when."""

import warnings
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.evaluation.episodes.checks import check_count
from sb3_hybrid.policies.off_policy import ActorCriticPair, PDQNPolicy
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.tools.pretraining import fitting, scoring
from sb3_hybrid.tools.pretraining.dagger import LivePlay, Rule
from sb3_hybrid.tools.pretraining.logs import LogReader
from sb3_hybrid.tools.pretraining.steps import Step, stack

Model = TypeVar("Model", bound=BaseAlgorithm)

DEFAULT_STEPS = 20_000
N_ROUNDS = 4
# The share of an off-policy model's own steps that are random, so that its critic sees what else could be done
RANDOM_SHARE = 0.1


def pretrain(model: Model, teacher: Any, n_steps: int | None = None, *, verbose: int = 1) -> Model:
    """
    Fit a model's policy to a teacher, and its critic to the rewards, so that ``learn`` starts from there.

    A rule plays first. Then the model plays while the rule corrects it (DAgger, https://arxiv.org/abs/1011.0686).
    Only active parameters are fitted. An off-policy model keeps the steps in its replay buffer. A clone that stays far
    from its teacher gets a warning.

    :param model: One of our algorithms, or PPO, A2C or TRPO with ``"HybridPolicy"``.
    :param teacher: A function ``(env, obs) -> native action``, which gets your own env and its observation. Or a log,
        for which no env is played: a list of dicts with ``observations``, ``actions`` and ``rewards`` in the env's
        units; a table like :func:`trace`'s, or the path of its CSV file, or a list of those; what
        :func:`load_episodes` returns; or a Minari dataset.
    :param n_steps: For a function, the steps to learn from: 20,000 by default. For a log, the most to use.
    :param verbose: With 0, the teacher's and the clone's scores are not printed.
    :return: The model.
    """
    if not isinstance(model, BaseAlgorithm) or not isinstance(model.policy, HybridPolicy | ActorCriticPair):
        raise TypeError(
            f'pretrain takes one of sb3_hybrid\'s algorithms, or PPO, A2C or TRPO with "HybridPolicy", not {model!r}.'
        )
    if n_steps is not None:
        check_count("n_steps", n_steps)
    if callable(teacher):
        score = _learn_from_rule(model, teacher, n_steps or DEFAULT_STEPS)
    else:
        score = _learn_from_log(model, teacher, n_steps)
    if score is not None and verbose:
        print(score.text)
    if score is not None and score.is_poor:
        warnings.warn(f"The clone is far from its teacher. {score.text} {scoring.ADVICE}", stacklevel=2)
    return model


def _learn_from_rule(model: Any, rule: Rule, n_steps: int) -> scoring.Score | None:
    if model.env is None:
        raise ValueError("A rule needs an env to play in. Call model.set_env(env) first.")
    policy, rows = model.policy, []

    def own_actions(observations: Any, taught: np.ndarray) -> np.ndarray:
        if isinstance(policy, PDQNPolicy):  # it cannot choose until its critic is fitted
            flat = taught
        elif isinstance(model, HybridAlgorithm):
            flat = model._predict_flat(observations, False)
        else:
            flat = policy.predict(observations)[0]
        if isinstance(policy, ActorCriticPair) and (at_random := np.random.random(len(flat)) < RANDOM_SHARE).any():
            random = policy.random_actions(policy.obs_to_tensor(observations)[0])
            expanded = policy.spaces.tensors(policy.device).expand(random).detach().cpu().numpy()
            return np.where(at_random[:, None], expanded, flat)
        return flat

    with closing(LivePlay(model, rule)) as live:
        for turn in range(N_ROUNDS):
            new = live.play(-(-n_steps // N_ROUNDS), own_actions if turn else lambda _, taught: taught)
            rows += new
            _update_statistics(model, stack(new))
            steps = stack(rows)
            fitting.clone(model, steps, _n_updates(n_steps) // (1 if turn == N_ROUNDS - 1 else 4))
        _finish(model, steps)
        if live.n_episodes:
            # Scoring takes a tenth as many steps again, or up to half for a few long episodes
            n_episodes = int(max(min(live.n_episodes / 20, 200), min(live.n_episodes / 4, 5), 1))
            return scoring.in_play(model, rule, live.envs(n_episodes), n_episodes, live.n_steps / live.n_episodes)
    warnings.warn(
        f"No episode ended in pretrain's {live.n_steps:,} steps, so the model has seen only how episodes start. "
        "Unless they never end, raise n_steps.",
        stacklevel=3,
    )
    return None


def _learn_from_log(model: Any, log: Any, n_steps: int | None) -> scoring.Score | None:
    if not (rows := list(islice(LogReader(model).steps(log), n_steps))):
        raise ValueError("The teacher has no steps to learn from. Record some episodes first.")
    steps = stack([*rows[:-1], rows[-1]._replace(last=True)])
    if (layer := model.get_vec_normalize_env()) is not None:
        if layer.norm_obs and layer.training:
            _fit_vec_normalize(layer, steps.observation)
        before, after = map(layer.normalize_obs, (steps.observation, steps.next_observation))
        steps = steps._replace(observation=before, next_observation=after, reward=layer.normalize_reward(steps.reward))
    _update_statistics(model, steps)

    n_updates, n_held_out, score = _n_updates(len(rows)), min(len(rows) // 10, 2000), None
    if n_held_out >= 10 and not isinstance(model.policy, PDQNPolicy):
        n_kept = len(rows) - n_held_out
        first = Step._make(take_row(tuple(steps), slice(n_kept)))
        fitting.clone(model, first._replace(last=np.append(first.last[:-1], True)), n_updates // 2)
        score = scoring.on_steps(model.policy, steps, np.arange(n_kept, len(rows)))
    fitting.clone(model, steps, n_updates)
    _finish(model, steps)
    return score


def _fit_vec_normalize(layer: VecNormalize, observations: Any) -> None:
    """Otherwise ``learn`` would be the first to fit it, and so rescale the clone's inputs."""
    if isinstance(layer.obs_rms, dict):
        for key, statistics in layer.obs_rms.items():
            statistics.update(observations[key])
    else:
        layer.obs_rms.update(observations)


def _update_statistics(model: BaseAlgorithm, steps: Step) -> None:
    if isinstance(model, HybridAlgorithm):
        model._update_statistics(steps.observation)


def _finish(model: Any, steps: Step) -> None:
    if isinstance(model, HybridAlgorithm):
        model._start_from_teacher()
    if isinstance(model.policy, HybridPolicy):
        return
    if missing := [key for key in model.cost_limits or () if not any(key in costs for costs in steps.costs)]:
        warnings.warn(
            f"The teacher's steps do not say what they cost in {missing[0]!r}, so the replay buffer does not keep "
            "them. Give that in a log's infos.",
            stacklevel=4,
        )
    else:
        fitting.fit_critics(model, steps, _n_updates(len(steps.reward)))


def _n_updates(n_steps: int) -> int:
    return int(np.clip(n_steps // 8, 500, 10_000))
