"""Fitting a policy to a teacher's actions, and its critic to the rewards that followed."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import obs_as_tensor

from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.backends.credit import Credit
from sb3_hybrid.backends.factors import Factors
from sb3_hybrid.backends.ppo import AutogradBackend, AutogradUpdate, Backend, Settings
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, Streams, accumulate_backwards
from sb3_hybrid.distributions.losses import LARGEST_RATIO
from sb3_hybrid.distributions.tensor_layout import MASKED
from sb3_hybrid.policies.candidates import Candidates
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.off_policy import PDQNPolicy
from sb3_hybrid.policies.on_policy import SHIFT_LIMIT, HybridPolicy
from sb3_hybrid.tools.pretraining.steps import Step

BATCH_SIZE, LEARNING_RATE, BETAS = 256, 5e-3, (0.9, 0.99)
# With its gradient clipped, PPO's update takes this rate on layers of 64, and less on wider ones or smaller batches
CLIPPED_RATE, N_RATES = 2e-2, 20
# Every legal option keeps a little probability, and every parameter this spread, so that learning can go on
SMOOTHING, LEAST_STD, MOST_STD = 0.003, 0.05, 0.3
# Errors in a parameter count in proportion from here on, so that the rule's jumps do not blur its slopes
SHARP_ERROR, PARAMETER_WEIGHT = 0.02, 3.0


def clone(model: Any, steps: Step, n_updates: int) -> None:
    """Fit the teacher's active choices and parameters, and an on-policy critic too."""
    if isinstance(model.policy, HybridPolicy):
        # An optimiser of its own, so that learn() starts with the user's untouched
        own, model.policy.optimizer = model.policy.optimizer, th.optim.Adam(model.policy.parameters(), betas=BETAS)
        try:
            # Entities take smaller batches, at a lower rate
            _fit_on_policy(model, steps, n_updates * (2 if model.action_space.layout.entities else 1))
        finally:
            model.policy.optimizer = own
    else:
        _fit_actor(model.policy, steps, n_updates)


def _fit_on_policy(model: Any, steps: Step, n_updates: int) -> None:
    """Past ``LARGEST_RATIO``, PPO's penalised loss is a multiple of the log-likelihood. So the engine can clone."""
    policy, size = model.policy, len(steps.reward)
    buffer = HybridRolloutBuffer(1, model.observation_space, model.action_space, policy.device, n_envs=size)
    buffer.add_step(steps.observation, model.action_space.layout.compact(steps.taught), steps.reward, steps.last)
    settings = Settings(
        clip_range=1.0,
        clip_range_vf=None,
        ent_coef_discrete=3 * SMOOTHING,
        ent_coef_continuous=0.0,
        vf_coef=1.0,
        max_grad_norm=1.0,
        normalize_advantage=False,
        bounds_coef=0.0,
        kl_coef=0.0,
        batch_size=min(_batch_size(policy), size),
    )
    backend = _backend(model)
    credit = _credit(model, backend, buffer, steps)
    width = max(64, *(min(weight.shape) for weight in policy.parameters() if weight.ndim == 2))
    rate = CLIPPED_RATE * 64 / width * _batch_size(policy) / BATCH_SIZE
    least_log_std = math.log(LEAST_STD) + SHIFT_LIMIT * policy.state_dependent_std
    for stage in np.array_split(np.arange(n_updates), min(N_RATES, n_updates)):
        policy.optimizer.param_groups[0]["lr"] = rate * _rate_share(stage.mean(), n_updates)
        update = backend.update(buffer, credit, settings)
        for _ in stage:
            update.evaluate(np.random.randint(size, size=settings.batch_size))
            update.step()
            policy.log_std.data.clamp_(least_log_std, math.log(MOST_STD))


def _batch_size(policy: Any) -> int:
    """Each row of an entity is a sample for the weights that rows share."""
    return max(int(BATCH_SIZE / math.sqrt(policy.spaces.layout.entities.n_rows or 1)), 64)


def _backend(model: Any) -> Backend:
    if getattr(model, "update_path", None) != "fast":
        return AutogradBackend(model.policy, AutogradUpdate)
    from sb3_hybrid.fast.ppo import CompiledBackend

    return CompiledBackend(model.policy, 1)


