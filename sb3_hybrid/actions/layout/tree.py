"""A native action space as a tree of named nodes, with every choice and parameter numbered."""

import difflib
import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

MAX_SLOTS = 1_000_000
MAX_DEPTH = 32

Kind = Literal["choice", "bit", "parameter", "container"]


@dataclass(eq=False)
class Node:
    """
    One space of the tree. Its *elements* are its choices, bits or parameters; a ``OneOf`` has one, its index.

    :param path: Tuple positions and Dict keys, joined by dots. The root's is empty.
    :param first_slot: Where its elements start in the flat action.
    :param first: The number of its first element, among all choices and bits, or among all parameters.
    """

    path: str
    space: Any
    kind: Kind
    size: int = 0
    first_slot: int = 0
    first: int = 0
    children: dict[Any, "Node"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """How messages call this node."""
        return repr(self.path) if self.path else "the action"

    @property
    def is_number(self) -> bool:
        """Whether it is a float or integer Box, even one that is read as bits."""
        return isinstance(self.space, spaces.Box) and self.space.dtype != bool

    @property
    def numbers(self) -> range:
        """Those of its elements among all choices and bits, or among all parameters."""
        return range(self.first, self.first + self.size)

    @property
    def option_counts(self) -> np.ndarray:
        """How many options each of its choices or bits has."""
        if isinstance(self.space, spaces.MultiDiscrete):
            return self.space.nvec.astype(np.int64).ravel()
        if self.kind == "bit":
            return np.full(self.size, 2)
        return np.array([len(self.children) or int(self.space.n)])

    @property
    def option_starts(self) -> np.ndarray:
        """The native value of the first option, for each of its choices or bits."""
        return np.ravel(getattr(self.space, "start", np.zeros(self.size))).astype(np.int64)

    def element_path(self, element: int) -> str:
        return f"{self.path}[{element}]" if self.space.shape else self.path

    def descendants(self) -> list["Node"]:
        """This node and all below it, in layout order."""
        return [self, *(node for child in self.children.values() for node in child.descendants())]


class Choice(NamedTuple):
    """One k-way choice or bit, whose options have the native values ``start, ..., start + n - 1``."""

    path: str
    n: int
    start: int

    @property
    def name(self) -> str:
        return repr(self.path) if self.path else "the action"


class Part(NamedTuple):
    """
    What a path names: a node, one of its elements, or a slice of them.

    :param path: In one standard form, however it was written.
    """

    node: Node
    elements: range
    path: str
    shape: tuple[int, ...]

    @property
    def is_whole(self) -> bool:
        return self.path == self.node.path

    @property
    def numbers(self) -> range:
        """Those of its elements among all choices and bits, or among all parameters."""
        return range(self.node.first + self.elements.start, self.node.first + self.elements.stop, self.elements.step)


class Tree:
    """
    Walk a native space once, in layout order.

    :param space: The native action space.
    :param integer_bits: Read an integer ``Box(0, 1)`` as bits, and not as numbers.
    :ivar mask_ends: Where the k-way choices end, then the bits, the integer bits and any hidden bits. Masks cover up
        to one of these.
    """

    def __init__(self, space: spaces.Space, integer_bits: bool = True):
        self._integer_bits = integer_bits
        self.n_slots = 0
        self.nodes: dict[str, Node] = {}
        self.root = self._add(space, "", depth=0)
        if self.n_slots == 0:
            raise ValueError(f"The action space {space} is empty. Give it at least one choice or parameter.")

        self.choices: list[Choice] = []
        self.mask_ends: list[int] = []
        integers = [node for node in self.of_kind("bit") if node.is_number]
        for group in self.of_kind("choice"), [node for node in self.of_kind("bit") if not node.is_number], integers:
            for node in group:
                node.first = len(self.choices)
                ranges = zip(node.option_counts.tolist(), node.option_starts.tolist(), strict=True)
                self.choices += [Choice(node.element_path(i), n, start) for i, (n, start) in enumerate(ranges)]
            self.mask_ends.append(len(self.choices))
        self.n_k_way = self.mask_ends[0]
        #: Bits that are no part of the native action. They come after its choices, and after its slots.
        self.hidden: list[Node] = []
        self.n_visible = len(self.choices)
        self.n_parameters = 0
        for node in self.of_kind("parameter"):
            node.first = self.n_parameters
            self.n_parameters += node.size

    def add_hidden_bits(self, name: str, size: int) -> range:
        """Return their numbers."""
        node = Node(name, spaces.MultiBinary(size), "bit", size, self.n_slots, len(self.choices))
        self.hidden.append(node)
        self.choices += [Choice(node.element_path(i), 2, 0) for i in range(size)]
        self.mask_ends[3:], self.n_slots = [len(self.choices)], self.n_slots + size
        return node.numbers

    @property
    def visible_choices(self) -> list[Choice]:
        return self.choices[: self.n_visible]

    def of_kind(self, kind: Kind) -> list[Node]:
        return [node for node in self.nodes.values() if node.kind == kind]

    def find(self, path: Any, argument: str) -> Part:
        """:param argument: Where the user wrote the path, for error messages."""
        if not isinstance(path, str):
            raise TypeError(
                f'{argument}: the path {path!r} is not a string. Quote it, as in "{path}": '
                "YAML reads a bare 1.0 as a number."
            )
        if (node := self.nodes.get(path)) is not None:
            return Part(node, range(node.size), path, node.space.shape or ())
        match = re.fullmatch(r"(.*)\[(\d+)\]", path)
        if (node := self.nodes.get(match[1] if match else split_part(path)[0])) is not None:
            if node.kind == "container":
                raise ValueError(f"{argument}: {node.name} is not a leaf, so {path!r} is not a path. Use a dot.")
            if not match:
                elements = sliced(path, node.space.shape or (), argument)
                return Part(node, elements, slice_path(node.path, elements), (len(elements),))
            if (element := int(match[2])) >= node.size:
                raise ValueError(f"{argument}: {path!r} is out of range. Use an index below {node.size}.")
            return Part(node, range(element, element + 1), f"{node.path}[{element}]", ())
        known = [name for name in self.nodes if name] or [""]
        nearest = difflib.get_close_matches(path, known, n=1, cutoff=0)[0]
        raise ValueError(
            f"{argument}: the action space has no path {path!r}. Did you mean {nearest!r}? "
            f"Its paths are {', '.join(map(repr, known[:20]))}{', ...' * (len(known) > 20)}."
        )

    def find_choices(self, path: Any, argument: str) -> range:
        """The numbers of the choices or bits that a user's path names."""
        part = self.find(path, argument)
        if part.node.kind not in ("choice", "bit"):
            kind = type(part.node.space).__name__
            raise ValueError(f"{argument}: {part.node.name} is a {kind}, not a choice. Name a discrete leaf.")
        return part.numbers

    def _add(self, space: Any, path: str, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ValueError(f"The action space is nested deeper than {MAX_DEPTH} levels at {path!r}. Flatten it.")
        if path in self.nodes:
            raise ValueError(f"Two parts of the action space have the path {path!r}. Rename one of their Dict keys.")
        node = self.nodes[path] = Node(path, space, "container", first_slot=self.n_slots)
        node.kind, node.size, n_slots = _measure(node, self._integer_bits)
        self.n_slots += n_slots
        if self.n_slots > MAX_SLOTS:
            raise ValueError(
                f"The action space passes the limit of {MAX_SLOTS:,} slots at {node.name}, which needs {n_slots:,}. "
                "Split a large choice into several (MultiDiscrete), or make an ordered one an integer Box."
            )
        for key, child in _children(node):
            node.children[key] = self._add(child, f"{path}.{key}" if depth else str(key), depth + 1)
        return node


def split_part(path: str) -> tuple[str, slice]:
    """The key, and the slice of it, in ``"key"``, ``"key[20:60]"`` or ``"key[0:33:3]"``."""
    end = r" *(-?\d+)? *"
    if not (match := re.fullmatch(rf"(.*)\[{end}:{end}(?::{end})?\]", path)):
        return path, slice(None)
    return match[1], slice(*(number and int(number) for number in match.groups()[1:]))


def sliced(path: str, shape: tuple[int, ...], argument: str) -> range:
    """The elements that a user's slice names in a leaf of this shape."""
    if len(shape) != 1:
        raise ValueError(f"{argument}: {path!r} slices what is not one flat Box. Name a whole part, or a flat one.")
    numbers = split_part(path)[1]
    fits = numbers.step != 0 and max(abs(numbers.start or 0), abs(numbers.stop or 0)) <= shape[0]
    if not (fits and (elements := range(shape[0])[numbers])):
        raise ValueError(f"{argument}: {path!r} does not lie within its {shape[0]} numbers. Correct the slice.")
    return elements


def slice_path(key: str, elements: range) -> str:
    stop, step = "" if elements.stop < 0 else elements.stop, "" if elements.step == 1 else f":{elements.step}"
    return f"{key}[{elements.start}:{stop}{step}]"


def as_slice(numbers: range) -> slice:
    return slice(numbers.start, None if numbers.stop < 0 else numbers.stop, numbers.step)


def _measure(node: Node, integer_bits: bool) -> tuple[Kind, int, int]:
    """A node's kind, and its own number of elements and of slots. Nothing is allocated, however large they are."""
    space = node.space
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return "container", 0, 0
    if isinstance(space, spaces.OneOf):
        return "choice", 1, len(space.spaces)
    if isinstance(space, spaces.Discrete):
        return "choice", 1, int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return "choice", space.nvec.size, sum(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary | spaces.Box):
        size = math.prod(space.shape)
        is_bit = not node.is_number or (integer_bits and _is_zero_or_one(node.space))
        return "bit" if is_bit else "parameter", size, size
    raise TypeError(
        f"Unsupported action space: {node.name} is a {type(space).__name__}. Build it from Discrete, MultiDiscrete, "
        "MultiBinary and Box, nested in Tuple, Dict or OneOf."
    )


def _is_zero_or_one(box: Any) -> bool:
    return box.dtype.kind in "iu" and box.low.size > 0 and (box.low == 0).all() and (box.high == 1).all()


def _children(node: Node) -> list[tuple[Any, spaces.Space]]:
    if not isinstance(node.space, spaces.Dict):
        return list(enumerate(getattr(node.space, "spaces", ())))
    for key in node.space.spaces:
        if not isinstance(key, str | int):
            raise TypeError(f"The key {key!r} in {node.name} cannot be part of a path. Use a string.")
    return sorted(node.space.spaces.items(), key=lambda item: str(item[0]))
