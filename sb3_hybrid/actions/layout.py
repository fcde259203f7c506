"""The layout: all that is known about a native action space, and its flat encoding as arrays."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.bounds import Bounds, bounded_space
from sb3_hybrid.actions.routing import CompactActions, build_routing
from sb3_hybrid.actions.rules import ActiveWhen, Rules
from sb3_hybrid.actions.schema import build_space, describe_space
from sb3_hybrid.actions.tree import Tree

FORMAT_VERSION = 1


class Layout:
    """
    Where each leaf of a native space lies in a flat action, its range, and when it is active. Never modified.

    Methods take and return batches. An action is *flat* (``n_slots`` floats in [-1, 1]), *compact* (one integer a
    choice, and only the active parameters) or *native* (see :mod:`sb3_hybrid.actions.native`).
    """

    def __init__(self, native_space: spaces.Space, active_when: ActiveWhen = None, bounds: Bounds = None):
        declared = Tree(native_space)
        self.rules = Rules(declared, active_when)
        self.tree = Tree(bounded_space(declared, bounds))
        self.n_slots = self.tree.n_slots

        boxes = self.tree.of_kind("parameter")
        self.parameter_slot = _join([node.first_slot + np.arange(node.size) for node in boxes], np.int64)
        self.low = _join([node.space.low for node in boxes], np.float64)
        self.high = _join([node.space.high for node in boxes], np.float64)
        self.is_integer = _join([np.full(node.size, node.space.dtype.kind != "f") for node in boxes], bool)
        # An integer i owns [i, i + 1), which gives the ends the same share as the rest
        self.half_range = (self.high + self.is_integer - self.low) / 2
        self.middle = self.low + self.half_range
        self.routing = build_routing(self.tree, self.rules, self.parameter_slot, self.low < self.high)

        # Where rounding would leave ±1 short of an end, scale by a few ulps more; clipping then lands on it
        short = (self.middle + self.half_range < self.high) | (self.middle - self.half_range > self.low)
        scale = self.half_range + 4 * np.spacing(np.maximum(np.abs(self.low), np.abs(self.high))) * short
        scale[scale == 0] = np.finfo(np.float64).tiny  # 0 * inf would be NaN
        # As rows: NumPy is twice as quick on a single action when it need not broadcast
        self._decoding = tuple(row[None] for row in (scale, self.middle, self.low, self.high))
        self._has_integers = bool(self.is_integer.any())
        self._parameters = _as_slice(self.parameter_slot)
        self._scores = _as_slice(self.routing.option_score_slot)
        self._has_bits = self.tree.n_k_way < len(self.tree.choices)
        self._option_rank = np.arange(self.routing.n_options) - self.routing.choice_first_option.repeat(
            self.routing.choice_size
        )
        self._blank = np.full(self.n_slots + 1, -1, np.float32)
        self._blank[self.parameter_slot] = 0

    @cached_property
    def description(self) -> dict[str, Any]:
        """The layout as JSON values. Two layouts are equal when their descriptions are."""
        return {
            "format_version": FORMAT_VERSION,
            "space": describe_space(self.tree.root.space),
            "active_when": self.rules.explicit(),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Layout":
        if description["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"This action space was saved in format {description['format_version']}, and this sb3-hybrid reads "
                f"up to {FORMAT_VERSION}. Upgrade sb3-hybrid."
            )
        return cls(build_space(description["space"]), description["active_when"])

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self.description == other.description)

    def best_options(self, scores: np.ndarray) -> np.ndarray:
        """Each choice's highest-scoring option, from ``(batch, n_options)`` scores. Ties go to the first."""
        routing = self.routing
        if len(routing.choice_size) == 1:
            return scores.argmax(1, keepdims=True)
        if routing.equal_choices:
            return scores.reshape(len(scores), len(routing.choice_size), -1).argmax(2)
        best = np.maximum.reduceat(scores, routing.choice_first_option, 1)
        rank = np.where(scores < best[:, routing.option_choice], routing.n_options, self._option_rank)
        return np.minimum.reduceat(rank, routing.choice_first_option, 1)

    def choices(self, flat: np.ndarray) -> np.ndarray:
        """The option that each choice takes in flat actions, counted from 0."""
        scores = flat[:, self._scores]
        return self.best_options(scores * self.routing.option_score_sign if self._has_bits else scores)

    def compact(self, flat: np.ndarray) -> CompactActions:
        """Keep only what counts in flat actions. Parameters are not clipped."""
        choices = self.choices(flat)
        head, active = self.routing.heads(choices)
        values = np.take_along_axis(flat, self.routing.head_slot[head] * active, 1)
        return CompactActions(choices, np.where(active, values, np.float32(0)))

    def expand(self, actions: CompactActions, slots: np.ndarray | None = None) -> np.ndarray:
        """
        The flat actions for compact ones: 1 for a chosen option, -1 for the others, 0 for an inactive parameter.

        :param slots: The parameters' slots, if the caller has looked them up already.
        """
        routing = self.routing
        if slots is None:
            slots = routing.parameter_slots(*routing.heads(actions.choices))
        flat = self._blank[None].repeat(len(slots), 0)
        rows = np.arange(len(slots))[:, None]
        flat[rows, routing.option_slot[actions.choices + routing.choice_first_option]] = 1
        flat[rows, slots] = actions.parameters
        return flat[:, :-1]

    def decode_arrays(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return option indices ``(batch, n_choices)`` and all parameters in native units ``(batch, n_parameters)``."""
        if flat.ndim != 2 or flat.shape[1] != self.n_slots:
            raise ValueError(
                f"A flat action of this space has shape ({self.n_slots},), not {flat.shape[1:]}. "
                "Check that the model was trained on this env; pass a native action as a tuple or dict."
            )
        if math.isnan(flat.item(flat.argmax())):  # argmax finds a NaN first, and is quicker than isnan
            slot = np.isnan(flat).any(0).argmax()
            node = [node for node in self.tree.nodes.values() if node.size and node.first_slot <= slot][-1]
            raise ValueError(
                f"The action has a NaN for {node.name}. If a model produced it, look for NaN or infinite observations "
                "and rewards (VecCheckNan finds them), or lower the learning rate."
            )
        scale, middle, low, high = self._decoding
        values = flat[:, self._parameters].astype(np.float64) * scale + middle
        if self._has_integers:
            np.floor(values, out=values, where=self.is_integer)
        return self.choices(flat), np.minimum(np.maximum(values, low), high)


def _join(parts: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *(part.ravel().astype(dtype) for part in parts)])


def _as_slice(index: np.ndarray) -> slice | np.ndarray:
    """Slicing is several times faster than indexing, and most layouts allow it."""
    return slice(index[0], index[-1] + 1) if len(index) and (np.diff(index) == 1).all() else index
