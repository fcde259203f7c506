"""The layout: all that is known about a native action space, and its flat encoding as arrays."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.active_when import ActiveWhen, Rules
from sb3_hybrid.actions.layout.bounds import Bounds, bounded_space
from sb3_hybrid.actions.layout.distinct import Distinct, parse_all_different
from sb3_hybrid.actions.layout.entities import Declaration, Entities, describe_kinds, parse_kinds
from sb3_hybrid.actions.layout.order import AllDifferent, DrawnAfter, DrawOrder
from sb3_hybrid.actions.layout.positional import positional_rules
from sb3_hybrid.actions.layout.routing import CompactActions, RuleTable, build_routing
from sb3_hybrid.actions.layout.scaling import Scaling
from sb3_hybrid.actions.layout.schema import build_space, describe_space
from sb3_hybrid.actions.layout.sums import BitSum, Limits, SumsTo, by_path, parse_sums
from sb3_hybrid.actions.layout.tree import Tree
from sb3_hybrid.files.formats import ACTION_SPACE


class Layout:
    """
    Where each leaf of a native space lies in a flat action, its range, and when it is active. Never modified.

    Methods take and return batches. An action is *flat* (``n_slots`` floats in [-1, 1]), *compact* (one integer a
    choice, and only the active parameters) or *native* (see :mod:`sb3_hybrid.actions.layout.native`).

    In this example a robot waits, walks at some speed, or throws at some speed and angle. Dict keys are sorted, so
    the slots are ``angle, speed, verb=0, verb=1, verb=2``. Parameter 0 is the angle, and parameter 1 the speed.

    >>> space = spaces.Dict(verb=spaces.Discrete(3), speed=spaces.Box(0, 10, (1,)), angle=spaces.Box(0, 90, (1,)))
    >>> layout = Layout(space, active_when={"speed": {"verb": [1, 2]}, "angle": {"verb": [2]}})
    >>> flat = np.float32([[0.0, 0.5, -1, 1, -1]])
    >>> choices, values = layout.decode_arrays(flat)
    >>> choices.tolist(), values.tolist()
    ([[1]], [[45.0, 7.5]])
    >>> layout.active_parameters(choices).tolist()
    [[False, True]]

    A network gives the speed one output for walking and one for throwing, so there are three *heads*. A compact
    action has two *columns*, as no verb needs more, and walking fills one with its head's value:

    >>> layout.routing.n_heads, layout.compact(flat).parameters.tolist()
    (3, [[0.5, 0.0]])

    :param weighted_sums: False gives float sums the decoding of format 2. Those of today add a last slot that holds
        nothing. So a flat action's length tells how to decode it, and a new wrapper serves an old model.
    :param integer_bits: False reads an integer ``Box(0, 1)`` as numbers, as format 2 does. Flat actions mean the same.
    """

    def __init__(
        self,
        native_space: spaces.Space,
        active_when: ActiveWhen = None,
        bounds: Bounds = None,
        drawn_after: DrawnAfter = None,
        sums_to: SumsTo = None,
        entities: Declaration = None,
        all_different: AllDifferent = None,
        *,
        weighted_sums: bool = True,
        integer_bits: bool = True,
    ):
        declared = Tree(native_space, integer_bits=False)
        if isinstance(active_when, str) and active_when == "by_position":
            active_when = positional_rules(declared)
        self.tree = Tree(bounded_space(declared, bounds), integer_bits)
        self.integer_bits = self.tree.mask_ends[1] < self.tree.mask_ends[2]
        different = parse_all_different(self.tree, all_different)
        self.entities = Entities(self.tree, parse_kinds(entities), different)
        self.all_different = [Distinct.of(part, self.tree, self.entities) for part in different]
        self.rules = Rules(self.tree, active_when, self.entities)
        self.draw_order = DrawOrder(self.tree, self.rules, drawn_after, self.entities)
        self.has_followers = bool(self.draw_order.declared)
        #: All that ``sums_to`` declares: first the ``sums`` of parameters, and then the ``sets`` of bits.
        self.totals = parse_sums(self.tree, self.rules, sums_to, weighted_sums)
        self.totals_by_path = by_path(self.totals)
        self.sums = [total for total in self.totals if not isinstance(total, BitSum)]
        self.sets = [total for total in self.totals if isinstance(total, BitSum)]
        self.declared_totals = np.array([[total.least for total in self.totals], [total.most for total in self.totals]])
        self._check_draw_order()
        self.weighted_sums = weighted_sums and any(not total.is_integer for total in self.sums)
        self.n_slots = self.tree.n_slots + self.weighted_sums

        boxes = self.tree.of_kind("parameter")
        self.parameter_slot = _join([node.first_slot + np.arange(node.size) for node in boxes], np.int64)
        self.low = _join([node.space.low for node in boxes], np.float64)
        self.high = _join([node.space.high for node in boxes], np.float64)
        self.is_integer = _join([np.full(node.size, node.space.dtype.kind != "f") for node in boxes], bool)
        self.half_range = (self.high + self.is_integer - self.low) / 2
        self.middle = self.low + self.half_range
        self.scaling = Scaling(self.low, self.high, self.is_integer, self.sums, self.rules)
        varies = self.low < self.high
        self.routing = build_routing(self.tree, self.rules, self.n_slots, self.parameter_slot, varies, self.entities)

        self._parameters = _as_slice(self.parameter_slot)
        self._scores = _as_slice(self.routing.option_score_slot)
        self._has_bits = self.tree.n_k_way < len(self.tree.choices)
        self._option_rank = np.arange(self.routing.n_options) - self.routing.choice_first_option.repeat(
            self.routing.choice_size
        )
        self._blank = np.full(self.n_slots + 1, -1, np.float32)
        self._blank[self.parameter_slot] = 0

    def _check_draw_order(self) -> None:
        """Entries that differ are drawn after the other choices, and sets last. Each is drawn apart from its like."""
        bits = {bit: f"sums_to: the bits of {total.node.name}" for total in self.sets for bit in total.numbers}
        entries = {int(c): f"all_different: the entries of {d.name}" for d in self.all_different for c in d.choices}
        linked, late = set(self.draw_order.linked), bits | entries
        for choice, subject in late.items():
            if choice in linked or any(c in (bits if choice in bits else late) for c in self.rules.conditions(choice)):
                raise ValueError(
                    f"{subject} are drawn together, after all other choices. They cannot take part in drawn_after, or "
                    "be active_when other such choices. Remove one of these declarations."
                )

    @cached_property
    def declaration(self) -> dict[str, Any]:
        """The native space and what was declared about it, as JSON values."""
        constraints = {
            "drawn_after": self.draw_order.explicit(),
            "sums_to": {total.path: total.declared for total in self.totals},
        }
        declaration: dict[str, Any] = {"space": describe_space(self.tree.root.space)}
        declaration["active_when"] = self.rules.explicit()
        declaration |= constraints if any(constraints.values()) else {}
        declaration |= {"all_different": [each.path for each in self.all_different]} if self.all_different else {}
        # A model of format 3 does not see a list's order, and still fits its env
        kinds = {name: replace(kind, ordered=False) for name, kind in self.entities.kinds.items()}
        return declaration | ({"entities": describe_kinds(kinds)} if kinds else {})

    @cached_property
    def description(self) -> dict[str, Any]:
        """The declaration and how it is encoded. It decides equality."""
        encoding: dict[str, Any] = {name: True for name in ("weighted_sums", "integer_bits") if getattr(self, name)}
        encoding |= {"entities": describe_kinds(self.entities.kinds)} if self.entities else {}
        return {"format_version": ACTION_SPACE.version} | self.declaration | encoding

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Layout":
        ACTION_SPACE.check(description["format_version"])
        return cls(
            build_space(description["space"]),
            description["active_when"],
            drawn_after=description.get("drawn_after"),
            sums_to=description.get("sums_to"),
            entities=description.get("entities"),
            all_different=description.get("all_different"),
            weighted_sums=description.get("weighted_sums", False),
            integer_bits=description.get("integer_bits", False),
        )

    @cached_property
    def _with_shifted_sums(self) -> "Layout":
        return Layout.from_description(self.description | {"weighted_sums": False})

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self.description == other.description)

    @cached_property
    def zero_slots(self) -> np.ndarray:
        """The value of each slot, and of the scratch slot, that is nearest to a parameter of 0. A sum's are shares."""
        slots = np.zeros(self.n_slots + 1, np.float32)
        slots[self.parameter_slot] = (-self.middle / self.half_range.clip(1e-300)).clip(-1, 1)
        for total in self.sums:
            slots[self.parameter_slot[total.columns]] = 0
        return slots

    def options_of(self, choice: int) -> slice:
        """Where a choice's options lie in an array with a value for each option."""
        first = int(self.routing.choice_first_option[choice])
        return slice(first, first + int(self.routing.choice_size[choice]))

    def parameters_following(self, choice: int) -> np.ndarray:
        """Flags for the parameters that have a head for each option of a choice, and so a value for each."""
        options, routing = self.options_of(choice), self.routing
        heads = (options.start <= routing.head_option) & (routing.head_option < options.stop)
        return np.isin(self.parameter_slot, routing.head_slot[: routing.n_heads][heads[: routing.n_heads]])

    def active_choices(self, choices: np.ndarray) -> np.ndarray:
        """Which choices count in each action, ``(batch, n_choices)``."""
        return self.routing.active_choices(choices)

    def active_parameters(self, choices: np.ndarray) -> np.ndarray:
        """Which parameters count in each action, ``(batch, n_parameters)``."""
        table, rule = self._parameter_rules
        return table.rules_hold(choices)[:, rule]

    @cached_property
    def _parameter_rules(self) -> tuple[RuleTable, np.ndarray]:
        return RuleTable.build(list(map(self.rules.complete, self.rules.of_parameter)))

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

    def choices(self, flat: np.ndarray, totals: np.ndarray | None = None) -> np.ndarray:
        """The option that each choice takes in flat actions, counted from 0."""
        scores = flat[:, self._scores] * self.routing.option_score_sign if self._has_bits else flat[:, self._scores]
        choices = self.best_options(scores)
        if any(each.has_repeats(choices, self.routing) for each in self.all_different):
            choices = self.fit_different(choices, scores)
        return self.fit_sets(choices, scores, totals) if self.sets else choices

    def fit_different(self, choices: np.ndarray, scores: np.ndarray, flags: np.ndarray | None = None) -> np.ndarray:
        """Give each entry of ``all_different``, in turn, the best legal option that is left."""
        for each in self.all_different:
            choices[:, each.choices] = each.take_turns(np, choices, self.routing, scores, flags, flags is not None)[0]
        return choices

    def fit_sets(self, choices: Any, scores: Any, totals: Any = None, xp: Any = np, routing: Any = None) -> Any:
        """
        Give each set of bits the legal values with the highest sum of the options' ``scores``.

        :param totals: The current ones, ``(batch, 2, n_totals)``.
        :param xp: ``numpy``, or ``torch`` with the ``routing`` and ``totals`` as tensors.
        """
        totals = self.declared_totals[None] if totals is None else totals
        active: Any = (routing or self.routing).active_choices(choices) if self.sets else None
        choices = 1 * choices
        for index, bits in enumerate(self.sets, start=len(self.sums)):
            (off, on), ends = self.options_of_set(bits), totals[:, :, index]
            gains = scores[:, on] - scores[:, off]
            choices[:, bits.columns] = 1 * bits.pick(xp, gains, active[:, bits.columns], ends[:, :1], ends[:, 1:])
        return choices

    def options_of_set(self, bits: BitSum) -> tuple[slice, slice]:
        """Those for 0, and those for 1."""
        first, last = (self.options_of(bits.numbers[end]).start for end in (0, -1))
        return slice(first, last + 1, 2 * bits.numbers.step), slice(first + 1, last + 2, 2 * bits.numbers.step)

    def compact(self, flat: np.ndarray) -> CompactActions:
        """Keep only what counts in flat actions. Parameters are not clipped."""
        choices = self.choices(flat)
        head, active = self.routing.heads(choices)
        values = self.routing.column_values(flat, head, active)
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

    def decode_arrays(self, flat: np.ndarray, bounds: Any = None, totals: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """
        Return option indices ``(batch, n_choices)`` and all parameters in native units ``(batch, n_parameters)``.

        :param bounds: The current limits, ``(batch, 2, n_parameters)``, as observations carry them.
        :param totals: Likewise, ``(batch, 2, n_totals)``.
        """
        if self.weighted_sums and flat.shape[1:] == (self.tree.n_slots,):  # from a model saved in format 2
            return self._with_shifted_sums.decode_arrays(flat, bounds, totals)
        if flat.ndim != 2 or flat.shape[1] != self.n_slots:
            raise ValueError(
                f"A flat action of this space has shape ({self.n_slots},), not {flat.shape[1:]}. "
                "Check that the model was trained on this env; pass a native action as a tuple or dict."
            )
        if math.isnan(flat.item(flat.argmax())):  # argmax finds a NaN first, and is quicker than isnan
            slot = np.isnan(flat).any(0).argmax()
            node = [node for node in self.tree.nodes.values() if node.size and node.first_slot <= slot][-1]
            raise ValueError(
                f"The action has a NaN for {node.name}. If a model produced it, its weights have diverged: "
                "lower the learning rate, or scale the observations and rewards."
            )
        choices = self.choices(flat, totals)
        is_active: Any = self.active_choices(choices) if self.sets else None
        for index, bits in enumerate(self.sets, start=len(self.sums)):
            ends = (self.declared_totals[None] if totals is None else totals)[..., index]
            active = is_active[:, bits.columns]
            bits.check_reach(Limits(0 * active, 1 * active, active, ends[:, :1], ends[:, 1:]))
        return choices, self.scaling.decode(np, flat[:, self._parameters].astype(np.float64), choices, bounds, totals)

    def encode_arrays(
        self, choices: np.ndarray, values: np.ndarray, bounds: Any = None, totals: Any = None
    ) -> np.ndarray:
        """The inverse of :meth:`decode_arrays`. Values out of range are clipped."""
        return self.assemble(choices, self.scaling.encode(values, choices, bounds, totals))

    def recode(self, flat: np.ndarray, source: "Layout", bounds: np.ndarray | None = None) -> np.ndarray:
        """This layout's flat actions for those of ``source``, which has the same declaration in another format."""
        if source.n_slots == self.n_slots:
            return flat
        same_leaves = Layout.from_description(source.description | {"weighted_sums": self.weighted_sums})
        return same_leaves.encode_arrays(*source.decode_arrays(flat, bounds), bounds)

    def assemble(self, choices: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The flat actions with these choices, and these ``(batch, n_parameters)`` values on the flat scale."""
        flat = self._blank[None].repeat(len(choices), 0)
        flat[np.arange(len(flat))[:, None], self.routing.option_slot[choices + self.routing.choice_first_option]] = 1
        flat[:, self.parameter_slot] = slots
        return flat[:, :-1]


def _join(parts: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *(part.ravel().astype(dtype) for part in parts)])


def _as_slice(index: np.ndarray) -> slice | np.ndarray:
    """Slicing is several times faster than indexing, and most layouts allow it."""
    return slice(index[0], index[-1] + 1) if len(index) and (np.diff(index) == 1).all() else index
