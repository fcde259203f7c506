"""Compiling the engine's kernels, through Numba's cache on disk."""

import functools
import gc
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import codegen, compiler, event

from sb3_hybrid.utils.compiling import compile_cached

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets loops use vector instructions. NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so they need not count references
}
# These two files shape every kernel, though none refers to them
SALT = hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in ("compiler.py", "structs.py")))


class _RoutineLibrary(codegen.JITCodeLibrary):
    """Numba would optimise a routine and make its machine code, and again in each caller. Here only kernels do."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which keeps a copy for the callers
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _RoutineCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _RoutineLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


INTERNAL: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _RoutineCompiler}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on its first call. Give it the same argument types every time."""
    return cast(Function, compile_cached(function, SALT.hexdigest(), nogil=True, **OPTIONS))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return cast(Function, numba.njit(**INTERNAL)(function))


def inline(function: Function) -> Function:
    """A small :func:`routine` that is written into its callers, so that their loops can be vectorised."""
    return cast(Function, numba.njit(forceinline=True, **INTERNAL)(function))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels by the machine code that it stands for. Callers leave out its first argument."""
    return extending.intrinsic(function)


class _Listener(event.Listener):
    """Announces compiling, and meanwhile hides torch's many objects from the garbage collector, which saves seconds."""

    _outermost: Any = None

    def on_start(self, started: event.Event) -> None:
        # Every compilation in the process comes here. The constructor of a user's jitclass has no module.
        if (started.data["dispatcher"].py_func.__module__ or "").startswith(__package__):
            _announce()
            if self._outermost is None and not gc.get_freeze_count():
                self._outermost = started.data
                gc.freeze()

    def on_end(self, ended: event.Event) -> None:
        if ended.data is self._outermost:
            self._outermost = None
            gc.unfreeze()


@functools.cache
def _announce() -> None:
    print("sb3_hybrid: compiling the engine. This can take half a minute, and later runs reuse it.", file=sys.stderr)


event.register("numba:compile", _Listener())
