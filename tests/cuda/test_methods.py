"""Each way in which a scatter can run, at the sizes that choose it, against NumPy."""

import numpy as np
import pytest

import ctensor as ct
from tests.cuda.support import GPU, assert_close, assert_same_bits, back, gpu, sample

pytestmark = pytest.mark.gpu

SUMMATIONS = ["reproducible", "serial", "fastest"]
LABELS = {
    "few bins": lambda rng, n: (rng.integers(0, 5, n), 5),
    "short segments": lambda rng, n: (rng.integers(0, n // 3, n), n // 3),
    "sparse": lambda rng, n: (rng.integers(0, 50, n) ** 3, 50**3),
    "gaps": lambda rng, n: (rng.integers(0, 20, n) * 100, 2100),
    "skewed": lambda rng, n: (rng.zipf(1.2, n) % 700, 700),
    "sorted": lambda rng, n: (np.sort(rng.integers(0, 40, n)), 40),
    "one bin": lambda rng, n: (np.full(n, 2), 4),
}


@pytest.fixture
def count():
    """Enough updates for three levels of spans on a GPU, and for two on the host."""
    return 300_007 if ct.cuda.is_available() else 9_001


def scattered(ufunc, target, index, values):
    result = target.copy()
    ufunc.at(result, index, values)
    return result


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(("dtype", "row"), [("f8", ()), ("f4", (8,)), ("f8", (3,)), ("c8", ())])
def test_sums_keep_each_summations_promise(rng, count, labels, dtype, row, planned):
    index, bins = LABELS[labels](rng, count)
    values, target = sample(rng, (count, *row), dtype), sample(rng, (bins, *row), dtype)
    expected = scattered(np.add, target, index, values)
    where, updates = ct.Plan(gpu(index), bins) if planned else gpu(index), gpu(values)

    def run(summation):
        return ct.scatter_into(gpu(target), where, updates, summation=summation)

    assert_same_bits(run("serial"), expected)
    first = run("reproducible")
    assert_same_bits(run("reproducible"), back(first))
    for result in (first, run("fastest")):
        assert_close(result, expected, scale=count)


@pytest.mark.parametrize("labels", ["few bins", "short segments", "sparse"])
@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize(("op", "ufunc"), [("min", np.minimum), ("max", np.maximum)])
@pytest.mark.parametrize("summation", SUMMATIONS)
def test_extremes(rng, count, labels, dtype, op, ufunc, summation):
    index, bins = LABELS[labels](rng, count)
    values, target = sample(rng, count, dtype), sample(rng, bins, dtype)
    result = ct.scatter_into(gpu(target), gpu(index), gpu(values), op, summation=summation)
    assert_same_bits(result, scattered(ufunc, target, index, values))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_earlier_zero_and_the_first_nan_stay(rng, count, dtype):
    index = rng.integers(0, 100, count)
    zeros = np.where(rng.random(count) < 0.5, 0.0, -0.0).astype(dtype)
    nans = np.copysign(np.nan, zeros)
    first = np.unique(index, return_index=True)[1]
    for values in (zeros, nans):
        result = ct.scatter_into(gpu(np.full(100, -1, dtype)), gpu(index), gpu(values), "max")
        assert_same_bits(result, values[first])
        assert_same_bits(ct.aggregate(gpu(index), gpu(values), "min"), values[first])


@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8", "c16"])
@pytest.mark.parametrize("row", [(), (2,)])
def test_shared_memory_sums(rng, dtype, row):
    count = 40_000
    index = rng.integers(-1, 8, count)
    values = rng.integers(-9, 9, (count, *row)).astype(dtype)  # whole, so any order is exact
    target = gpu(np.ones((7, *row), dtype))
    ct.scatter_into(target, gpu(index), gpu(values), mode="drop", summation="fastest")
    kept = (index >= 0) & (index < 7)
    assert_same_bits(
        target, scattered(np.add, np.ones((7, *row), dtype), index[kept], values[kept])
    )


@pytest.mark.parametrize("labels", ["uniform", "skewed", "sorted"])
@pytest.mark.parametrize(("dtype", "width"), [("f8", 1), ("i4", 1), ("f4", 16)])
def test_fastest_into_a_table_beyond_the_cache(rng, labels, dtype, width):
    """This sorts by region, or wholly where the labels are crowded or the rows long."""
    count = (2**24 // width + 2**17) if ct.cuda.is_available() else 9_001
    index = rng.zipf(1.2, count) % count if labels == "skewed" else rng.integers(-9, count, count)
    index = np.sort(index) // 50 if labels == "sorted" else index
    values = rng.integers(0, 4, (count, width), np.int8).astype(dtype)
    expected = ct.scatter_into(np.ones((count, width), dtype), index, values, mode="drop")
    target, where, updates = (
        ct.ones((count, width), dtype=dtype, device=GPU),
        gpu(index),
        gpu(values),
    )
    ct.scatter_into(target, where, updates, mode="drop", summation="fastest")
    where[count // 2 + 3] = count
    with pytest.raises(IndexError):
        ct.scatter_into(target, where, updates, summation="fastest")
    assert_same_bits(target, expected)


@pytest.mark.parametrize("labels", LABELS)
def test_the_last_write_wins(rng, count, labels):
    index, bins = LABELS[labels](rng, count)
    expected = np.full(bins, -1)
    np.maximum.at(expected, index, np.arange(count))
    target = ct.full((bins, 3), -1, device=GPU)
    target[gpu(index)] = gpu(np.arange(count))[:, None]
    assert_same_bits(target, np.repeat(expected[:, None], 3, 1))


@pytest.mark.parametrize("summation", SUMMATIONS)
@pytest.mark.parametrize("labels", ["few bins", "skewed", "sparse", "sorted"])
@pytest.mark.parametrize("op", ["count", "mean", "var", "argmax", "first", "last", "logsumexp"])
def test_statistics_agree_with_the_cpu(rng, count, labels, op, summation):
    index, bins = LABELS[labels](rng, count)
    values, mask = rng.integers(0, 9, count).astype("f4"), rng.random(count) < 0.9
    options = {"size": bins, "summation": summation}
    expected = ct.aggregate(index, values, op, where=mask, **options).numpy()
    assert_close(ct.aggregate(gpu(index), gpu(values), op, where=gpu(mask), **options), expected)


@pytest.mark.parametrize("summation", SUMMATIONS)
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("width", [1, 6, 8])
def test_weighted_rows_from_a_source(rng, count, width, planned, summation):
    dst, src = rng.integers(-3, 60, count), rng.integers(-50, 50, count)
    weights, x = (
        rng.integers(0, 3, count).astype("f4"),
        rng.integers(0, 9, (50, width)).astype("f4"),
    )
    kept = (dst >= 0) & (dst < 55)
    start = np.zeros((55, width), "f4")
    expected = scattered(np.add, start, dst[kept], (weights[:, None] * x[src])[kept])
    options = {"source": gpu(src), "mode": "drop"}
    index, options = (ct.Plan(gpu(dst), 55, **options), {}) if planned else (gpu(dst), options)
    result = ct.scatter_into(
        gpu(start), index, gpu(x), weights=gpu(weights), summation=summation, **options
    )
    assert_same_bits(result, expected)


@pytest.mark.parametrize("summation", SUMMATIONS)
@pytest.mark.parametrize("op", ["sum", "max", "set"])
@pytest.mark.parametrize("bins", [3, 2000, 10**6])
def test_a_bad_index_changes_nothing_and_leaves_the_device_usable(rng, count, bins, op, summation):
    index = rng.integers(0, bins, count)
    index[-2] = bins + 6
    target = ct.zeros(bins, device=GPU)
    with pytest.raises(IndexError, match=str(bins + 6)):
        ct.scatter_into(target, gpu(index), 1.0, op, summation=summation)
    assert not back(target).any()
    ct.scatter_into(target, gpu(index[:1]), 1.0, op, summation=summation)
    assert back(target).sum() == 1


@pytest.mark.parametrize("summation", SUMMATIONS)
def test_many_indices_into_a_reversed_target(rng, summation):
    shape = (2, 3, 2, 3, 2, 2, 3, 2, 2)
    indices = [rng.integers(-extent, extent, 500) for extent in shape]
    target, values = sample(rng, shape, "i8"), sample(rng, 500, "i8")
    flipped = (slice(None, None, -1),) * len(shape)
    view = gpu(target)[flipped]
    assert_same_bits(view[tuple(map(gpu, indices))], target[flipped][tuple(indices)])
    ct.scatter_into(view, tuple(map(gpu, indices)), gpu(values), summation=summation)
    assert_same_bits(view, scattered(np.add, target[flipped], tuple(indices), values))
