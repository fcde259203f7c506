"""A cache that fails costs a compilation, and a cached kernel never outlives what it was made from."""

import errno
import os

import numba
import numpy as np
import pytest
from numba.core.codegen import JITCPUCodegen

from sb3_hybrid.fast import actor, distribution, inputs, maths, ppo
from sb3_hybrid.fast.structs import Struct, Vector
from sb3_hybrid.utils.compiling import compile_cached, fingerprint


def doubled(x):
    return 2 * x


def cache_hits():
    compiled = compile_cached(doubled)
    assert compiled(21) == 42
    return len(compiled.stats.cache_hits)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.core.config.reload_config()
    yield tmp_path
    monkeypatch.undo()
    numba.core.config.reload_config()


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:999] + bytes(50) + data[1049:]])
def test_a_damaged_file_is_replaced(cache, damage):
    assert cache_hits() == 0
    (path,) = cache.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [cache_hits(), cache_hits()] == [0, 1]


def test_a_full_disk_leaves_no_file(cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert [cache_hits(), cache_hits()] == [0, 0]
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_each_processor_has_its_own_file(cache, monkeypatch):
    cache_hits()
    with monkeypatch.context() as patch:
        patch.setattr(JITCPUCodegen, "magic_tuple", lambda _: ("another", "processor"))
        assert cache_hits() == 0
    assert cache_hits() == 1 and len(list(cache.rglob("*.nbc"))) == 2


@pytest.mark.parametrize(
    ("module", "name", "kernel"),
    [(actor, "MEAN_LIMIT", actor.draw), (distribution, "MASKED", ppo.policy_loss), (maths, "C6", actor.draw)],
)
def test_the_key_covers_the_constants_that_a_kernel_reaches_and_no_others(monkeypatch, module, name, kernel):
    before, unrelated = fingerprint(kernel), fingerprint(inputs.gather)
    monkeypatch.setattr(module, name, np.float32(0.123))
    assert fingerprint(kernel) != before and fingerprint(inputs.gather) == unrelated


def test_the_key_covers_the_layout_of_nested_structs():
    def outer(**fields):
        inner = type("Inner", (Struct,), {"__annotations__": fields})
        return str(type("Outer", (Struct,), {"__annotations__": {"parts": list[inner]}})._numba_type_)

    assert outer(n=int, x=Vector) == outer(n=int, x=Vector) != outer(x=Vector, n=int)
