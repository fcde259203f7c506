"""One minibatch of PPO, by autograd. This is the reference that the fast path must match."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hybrid import losses
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer
from sb3_hybrid.policies.on_policy import HybridPolicy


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
    separate_clipping: bool


class Report(NamedTuple):
    """What one minibatch showed. The arrays are ``(2, batch)``: the discrete part, then the continuous one."""

    policy_loss: float
    value_loss: float
    log_ratio: np.ndarray
    entropy: np.ndarray


class AutogradUpdate:
    """Call :meth:`evaluate` and then :meth:`step` for each minibatch, and :meth:`finish` after the last."""

    def __init__(self, policy: HybridPolicy, buffer: HybridRolloutBuffer, settings: Settings):
        self.policy, self.buffer, self.settings = policy, buffer, settings

    def evaluate(self, rows: np.ndarray) -> Report:
        """Compute the loss on these rows of the buffer."""
        settings, batch = self.settings, self.buffer.get_parts(rows)
        values, log_prob, entropy = self.policy.evaluate_parts(batch.observations, batch.actions)

        advantages = batch.advantages
        if settings.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        log_ratio = th.stack(log_prob) - th.stack(batch.old_log_prob)
        if settings.separate_clipping:  # H-PPO: Fan et al., https://arxiv.org/abs/1903.01344
            discrete, continuous = (losses.clipped_surrogate(x, advantages, settings.clip_range) for x in log_ratio)
            policy_loss = discrete + continuous
        else:
            policy_loss = losses.clipped_surrogate(log_ratio.sum(0), advantages, settings.clip_range)
        value_loss = losses.value_loss(values.flatten(), batch.old_values, batch.returns, settings.clip_range_vf)
        bonus = settings.ent_coef_discrete * entropy.discrete + settings.ent_coef_continuous * entropy.continuous

        self._loss = policy_loss + settings.vf_coef * value_loss - bonus.mean()
        log_ratios, entropies = (array.detach().cpu().numpy() for array in (log_ratio, th.stack(entropy)))
        return Report(policy_loss.item(), value_loss.item(), log_ratios, entropies)

    def step(self) -> None:
        """Descend the last loss."""
        self.policy.optimizer.zero_grad()
        self._loss.backward()
        th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.settings.max_grad_norm)
        self.policy.optimizer.step()

    def finish(self) -> None:
        """Nothing is left to write back: each step changed the policy itself."""
