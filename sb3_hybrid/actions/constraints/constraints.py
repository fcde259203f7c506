"""What an env allows on one step: its masks and moving bounds, as entries of an observation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY, Masks
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY, bounds_space, has_bounds, read_bounds
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.native import read_action
from sb3_hybrid.actions.layout.sums import Limits

Entries = dict[str, np.ndarray]


class Constraints:
    """
    Reads what ``action_masks()`` and ``action_bounds()`` return, and holds actions to it. False if there is neither.

    Wrappers, ``predict`` and shared agents all go through this class.

    :param masks: The env's masks, if it has any.
    :param moving_bounds: Whether it has ``action_bounds()``.
    """

    def __init__(self, layout: Layout, masks: Masks | None = None, moving_bounds: bool = False):
        self.layout, self.masks, self.moving_bounds = layout, masks, moving_bounds
        #: The entries that these constraints add to an observation space.
        self.spaces: dict[str, spaces.Space] = {} if masks is None else dict(masks.spaces)
        if moving_bounds:
            if not layout.tree.n_parameters:
                raise ValueError("The env has action_bounds(), but its action space has no float or integer Box.")
            self.spaces[BOUNDS_KEY] = bounds_space(layout)

    @classmethod
    def carried_by(cls, observation_space: spaces.Space, layout: Layout) -> "Constraints":
        """The constraints in a model's observation space."""
        return cls(layout, Masks.carried_by(observation_space, layout), has_bounds(observation_space, layout))

    def __bool__(self) -> bool:
        return bool(self.spaces)

    def read(self, masks: Any, bounds: Any, in_layout_order: bool = False) -> Entries:
        """
        Return one env's entries. Constraints that no action can meet are refused.

        :param in_layout_order: Accept concatenated flags even if a Dict holds several choices.
        """
        entries = {} if self.masks is None else self.masks.entries(masks, in_layout_order)
        if self.masks is not None:
            self.masks.check_playable(entries[MASK_KEY][None])
        if self.moving_bounds:
            entries[BOUNDS_KEY] = read_bounds(self.layout, bounds)
            self._check_sums(entries[BOUNDS_KEY][None])
        return entries

    def read_final(self, masks: Any, bounds: Any, in_layout_order: bool = False) -> Entries:
        """Like :meth:`read`, for an episode's last observation, which often allows no action."""
        entries = {} if self.masks is None else self.masks.entries({} if masks is None else masks, in_layout_order)
        if self.moving_bounds:
            try:
                entries[BOUNDS_KEY] = read_bounds(self.layout, bounds)
            except (TypeError, ValueError):
                entries[BOUNDS_KEY] = read_bounds(self.layout, {})
        return entries

    def read_batch(self, masks: Any, bounds: Any, in_layout_order: bool = False) -> Entries:
        """Return stacked entries, from lists of what each env gave. The entries of one that is None are left out."""
        entries = {}
        if self.masks is not None and masks is not None:
            entries = self.masks.batch_entries(masks, in_layout_order)
            self.masks.check_playable(entries[MASK_KEY])
        if self.moving_bounds and bounds is not None:
            entries[BOUNDS_KEY] = np.array([read_bounds(self.layout, each) for each in bounds])
            self._check_sums(entries[BOUNDS_KEY])
        return entries

    def decode(self, flat: np.ndarray, entries: Mapping[str, Any] | None) -> tuple[np.ndarray, np.ndarray]:
        """``Layout.decode_arrays`` under a batch of entries, if there are any. A masked option is refused."""
        if not entries:
            return self.layout.decode_arrays(flat)
        choices, values = self.layout.decode_arrays(flat, entries[BOUNDS_KEY] if self.moving_bounds else None)
        self._check_legal(choices, entries)
        return choices, values

    def encode(
        self, natives: Sequence[Any], entries: Mapping[str, Any] | None, check_ranges: bool = True
    ) -> np.ndarray:
        """
        Return the flat actions for a batch of native ones, under a batch of entries. An illegal action is refused.

        :param check_ranges: Refuse a parameter outside its declared range too.
        """
        bounds = entries[BOUNDS_KEY] if entries and self.moving_bounds else None
        rows = [
            read_action(self.layout, native, None if bounds is None else bounds[index], check_ranges)
            for index, native in enumerate(natives)
        ]
        choices, values = map(np.array, zip(*rows, strict=True))
        if entries:
            self._check_legal(choices, entries)
        return self.layout.encode_arrays(choices, values, bounds)

    def sample(self, generator: np.random.Generator, size: int, entries: Any) -> np.ndarray:
        """
        Return ``size`` random flat actions, in which each choice is uniform over its legal options.

        :param entries: A batch of entries, or of observations that carry them.
        """
        layout, scores = self.layout, generator.random((size, self.layout.routing.n_options))
        if self.masks is not None and entries:
            choices = self.masks.best_legal(scores, entries[MASK_KEY], entries.get(TABLES_KEY))
        else:
            choices = layout.best_options(scores)
        return layout.assemble(choices, generator.uniform(-1, 1, (size, layout.tree.n_parameters)))

    def _check_legal(self, choices: np.ndarray, entries: Mapping[str, Any]) -> None:
        if self.masks is not None and MASK_KEY in entries:
            self.masks.check_legal(entries[MASK_KEY], choices, entries.get(TABLES_KEY))

    def _check_sums(self, bounds: np.ndarray) -> None:
        for total in self.layout.sums:
            if not any(self.layout.rules.of_node(total.node)):  # the others depend on the action
                low, high = bounds[:, 0, total.columns], bounds[:, 1, total.columns]
                total.check_reach(Limits(low, high, np.ones(low.shape, bool), total.least, total.most))


def mask_in_info(info: Mapping[str, Any]) -> Any:
    if MASK_KEY not in info:
        raise ValueError(f'masks="info" needs info["{MASK_KEY}"] from every reset and step, but info has {list(info)}.')
    return info[MASK_KEY]
