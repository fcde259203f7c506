"""The forms in which envs give masks: flat as for sb3-contrib, by path, or nested as for Gymnasium's ``sample``."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import Node, Tree


@dataclass
class GivenMasks:
    """
    The masks of a batch of envs, as they gave them.

    :param flags: ``(batch, n_options)`` bools.
    :param tables: For a follower, flags with an axis for the batch, for each declared leader and for its options.
    :param n_covered: How many choices, from the first, reach the last one that flags were given for.
    """

    flags: np.ndarray
    tables: dict[int, np.ndarray] = field(default_factory=dict)
    n_covered: int = 0


def unordered_dicts(tree: Tree, n_covered: int) -> list[tuple[Node, list[Any]]]:
    """Each Dict in which several parts take flags, with their sorted keys. Flat flags may be meant in another order."""
    covered = set(_covered(tree, n_covered))
    found = [
        (node, [key for key, part in node.children.items() if covered.intersection(part.descendants())])
        for node in tree.nodes.values()
        if isinstance(node.space, spaces.Dict)
    ]
    return [(node, keys) for node, keys in found if len(keys) > 1]


class MaskParser:
    """Reads every form of mask for one layout."""

    def __init__(self, layout: Layout):
        self._layout, self._tree = layout, layout.tree
        self._edges = np.cumsum([0] + [choice.n for choice in self._tree.choices]).tolist()
        ends = [end for end in self._tree.mask_ends[:3] if end]
        self._end_by_length = {self._edges[end]: end for end in ends}
        self._ambiguous = {end: bool(unordered_dicts(self._tree, end)) for end in ends}
        # An env lists bits where they stand in the space, and the layout numbers them last
        options = np.arange(self._edges[-1])
        self._listed = {
            end: np.concatenate([options[self._options(node.numbers)] for node in _covered(self._tree, end)])
            for end in ends
        }

    def __call__(self, masks: Sequence[Any], in_layout_order: bool = False) -> GivenMasks:
        """
        :param masks: What each env gave. A choice that it leaves out, or gives None for, is unrestricted.
        :param in_layout_order: Accept flat flags even if a Dict holds several choices.
        """
        given = GivenMasks(np.ones((len(masks), self._edges[-1]), bool))
        if isinstance(masks[0], np.ndarray) and masks[0].ndim == 1 and (rows := _as_array(masks)).ndim == 2:
            self._read_flat(given, slice(None), rows, in_layout_order)
            return given
        for row, own in enumerate(masks):
            if isinstance(own, Mapping):
                for path, part in own.items():
                    self._read_part(given, row, path, part)
            elif _matches_tuple(self._tree.root, own) and _is_nested(own):
                self._read_part(given, row, "", own)
            else:
                self._read_flat(given, slice(row, row + 1), _as_array(own).reshape(1, -1), in_layout_order)
        return given

    def list_choices(self, choices: range) -> str:
        listed = [f"{self._tree.choices[each].n} for {self._tree.choices[each].name}" for each in choices[:10]]
        return ", ".join(listed + ["..."] * (len(choices) > 10))

    def _options(self, choices: range) -> slice | list[int]:
        edges = self._edges
        if choices.step == 1:
            return slice(edges[choices.start], edges[choices.stop])
        return [option for choice in choices for option in range(edges[choice], edges[choice + 1])]

    def _read_flat(self, given: GivenMasks, rows: slice, flags: np.ndarray, in_layout_order: bool) -> None:
        shortest, *others = self._end_by_length
        given.n_covered = n_choices = self._end_by_length.get(flags.shape[1], self._end_by_length[shortest])
        if self._ambiguous[n_choices] and not in_layout_order:
            raise ValueError(
                f"A Dict in the action space holds several choices ({self.list_choices(range(n_choices))}), so their "
                "order is ambiguous. Return a dict from action_masks(), with the flags of each choice by path."
            )
        if flags.shape[1] != self._edges[n_choices]:
            also = f" With two flags for each bit, it would have {others[-1]}." if others else ""
            raise self._wrong_length(flags.shape[1], shortest, range(n_choices), also)
        given.flags[rows, self._listed[n_choices]] = self._as_bools(flags, range(n_choices))

    def _read_part(self, given: GivenMasks, row: int, path: Any, part: Any) -> None:
        named = self._tree.find(path, "action masks")
        node, choices = named.node, named.numbers
        if part is None:
            return
        if node.kind == "container":
            if isinstance(part, Mapping) or _matches_tuple(node, part):
                for key, each in part.items() if isinstance(part, Mapping) else enumerate(part):
                    self._read_part(given, row, f"{node.path}.{key}" if node.path else str(key), each)
                return
            if len(leaves := _covered(self._tree, self._tree.n_visible, node)) > 1:
                raise ValueError(
                    f"action masks: {node.name} holds several choices. Give a dict with the flags of each."
                )
            if leaves:
                node, choices = leaves[0], leaves[0].numbers
        if node.kind not in ("choice", "bit"):
            raise ValueError(f"action masks: {node.name} is not a choice or a bit. Leave it out.")
        options, flags = self._options(choices), _as_array(part)
        before = given.flags[row, options]
        given.n_covered = max(given.n_covered, choices[0] + 1, choices[-1] + 1) if choices else given.n_covered
        if flags.size == before.size:
            if node.kind == "bit" and flags.ndim > 1 and flags.shape[-1] != 2:
                raise ValueError(f"The action mask of {node.name} has shape {flags.shape}. Give ({len(choices)}, 2).")
            given.flags[row, options] = before & self._as_bools(flags, choices).ravel()
        elif choices.start in self._layout.draw_order.declared:
            self._read_table(given, row, flags, choices, before.size)
        else:
            also = " Flags for each option of another choice need drawn_after."
            raise self._wrong_length(flags.size, before.size, choices, also * (flags.ndim > 1 + (node.kind == "bit")))

    def _read_table(self, given: GivenMasks, row: int, flags: np.ndarray, followers: range, n_options: int) -> None:
        choices, declared = self._tree.choices, self._layout.draw_order.declared
        leaders = declared[followers[0]]
        shape = tuple([choices[leader].n for leader in leaders])
        if set(map(declared.get, followers)) != {leaders}:
            name = choices[followers[0]].name
            raise ValueError(f"{name} and its neighbours have different leaders. Mask each by its path.")
        if flags.shape[: len(shape)] != shape or flags.size != math.prod(shape) * n_options:
            raise ValueError(
                f"The action mask ({self.list_choices(followers)}) has shape {flags.shape}. Give "
                f"{(*shape, n_options)}, with a leading axis for each leader "
                f"({', '.join(choices[leader].name for leader in leaders)}), or ({n_options},)."
            )
        table, start = self._as_bools(flags, followers).reshape(*shape, -1), 0
        for choice in followers:
            if choice not in given.tables:
                given.tables[choice] = np.ones((len(given.flags), *shape, choices[choice].n), bool)
            own = given.tables[choice][row]
            own &= table[..., start : start + choices[choice].n]
            start += choices[choice].n

    def _wrong_length(self, length: int, expected: int, choices: range, also: str) -> ValueError:
        return ValueError(
            f"The action mask has length {length}, and should have {expected}. "
            f"Give one flag for each option: {self.list_choices(choices)}.{also}"
        )

    def _as_bools(self, flags: np.ndarray, choices: range) -> np.ndarray:
        if flags.dtype == bool:
            return flags
        bools = flags == 1
        if np.count_nonzero(bools) != flags.size - np.count_nonzero(flags == 0):
            raise ValueError(f"The action mask ({self.list_choices(choices)}) holds {flags}. Use only True and False.")
        return bools


def _covered(tree: Tree, n_covered: int, within: Node | None = None) -> list[Node]:
    """The leaves that hold the first choices, in the order of the space."""
    nodes = tree.nodes.values() if within is None else within.descendants()
    return [node for node in nodes if node.kind in ("choice", "bit") and node.first < n_covered]


def _matches_tuple(node: Node, masks: Any) -> bool:
    return isinstance(node.space, spaces.Tuple) and isinstance(masks, list | tuple) and len(masks) == len(node.children)


def _is_nested(masks: Any) -> bool:
    """Whether there is more to ``masks`` than flags to concatenate."""
    return (
        masks is None or isinstance(masks, Mapping) or (isinstance(masks, list | tuple) and any(map(_is_nested, masks)))
    )


def _as_array(masks: Any) -> np.ndarray:
    if masks is None:
        return np.empty(0, bool)
    try:
        return np.asarray(masks)
    except ValueError:  # parts of different lengths
        return np.concatenate([_as_array(part).ravel() for part in masks])
