"""Freed memory is used again, but only once nothing can see it, and only up to a limit."""

import threading

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.recycling import kept_bytes, release_kept
from tests.support import assert_same

COUNT = 100_000


@pytest.fixture(autouse=True)
def nothing_kept():
    release_kept()
    yield
    release_kept()


@pytest.mark.parametrize("make", [lambda t: t + 1, lambda t: t + t[:1], lambda t: t.clone()])
def test_a_freed_result_serves_the_next(make):
    ones = ct.ones(COUNT)
    address = make(ones).data_ptr()
    assert kept_bytes() >= ones.nbytes
    result = make(ones[:-100])
    assert (result.data_ptr(), kept_bytes()) == (address, 0)


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t,
        lambda t: t[::-1],
        lambda t: t.numpy(),
        lambda t: memoryview(t),
        lambda t: np.from_dlpack(t),
        lambda t: ct.DoubleTensor(t.storage()),
    ],
)
def test_a_temporary_that_is_still_seen_never_changes(keep):
    ones, seen = ct.ones(COUNT), []

    def watched(temporary):
        seen.append(keep(temporary))
        return temporary

    for _ in range(3):
        assert_same(watched(ones * 2) * 3 + ones, np.full(COUNT, 7.0))
    assert all((np.asarray(each) == 2).all() for each in seen)


def test_zeros_are_never_stale():
    ct.ones(COUNT) + 1
    assert not ct.zeros(COUNT).any()


@pytest.mark.parametrize(
    ("size", "count", "most"),
    [(1 << 20, 40, 16 << 20), (50 << 20, 8, 256 << 20), (257 << 20, 1, 0)],
)
def test_kept_memory_is_bounded(size, count, most):
    tensors = [ct.empty(size - 64, dtype="u1") for _ in range(count)]  # alignment takes the rest
    del tensors
    assert most // 2 <= kept_bytes() <= most


def test_other_arrays_keep_numpys_allocator():
    with pytest.raises(ValueError, match="broadcast"):
        ct.ones(COUNT) + ct.ones(COUNT + 1)
    release_kept()
    np.ones(COUNT)
    assert kept_bytes() == 0


def test_python_threads_share_it_safely():
    right = []

    def chain(value):
        tensor = ct.full((COUNT,), value)
        right.append(all((tensor * 2 + tensor).mean() == 3 * value for _ in range(30)))

    workers = [threading.Thread(target=chain, args=(float(k),)) for k in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert right == [True] * 4
