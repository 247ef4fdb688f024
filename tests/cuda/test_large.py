"""Sizes at which 32-bit arithmetic, launch limits or races between threads would show."""

import numpy as np
import pytest

import ctensor as ct
from tests.cuda.support import GPU, assert_close, assert_same_bits, back, gpu

pytestmark = pytest.mark.hardware


@pytest.mark.parametrize("bins", [1, 10**4, 10**6, 3 * 10**7])
def test_twenty_million_updates_agree_with_the_cpu(rng, bins):
    index, values = rng.integers(0, bins, 2 * 10**7), rng.random(2 * 10**7)
    expected = ct.scatter_into(np.zeros(bins), index, values, summation="serial")
    updates = gpu(values)
    for where in (gpu(index), ct.Plan(gpu(index), bins)):
        results = [
            ct.scatter_into(ct.zeros(bins, device=GPU), where, updates, summation=summation)
            for summation in ("serial", "fastest", "reproducible", "reproducible")
        ]
        assert_same_bits(results[0], expected)
        assert_close(results[1], expected, ulps=10**4)
        assert_close(results[2], expected, ulps=10**4)
        assert_same_bits(results[3], back(results[2]))


def test_offsets_beyond_32_bits():
    size = 2**32 + 64
    table = ct.zeros(size, dtype=ct.uint8, device=GPU)
    places = np.array([size - 1, 5, 2**31 + 1, size - 1, 2**32])
    ct.scatter_into(table, places, gpu(np.array([1, 2, 3, 4, 6], np.uint8)))
    assert back(table[places]).tolist() == [5, 2, 3, 5, 6]
    assert back(table.view(-1, 64)[np.array([2**26], np.int32)])[0, [0, 63]].tolist() == [6, 5]
    table += 1
    assert int(table.sum()) == size + 16
    assert int(table.argmax()) == 2**32
    assert back(ct.flatnonzero(table > 1)).tolist() == sorted(set(places.tolist()))
    assert int(table[::-1].clone()[0]) == 6


@pytest.mark.parametrize("dtype", [ct.int64, ct.float64], ids=["by atomics", "by folding"])
def test_more_than_two_billion_updates(dtype):
    count = 2**31 + 10
    index = ct.tensor([1], device=GPU).expand(count)
    target = ct.scatter_into(ct.zeros(3, dtype=dtype, device=GPU), index, 1)
    assert back(target).tolist() == [0, count, 0]
    ct.cuda.empty_cache()


def test_long_running_sums(rng):
    values = rng.integers(-1000, 1000, 3 * 10**7)
    assert_same_bits(gpu(values).cumsum(0), values.cumsum())
