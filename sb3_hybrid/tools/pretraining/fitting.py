"""Fitting a policy to a teacher's actions, and its critic to the rewards that followed."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import obs_as_tensor

from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.distributions.tensor_layout import MASKED
from sb3_hybrid.policies.candidates import Candidates
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.off_policy import PDQNPolicy
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.tools.pretraining.lessons import Step

BATCH_SIZE, LEARNING_RATE = 256, 5e-3
# Every legal option keeps a little probability, and every parameter this spread, so that learning can go on
SMOOTHING, LEAST_STD, MOST_STD = 0.003, 0.05, 0.3
# Errors in a parameter count in proportion from here on, so that the rule's jumps do not blur its slopes
SHARP_ERROR, PARAMETER_WEIGHT = 0.02, 3.0


def fit_actor(policy: Any, steps: Step, n_updates: int) -> None:
    """Clone the teacher's active choices and parameters."""
    on_policy = isinstance(policy, HybridPolicy)

    def errors(rows: np.ndarray) -> tuple[th.Tensor, th.Tensor, Candidates]:
        obs, choices, targets = _tensors(policy, rows, steps.observation, steps.choices, steps.parameters)
        scores, per_head, log_std = policy.outputs(obs)
        taught, log_probs = Candidates.of(scores.layout, choices[:, None]), scores.log_probs(choices)
        legal = log_probs > MASKED / 2
        loss = -taught.total(log_probs).mean() - SMOOTHING * (log_probs * legal).sum() / legal.sum()
        if log_std is not None and not on_policy:
            loss = loss + (log_std - np.log(2 * LEAST_STD)).square().mean()
        values = taught.columns(per_head)[:, 0]
        # A value past the end that the teacher is at will be clipped to it
        error = th.where((targets.abs() >= 1) & (values * targets > 1), 0.0, values - targets)
        return loss, error * taught.head_active[:, 0], taught

    def loss_of(rows: np.ndarray) -> th.Tensor:
        loss, error, _ = errors(rows)
        return loss + PARAMETER_WEIGHT * (error.square() + SHARP_ERROR**2).sqrt().sum(1).mean()

    _minimise(loss_of, (policy if on_policy else policy.actor).parameters(), steps, n_updates)
    if on_policy:  # set log_std to the error that remains
        with th.no_grad():
            _, error, taught = errors(np.random.randint(len(steps.reward), size=16 * BATCH_SIZE))
            heads, active = (
                th.as_tensor(policy.head_stds, device=policy.device)[taught.head.flatten()],
                taught.head_active.flatten(),
            )
            squares, counts = (
                th.zeros_like(policy.log_std).index_add(0, heads, x) for x in (error.flatten() ** 2, active)
            )
            spread = th.where(counts > 0, (squares / counts).sqrt(), MOST_STD)
            policy.log_std.copy_(spread.clamp(LEAST_STD, MOST_STD).log())
    else:
        for target, network in policy.targets():
            target.load_state_dict(network.state_dict())


