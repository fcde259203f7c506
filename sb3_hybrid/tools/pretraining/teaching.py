"""The order of pretraining: who plays, and what is fitted when."""

import warnings
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.evaluation.episodes.checks import check_count
from sb3_hybrid.policies.off_policy import ActorCriticPair, PDQNPolicy
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.tools.pretraining import fitting, lessons

Model = TypeVar("Model", bound=BaseAlgorithm)

DEFAULT_STEPS = 20_000
N_ROUNDS = 4
# The share of an off-policy model's own steps that are random, so that its critic sees what else could be done
RANDOM_SHARE = 0.1


def pretrain(model: Model, teacher: Any, n_steps: int | None = None) -> Model:
    """
    Fit a model's policy to a teacher, and its critic to the rewards, so that ``learn`` starts from there.

    A rule plays first. Then the model plays while the rule corrects it (DAgger, https://arxiv.org/abs/1011.0686).
    Only active parameters are fitted. Afterwards our algorithms explore gently, and raise the actor's learning rate
    slowly.

    :param model: One of our algorithms, or PPO, A2C or TRPO with ``"HybridPolicy"``.
    :param teacher: A function ``(env, obs) -> native action``, which gets your own env and its observation. Or what
        :func:`load_episodes` returns, or a Minari dataset; the env is not played for those.
    :param n_steps: For a function, the steps to play: 20,000 by default. Otherwise, the most recorded steps to use.
    :return: The model.
    """
    policy = getattr(model, "policy", None)
    if not isinstance(model, BaseAlgorithm) or not isinstance(policy, HybridPolicy | ActorCriticPair):
        raise TypeError(
            f'pretrain takes one of sb3_hybrid\'s algorithms, or PPO, A2C or TRPO with "HybridPolicy", not {model!r}.'
        )
    if n_steps is not None:
        check_count("n_steps", n_steps)
    if callable(teacher):
        steps = _learn_from_rule(model, teacher, n_steps or DEFAULT_STEPS)
    else:
        if not (rows := list(islice(lessons.recorded(model, teacher), n_steps))):
            raise ValueError("The teacher has no steps to learn from. Record some episodes first.")
        steps = lessons.stack([*rows[:-1], rows[-1]._replace(last=True)])
        if (layer := model.get_vec_normalize_env()) is not None:
            steps = steps._replace(reward=layer.normalize_reward(steps.reward))
        _take_in(model, steps)
        fitting.fit_actor(policy, steps, _n_updates(len(rows)))

    if isinstance(model, HybridAlgorithm):
        model._start_from_teacher()
    fit_critic = fitting.fit_values if isinstance(policy, HybridPolicy) else fitting.fit_critics
    fit_critic(model, steps, _n_updates(len(steps.reward)))
    return model


def _learn_from_rule(model: Any, rule: lessons.Rule, n_steps: int) -> lessons.Step:
    if model.env is None:
        raise ValueError("A rule needs an env to play in. Call model.set_env(env) first.")
    policy, rows = model.policy, []

    def own_actions(observations: Any, taught: np.ndarray) -> np.ndarray:
        # PDQN cannot choose until its critic is fitted
        flat = taught if isinstance(policy, PDQNPolicy) else policy.predict(observations)[0]
        if isinstance(policy, ActorCriticPair) and (at_random := np.random.random(len(flat)) < RANDOM_SHARE).any():
            random = policy.random_actions(policy.obs_to_tensor(observations)[0])
            expanded = policy.spaces.tensors(policy.device).expand(random).detach().cpu().numpy()
            return np.where(at_random[:, None], expanded, flat)
        return flat

    with closing(lessons.LivePlay(model, rule)) as live:
        for turn in range(N_ROUNDS):
            new = live.play(-(-n_steps // N_ROUNDS), own_actions if turn else lambda _, taught: taught)
            rows += new
            _take_in(model, lessons.stack(new))
            steps = lessons.stack(rows)
            fitting.fit_actor(policy, steps, _n_updates(n_steps) // (1 if turn == N_ROUNDS - 1 else 4))
    if not live.n_episodes:
        warnings.warn(
            f"No episode ended in pretrain's {live.n_steps:,} steps, so the model has seen only how episodes start. "
            "Unless they never end, raise n_steps.",
            stacklevel=3,
        )
    return steps


def _take_in(model: BaseAlgorithm, steps: lessons.Step) -> None:
    if isinstance(model, HybridAlgorithm):
        model._update_statistics(steps.observation)


def _n_updates(n_steps: int) -> int:
    return int(np.clip(n_steps // 8, 500, 10_000))
