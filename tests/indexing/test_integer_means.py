"""Means of integers are exact, although their sums would not fit."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

STAMP = 1_700_000_000_000_000_001


def floor_means(start, index, values, include_self):
    """In Python's integers."""
    means = []
    for place, own in enumerate(start.tolist()):
        terms = values[index == place].tolist()
        terms += [own] * (include_self or not terms)
        means.append(sum(terms) // len(terms))
    return np.array(means, start.dtype)


def anywhere_in(rng, dtype, count):
    limits = np.iinfo(dtype)
    drawn = rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
    drawn[::3], drawn[1::7] = limits.max, limits.min
    return drawn


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_over_the_whole_range(rng, device, dtype, include_self):
    start, values = anywhere_in(rng, dtype, 40), anywhere_in(rng, dtype, 200)
    index = rng.integers(0, 35, 200)
    expected = floor_means(start, index, values, include_self)
    for function in (ct.scatter_reduce, ct.index_reduce, ct.scatter_reduce_, ct.index_reduce_):
        target, labels, source = (ct.tensor(x, device=device) for x in (start, index, values))
        assert_same(
            function(target, 0, labels, source, "mean", include_self=include_self), expected
        )


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("source", [STAMP, [STAMP] * 6])
def test_timestamps(size, source):
    target = np.zeros(size, np.int64)
    ct.scatter_reduce_(target, 0, [0] * 6, source, "mean", include_self=False)
    assert target[0] == STAMP
    assert ct.aggregate([0] * 6, [STAMP] * 6, "mean").item() == float(STAMP)


def test_only_the_mean_must_fit():
    target = np.zeros(1, np.uint8)
    assert ct.scatter_reduce_(target, 0, [0, 0], [700, -100], "mean").tolist() == [200]
    for values in ([700, 100], [-700, 100]):
        with pytest.raises(OverflowError, match="does not fit"):
            ct.scatter_reduce_(target, 0, [0, 0], values, "mean")
    assert target.tolist() == [200]


@pytest.mark.peers
def test_in_ctensor_torch(rng, torch):
    from ctensor.torch import propagate, scatter

    values, index = anywhere_in(rng, np.int64, 200), rng.integers(0, 35, 200)
    expected = floor_means(np.zeros(40, np.int64), index, values, False).tolist()
    source, plan = torch.from_numpy(values), ct.Plan(index, 40, source=np.arange(200))
    assert scatter(source, torch.from_numpy(index), dim_size=40, reduce="mean").tolist() == expected
    assert propagate(plan, source, reduce="mean").tolist() == expected
    assert propagate(plan, source, torch.ones_like(source), reduce="mean").tolist() == expected
