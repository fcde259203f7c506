"""Matrix products. They match BLAS's speed on wide layers, and beat it on narrow ones, where it packs too much."""

from typing import Any

import numpy as np

from sb3_hybrid.fast.compiler import routine
from sb3_hybrid.fast.simd import LANES, add_to, full, interleave, load, registers, store, sum_of
from sb3_hybrid.fast.structs import Matrix, raveled

# As NumPy integers, these do not make Numba compile ``product`` once for each
PLAIN, FLIPPED = np.int64(0), np.int64(1)
# A tile of the result is two vectors wide, and has as many rows as then stay in registers
TILE_ROWS = 8 if LANES == 16 else 6
N_SHUFFLES = LANES.bit_length() - 1


@routine
def product(a: Matrix, flip_a: Any, b: Matrix, start: Matrix, out: Matrix, m: int, n: int, k: int) -> None:
    """
    ``out[:m, :n] = start + A @ b[:k, :n]``, where A is ``a[:m, :k]`` or, flipped, ``a[:k, :m].T``.

    :param start: It has a row for each of the result's, one row for all, or none.
    """
    numbers, (across, along) = raveled(a), (1, a.shape[1]) if flip_a else (a.shape[1], 1)
    tile, (start, n_given) = registers(), (start, n) if len(start) else (out, 0)
    for j in range(0, n, 2 * LANES):
        for i in range(0, m, TILE_ROWS):
            for r in range(TILE_ROWS):  # past the last row, that one is repeated
                row = min(i + r, len(start) - 1)
                store(tile, r, 0, LANES, load(start, row, j, n_given))
                store(tile, r, LANES, 2 * LANES, load(start, row, j + LANES, n_given))
            for p in range(k):
                left, right = load(b, p, j, n), load(b, p, j + LANES, n)
                for r in range(TILE_ROWS):
                    x = numbers[
                        np.uint64(min(i + r, m - 1) * across + p * along)
                    ]  # or Numba looks for a negative index
                    add_to(tile, r, 0, LANES, left * x)
                    add_to(tile, r, LANES, 2 * LANES, right * x)
            for r in range(TILE_ROWS):
                if i + r < m:
                    store(out, i + r, j, n, load(tile, r, 0, LANES))
                    store(out, i + r, j + LANES, n, load(tile, r, LANES, 2 * LANES))


@routine
def dot_rows(a: Matrix, b: Matrix, bias: Matrix, out: Matrix, m: int) -> None:
    """``out[:m] = a[:m] @ b.T + bias``, as far as ``b`` reaches. The bias is one row, or none."""
    for j in range(len(b)):
        start = bias[0, j] if len(bias) else np.float32(0)
        for i in range(m):
            total = full(0)
            for p in range(0, b.shape[1], LANES):
                total = total + load(a, i, p, b.shape[1]) * load(b, j, p, b.shape[1])
            out[i, j] = sum_of(total) + start


@routine
def transpose(a: Matrix, out: Matrix) -> None:
    """A square block at a time, which a few perfect shuffles of its rows transpose."""
    (m, n), block = a.shape, registers()
    for i in range(0, m, LANES):
        for j in range(0, n, LANES):
            for r in range(LANES):
                store(block, r, 0, LANES, load(a, min(i + r, m - 1), j, n))
            for _ in range(N_SHUFFLES):
                for r in range(LANES):
                    store(block, r, LANES, 2 * LANES, load(block, r, 0, LANES))
                for r in range(LANES // 2):
                    pair = interleave(load(block, r, LANES, 2 * LANES), load(block, r + LANES // 2, LANES, 2 * LANES))
                    store(block, 2 * r, 0, LANES, pair[0])
                    store(block, 2 * r + 1, 0, LANES, pair[1])
            for r in range(LANES):
                if j + r < n:
                    store(out, j + r, i, m, load(block, r, 0, LANES))
