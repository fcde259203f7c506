"""Training an actor and a critic at once, where torch has been given a second thread."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch as th

# Below this many multiplications in the smaller network, waking a thread costs more than it saves
LEAST_WORK = 4_000_000


def run_both(first: Callable[[], None], second: Callable[[], None], work: int) -> None:
    """Call two functions that write to no common memory. The second gets a thread of its own if that pays."""
    if work < LEAST_WORK or th.get_num_threads() == 1:
        first()
        second()
        return
    other = _helper(os.getpid()).submit(second)
    try:
        first()
    finally:
        other.result()


@functools.cache
def _helper(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(1, "sb3_hybrid")
