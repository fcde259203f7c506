"""Limiting the threads of PyTorch and NumPy."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from threadpoolctl import threadpool_limits


@contextmanager
def thread_limit(n_threads: int | None) -> Iterator[None]:
    """
    Small networks train fastest on one thread. NumPy's BLAS counts too.

    :param n_threads: The limit, by default 1. With 0 or less, the libraries choose.
    """
    n_threads = 1 if n_threads is None else n_threads
    if n_threads < 1:
        yield
        return
    before = th.get_num_threads()
    with threadpool_limits(n_threads, user_api="blas"):
        th.set_num_threads(n_threads)
        try:
            yield
        finally:
            th.set_num_threads(before)
