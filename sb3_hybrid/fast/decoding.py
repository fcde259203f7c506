"""From flat actions to native ones, for spaces without moving bounds or sums."""

import math
from typing import Any

import numpy as np

from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.fast.compiler import kernel
from sb3_hybrid.fast.structs import DoubleMatrix, IndexMatrix, Indices, Matrix, Struct, Vector


class Decoder(Struct):
    """``HybridActionSpace.decode_batch`` in the engine, for ``n`` sound flat actions at a time."""

    choice_first_option: Indices
    choice_size: Indices
    option_score_slot: Indices
    option_score_sign: Vector
    parameter_slot: Indices
    scaling: DoubleMatrix
    flat: Matrix
    choices: IndexMatrix
    values: DoubleMatrix

    def __init__(self, space: HybridActionSpace, n: int):
        layout, self._build = space.layout, space.build_actions
        for name in ("choice_first_option", "choice_size", "option_score_slot", "option_score_sign"):
            setattr(self, name, np.ascontiguousarray(getattr(layout.routing, name)))
        self.parameter_slot, self.scaling = layout.parameter_slot, np.vstack(layout.scaling.rows, dtype=np.float64)
        self.flat, self.values = np.zeros((n, layout.n_slots), np.float32), np.zeros((n, len(layout.low)))
        self.choices = np.zeros((n, layout.routing.n_choices), np.int64)

    def __call__(self, flat: np.ndarray) -> list[Any]:
        self.flat[...] = flat
        _decode(self)
        return self._build(self.choices, self.values)


@kernel
def _decode(decoder: Decoder) -> None:
    flat, scaling = decoder.flat, decoder.scaling
    for row in range(len(flat)):
        for choice in range(len(decoder.choice_size)):
            first, highest = decoder.choice_first_option[choice], -math.inf
            for option in range(first, first + decoder.choice_size[choice]):
                score = flat[row, decoder.option_score_slot[option]] * decoder.option_score_sign[option]
                if score > highest:
                    decoder.choices[row, choice], highest = option - first, score
        for j in range(len(decoder.parameter_slot)):
            scale, middle, low, high, is_integer = scaling[:, j]
            value = flat[row, decoder.parameter_slot[j]] * scale + middle
            decoder.values[row, j] = min(max(np.floor(value) if is_integer else value, low), high)
