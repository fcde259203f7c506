"""Action masks: one flag for each option of each k-way choice, in layout order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout import Layout

MASK_KEY = "action_mask"


def has_mask(observation_space: spaces.Space) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces


class Masks:
    """Reads an env's masks, and checks actions against them."""

    def __init__(self, layout: Layout):
        self._layout = layout
        self._choices = layout.tree.choices[: layout.tree.n_k_way]
        if not self._choices:
            raise ValueError(
                "The env has action masks, but its action space has no Discrete, MultiDiscrete or OneOf to mask. "
                "Remove the masks; to mask a bit, make it a Discrete(2)."
            )
        self._edges = np.cumsum([0] + [choice.n for choice in self._choices])
        self.size = int(self._edges[-1])
        self._always_active = layout.routing.choice_rule[: len(self._choices)] == 0
        # A Dict's order is not the user's to rely on, so there a bare list could silently swap two masks
        self._needs_paths = any(
            sum(any(leaf.kind == "choice" for leaf in child.descendants()) for child in node.children.values()) > 1
            for node in layout.tree.nodes.values()
            if isinstance(node.space, spaces.Dict)
        )

    def read(self, masks: Any, in_layout_order: bool = False) -> np.ndarray:
        """
        Return one env's masks as int8 flags.

        :param masks: The flags, concatenated or in a dict by path. A choice that the dict leaves out is unrestricted.
        :param in_layout_order: Accept concatenated flags even if a Dict holds several choices.
        """
        if not isinstance(masks, Mapping):
            if self._needs_paths and not in_layout_order:
                raise ValueError(
                    f"A Dict in the action space holds several choices ({self._list(0, len(self._choices))}), so their "
                    "order is ambiguous. Return a dict from action_masks(), with the flags of each choice by path."
                )
            return self._flags(masks, 0, len(self._choices))
        flags = np.ones(self.size, np.int8)
        for path, part in masks.items():
            node, element = self._layout.tree.find(path, "action masks")
            if node.kind != "choice":
                raise ValueError(f"action masks: {node.name} is not a Discrete, MultiDiscrete or OneOf. Leave it out.")
            first = node.first + (element or 0)
            stop = first + (node.size if element is None else 1)
            flags[self._edges[first] : self._edges[stop]] = self._flags(part, first, stop)
        return flags

    def check_space(self, space: spaces.Space) -> None:
        """Refuse an observation space whose mask cannot be this layout's."""
        if space.shape != (self.size,):
            raise ValueError(
                f"The observation's {MASK_KEY!r} has shape {space.shape}, and should have {self.size} flags: "
                f"{self._list(0, len(self._choices))}. Masks cannot go through VecFrameStack; stack frames inside "
                "HybridActionWrapper with gymnasium.wrappers.FrameStackObservation."
            )

    def check_playable(self, flags: np.ndarray, choices: np.ndarray | None = None) -> None:
        """Refuse a batch of flags with no legal option for a choice that is active, always or under ``choices``."""
        stuck = np.maximum.reduceat(flags, self._edges[:-1], 1) == 0
        if not stuck.any():
            return
        at_fault = stuck & self._always_active
        if choices is not None and not at_fault.any():
            at_fault = stuck & self._active(choices)
        for choice in np.flatnonzero(at_fault.any(0)):
            raise ValueError(
                f"The action mask leaves no legal option for {self._choices[choice].name}, which is active. "
                "Allow at least one, or mask the options that make it active."
            )

    def check_legal(self, flags: np.ndarray, choices: np.ndarray) -> None:
        """Refuse a batch of actions in which an active choice takes a masked option."""
        options = choices[:, : len(self._choices)] + self._edges[:-1]
        illegal = flags[np.arange(len(flags))[:, None], options] == 0
        if not illegal.any():
            return
        self.check_playable(flags, choices)
        for row, index in np.argwhere(illegal & self._active(choices)):
            choice = self._choices[index]
            raise ValueError(
                f"The action takes the masked option {choice.start + choices[row, index]} of {choice.name}, so it was "
                "not played. Masks are honoured by HybridPolicy with on-policy algorithms, HybridLstmPolicy and "
                "sb3_hybrid's own algorithms; not by MlpPolicy, action_space.sample() or stock off-policy algorithms."
            )

    def _active(self, choices: np.ndarray) -> np.ndarray:
        return self._layout.routing.active_choices(choices)[:, : len(self._choices)]

    def _flags(self, masks: Any, first: int, stop: int) -> np.ndarray:
        if isinstance(masks, list | tuple) and len(masks) and np.ndim(masks[0]):
            masks = np.concatenate([np.ravel(part) for part in masks])
        flags, expected = np.ravel(masks), self._edges[stop] - self._edges[first]
        if masks is None or len(flags) != expected:
            raise ValueError(
                f"The action mask has length {0 if masks is None else len(flags)}, and should have {expected}. "
                f"Give one flag for each option: {self._list(first, stop)}."
            )
        if flags.dtype != bool and not ((flags == 0) | (flags == 1)).all():
            raise ValueError(f"The action mask ({self._list(first, stop)}) holds {flags}. Use only True and False.")
        return flags.astype(np.int8)

    def _list(self, first: int, stop: int) -> str:
        listed = [f"{choice.n} for {choice.name}" for choice in self._choices[first:stop][:10]]
        return ", ".join(listed + ["..."] * (stop - first > 10))
