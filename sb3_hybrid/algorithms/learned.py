"""What a model learns outside torch, as plain numbers."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np


class Learned:
    """
    An object that a model holds, with numbers that further training starts from.

    Hub repositories store them by their attributes' paths, so those are part of the format.
    """

    #: The attributes that hold them: numbers, or arrays of a fixed shape.
    _learned: ClassVar[tuple[str, ...]] = ()


def training_state(model: object) -> dict[str, np.ndarray]:
    return {path: np.asarray(getattr(owner, name)) for path, owner, name in _places(model)}


def restore_training_state(model: object, state: Mapping[str, Any]) -> None:
    """Take up the values that ``state`` has. Paths that lead nowhere are passed over."""
    for path, owner, name in _places(model):
        start = np.asarray(getattr(owner, name))
        value = np.array(state.get(path, start), start.dtype).reshape(start.shape)
        setattr(owner, name, value if value.ndim else value.item())


def _places(holder: object, prefix: str = "") -> Iterator[tuple[str, Learned, str]]:
    for attribute, part in vars(holder).items():
        if isinstance(part, Learned):
            yield from ((f"{prefix}{attribute}.{name}", part, name) for name in part._learned)
            yield from _places(part, f"{prefix}{attribute}.")
