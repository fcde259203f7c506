"""PPO's compiled backend: ``backends/ppo.py``, with each derivative written out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sb3_hybrid.backends.credit import Credit
from sb3_hybrid.backends.ppo import Sample, Scores, Settings, in_batches
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.distributions.losses import LARGEST_RATIO
from sb3_hybrid.fast import adam, sets
from sb3_hybrid.fast import distribution as categorical
from sb3_hybrid.fast.actor import (
    LOG_SQRT_2PI,
    MEAN_LIMIT,
    SHIFT_LIMIT,
    Critic,
    OnPolicyActor,
    compiled_network,
    squash,
    squash_slope,
)
from sb3_hybrid.fast.compiler import inline, kernel
from sb3_hybrid.fast.distribution import Categorical
from sb3_hybrid.fast.inputs import Encoding, Inputs, gather
from sb3_hybrid.fast.maths import HALF, ONE, TWO, ZERO, clip, exp
from sb3_hybrid.fast.network import Gradients, Network, memory, zeros
from sb3_hybrid.fast.routing import Actions, Tables, look_up_all
from sb3_hybrid.fast.structs import Doubles, Indices, Matrix, Struct, Vector
from sb3_hybrid.fast.structure import on_policy_networks
from sb3_hybrid.fast.threads import run_both
from sb3_hybrid.policies.on_policy import HybridPolicy

LARGEST_LOG_RATIO = np.float32(math.log(LARGEST_RATIO))
# The entries of a report, as in ``Report``. KL and CLIPPED each start three.
POLICY_LOSS, VALUE_LOSS, ENTROPY, KL, CLIPPED, REPORT_SIZE = 0, 1, 2, 4, 7, 10


class Loss(Struct):
    """What the kernels read and write. The names are those of ``Settings`` and ``Credit``."""

    distribution: Categorical
    critic: Network
    log_std: Vector
    log_std_gradient: Vector
    head_stds: Indices
    state_dependent_std: bool
    gaussians: Matrix  # of one action's parameters: mean, shift of log std, and standard score
    actions: Actions
    old_parts: Matrix  # the log-probabilities of the choices, and of the parameters
    choice_factor: Indices
    head_factor: Indices
    factor_advantage: Indices
    old_log_probs: Matrix  # of each factor
    log_probs: Matrix  # the same now, for a batch
    by_factor: Vector
    advantages: Matrix
    returns: Matrix
    values: Matrix
    weights: Vector
    report: Doubles  # sums over the batch
    advantage_moments: Doubles  # the mean and the spread to standardise it by
    clip_range: float
    clip_range_vf: float
    kl_coef: float
    ent_coef_discrete: float
    ent_coef_continuous: float
    bounds_coef: float
    vf_coef: float
    normalize_advantage: bool


class CompiledBackend:
    """The :class:`~sb3_hybrid.backends.ppo.Backend` for a policy that the engine can run, on ``n_envs`` envs."""

    def __init__(self, policy: HybridPolicy, n_envs: int):
        self._policy, self._actor, self._critic = policy, OnPolicyActor(policy, n_envs), Critic(policy)
        self._draws = draws = self._actor.draws
        self._sample = Sample(draws.flat, draws.clipped, self._actor.compact, draws.log_probs)
        self._update: CompiledUpdate | None = None

    def hold_noise(self, choice_steps: float, parameter_steps: float) -> None:
        self._draws.hold_chance, self._draws.parameter_hold_chance = 1 - 1 / choice_steps, 1 - 1 / parameter_steps
        self.renew_noise(range(self._actor.n))
        self._actor.reseed()

    def renew_noise(self, envs: Sequence[int]) -> None:
        for env in envs:
            self._draws.quantiles[env], self._draws.normals[env] = 0, 0

    def act(self, observations: Any) -> Sample:
        self._actor.act(observations, False)
        return self._sample

    def values(self, observations: Any) -> np.ndarray:
        return self._critic(observations)

    def update(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> "CompiledUpdate":
        sizes = buffer.values.size, settings.batch_size
        if self._update is None or (self._update.rollout.n, self._update.batch.n) != sizes:
            self._update = CompiledUpdate(self._policy, *sizes)
        self._update.begin(buffer, credit, settings)
        return self._update

    def scores(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> Iterator[Scores]:
        # With advantages of 1 and a KL weight of 1, the loss is minus the log-likelihood, whatever the old one was
        old = zeros(len(credit.advantages), len(credit.factors.advantage))
        credit = credit._replace(advantages=np.ones_like(credit.advantages), old_log_probs=old)
        bonuses = dict.fromkeys(("ent_coef_discrete", "ent_coef_continuous", "bounds_coef"), 0.0)
        update = self.update(buffer, credit, replace(settings, kl_coef=1.0, normalize_advantage=False, **bonuses))  # type: ignore[arg-type]
        for rows in in_batches(buffer, settings.batch_size):
            update.score(rows, only_log_probs=False)
            yield Scores(
                update.actor.outputs[: len(rows)].copy(), update.actor.output_gradients[: len(rows)] * -len(rows)
            )


class CompiledUpdate:
    """PPO's :class:`~sb3_hybrid.backends.ppo.Update`, for rollouts and batches of one size."""

    def __init__(self, policy: HybridPolicy, rollout_size: int, batch_size: int):
        self.gradients = gradients = Gradients()
        encoding, tables = Encoding(policy, policy.pi_features_extractor), Tables(policy.spaces.layout)
        self.rollout, self.batch = Inputs(encoding, rollout_size), Inputs(encoding, batch_size)
        self.actor, self.critic = (compiled_network(each, self.batch, gradients) for each in on_policy_networks(policy))
        self.loss = Loss(
            distribution=Categorical(tables, self.actor, self.batch, policy.follower_net, gradients),
            critic=self.critic,
            log_std=memory(policy.log_std),
            log_std_gradient=gradients[policy.log_std],
            head_stds=policy.head_stds,
            state_dependent_std=policy.state_dependent_std,
            gaussians=zeros(tables.n_columns, 3),
            actions=Actions(tables, rollout_size),
            report=np.zeros(REPORT_SIZE),
            advantage_moments=np.zeros(2),
        )
        self.adam = adam.Adam(policy.optimizer, gradients)
        self._work = batch_size * min(self.actor.work, self.critic.work)

    def begin(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> None:
        """Take up a full buffer, and the settings and credit of this call of ``train``."""
        loss, actions, size = self.loss, self.loss.actions, self.rollout.n
        for name in vars(settings).keys() & loss._numba_type_.fields.keys():
            setattr(loss, name, math.inf if getattr(settings, name) is None else getattr(settings, name))
        self._max_grad_norm = settings.max_grad_norm
        self.adam.read_settings()
        self.rollout.read(merge_steps(buffer.observations))
        actions.choices[:], actions.parameters[:] = merge_steps(buffer.choices), merge_steps(buffer.parameters)
        look_up_all(actions, size)
        loss.advantages, loss.returns = credit.advantages, credit.returns
        loss.values, loss.weights = credit.values, credit.weights
        loss.choice_factor, loss.head_factor, loss.factor_advantage = credit.factors
        n_factors = len(loss.factor_advantage)
        loss.log_probs, loss.by_factor = zeros(self.batch.n, n_factors), zeros(n_factors)
        loss.old_parts = np.column_stack([buffer.discrete_log_probs.ravel(), buffer.continuous_log_probs.ravel()])
        loss.old_log_probs = zeros(size, n_factors) if credit.old_log_probs is None else credit.old_log_probs
        if credit.old_log_probs is None:
            for rows in in_batches(buffer, self.batch.n):
                self.score(rows, only_log_probs=True)
                loss.old_log_probs[rows] = loss.log_probs[: len(rows)]

    def score(self, rows: np.ndarray, only_log_probs: bool) -> None:
        """Run the actor on these rows of the buffer, and fill ``log_probs`` and perhaps its ``output_gradients``."""
        gather(self.rollout, rows, self.batch)
        self.actor.run(len(rows))
        self.loss.distribution.clear_gradients()
        policy_loss(self.loss, rows, only_log_probs, 0, len(rows))

    def evaluate(self, rows: np.ndarray) -> list[float]:
        """Compute the loss on these rows of the buffer, and its gradient."""
        loss, n = self.loss, len(rows)
        gather(self.rollout, rows, self.batch)
        loss.distribution.clear_gradients()
        loss.report.fill(0)
        run_both(
            lambda: self.actor.differentiate(n, partial(policy_loss, loss, rows, False)),
            lambda: self.critic.differentiate(n, partial(value_loss, loss, rows)),
            self._work,
        )
        return [total / n for total in loss.report.tolist()]

    def step(self) -> bool:
        return adam.step(self.adam, self._max_grad_norm)


@kernel
def policy_loss(loss: Loss, rows: Indices, only_log_probs: bool, start: int, stop: int) -> None:
    """For a part of the batch, add to the report, and to the gradients by the actor's outputs and ``log_std``."""
    share, moments = ONE / np.float32(len(rows)), loss.advantage_moments
    if start == 0:
        for j in range(len(loss.log_std_gradient)):
            loss.log_std_gradient[j] = ZERO
        _measure_advantages(loss, rows)
    for i in range(start, stop):
        _score(loss, i, rows[i])
        if not only_log_probs:
            _weigh(loss, i, rows[i], moments[0], moments[1], share)
            _descend(loss, i, rows[i], share)


@inline
def _measure_advantages(loss: Loss, rows: Indices) -> None:
    centre, spread, n_advantages = 0.0, 1.0, len(rows) * loss.advantages.shape[1]
    if loss.normalize_advantage and n_advantages > 1:
        squares = 0.0
        for row in rows:
            for advantage in loss.advantages[row]:
                centre += advantage / n_advantages
        for row in rows:
            for advantage in loss.advantages[row]:
                squares += (advantage - centre) * (advantage - centre)
        spread = math.sqrt(squares / (n_advantages - 1)) + 1e-8
    loss.advantage_moments[0], loss.advantage_moments[1] = centre, spread


@inline
def _score(loss: Loss, i: int, row: int) -> None:
    """Fill the factors' ``log_probs``, the distribution and ``gaussians`` for the batch's action ``i``."""
    distribution, actions, report, gaussians = loss.distribution, loss.actions, loss.report, loss.gaussians
    tables, outputs, log_probs = actions.tables, distribution.actor.outputs, loss.log_probs[i]
    discrete, continuous = -loss.old_parts[row, 0], -loss.old_parts[row, 1]  # these become the log ratios
    for factor in range(len(log_probs)):
        log_probs[factor] = ZERO
    sets.prepare(distribution.sets, outputs[i], distribution.inputs, i, actions, row, False)
    for choice in range(tables.n_choices):
        if actions.active[row, choice]:
            categorical.normalize(distribution, i, choice, actions, row)
            log_prob = distribution.log_probs[tables.choice_first_option[choice] + actions.choices[row, choice]]
            discrete += log_prob
            log_probs[loss.choice_factor[choice]] += log_prob
            report[ENTROPY] += distribution.entropies[choice]
    for column in range(tables.n_columns):
        head = actions.heads[row, column]
        if head >= 0:
            at = tables.n_options + head
            mean = squash(outputs[i, at], MEAN_LIMIT)
            shift = squash(outputs[i, at + tables.n_heads], SHIFT_LIMIT) if loss.state_dependent_std else ZERO
            log_std = loss.log_std[loss.head_stds[head]] + shift
            score = (actions.parameters[row, column] - mean) * exp(-log_std)
            gaussians[column, 0], gaussians[column, 1], gaussians[column, 2] = mean, shift, score
            log_density = -(HALF * score * score + log_std + LOG_SQRT_2PI)
            continuous += log_density
            log_probs[loss.head_factor[head]] += log_density
            report[ENTROPY + 1] += log_std + LOG_SQRT_2PI + HALF
    for part in range(3):
        log_ratio = discrete if part == 0 else continuous if part == 1 else discrete + continuous
        ratio = exp(log_ratio)
        report[KL + part] += ratio - ONE - log_ratio
        report[CLIPPED + part] += abs(ratio - ONE) > loss.clip_range


@inline
def _weigh(loss: Loss, i: int, row: int, centre: float, spread: float, share: np.float32) -> None:
    """Fill ``by_factor``: the loss's slope by each factor's log-probability."""
    for factor in range(len(loss.by_factor)):
        weight = np.float32((centre - loss.advantages[row, loss.factor_advantage[factor]]) / spread)
        log_ratio = loss.log_probs[i, factor] - loss.old_log_probs[row, factor]
        if loss.kl_coef < math.inf:
            slope = exp(min(log_ratio, LARGEST_LOG_RATIO))
            ratio = slope * (ONE + max(log_ratio - LARGEST_LOG_RATIO, ZERO))
            loss.report[POLICY_LOSS] += loss.kl_coef * (ratio - ONE - log_ratio) + ratio * weight
            loss.by_factor[factor] = (loss.kl_coef * (slope - ONE) + slope * weight) * share
        else:
            # The loss is max(r·w, clip(r)·w) with w = -A. Where the first wins, its slope by log r is r·w.
            ratio = exp(log_ratio)
            unclipped, clipped = ratio * weight, clip(ratio, ONE - loss.clip_range, ONE + loss.clip_range) * weight
            loss.report[POLICY_LOSS] += max(unclipped, clipped)
            loss.by_factor[factor] = ZERO if unclipped < clipped else unclipped * share


@inline
def _descend(loss: Loss, i: int, row: int, share: np.float32) -> None:
    """Carry ``by_factor`` and the bonuses to the actor's outputs."""
    distribution, actions, gaussians = loss.distribution, loss.actions, loss.gaussians
    tables, output_gradients = actions.tables, distribution.actor.output_gradients
    # d log p(a) / d logit_j = [j = a] - p_j, and d H / d logit_j = -p_j·(log p_j + H)
    bonus, pull = loss.ent_coef_discrete * share, TWO * loss.bounds_coef * share
    for choice in range(tables.n_choices):
        if actions.active[row, choice]:
            first, stop = categorical.span(tables, choice)
            slopes, probs = distribution.slopes[first:stop], distribution.probs[first:stop]
            log_probs, entropy = distribution.log_probs[first:stop], distribution.entropies[choice]
            by_log_prob = loss.by_factor[loss.choice_factor[choice]]
            for j in range(len(slopes)):
                slopes[j] = probs[j] * (bonus * (log_probs[j] + entropy) - by_log_prob)
            slopes[actions.choices[row, choice]] += by_log_prob
            categorical.add_slopes(distribution, i, choice, actions, row)
    sets.backward(distribution.sets, actions, output_gradients[i])
    # With the standard score u: d log p / d mean = u / std, d log p / d log std = u² - 1, d H / d log std = 1
    for column in range(tables.n_columns):
        head = actions.heads[row, column]
        if head >= 0:
            mean, shift, score = gaussians[column, 0], gaussians[column, 1], gaussians[column, 2]
            at, log_std = tables.n_options + head, loss.log_std[loss.head_stds[head]] + shift
            by_log_prob = loss.by_factor[loss.head_factor[head]]
            by_mean = by_log_prob * score * exp(-log_std) + pull * (mean - clip(mean, -ONE, ONE))
            by_log_std = by_log_prob * (score * score - ONE) - loss.ent_coef_continuous * share
            by_log_std += pull * max(log_std, ZERO)
            output_gradients[i, at] = by_mean * squash_slope(mean, MEAN_LIMIT)
            loss.log_std_gradient[loss.head_stds[head]] += by_log_std
            if loss.state_dependent_std:
                output_gradients[i, at + tables.n_heads] = by_log_std * squash_slope(shift, SHIFT_LIMIT)


@kernel
def value_loss(loss: Loss, rows: Indices, start: int, stop: int) -> None:
    """For a part of the batch, add to the report, and fill the gradients by the critic's outputs."""
    total, share = 0.0, ONE / np.float32(len(rows))
    for i in range(start, stop):
        for stream in range(len(loss.weights)):
            change = loss.critic.outputs[i, stream] - loss.values[rows[i], stream]
            kept = clip(change, -loss.clip_range_vf, loss.clip_range_vf)
            error = loss.values[rows[i], stream] + kept - loss.returns[rows[i], stream]
            total += loss.weights[stream] * error * error
            slope = TWO * loss.vf_coef * share * loss.weights[stream] * error
            loss.critic.output_gradients[i, stream] = ZERO if abs(change) > loss.clip_range_vf else slope
    loss.report[VALUE_LOSS] += total
