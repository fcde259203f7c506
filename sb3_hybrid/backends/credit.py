"""Who gets the credit for a rollout's rewards: the advantage of each part of an action, and the critic's targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_hybrid.backends.factors import Factors
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, Streams, merge_steps
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.on_policy import HybridPolicy


class Credit(NamedTuple):
    """
    What an update learns from. The first three have a row for each step, and are in standard units.

    :param advantages: That of the whole reward, and then that of each row with a reward of its own.
    :param returns: The critic's target for each stream, and ``values`` is what it said.
    :param shift: What each stream's values are less, and ``scale`` what they are divided by.
    :param weights: Each stream's weight in the critic's loss.
    :param old_log_probs: Each factor's, or None for the update to work out before its first step.
    """

    advantages: np.ndarray
    returns: np.ndarray
    values: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    factors: Factors
    old_log_probs: np.ndarray | None

    @classmethod
    def of(
        cls,
        policy: HybridPolicy,
        buffer: HybridRolloutBuffer,
        streams: Streams,
        separate: bool,
        mixing: float,
        standardise: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> "Credit":
        """
        :param mixing: The weight that a row gives to the other rows' own rewards.
        :param standardise: Takes the advantages from the env's units. By default they get the scale of the returns.
        """
        advantages, values, returns = map(merge_steps, streams)
        shift, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
        weights = np.ones(values.shape[1], np.float32)
        for head, own in policy.value_heads():
            if isinstance(head, ValueHead):
                shift[own], scale[own] = head.shift.item(), head.scale.item()
            weights[own] = (scale[own] > 0) / len(own)  # a stream with no reward so far has no scale
        unit, scale = np.linalg.norm(scale) or 1.0, np.where(scale > 0, scale, 1)

        total, own = advantages.sum(1, keepdims=True), advantages[:, 1:]
        advantages = np.hstack([total, mixing * total + (1 - mixing) * (advantages[:, :1] + own)])
        advantages = advantages / unit if standardise is None else standardise(advantages)
        old_log_probs = None
        if not policy.spaces.layout.entities:
            old_log_probs = np.column_stack([buffer.discrete_log_probs.ravel(), buffer.continuous_log_probs.ravel()])
            old_log_probs = old_log_probs if separate else old_log_probs.sum(1, keepdims=True)
        advantages, returns, values = (
            np.ascontiguousarray(each, np.float32)
            for each in (advantages, (returns - shift) / scale, (values - shift) / scale)
        )
        factors = Factors.of(policy.spaces.layout, separate)
        return cls(advantages, returns, values, shift, scale, weights, factors, old_log_probs)
