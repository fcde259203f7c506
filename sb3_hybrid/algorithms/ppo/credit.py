"""Who gets the credit for a rollout's rewards: the advantage of each part of an action, and the critic's targets."""

from typing import Any, NamedTuple

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.policies.entity_parts import rewarded_rows
from sb3_hybrid.policies.normalizer import ValueHead


class Streams(NamedTuple):
    """
    ``(n_steps, n_envs, n_streams)`` each, in the env's units.

    The first stream is the reward that belongs to all. The others are those of rows that have their own.
    """

    advantages: np.ndarray
    values: np.ndarray
    returns: np.ndarray

    @classmethod
    def of(cls, buffer: HybridRolloutBuffer) -> "Streams":
        return cls(buffer.advantages[..., None], buffer.values[..., None], buffer.returns[..., None])


class Factors(NamedTuple):
    """The parts of an action whose probability ratios are limited apart: each row's, and that of all."""

    of_choice: np.ndarray
    of_head: np.ndarray
    advantage: np.ndarray

    @classmethod
    def of(cls, layout: Layout, separate: bool) -> "Factors":
        """:param separate: Split each into its choices and its parameters."""
        entities = layout.entities
        of_choice, of_slot = entities.choice_row + 1, np.zeros(layout.n_slots + 1, np.int64)
        of_slot[layout.parameter_slot] = entities.parameter_row + 1
        for bits in layout.sets:  # the bits of a set are not independent, so they form one factor
            if len(set(of_choice[bits.columns])) > 1:
                of_choice[bits.columns] = 0
        advantage, rows = np.zeros(entities.n_rows + 1, np.int64), rewarded_rows(layout)
        advantage[rows + 1] = np.arange(len(rows)) + 1
        of_head = of_slot[layout.routing.head_slot] + len(advantage) * separate
        return cls(of_choice, of_head, np.tile(advantage, 1 + separate))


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
        cls, policy: Any, buffer: HybridRolloutBuffer, streams: Streams, separate: bool, altruism: float
    ) -> "Credit":
        """:param altruism: The weight that a row gives to the other rows' own rewards."""
        advantages, values, returns = map(merge_steps, streams)
        shift, scale, weights = (
            np.zeros(values.shape[1]),
            np.ones(values.shape[1]),
            np.ones(values.shape[1], np.float32),
        )
        for head, own in policy.value_heads():
            if isinstance(head, ValueHead):
                shift[own], scale[own] = head.shift.item(), head.scale.item()
            weights[own] = (scale[own] > 0) / len(own)  # a stream with no reward so far has no scale
        unit, scale = np.linalg.norm(scale) or 1.0, np.where(scale > 0, scale, 1)

        total, own = advantages.sum(1, keepdims=True), advantages[:, 1:]
        advantages = np.hstack([total, altruism * total + (1 - altruism) * (advantages[:, :1] + own)]) / unit
        old_log_probs = None
        if not policy.spaces.layout.entities:
            old_log_probs = np.column_stack([buffer.discrete_log_probs.ravel(), buffer.continuous_log_probs.ravel()])
            old_log_probs = old_log_probs if separate else old_log_probs.sum(1, keepdims=True)
        standard = (
            np.ascontiguousarray(each, np.float32)
            for each in (advantages, (returns - shift) / scale, (values - shift) / scale)
        )
        advantages, returns, values = standard
        return cls(
            advantages,
            returns,
            values,
            shift,
            scale,
            weights,
            Factors.of(policy.spaces.layout, separate),
            old_log_probs,
        )
