"""Running an actor and a critic at once, where torch has been given a second thread."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch as th
from threadpoolctl import ThreadpoolController

from sb3_hybrid.fast.network import Mlp

# Below this many multiplications in the smaller network, waking a thread costs more than it saves
LEAST_WORK = 4_000_000


class Both:
    """Two networks that share no weights. The second runs on a thread of its own if that pays."""

    def __init__(self, first: Mlp, second: Mlp, batch_size: int):
        self._first, self._second = first, second
        self._is_large = batch_size * min(first.work, second.work) >= LEAST_WORK
        self.in_parallel = False

    def threads(self) -> AbstractContextManager[Any]:
        """The context for an update, in which both networks together keep to torch's number of threads."""
        self.in_parallel = self._is_large and th.get_num_threads() > 1
        threads = max(th.get_num_threads() // 2, 1) if self.in_parallel else 1
        return nullcontext() if th.get_num_threads() == _blas_threads() == 1 else _blas().limit(limits=threads)

    def run(self, features: np.ndarray, n: int) -> None:
        self._call(self._first.run, self._second.run, features, n)

    def backward(self, features: np.ndarray, n: int) -> None:
        self._call(self._first.backward, self._second.backward, features, n)

    def _call(self, first: Any, second: Any, features: np.ndarray, n: int) -> None:
        if not self.in_parallel:
            first(features, n)
            second(features, n)
            return
        other = _helper(os.getpid()).submit(second, features, n)
        try:
            first(features, n)
        finally:
            other.result()


@functools.cache
def _helper(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(1, "sb3_hybrid")


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return max((library.num_threads for library in _blas().lib_controllers), default=1)
