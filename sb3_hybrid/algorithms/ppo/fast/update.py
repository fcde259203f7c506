"""One minibatch of PPO, as in ``ppo/update.py``, with each derivative written out."""

import math

import numpy as np

from sb3_hybrid.algorithms.ppo.fast.distribution import FastDistribution, sum_rows
from sb3_hybrid.algorithms.ppo.fast.network import FlatAdam, FlatPolicy, constant
from sb3_hybrid.algorithms.ppo.update import Report, Settings
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer
from sb3_hybrid.policies.on_policy import HybridPolicy


class FastUpdate:
    """The twin of :class:`~sb3_hybrid.algorithms.ppo.update.AutogradUpdate`."""

    def __init__(self, policy: HybridPolicy, buffer: HybridRolloutBuffer, settings: Settings):
        self.settings = settings
        self._lowest, self._highest = constant(1 - settings.clip_range), constant(1 + settings.clip_range)
        self.network = FlatPolicy(policy)
        self.adam = FlatAdam(self.network)
        self.distribution = FastDistribution(self.network, buffer)
        old = buffer.discrete_log_probs, buffer.continuous_log_probs, buffer.advantages, buffer.returns, buffer.values
        self._old = np.array(old, np.float32).reshape(len(old), -1)

    def evaluate(self, rows: np.ndarray) -> Report:
        settings, size = self.settings, len(rows)
        old = self._old.take(rows, 1)
        values, log_prob, entropy = self.distribution.forward(rows)

        advantages, spread = old[2], 1.0
        if settings.normalize_advantage and size > 1:
            advantages -= np.add.reduce(advantages) / size
            spread = math.sqrt(advantages.dot(advantages) / (size - 1)) + 1e-8
        advantages = advantages[None] * (-1 / size / spread)

        # The loss is the sum of max(r·A, clip(r)·A) with A so scaled. Where the first wins, d / d log r is r·A.
        log_ratio = log_prob - old[:2]
        ratio = np.exp(log_ratio if settings.separate_clipping else sum_rows(log_ratio)[None])
        unclipped = ratio * advantages
        clipped = np.minimum(np.maximum(ratio, self._lowest), self._highest) * advantages
        policy_loss = np.add.reduce(np.maximum(unclipped, clipped), None)
        d_log_prob = unclipped * (unclipped >= clipped)

        if settings.clip_range_vf is None:
            errors = values - old[3]
            d_values = errors * (2 * settings.vf_coef / size)
        else:
            change = values - old[4]
            kept = change.clip(-settings.clip_range_vf, settings.clip_range_vf)
            errors = old[4] + kept - old[3]
            d_values = errors * (2 * settings.vf_coef / size) * (kept == change)

        d_entropy = (-settings.ent_coef_discrete / size, -settings.ent_coef_continuous / size)
        self._derivatives = d_values, d_log_prob, d_entropy
        return Report(policy_loss, errors.dot(errors) / size, log_ratio, entropy)

    def step(self) -> None:
        self.distribution.backward(*self._derivatives)
        self.adam.step(self.settings.max_grad_norm)

    def finish(self) -> None:
        self.adam.write_back()
