"""
Refusing a description that asks for more memory than its weights account for, before that memory is allocated.

Every input and output of a network has weights, so the size of the weights' file bounds all honest sizes. Entities
share theirs, and get room for their own limits.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch.overrides import TorchFunctionMode

from sb3_hybrid.actions.constraints.masks import TABLES_KEY
from sb3_hybrid.actions.layout.order import MAX_TABLE_FLAGS

SPARE_ELEMENTS, SPARE_FOR_ENTITIES = 2**16, 2**21
SPARE_BYTES = 2**24
# Building a network also makes tensors that it drops: copies for target networks, and work for initialisation
BYTES_PER_STORED_BYTE = 16
# An empty layer still costs time and memory
LEAST_TENSOR_BYTES = 2**12

_FACTORIES = (th.empty, th.zeros, th.ones, th.full, th.rand, th.randn, th.arange, th.eye)


def check_space(description: Any, weights_size: int, has_entities: bool = False) -> None:
    """Refuse the description of a space with more elements than the weights could serve."""
    # No network sees the followers' packed tables, which have a limit of their own
    tables = sum(_count_elements(child) for key, child in description.get("items", ()) if key == TABLES_KEY)
    spare = SPARE_FOR_ENTITIES if has_entities else SPARE_ELEMENTS
    if (size := _count_elements(description)) - min(tables, MAX_TABLE_FLAGS // 8) > weights_size + spare:
        raise ValueError(
            f"it describes a space of {size:.3g} elements, too large for {weights_size:,} bytes of weights"
        )


def _count_elements(description: Any) -> float:
    kind = description["type"]
    if kind == "Dict":
        return sum(_count_elements(child) for _, child in description["items"])
    if kind == "Sequence":
        return abs(operator.index(description["count"])) * (1 + _count_elements(description["space"]))
    if kind == "Graph":
        parts = (description["count"], description["nodes"]), (description["max_edges"], description["edges"])
        return sum(abs(operator.index(n)) * (2 + (_count_elements(space) if space else 0)) for n, space in parts)
    if kind in ("Tuple", "OneOf"):
        return sum(map(_count_elements, description["spaces"]))
    # A type such as "U1000000000" has a size of its own
    if np.dtype(description.get("dtype", "int8")).kind not in "biuf":
        raise ValueError(f"it describes a space of {description['dtype']!r}, which is not a type of number")
    if kind in ("Discrete", "MultiDiscrete"):
        return float(np.abs(np.array(description["nvec" if kind == "MultiDiscrete" else "n"], np.float64)).sum())
    sides = description["shape" if kind == "Box" else "n"]
    return math.prod(float(abs(operator.index(side)) or 1) for side in (sides if isinstance(sides, list) else [sides]))


class TensorBudget(TorchFunctionMode):
    """A context in which this thread can create only as many bytes of tensors as the weights account for."""

    def __init__(self, weights_size: int):
        super().__init__()
        self._weights_size = weights_size
        self._left = BYTES_PER_STORED_BYTE * weights_size + SPARE_BYTES

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            self._left -= max(func(*args, **kwargs | {"device": "meta"}).nbytes, LEAST_TENSOR_BYTES)
            if self._left < 0:
                raise ValueError(f"it describes networks too large for {self._weights_size:,} bytes of weights")
        return func(*args, **kwargs)
