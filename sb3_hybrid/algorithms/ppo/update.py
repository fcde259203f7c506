"""One minibatch of PPO, by autograd. This is the reference that the engine must match."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_hybrid.algorithms.ppo.credit import Credit
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, HybridRolloutSamples
from sb3_hybrid.distributions import losses
from sb3_hybrid.distributions.hybrid import Parts
from sb3_hybrid.policies.on_policy import HybridPolicy

CHUNK = 256


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of one call to ``train``, with schedules evaluated."""

    clip_range: float
    clip_range_vf: float | None
    ent_coef_discrete: float
    ent_coef_continuous: float
    vf_coef: float
    max_grad_norm: float
    normalize_advantage: bool
    bounds_coef: float
    kl_coef: float | None


class Report(NamedTuple):
    """The means over one minibatch."""

    policy_gradient_loss: float
    value_loss: float
    entropy_discrete: float
    entropy_continuous: float
    approx_kl_discrete: float
    approx_kl_continuous: float
    approx_kl: float
    clip_fraction_discrete: float
    clip_fraction_continuous: float
    clip_fraction: float


class AutogradUpdate:
    """Call :meth:`begin` for each rollout, and then :meth:`evaluate` and :meth:`step` for each minibatch."""

    def __init__(self, policy: HybridPolicy):
        self.policy = policy

    def threads(self) -> AbstractContextManager[Any]:
        """The context in which to update."""
        return nullcontext()

    def begin(self, buffer: HybridRolloutBuffer, settings: Settings, credit: Credit) -> None:
        """Take up a full buffer, and the settings and credit of this call of ``train``."""
        self.buffer, self.settings, self.credit = buffer, settings, credit
        self._old_log_probs: Any = credit.old_log_probs
        if self._old_log_probs is None:
            size = len(credit.advantages)
            with th.no_grad():
                batches = map(buffer.get_parts, np.array_split(np.arange(size), math.ceil(size / CHUNK)))
                self._old_log_probs = th.cat([self._score(batch)[0] for batch in batches]).cpu().numpy()

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, dtype=th.float32 if array.dtype.kind == "f" else None, device=self.policy.device)

    def _score(self, batch: HybridRolloutSamples) -> tuple[th.Tensor, th.Tensor, Parts, Parts]:
        """Each factor's log-probability and each stream's value; and the log-probability and entropy in two parts."""
        of_choice, of_head, advantage = self.credit.factors
        if not self.policy.spaces.layout.entities:
            values, log_prob, entropy = self.policy.evaluate_parts(batch.observations, batch.actions)
            return th.stack(log_prob if len(advantage) == 2 else [log_prob.joint], 1), values, log_prob, entropy
        distribution = self.policy.get_distribution(batch.observations)
        selection = distribution.select(batch.actions)
        chosen, densities = distribution.log_probs_apart(selection)
        factors = chosen.new_zeros(len(chosen), len(advantage)).index_add(1, self._tensor(of_choice), chosen)
        factors = factors.scatter_add(1, self._tensor(of_head)[selection.head], densities)
        values, log_prob = self.policy.stream_values(batch.observations), Parts(chosen.sum(1), densities.sum(1))
        return factors, values, log_prob, distribution.entropy_parts(selection)

    def evaluate(self, rows: np.ndarray) -> list[float]:
        """Compute the loss on these rows of the buffer, and return the fields of a :class:`Report`."""
        settings, credit, batch = self.settings, self.credit, self.buffer.get_parts(rows)
        factors, values, log_prob, entropy = self._score(batch)

        advantages = self._tensor(credit.advantages[rows])
        if settings.normalize_advantage and advantages.numel() > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        advantages = advantages[:, self._tensor(credit.factors.advantage)]
        log_ratios = factors - self._tensor(self._old_log_probs[rows])
        if settings.kl_coef is None:
            policy_loss = losses.clipped_surrogate(log_ratios, advantages, settings.clip_range)
        else:
            policy_loss = losses.penalized_surrogate(log_ratios, advantages, settings.kl_coef)

        values = (values.view(len(rows), -1) - self._tensor(credit.shift)) / self._tensor(credit.scale)
        old_values, returns = self._tensor(credit.values[rows]), self._tensor(credit.returns[rows])
        value_loss = losses.value_loss(values, old_values, returns, settings.clip_range_vf) @ self._tensor(
            credit.weights
        )
        bonus = settings.ent_coef_discrete * entropy.discrete + settings.ent_coef_continuous * entropy.continuous
        self._loss = policy_loss + settings.vf_coef * value_loss - bonus.mean()
        if settings.bounds_coef:
            overreach = self.policy.get_distribution(batch.observations).overreach(batch.actions)
            self._loss = self._loss + settings.bounds_coef * overreach.mean()

        with th.no_grad():
            log_ratio = th.stack(log_prob) - th.stack(batch.old_log_prob)
            log_ratio = th.vstack([log_ratio, log_ratio.sum(0)])
            approx_kl = log_ratio.expm1() - log_ratio  # never negative: http://joschu.net/blog/kl-approx.html
            clipped = log_ratio.expm1().abs() > settings.clip_range
            means = th.vstack([*entropy, approx_kl, clipped]).mean(1)
        return [policy_loss.item(), value_loss.item(), *means.tolist()]

    def step(self) -> bool:
        """Descend the last loss, unless its gradient is not finite."""
        self.policy.optimizer.zero_grad()
        self._loss.backward()
        if not th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.settings.max_grad_norm).isfinite():
            return False
        self.policy.optimizer.step()
        return True
