"""What an env allows on one step: its masks, moving bounds and moving totals, as entries of an observation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY, Masks
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY, bounds_space, has_bounds, read_bounds
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY, has_totals, read_totals, totals_space
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.native import read_action
from sb3_hybrid.actions.layout.sums import Limits

Entries = dict[str, np.ndarray]

#: The env's methods, which are also the keywords of ``predict``, with the entry that each one's answer becomes.
QUESTIONS = {"action_masks": MASK_KEY, "action_bounds": BOUNDS_KEY, "action_totals": TOTALS_KEY}
_READERS = {"action_bounds": read_bounds, "action_totals": read_totals}


class Constraints:
    """
    Reads what an env answers to the ``QUESTIONS``, and holds actions to it. False if it adds nothing to observations.

    Wrappers, ``predict`` and shared agents all go through this class.

    :param masks: The env's masks, if it has any. Entities that may be absent have masks in any case.
    :param moving_bounds: Whether it has ``action_bounds()``.
    :param moving_totals: Whether it has ``action_totals()``.
    """

    def __init__(
        self, layout: Layout, masks: Masks | None = None, moving_bounds: bool = False, moving_totals: bool = False
    ):
        if masks is None and layout.entities.has_presence:
            masks = Masks(layout, from_env=False)
        self.layout, self.masks, self.moving_bounds, self.moving_totals = layout, masks, moving_bounds, moving_totals
        #: The entries that these constraints add to an observation space.
        self.spaces: dict[str, spaces.Space] = {} if masks is None else dict(masks.spaces)
        if moving_bounds:
            if not layout.tree.n_parameters:
                raise ValueError("The env has action_bounds(), but its action space has no float or integer Box.")
            self.spaces[BOUNDS_KEY] = bounds_space(layout)
        if moving_totals:
            self.spaces[TOTALS_KEY] = totals_space(layout)
        asks = masks is not None and masks.from_env, moving_bounds, moving_totals
        #: Those of the ``QUESTIONS`` that the env answers.
        self.questions = [name for name, is_asked in zip(QUESTIONS, asks, strict=True) if is_asked]

    @classmethod
    def carried_by(cls, observation_space: spaces.Space, layout: Layout) -> "Constraints":
        """The constraints in a model's observation space."""
        masks = Masks.carried_by(observation_space, layout)
        return cls(layout, masks, has_bounds(observation_space, layout), has_totals(observation_space, layout))

    def __bool__(self) -> bool:
        return bool(self.spaces)

    def read(
        self,
        answers: Mapping[str, Sequence[Any]],
        observations: Any = None,
        in_layout_order: bool = False,
        final: bool = False,
    ) -> Entries:
        """
        Return the entries of a batch of envs. Constraints that no action can meet are refused.

        :param answers: By question, what each env gave. The entries of one that is missing are left out.
        :param observations: Their converted observations, which say what entities are there.
        :param in_layout_order: Accept concatenated flags even if a Dict holds several choices.
        :param final: These are episodes' last observations, which often allow no action.
        """
        layout, entries = self.layout, {}
        if self.masks is not None and ("action_masks" in answers if self.masks.from_env else observations is not None):
            present = layout.entities.presence(observations) if layout.entities.has_presence else None
            entries = self.masks.entries(answers.get("action_masks"), in_layout_order, present)
            if not final:
                self.masks.check_playable(entries[MASK_KEY])
        for name, read in _READERS.items():
            if name in answers:
                try:
                    entries[name] = np.array([read(layout, each) for each in answers[name]])
                except (TypeError, ValueError):
                    if not final:
                        raise
                    entries[name] = np.array([read(layout, {}) for _ in answers[name]])
        if layout.totals and entries and not final:
            self._check_totals(entries)
        return entries

    def decode(self, flat: np.ndarray, entries: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """``Layout.decode_arrays`` under a batch of entries. A masked option is refused."""
        if not entries:
            return self.layout.decode_arrays(flat)
        choices, values = self.layout.decode_arrays(flat, *self.limits(entries))
        self._check_legal(choices, entries)
        return choices, values

    def encode(self, natives: Sequence[Any], entries: Mapping[str, Any], check_ranges: bool = True) -> np.ndarray:
        """
        Return the flat actions for a batch of native ones, under a batch of entries. An illegal action is refused.

        :param check_ranges: Refuse a parameter outside its declared range too.
        """
        limits = self.limits(entries)
        present = self.masks.presence(entries[MASK_KEY]) if self.masks and MASK_KEY in entries else None
        rows = [
            read_action(
                self.layout, native, check_ranges, *(each if each is None else each[row] for each in (*limits, present))
            )
            for row, native in enumerate(natives)
        ]
        choices, values = map(np.array, zip(*rows, strict=True))
        self._check_legal(choices, entries)
        return self.layout.encode_arrays(choices, values, *limits)

    def sample(self, generator: np.random.Generator, size: int, entries: Any) -> np.ndarray:
        """
        Return ``size`` random flat actions, in which each choice is uniform over its legal options.

        :param entries: A batch of entries, or of observations that carry them.
        """
        layout, scores = self.layout, generator.random((size, self.layout.routing.n_options))
        if self.masks is not None:
            scores[:, : self.masks.size] -= 2 * (entries[MASK_KEY] == 0)
            choices = self.masks.best_legal(scores, entries[MASK_KEY], entries.get(TABLES_KEY))
        else:
            choices = layout.fit_different(layout.best_options(scores), scores)
        choices = layout.fit_sets(choices, scores, entries[TOTALS_KEY] if self.moving_totals else None)
        return layout.assemble(choices, generator.uniform(-1, 1, (size, layout.tree.n_parameters)))

    def greatest_entropy(self, observations: Any, choices: np.ndarray) -> float:
        """
        The mean entropy of a batch's active choices, had each been even among its legal options.

        Entries that differ are taken to lose the same share of their options to those before them.
        """
        layout, routing = self.layout, self.layout.routing
        legal = np.ones((len(choices), routing.n_options), np.int8)
        if self.masks is not None:
            legal[:, : self.masks.size] = observations[MASK_KEY]
        counts = np.add.reduceat(legal, routing.choice_first_option, 1, np.float64)
        for each in layout.all_different:
            counted, own = each.counted(choices, routing), counts[:, each.choices]
            counts[:, each.choices] = own * (1 - (counted.cumsum(1) - counted) / own.max(1, keepdims=True).clip(1))
        means = (np.log(counts.clip(1)) * routing.active_choices(choices)).mean(0)
        for index, bits in enumerate(layout.sets, start=len(layout.sums)):
            totals = observations[TOTALS_KEY].mean(0) if self.moving_totals else layout.declared_totals
            n_free = round(means[bits.columns].sum() / math.log(2))
            least, most = (min(max(round(end), 0), n_free) for end in totals[:, index])
            means[bits.columns] = math.log(sum(math.comb(n_free, k) for k in range(least, most + 1))) / bits.size
        return float(means.sum())

    def limits(self, entries: Mapping[str, Any]) -> tuple[Any, Any]:
        """The bounds and the totals among entries, or None for those that do not move."""
        bounds = entries.get(BOUNDS_KEY) if self.moving_bounds else None
        return bounds, entries.get(TOTALS_KEY) if self.moving_totals else None

    def _check_legal(self, choices: np.ndarray, entries: Mapping[str, Any]) -> None:
        if self.masks is not None and MASK_KEY in entries:
            if self.layout.sets:  # first, since a total that is out of reach leaves only masked options
                self._check_totals(entries, self.layout.active_choices(choices))
            self.masks.check_legal(entries[MASK_KEY], choices, entries.get(TABLES_KEY))

    def _check_totals(self, entries: Mapping[str, Any], active_choices: np.ndarray | None = None) -> None:
        """Refuse totals that are out of reach. Those of leaves with rules have to wait for an action."""
        layout, (bounds, totals) = self.layout, self.limits(entries)
        if active_choices is None:
            layout.scaling.check_reach(bounds, totals)
        totals = layout.declared_totals[None] if totals is None else totals
        for index, bits in enumerate(layout.sets, start=len(layout.sums)):
            if active_choices is None and any(layout.rules.of_choice[bits.columns]):
                continue
            low, high = np.zeros((1, bits.size)), np.ones((1, bits.size))
            if self.masks is not None and MASK_KEY in entries:
                low, high = self.masks.bit_ranges(entries[MASK_KEY], bits.columns)
            low, high, least, most = np.broadcast_arrays(low, high, totals[:, :1, index], totals[:, 1:, index])
            active = np.ones(low.shape, bool) if active_choices is None else active_choices[:, bits.columns]
            bits.check_reach(Limits(low, high, active, least[:, :1], most[:, :1]))
