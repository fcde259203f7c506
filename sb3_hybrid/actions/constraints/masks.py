"""Action masks as observations carry them, and the checks of actions against them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.mask_forms import GivenMasks, MaskParser
from sb3_hybrid.actions.constraints.pruning import Pruner
from sb3_hybrid.actions.layout.distinct import Distinct
from sb3_hybrid.actions.layout.layout import Layout

#: A flag for each option of each k-way choice, in layout order, and then two for each bit if the env masks bits.
MASK_KEY = "action_mask"
#: The followers' tables, packed as :class:`~sb3_hybrid.actions.layout.order.DrawOrder` describes. No network sees them.
TABLES_KEY = "action_mask_tables"


def has_mask(observation_space: spaces.Space) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces


def only_present(xp: Any, flags: Any, present: Any, *tables: Any) -> Any:
    """
    Mask the options that stand for absent rows, leave each choice of an absent row one option, and set the hidden bits.

    A ranking ends with the absent rows, in their own order.

    :param xp: ``numpy`` or ``torch``.
    :param flags: A batch in which the hidden bits are still free.
    :param tables: ``Entities.presence_tables``.
    """
    bits, is_open, is_first, *rankings = tables
    present = xp.concatenate([present, present[:, :1] | True], 1)[:, bits]
    has_target, is_there = present[:, 0], present[:, 1] & present[:, 2]
    flags = (is_there & has_target & is_open & flags) | (~is_there & is_first)
    for options in rankings:
        absent = ~has_target[:, options[:1]]
        surplus = xp.ones_like(options).cumsum(0) - (~absent).sum(2)[..., None]
        flags[:, options] = (flags[:, options] & (surplus <= 0)) | (absent & (absent.cumsum(2) == surplus))
    return flags


class Masks:
    """
    Turns an env's masks into entries of an observation, and checks actions against those.

    :param n_covered: Carry flags for at least this many choices. Bits come last, and need none unless they are masked.
    :param from_env: False if the env has no masks, and these only say which entities are there.
    """

    def __init__(self, layout: Layout, n_covered: int = 0, from_env: bool = True):
        tree, self.from_env = layout.tree, from_env
        if from_env and not tree.n_visible:
            raise ValueError(
                "The env has action masks, but its action space has no Discrete, MultiDiscrete, MultiBinary or OneOf "
                "to mask. Remove the masks."
            )
        self._layout, self._parse = layout, MaskParser(layout)
        self._prune = Pruner(layout) if layout.has_followers else None
        if layout.has_followers:
            n_covered = max(n_covered, tree.mask_ends[1], max(layout.draw_order.linked) + 1)
        if tree.hidden:
            n_covered, self._presence_tables = len(tree.choices), layout.entities.presence_tables()
        self.n_covered = next(end for end in tree.mask_ends if end >= max(n_covered, 1))
        self._choices = tree.choices[: self.n_covered]
        self.size = sum(choice.n for choice in self._choices)
        self._first_option = layout.routing.choice_first_option[: len(self._choices)]
        self._always_active = np.array([not rule for rule in layout.rules.of_choice[: len(self._choices)]])
        #: The entries that masks add to an observation space.
        self.spaces: dict[str, spaces.Space] = {
            MASK_KEY: spaces.MultiBinary(self.size) if from_env else spaces.Box(0, 1, (self.size,), np.int8)
        }
        if layout.has_followers:
            self.spaces[TABLES_KEY] = spaces.Box(0, 255, (layout.draw_order.n_bytes,), np.uint8)

    @classmethod
    def carried_by(cls, observation_space: spaces.Space, layout: Layout) -> "Masks | None":
        """The masks in a model's observation space, if any. Entries that cannot be this layout's are refused."""
        if not has_mask(observation_space):
            return None
        assert isinstance(observation_space, spaces.Dict)
        ends = {(layout.options_of(end - 1).stop,): end for end in layout.tree.mask_ends if end}
        flags: Any = observation_space[MASK_KEY]
        masks = cls(layout, ends.get(flags.shape, 0), not (layout.tree.hidden and isinstance(flags, spaces.Box)))
        for key, expected in masks.spaces.items():
            found = observation_space.spaces.get(key)
            if found is None or found.shape != expected.shape:
                raise ValueError(
                    f"The observation's {key!r} is {found}, and should have shape {expected.shape}, for "
                    f"{masks._parse.list_choices(range(len(masks._choices)))}. Masks cannot go through VecFrameStack; "
                    "stack frames inside HybridActionWrapper with gymnasium.wrappers.FrameStackObservation."
                )
        return masks

    def entries(self, masks: Any, in_layout_order: bool = False, present: Any = None) -> dict[str, np.ndarray]:
        """
        Return a batch of masks as entries of an observation. Options that lead to a dead end are masked too.

        :param masks: Each env's flags, in any of the :class:`MaskParser`'s forms, or None if the envs have none.
        :param in_layout_order: Accept concatenated flags even if a Dict holds several choices.
        :param present: The hidden bits, if the layout has any.
        """
        given = GivenMasks(np.ones(1, bool)) if masks is None else self._parse(masks, in_layout_order)
        flags = given.flags if present is None else only_present(np, given.flags, present, *self._presence_tables)
        if present is not None:
            for choice, table in given.tables.items():  # the one option of an absent row is legal after any leader
                owners = self._presence_tables[0][1:, self._first_option[choice]]
                table[~present[:, owners[owners < present.shape[1]]].all(1)] = True
        tables = {} if self._prune is None else {TABLES_KEY: self._prune(flags, given.tables)}
        if self.size < flags.shape[1] and not flags[:, self.size :].all():
            raise ValueError(
                "The action mask rules out a value of a bit, but the masks that set up this env or model had no flags "
                "for bits. Give them in every mask from the first, all True while a bit is free."
            )
        return {MASK_KEY: np.ascontiguousarray(flags[:, : self.size]).view(np.int8), **tables}

    def presence(self, flags: np.ndarray) -> np.ndarray:
        """The hidden bits that a batch of flags sets."""
        return flags[:, self._first_option[self._layout.tree.n_visible :] + 1]

    def bit_ranges(self, flags: np.ndarray, bits: slice) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value that a batch of flags leaves each of these bits."""
        first = self._layout.routing.choice_first_option[bits]
        if first[0] >= self.size:
            return np.zeros((1, len(first))), np.ones((1, len(first)))
        return 1.0 * (flags[:, first] == 0), 1.0 * (flags[:, first + 1] != 0)

    def best_legal(self, scores: np.ndarray, flags: np.ndarray, tables: np.ndarray | None = None) -> np.ndarray:
        """Each choice's best legal option, taken in turn, from ``(batch, n_options)`` scores."""
        scores = scores.copy()
        scores[:, : self.size][flags == 0] = -np.inf
        choices = self._layout.best_options(scores)
        if self._prune is not None and tables is not None:
            self._prune.choose_followers(tables, scores, choices)
        return self._layout.fit_different(choices, scores, flags)

    def check_playable(self, flags: np.ndarray, choices: np.ndarray | None = None) -> None:
        """Refuse a batch of flags with no legal option for a choice that is active, always or under ``choices``."""
        for each in self._layout.all_different:
            self._check_different(each, flags, choices)
        playable = np.maximum.reduceat(flags, self._first_option, 1)
        if np.count_nonzero(playable) == playable.size:
            return
        stuck = playable == 0
        at_fault = stuck & self._always_active
        order = self._layout.draw_order
        if choices is not None and not at_fault.any():
            at_fault = stuck & self._active(choices)
            at_fault[:, order.linked] = False  # leaders' options that lead to these are masked already
        for row, choice in np.argwhere(at_fault):
            linked = [self._choices[each].name for each in order.linked if each != choice] * (choice in order.linked)
            together = f" together with {', '.join(linked[:10])}" if linked else ""
            where = f" (env {row} of the batch)" if len(flags) > 1 else ""
            raise ValueError(
                f"The action mask leaves no legal option for {self._choices[choice].name}{together}, which is "
                f"active{where}. Allow at least one, or mask the options that make it active."
            )

    def check_legal(self, flags: np.ndarray, choices: np.ndarray, tables: np.ndarray | None = None) -> None:
        """Refuse a batch of actions in which an active choice takes a masked option."""
        order = self._layout.draw_order
        legal = flags[np.arange(len(flags))[:, None], choices[:, : len(self._choices)] + self._first_option]
        if self._prune is not None and tables is not None:
            legal[:, order.followers] = self._prune.allowed(tables, choices)
        if np.count_nonzero(legal) == legal.size:
            return
        self.check_playable(flags, choices)
        illegal = (legal == 0) & self._active(choices)
        for row in np.flatnonzero(illegal.any(1)):
            values = [choice.start + option for choice, option in zip(self._choices, choices[row], strict=False)]
            index = next(each for each in order.order if each < len(values) and illegal[row, each])
            after = "".join(f", after {self._choices[i].name} = {values[i]}" for i in order.leaders_of.get(index, ()))
            raise ValueError(
                f"The action takes the masked option {values[index]} of {self._choices[index].name}{after}, so it was "
                "not played. Masks are honoured by HybridPolicy with on-policy algorithms, HybridLstmPolicy and "
                "sb3_hybrid's own algorithms; not by MlpPolicy, action_space.sample() or stock off-policy algorithms."
            )

    def _check_different(self, distinct: Distinct, flags: np.ndarray, choices: np.ndarray | None) -> None:
        from scipy.optimize import linear_sum_assignment  # which is slow to import

        counted = (self._always_active if choices is None else self._active(choices))[..., distinct.choices]
        bits = distinct.presence
        counted = counted & ((flags[:, self._first_option[bits * (bits >= 0)] + (bits >= 0)] != 0) | (bits < 0)).all(2)
        for allowed, own in zip(flags[:, distinct.options] != 0, counted, strict=True):
            if (n_served := allowed[own][linear_sum_assignment(allowed[own], maximize=True)].sum()) < own.sum():
                raise ValueError(
                    f"all_different: the masks, and the rows that are present, leave different options for only "
                    f"{n_served} of the {own.sum()} entries of {distinct.name}. Allow more options."
                )

    def _active(self, choices: np.ndarray) -> np.ndarray:
        return self._layout.active_choices(choices)[:, : len(self._choices)]
