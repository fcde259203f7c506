"""The flat action space that SB3 sees. Saved models refer to it by this module's path."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.moving_bounds import read_bounds
from sb3_hybrid.actions.constraints.moving_totals import read_totals
from sb3_hybrid.actions.layout.active_when import ActiveWhen
from sb3_hybrid.actions.layout.bounds import Bounds
from sb3_hybrid.actions.layout.entities import Declaration
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.native import NativeBuilder, read_action
from sb3_hybrid.actions.layout.order import AllDifferent, DrawnAfter
from sb3_hybrid.actions.layout.positional import looks_positional
from sb3_hybrid.actions.layout.sums import SumsTo
from sb3_hybrid.actions.layout.table import format_table


class HybridActionSpace(spaces.Box):
    """
    A float32 ``Box(-1, 1)`` in which every vector decodes to a member of a native action space.

    A k-way choice takes k slots and decodes by argmax, a bit takes one and decodes by sign, and a number takes one
    and is scaled onto its range. Two such spaces are equal when their leaves, ranges and options are.

    :param native_space: ``Discrete``, ``MultiDiscrete``, ``MultiBinary`` and ``Box`` leaves, alone or nested in
        ``Tuple``, ``Dict`` and ``OneOf``.
    :param active_when: Which leaves matter for which choices: ``{"power": {"verb": [1, 2]}}``, or ``"by_position"``.
    :param bounds: One ``(low, high)`` pair for all elements without limits, or a pair per path.
    :param drawn_after: Choices that are drawn knowing others: ``{"target": "unit"}``, or a list of leaders.
    :param sums_to: Boxes or bits whose active elements add up to a total, or to within a range: ``{"shares": 1.0}``.
    :param entities: The parts that have a row for each of many similar things. The wrappers fill this in.
    :param all_different: The MultiDiscretes whose entries all differ: ``["order"]``.
    """

    def __init__(
        self,
        native_space: spaces.Space,
        active_when: ActiveWhen = None,
        bounds: Bounds = None,
        *,
        drawn_after: DrawnAfter = None,
        sums_to: SumsTo = None,
        entities: Declaration = None,
        all_different: AllDifferent = None,
    ):
        if isinstance(native_space, HybridActionSpace):
            raise TypeError("This space is a HybridActionSpace already. Use it as it is, or pass its native_space.")
        self._adopt(Layout(native_space, active_when, bounds, drawn_after, sums_to, entities, all_different))
        if active_when is None and not entities and looks_positional(self.layout.tree):
            warnings.warn(
                "This action space looks as if each option had its own parameters, but it declares no rules, so every "
                'parameter is trained under every option. If so, pass active_when="by_position" to '
                "HybridActionWrapper, which learns faster. If not, active_when={} silences this.",
                stacklevel=2,
            )

    def _adopt(self, layout: Layout) -> None:
        super().__init__(-1.0, 1.0, (layout.n_slots,), np.float32)
        self._layout = layout
        #: Native actions from what ``layout.decode_arrays`` returns.
        self.build_actions = NativeBuilder(layout)

    @classmethod
    def from_layout(cls, layout: Layout) -> "HybridActionSpace":
        """Return the space for an existing layout."""
        space = cls.__new__(cls)
        space._adopt(layout)
        return space

    @property
    def layout(self) -> Layout:
        """What policies and buffers know of the native space. Its attributes are internal."""
        return self._layout

    @property
    def native_space(self) -> spaces.Space:
        """The space that actions decode into, with ``bounds`` applied."""
        return self._layout.tree.root.space

    def decode(self, flat: np.ndarray, action_bounds: Any = None, action_totals: Any = None) -> Any:
        """
        Return the native action for one flat action. Values beyond ±1 are clipped.

        :param action_bounds: The limits of this step, if the env has any: what its ``action_bounds()`` returns, or
            the observation's ``"action_bounds"``.
        :param action_totals: The same for ``action_totals()``.
        """
        limits = (None if each is None else [each] for each in (action_bounds, action_totals))
        return self.decode_batch(np.asarray(flat)[None], *limits)[0]

    def decode_batch(self, flat: np.ndarray, action_bounds: Any = None, action_totals: Any = None) -> list[Any]:
        """Return the native action for each row of ``flat``. The other two have an entry for each row."""
        return self.build_actions(*self._layout.decode_arrays(flat, *self._limits(action_bounds, action_totals)))

    def encode(self, native: Any, action_bounds: Any = None, action_totals: Any = None) -> np.ndarray:
        """Return a flat action that decodes to ``native`` under the same limits, up to float32 rounding."""
        limits = self._limits(*(None if each is None else [each] for each in (action_bounds, action_totals)))
        choices, values = read_action(
            self._layout, native, True, *(each if each is None else each[0] for each in limits)
        )
        return self._layout.encode_arrays(choices[None], values[None], *limits)[0]

    def without_integer_bits(self) -> "HybridActionSpace":
        """An equal space that learns each integer ``Box(0, 1)`` as numbers, unless a rule needs one as a choice."""
        try:
            return self.from_layout(Layout.from_description(self._layout.description | {"integer_bits": False}))
        except ValueError:
            return self

    def _limits(self, bounds: Any, totals: Any) -> list[np.ndarray | None]:
        """A batch of each as an array, from what envs return or what observations carry."""
        layout = self._layout
        return [
            None
            if rows is None
            else np.array([each if np.shape(each) == (2, size) else read(layout, each) for each in rows])
            for rows, read, size in ((bounds, read_bounds, len(layout.low)), (totals, read_totals, len(layout.totals)))
        ]

    def __eq__(self, other: object) -> bool:
        # Not the encodings: SB3's load compares these, and a wrapper decodes the actions of earlier releases too
        return isinstance(other, HybridActionSpace) and self._layout.declaration == other._layout.declaration

    def __repr__(self) -> str:
        return f"HybridActionSpace({self._layout.n_slots} slots)\n{format_table(self._layout)}"

    def __getstate__(self) -> dict[str, Any]:
        # Plain values, so that saved models do not depend on the layout's insides
        return {"layout": self._layout.description, "np_random": self._np_random}

    def __setstate__(self, state: Any) -> None:
        self._adopt(Layout.from_description(state["layout"]))
        self._np_random = state["np_random"]


def require_hybrid(space: spaces.Space, user: str) -> HybridActionSpace:
    """Return ``space`` if it is hybrid, and otherwise say that ``user`` needs the wrapper."""
    if not isinstance(space, HybridActionSpace):
        raise TypeError(
            f"{user} needs a HybridActionSpace, not {space}. Wrap the env: env = HybridActionWrapper(env). "
            "Put wrappers that change actions inside it."
        )
    return space
