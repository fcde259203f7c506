"""How PPO splits an action's probability."""

from typing import NamedTuple

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.policies.entity_parts import rewarded_rows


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
