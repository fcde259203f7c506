"""Telling a native action from a flat one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout


def is_native(layout: Layout, action: Any) -> bool:
    """Tuples, dicts and lone integers are native actions, and so is a list that cannot be flat. Arrays are flat."""
    if isinstance(action, list):
        return len(action) not in (layout.n_slots, layout.tree.n_slots) or not all(
            isinstance(each, float | int | np.number) for each in action
        )
    return not isinstance(action, np.ndarray) and isinstance(action, tuple | Mapping | int | np.integer)


def as_env_takes_it(layout: Layout, native: Any) -> Any:
    """A native action that came as a list or tuple, in the type that its space gives."""
    space = layout.tree.root.space
    if not isinstance(native, list | tuple):
        return native
    return tuple(native) if space.shape is None else np.asarray(native, space.dtype).reshape(space.shape)[()]


def check_flat(layout: Layout, flat: np.ndarray) -> None:
    """On a bare Box or MultiDiscrete a native action is an array too. Refuse a batch that must have been meant so."""
    space = layout.tree.root.space
    if not isinstance(space, spaces.Box | spaces.MultiDiscrete) or layout.tree.root.kind == "bit":
        return
    integers = flat.dtype.kind in "iu"
    if isinstance(space, spaces.MultiDiscrete):
        native = integers and (flat.shape[1:] == space.shape or abs(flat).max() > 1)
    elif flat.size != len(flat) * layout.tree.n_slots:
        return
    elif integers and layout.is_integer.all():
        native = True
    else:
        rows = flat.reshape(len(flat), -1)
        native = abs(rows).max() > 1 and ((layout.low <= rows) & (rows <= layout.high)).all()
    if native:
        raise ValueError(
            f"{flat[0] if len(flat) == 1 else flat} looks like a native action of {space}, but the wrapper reads an "
            "array as a flat action: floats in [-1, 1]. Pass a native one as a tuple, or use action_space.encode()."
        )
