"""The pool, running out of memory, threads and forks."""

import contextlib
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctensor as ct
from tests.cuda.support import GPU, back, gpu
from tests.support import assert_same

pytestmark = pytest.mark.gpu


def allocated():
    gc.collect()
    ct.cuda.synchronize()
    return ct.cuda.memory_allocated()


def test_the_pool_keeps_freed_memory_until_it_is_emptied():
    before = allocated()
    tensor = ct.empty(2**28, dtype=ct.uint8, device=GPU)
    assert allocated() >= before + 2**28
    del tensor
    assert allocated() == before
    kept = ct.cuda.memory_reserved()
    ct.cuda.empty_cache(GPU)
    assert ct.cuda.memory_reserved() < kept - 2**27


def test_calls_give_back_their_scratch_even_when_they_fail():
    target, index = ct.zeros(9, device=GPU), gpu([3, 1, 3] * 500)
    before = allocated()
    ct.scatter_into(target, index, 1.0)
    with pytest.raises(IndexError):
        ct.scatter_into(target[:2], index, 1.0)
    assert allocated() == before


def test_running_out_of_memory_can_be_survived():
    free, total = ct.cuda.mem_get_info()
    assert 0 < free <= total
    with pytest.raises(MemoryError, match=f"cannot allocate {total + 1} bytes on cuda:0"):
        ct.empty(total + 1, dtype=ct.uint8, device=GPU)
    assert back(gpu([1, 2]) + 1).tolist() == [2, 3]


def test_a_scatter_without_room_for_its_sort_changes_nothing():
    target = ct.zeros(3, device=GPU)
    with pytest.raises(MemoryError):
        ct.scatter_into(target, gpu([1]).expand(2**40), 1.0)
    assert back(target + 1).tolist() == [1, 1, 1]


@contextlib.contextmanager
def only_room_for(byte_count):
    spare, taken = ct.empty(byte_count, dtype=ct.uint8, device=GPU), []
    for bits in range(40, 15, -1):
        with contextlib.suppress(MemoryError):
            while True:
                taken.append(ct.empty(2**bits, dtype=ct.uint8, device=GPU))
    del spare
    try:
        yield
    finally:
        taken.clear()
        ct.cuda.empty_cache(GPU)


@pytest.mark.parametrize("shape", [(80_000,), (20_000, 4)])
def test_a_busy_float32_cell_is_accurate_without_room_to_sort(rng, shape):
    index = rng.integers(0, shape[0], 200_000)
    index[::2] = 5
    target = ct.full(shape, 2.0**24, dtype=ct.float32, device=GPU)
    labels, ones = gpu(index), gpu(np.ones((len(index), *shape[1:]), "f4"))
    with only_room_for(2**20):
        with pytest.raises(MemoryError):
            ct.scatter_into(target, labels, ones)
        ct.scatter_into(target, labels, ones, summation="fastest")
    expected = 2.0**24 + np.bincount(index, minlength=shape[0])
    assert (expected.astype("f4") == back(target).T).all()


def test_threads_share_a_device():
    def work(seed):
        index = np.random.default_rng(seed).integers(0, 50, 3000)
        sums = [ct.aggregate(gpu(index), 1.0, size=50) for _ in range(10)]
        assert_same(sums, [np.bincount(index, minlength=50).astype(float)] * 10, device=GPU)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.hardware
def test_a_forked_child_is_told_what_to_do():
    code = (
        "import os, ctensor as ct\n"
        "kept = ct.ones(3).cuda()\n"
        "if os.fork() == 0:\n"
        "    ct.ones(3).cuda()\n"
        "os.wait()\n"
        "print(int(kept.sum()))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=60
    )
    assert "does not survive fork()" in result.stderr
    assert result.stdout.strip() == "3"