def _credit(model: Any, backend: Backend, buffer: HybridRolloutBuffer, steps: Step) -> Credit:
    """Constant advantages, and the discounted returns. An episode that was cut short ends on the critic's value."""
    policy, returns = model.policy, steps.reward.astype(np.float64)
    if len(cut := np.flatnonzero(steps.last & ~steps.terminated)):
        returns[cut] += model.gamma * backend.values(take_row(steps.next_observation, cut)).sum(1)
    accumulate_backwards(returns, model.gamma * ~steps.last)
    (head, _), *heads_of_rows = heads = policy.value_heads()
    if isinstance(head, ValueHead) and not heads_of_rows:
        head.rescale(returns, 1.0)
    targets = np.tile(returns[None, :, None], sum(len(streams) for _, streams in heads))
    credit = Credit.of(policy, buffer, Streams(targets, targets, targets), separate=False, mixing=0.0)
    # The teacher's steps have no rewards by row, so learn() fits such a critic
    weights = credit.weights * (not heads_of_rows) / np.float32(credit.returns.var() or 1)
    routing = policy.spaces.layout.routing
    factors = Factors(np.zeros(routing.n_choices, int), np.ones(routing.n_heads, int), np.arange(2))
    # Many parameters would drown the gradient of a few choices
    balance = min(math.sqrt(max(policy.spaces.layout.tree.n_visible, 1) / routing.n_columns), 1)
    advantages = np.tile(np.array([1, balance], np.float32) / LARGEST_RATIO, (len(returns), 1))
    old = np.full_like(advantages, MASKED)
    return credit._replace(advantages=advantages, weights=weights, factors=factors, old_log_probs=old)


def _rate_share(done: float, n_updates: int) -> float:
    return min((done + 1) / 20, 1 - done / n_updates)


def _fit_actor(policy: Any, steps: Step, n_updates: int) -> None:
    taught = policy.spaces.layout.compact(steps.taught)

    def loss_of(rows: np.ndarray) -> th.Tensor:
        obs, choices, targets = _tensors(policy, rows, steps.observation, *taught)
        scores, per_head, log_std = policy.outputs(obs)
        candidates, log_probs = Candidates.of(scores.layout, choices[:, None]), scores.log_probs(choices)
        legal = log_probs > MASKED / 2
        loss = -candidates.total(log_probs).mean() - SMOOTHING * (log_probs * legal).sum() / legal.sum()
        if log_std is not None:
            loss = loss + (log_std - np.log(2 * LEAST_STD)).square().mean()
        values = candidates.columns(per_head)[:, 0]
        # A value past the end that the teacher is at will be clipped to it
        error = th.where((targets.abs() >= 1) & (values * targets > 1), 0.0, values - targets)
        error = error * candidates.head_active[:, 0]
        return loss + PARAMETER_WEIGHT * (error.square() + SHARP_ERROR**2).sqrt().sum(1).mean()

    _minimise(loss_of, policy.actor.parameters(), steps, n_updates, _batch_size(policy))
    for target, network in policy.targets():
        target.load_state_dict(network.state_dict())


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
            before, after = layer.unnormalize_obs(before), layer.unnormalize_obs(after)
            rewards = layer.unnormalize_reward(rewards)
        cut = dones & ~steps.terminated[rows]
        infos = [info | {"TimeLimit.truncated": flag} for info, flag in zip(steps.costs[rows], cut, strict=True)]
        buffer.add(before, after, steps.played[rows], rewards, steps.done[rows], infos)
    model._update_reward_scale(steps.reward[table], last)

    model._current_progress_remaining = 1.0  # the actor's rate is 0 here, so only the critics learn
    if not hasattr(model, "_logger"):
        model._logger = Logger(None, [])
    model.train(n_updates, model.batch_size)
    if isinstance(model.policy, PDQNPolicy):
        _rank_teachers_choice_first(model, steps, n_updates)


def _rank_teachers_choice_first(model: Any, steps: Step, n_updates: int) -> None:
    """PDQN plays its critic's best option, so the critic gets a margin loss (Hester et al., arXiv 1704.03732)."""
    policy = model.policy
    taught_choices = policy.spaces.layout.choices(steps.taught)
    every, margin = policy.source.every(policy.device), 0.05 * model._replay(BATCH_SIZE).rewards.abs().max()

    def loss_of(rows: np.ndarray) -> th.Tensor:
        obs, choices = _tensors(policy, rows, steps.observation, taught_choices)
        per_head = policy.actor_outputs(obs, policy.actor)[0].detach().clamp(-1, 1)
        values = policy.critic(policy.critic_features(obs, policy.critic), every, every.columns(per_head)).mean(0)
        taught = ((every.choices == choices[:, None]) | (every.option_active == 0)).all(2)
        lead = policy.rule_out(values, obs).masked_fill(taught, MASKED).amax(1) - (values * taught).sum(1)
        return (lead + margin).relu().mean() * margin * 20 + model._critic_loss(model._replay(BATCH_SIZE))

    _minimise(loss_of, policy.critic.parameters(), steps, n_updates, BATCH_SIZE)
    policy.critic_target.load_state_dict(policy.critic.state_dict())


def _tensors(policy: Any, rows: np.ndarray, *arrays: Any) -> list[Any]:
    return [obs_as_tensor(take_row(array, rows), policy.device) for array in arrays]


def _minimise(
    loss_of: Callable[[np.ndarray], th.Tensor], weights: Iterable[th.Tensor], steps: Step, n: int, batch_size: int
) -> None:
    trained = [weight for weight in weights if weight.requires_grad]
    optimizer = th.optim.Adam(trained, betas=BETAS, fused=True)
    for done in range(n):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * _rate_share(done, n)
        loss_of(np.random.randint(len(steps.reward), size=batch_size)).backward(inputs=trained)
        optimizer.step()
        optimizer.zero_grad()
