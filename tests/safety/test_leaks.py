"""A million calls, some of which fail, keep no memory and no references."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.scratch import release_scratch

pytestmark = pytest.mark.unsanitized

ARRAY, LABELS, BAD = np.zeros(8), np.array([0, 3, 3, 7]), np.array([0, 3, 3, 9])
TENSOR, INDEX, VALUES, MASK = ct.zeros(8), ct.tensor(LABELS), ct.ones(4), ct.arange(8) > 3
PLAN, MATRIX = ct.Plan(INDEX, 8), ct.eye(8).to_csr()
OPERANDS = (ARRAY, LABELS, BAD, TENSOR, INDEX, VALUES, MASK, PLAN, MATRIX, ARRAY.dtype, ct.Tensor)


def failing(error, call):
    def fail():
        try:
            call()
        except error:
            return
        raise AssertionError(f"{error.__name__} was not raised")

    return fail


# How often to make each call: the quick ones make up the million.
CALLS = {
    "scatter": (200_000, lambda: ct.scatter_into(TENSOR, INDEX, VALUES)),
    "scatter into an array": (100_000, lambda: ct.scatter_into(ARRAY, LABELS, 1.0, "max")),
    "planned scatter": (100_000, lambda: ct.scatter_into(TENSOR, PLAN, VALUES)),
    "take": (200_000, lambda: ct.take(TENSOR, INDEX)),
    "views": (200_000, lambda: TENSOR[1:5].view(2, 2).T[1, 0]),
    "wrapping": (100_000, lambda: ct.from_numpy(ARRAY).numpy()),
    "arithmetic": (100_000, lambda: TENSOR + TENSOR),
    "subscripts": (5000, lambda: TENSOR.__setitem__(MASK, TENSOR[INDEX])),
    "buffer": (5000, lambda: memoryview(TENSOR[1:])),
    "interface": (5000, lambda: TENSOR[1:].__array_interface__),
    "dlpack": (5000, lambda: (ct.from_dlpack(TENSOR), TENSOR[1:].__dlpack__())),
    "storages": (5000, lambda: ct.zeros(2).resize_(50).set_(TENSOR.storage(), 0, (4,), (2,))),
    "aggregate": (1000, lambda: ct.aggregate(INDEX, VALUES, ("mean", "argmax"))),
    "plan": (1000, lambda: ct.Plan.from_keys(INDEX)),
    "sparse": (1000, lambda: (MATRIX @ MATRIX) @ TENSOR),
    "bad index": (2000, failing(IndexError, lambda: ct.scatter_into(TENSOR, BAD, VALUES))),
    "bad read": (2000, failing(IndexError, lambda: TENSOR[BAD])),
    "bad label": (1000, failing(IndexError, lambda: ct.aggregate(BAD, VALUES, size=8))),
    "bad plan": (1000, failing(IndexError, lambda: ct.Plan(BAD, 8))),
    "bad shape": (5000, failing(ValueError, lambda: ct.scatter_into(TENSOR, INDEX, ARRAY))),
    "bad dtype": (2000, failing(TypeError, lambda: ct.scatter_into(INDEX, [0], 0.5))),
    "bad view": (5000, failing(ValueError, lambda: TENSOR.set_(TENSOR.storage(), 1, (8,), (1,)))),
}


def blocks_and_references():
    gc.collect()
    return sys.getallocatedblocks(), *map(sys.getrefcount, OPERANDS)


@pytest.mark.parametrize(("count", "call"), CALLS.values(), ids=CALLS)
def test_small_calls_keep_nothing(count, call):
    for _ in range(300):  # fills caches and free lists
        call()
    before = blocks_and_references()
    for _ in range(count):
        call()
    blocks, *references = np.subtract(blocks_and_references(), before)
    assert blocks < 200  # they can fall: free-threaded Python frees other threads' memory late
    assert np.abs(references).max() < 200


@pytest.mark.parametrize("bins", [100, 100_000, 3_000_000])
def test_large_calls_return_their_scratch_memory(rng, threads, bins):
    """Small calls need none. All of it comes from allocators that tracemalloc watches."""
    threads(2)
    index, values, target = rng.integers(0, bins, 200_000), np.ones(200_000), ct.zeros(bins)
    bad = np.append(index[1:], bins)

    def calls():
        ct.scatter_into(target, index, values)
        ct.scatter_into(target, ct.Plan(index, bins), values, weights=values)
        ct.aggregate(ct.Plan.from_keys(index), values, "var")
        ct.take(target, index)[index > 5]
        failing(IndexError, lambda: ct.scatter_into(target, bad, values))()
        failing(IndexError, lambda: ct.take(target, bad))()
        failing(IndexError, lambda: ct.Plan(bad, bins))()

    calls()
    release_scratch()
    tracemalloc.start()
    try:
        for _ in range(3):
            calls()
        release_scratch()
        gc.collect()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 20_000 < 1_000_000 < peak
