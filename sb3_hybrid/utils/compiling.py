"""
Compiling with Numba through a cache on disk, for the engine and the tasks.

Numba's own cache misses edits outside a function's file, raises when a file cannot be read or written, and lets two
machines that share a folder overwrite each other's code. Here each file is named after all that its code depends on.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize

from sb3_hybrid.files.writing import atomic_write

CONFIG: Any = numba.config  # whose attributes are made at run time
CHECKSUM_SIZE = hashlib.sha256().digest_size


def compile_cached(function: Callable[..., Any], salt: str = "", **options: Any) -> Callable[..., Any]:
    """
    Compile a function on its first call, unless an earlier process has.

    :param salt: Whatever else the machine code depends on, beside :func:`fingerprint` and the arguments' types.
    :param options: Those of ``numba.njit``.
    """
    dispatcher: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no folder is writable
        cache = caching.FunctionCache(function)
        folder = Path(CONFIG.CACHE_DIR, "sb3_hybrid") if CONFIG.CACHE_DIR else Path(cache.cache_path)
        cache._cache_file = _CacheFiles(folder, function, salt)
        dispatcher._cache = cache
    return dispatcher


def fingerprint(function: Callable[..., Any]) -> str:
    """A hash of a function's code, and of the functions and constants that it reaches."""
    digest = hashlib.sha256()
    for value in dependencies(function):
        if isinstance(value, FunctionType):
            value = value.__module__, value.__name__, value.__defaults__
        elif isinstance(value, CodeType):
            constants = [each for each in value.co_consts if not isinstance(each, CodeType)]
            value = value.co_code, constants, value.co_names, value.co_varnames, value.co_freevars
        elif isinstance(value, np.ndarray | np.generic):
            value = value.dtype, value.shape, value.tobytes()
        digest.update(repr(value).encode())
    return digest.hexdigest()


def dependencies(value: Any, seen: set[FunctionType] | None = None) -> Iterator[Any]:
    """A function and its code, then the functions and constants that it refers to, directly or not."""
    seen = set() if seen is None else seen
    if isinstance(value, ModuleType):
        return
    if hasattr(value, "targetoptions"):  # compiled already
        yield sorted(value.targetoptions)
    value = inspect.unwrap(value)
    yield value
    if not isinstance(value, FunctionType) or value in seen or not _is_ours(value.__module__):
        return
    seen.add(value)
    codes = list(_codes(value.__code__))
    yield from codes
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    scopes = [value.__globals__]
    modules = [module for name in names if isinstance(module := value.__globals__.get(name), ModuleType)]
    scopes += [vars(module) for module in modules if _is_ours(module.__name__)]
    enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
    for each in enclosed + [scope[name] for scope in scopes for name in names if name in scope]:
        yield from dependencies(each, seen)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "sb3_hybrid"


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


class _CacheFiles:
    """Takes the place of Numba's index and data files. A file holds a checksum, and then one compiled function."""

    def __init__(self, folder: Path, function: Callable[..., Any], salt: str):
        self._folder, self._function, self._salt = folder, function, salt

    def load(self, key: tuple[Any, ...]) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, data = content[:CHECKSUM_SIZE], content[CHECKSUM_SIZE:]
        return pickle.loads(data) if hashlib.sha256(data).digest() == checksum else None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        data = serialize.dumps(compiled)
        with suppress(OSError), atomic_write(self._path(key)) as file:
            file.write(hashlib.sha256(data).digest() + data)

    def _path(self, key: tuple[Any, ...]) -> Path:
        argument_types, processor, _ = key
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__, CONFIG.BOUNDSCHECK
        parts = fingerprint(self._function), self._salt, list(map(str, argument_types)), processor, versions
        return self._folder / f"{self._function.__name__}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}.nbc"
