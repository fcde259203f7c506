"""Numba's cache on disk, for the engine and the batched envs."""

from collections.abc import Callable
from typing import Any

import numba


def compile_cached(function: Callable[..., Any], digest: str, **options: Any) -> Callable[..., Any]:
    """
    Compile a function on its first call, unless an earlier process has.

    :param digest: A hash of all the code that it calls. Numba notices edits only in the function's own file, but names
        its cache files after the function.
    """
    function.__qualname__ += f"_{digest[:16]}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**options)(function)
