"""One minibatch of PPO, by autograd. This is the reference that the engine must match."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hybrid.buffers.rollout import HybridRolloutBuffer
from sb3_hybrid.distributions import losses
from sb3_hybrid.policies.on_policy import HybridPolicy


@dataclass(frozen=True)
class Settings:
    """
    The hyperparameters of one call to ``train``, with schedules evaluated.

    The loss sees advantages and values in standard units: less ``value_shift``, and divided by ``value_scale``.
    """

    clip_range: float
    clip_range_vf: float | None
    ent_coef_discrete: float
    ent_coef_continuous: float
    vf_coef: float
    max_grad_norm: float
    normalize_advantage: bool
    separate_clipping: bool
    bounds_coef: float = 0.0
    value_shift: float = 0.0
    value_scale: float = 1.0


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

    def begin(self, buffer: HybridRolloutBuffer, settings: Settings) -> None:
        """Take up a full buffer, and the settings of this call of ``train``."""
        self.buffer, self.settings = buffer, settings

    def evaluate(self, rows: np.ndarray) -> list[float]:
        """Compute the loss on these rows of the buffer, and return the fields of a :class:`Report`."""
        settings, batch = self.settings, self.buffer.get_parts(rows)
        values, log_prob, entropy = self.policy.evaluate_parts(batch.observations, batch.actions)
        in_env_units = th.stack([values.flatten(), batch.old_values, batch.returns])
        values, old_values, returns = (in_env_units - settings.value_shift) / settings.value_scale

        advantages = batch.advantages / settings.value_scale
        if settings.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        log_ratio = th.stack(log_prob) - th.stack(batch.old_log_prob)
        if settings.separate_clipping:  # H-PPO: Fan et al., https://arxiv.org/abs/1903.01344
            discrete, continuous = (losses.clipped_surrogate(x, advantages, settings.clip_range) for x in log_ratio)
            policy_loss = discrete + continuous
        else:
            policy_loss = losses.clipped_surrogate(log_ratio.sum(0), advantages, settings.clip_range)
        value_loss = losses.value_loss(values, old_values, returns, settings.clip_range_vf)
        bonus = settings.ent_coef_discrete * entropy.discrete + settings.ent_coef_continuous * entropy.continuous
        self._loss = policy_loss + settings.vf_coef * value_loss - bonus.mean()
        if settings.bounds_coef:
            overreach = self.policy.get_distribution(batch.observations).overreach(batch.actions)
            self._loss = self._loss + settings.bounds_coef * overreach.mean()

        with th.no_grad():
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
