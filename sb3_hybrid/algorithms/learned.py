"""What a model learns outside torch, as plain numbers."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np


class Learned:
    """
    Mixin for an algorithm, or for an object that it holds, with numbers that further training starts from.

    Hub repositories store them by their attributes' paths, so those are part of the format.
    """

    #: The attributes that hold them: numbers, or arrays of a fixed shape.
    _learned: ClassVar[tuple[str, ...]] = ()

    def _training_state(self) -> dict[str, np.ndarray]:
        return {path: np.asarray(getattr(owner, name)) for path, owner, name in self._places()}

    def _restore_training_state(self, state: Mapping[str, Any]) -> None:
        """Take up the values that ``state`` has. Paths that lead nowhere are passed over."""
        for path, owner, name in self._places():
            start = np.asarray(getattr(owner, name))
            value = np.array(state.get(path, start), start.dtype).reshape(start.shape)
            setattr(owner, name, value if value.ndim else value.item())

    def _places(self, prefix: str = "") -> Iterator[tuple[str, "Learned", str]]:
        yield from ((prefix + name, self, name) for name in self._learned)
        for name, part in list(vars(self).items()):
            if isinstance(part, Learned):
                yield from part._places(f"{prefix}{name}.")