def fit_values(model: Any, steps: Step, n_updates: int, n_rounds: int = 3) -> None:
    """Fit an on-policy critic to the discounted returns. Each round improves the values at which cut episodes end."""
    policy, ((head, _), *heads_of_rows) = model.policy, model.policy.value_heads()
    weights = [*policy.value_net.parameters(), *policy.mlp_extractor.value_net.parameters()]
    if heads_of_rows:  # the teacher's steps have no rewards by row, so learn() fits this critic
        return
    for _ in range(n_rounds):
        ends, returns, carried = np.flatnonzero(steps.last & ~steps.terminated), steps.reward.astype(np.float64), 0.0
        with th.no_grad():
            for rows in np.array_split(ends, 1 + len(ends) // BATCH_SIZE) if len(ends) else ():
                values = policy.predict_values(*_tensors(policy, rows, steps.next_observation))
                returns[rows] += model.gamma * values.cpu().numpy().ravel()
        for t in reversed(range(len(returns))):
            returns[t] = carried = returns[t] + model.gamma * carried * (not steps.last[t])
        if isinstance(head, ValueHead):
            head.rescale(returns, 1.0)
        spread = returns.std() or 1.0

        def loss_of(rows: np.ndarray, returns: np.ndarray = returns, spread: float = spread) -> th.Tensor:
            obs, targets = _tensors(policy, rows, steps.observation, returns.astype(np.float32))
            return ((policy.value(obs) - targets) / spread).square().mean()

        _minimise(loss_of, weights, steps, n_updates // n_rounds)


def fit_critics(model: Any, steps: Step, n_updates: int) -> None:
    """Put the steps in an off-policy model's replay buffer, and make its own updates with the actor held still."""
    buffer, layer = model.replay_buffer, model.get_vec_normalize_env()
    # Each env's column gets a run of consecutive steps, which n-step returns rely on
    table = np.resize(np.arange(len(steps.reward)), (model.n_envs, -(-len(steps.reward) // model.n_envs))).T
    last = steps.last[table]
    last[-1] = True
    for rows, dones in zip(table, last, strict=True):
        before, after, rewards = take_row((steps.observation, steps.next_observation, steps.reward), rows)
        if layer is not None:
            before, after, rewards = (
                layer.unnormalize_obs(before),
                layer.unnormalize_obs(after),
                layer.unnormalize_reward(rewards),
            )
        cut = dones & ~steps.terminated[rows]
        infos = [info | {"TimeLimit.truncated": flag} for info, flag in zip(steps.info[rows], cut, strict=True)]
        buffer.add(before, after, steps.played[rows], rewards, dones, infos)
    model._reward_scale.update(steps.reward[table], last, model.gamma)

    model._current_progress_remaining = 1.0  # the actor's rate is 0 here, so only the critics learn
    if not hasattr(model, "_logger"):
        model._logger = Logger(None, [])
    model.train(n_updates, model.batch_size)
    if isinstance(model.policy, PDQNPolicy):
        _rank_teachers_choice_first(model, steps, n_updates)


def _rank_teachers_choice_first(model: Any, steps: Step, n_updates: int) -> None:
    """PDQN plays its critic's best option, so the critic gets a margin loss (Hester et al., arXiv 1704.03732)."""
    policy = model.policy
    every, margin = policy.source.every(policy.device), 0.05 * model._replay(BATCH_SIZE).rewards.abs().max()

    def loss_of(rows: np.ndarray) -> th.Tensor:
        obs, choices = _tensors(policy, rows, steps.observation, steps.choices)
        per_head = policy.actor_outputs(obs, policy.actor)[0].detach().clamp(-1, 1)
        values = policy.critic(policy.critic_features(obs, policy.critic), every, every.columns(per_head)).mean(0)
        taught = ((every.choices == choices[:, None]) | (every.option_active == 0)).all(2)
        lead = policy.rule_out(values, obs).masked_fill(taught, MASKED).amax(1) - (values * taught).sum(1)
        return (lead + margin).relu().mean() * margin * 20 + model._critic_loss(model._replay(BATCH_SIZE))

    _minimise(loss_of, policy.critic.parameters(), steps, n_updates)
    policy.critic_target.load_state_dict(policy.critic.state_dict())


def _tensors(policy: Any, rows: np.ndarray, *arrays: Any) -> list[Any]:
    return [obs_as_tensor(take_row(array, rows), policy.device) for array in arrays]  # type: ignore[arg-type]


def _minimise(loss_of: Callable[[np.ndarray], th.Tensor], weights: Iterable[th.Tensor], steps: Step, n: int) -> None:
    trained = [weight for weight in weights if weight.requires_grad]
    optimizer = th.optim.Adam(trained, LEARNING_RATE, betas=(0.9, 0.99))
    schedule = th.optim.lr_scheduler.LambdaLR(optimizer, lambda done: min((done + 1) / 20, 1 - done / n))
    for _ in range(n):
        loss_of(np.random.randint(len(steps.reward), size=BATCH_SIZE)).backward(inputs=trained)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
