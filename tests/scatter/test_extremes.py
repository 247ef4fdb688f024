"""`aggregate`'s min and max of floats, and `skipna`, against plain loops."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

BINS = 700
FILL = 7


def awkward(rng, shape, dtype):
    """Few distinct values, so that ties and bins of infinities alone are common."""
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    nans = (np.iinfo(bits).max - np.arange(3, dtype=bits)).view(dtype)
    numbers = np.array([0.0, -0.0, np.inf, -np.inf, np.inf, -np.inf, 1.5, -2.5], dtype)
    return rng.choice(np.concatenate([numbers, numbers, nans]), shape)


def plain_extreme(index, column, op, skipna):
    held = {}
    for label, value in zip(index.tolist(), column.tolist(), strict=True):
        if not (skipna and value != value):
            best = held.setdefault(label, value)
            if value != value or (value > best if op == "max" else value < best):
                held[label] = value if best == best else best
    return np.array([held.get(label, FILL) for label in range(BINS)], column.dtype)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("width", [1, 3, 21])
@pytest.mark.parametrize("in_order", [False, True])
def test_extremes_tell_empty_bins_from_infinite_ones(
    rng, threads, force, dtype, skipna, width, in_order
):
    threads(3)
    index = np.concatenate([rng.integers(0, BINS, 1500), rng.integers(0, 4, 700)])
    index = np.sort(index) if in_order else index
    values = awkward(rng, (index.size, width), dtype)
    expected = [
        np.stack([plain_extreme(index, column, op, skipna) for column in values.T], 1)
        for op in ("min", "max")
    ]
    options = {"size": BINS, "skipna": skipna, "fill_value": FILL}
    for division, lanes in ("slices", 0), ("slices", 3), ("owners", 0), ("buckets", 2):
        force(division, lanes)
        for labels in index, index.astype(np.int32), ct.Plan(index, BINS):
            found = ct.aggregate(labels, values, ("min", "max"), **options)
            for ours, theirs in zip(found, expected, strict=True):
                assert_same(ours, theirs)
                is_zero = theirs == 0
                assert (np.signbit(ours.numpy()) == np.signbit(theirs))[is_zero].all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("position", [0, 1, 2, 3, 255, 256, 1023, 1024, 2047, 2048, -1])
def test_skipna_finds_a_lone_nan(rng, dtype, width, position):
    index, values = rng.integers(0, 9, 2051), np.ones((2051, width), dtype)
    parts = values.view(values.real.dtype).ravel()
    parts[100:104] = np.inf, -np.inf, -1, np.finfo(dtype).max
    parts[position] = -np.inf
    parts.view(f"u{parts.itemsize}")[position] += 1  # the NaN nearest to a number
    expected = np.zeros((9, width), np.int64)
    with np.errstate(invalid="ignore"):
        np.add.at(expected, index, ~np.isnan(values))
    assert_same(ct.aggregate(index, values, ("count", "any"), skipna=True).count, expected)


@pytest.mark.parametrize("op", ["sum", "max", "argmax"])
@pytest.mark.parametrize("position", [0, 5, 1023, 1024, 2050])
@pytest.mark.parametrize("others", [1.0, np.nan])
def test_the_label_of_a_skipped_nan_is_checked(op, position, others):
    index, values = np.arange(2051) % 100, np.full(2051, others)
    index[position], values[position] = 100, np.nan
    with pytest.raises(IndexError):
        ct.aggregate(index, values, op, size=100, skipna=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", ["sum", "min", "max"])
@pytest.mark.parametrize("skipna", [False, True])
def test_sorted_labels_over_columns_that_lie_apart(rng, dtype, op, skipna):
    index = np.sort(rng.integers(0, 40, 3000))
    values = np.asfortranarray(rng.integers(-99, 99, (3000, 11)).astype(dtype))
    values[rng.random(values.shape) < 0.005] = np.nan
    reduce = getattr(np, "nan" + op if skipna else op)
    expected = np.stack([reduce(values[index == label], 0) for label in range(40)])
    assert_same(ct.aggregate(index, values, op, skipna=skipna), expected)
    assert_same(ct.aggregate(index, values.T, op, axis=1, skipna=skipna), expected.T)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_every_float16_is_its_own_maximum(skipna, step):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)[::step]
    found = ct.aggregate(np.arange(values.size), values, "max", skipna=skipna).numpy()
    is_nan = np.isnan(values)
    assert (np.isnan(found) == is_nan).all()
    assert found[~is_nan].tobytes() == values[~is_nan].tobytes()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("width", [1, 3, 6, 21])
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_skipped_nan_leaves_no_trace(rng, threads, force, dtype, width, in_order, weighted):
    threads(3)
    index = rng.integers(0, 40, 2500) ** 2 // 30
    index = np.sort(index) if in_order else index
    values = rng.integers(-9, 9, (index.size, width)).astype(dtype)
    values[(rng.random(values.shape) < 0.3) | (index == 7)[:, None]] = np.nan
    weights = rng.integers(1, 4, index.size).astype(dtype) if weighted else None
    kept = ~np.isnan(values)
    factors = kept * (weights[:, None] if weighted else 1)
    sums, totals, counts = np.zeros((3, 52, width))
    for table, terms in (sums, np.nan_to_num(values) * factors), (totals, factors), (counts, kept):
        np.add.at(table, index, terms)
    members = kept & (index == np.arange(52)[:, None])[..., None]
    with np.errstate(invalid="ignore"):
        expected = {
            "sum": sums.astype(dtype),
            "mean": (sums / totals).astype(dtype),
            "count": counts.astype(np.int64),
            "argmax": np.where(counts, np.where(members, values, -99).argmax(1), -1),
            "argmin": np.where(counts, np.where(members, values, 99).argmin(1), -1),
        }
    options = {"size": 52, "skipna": True, "weights": weights}
    for division, lanes in ("slices", 0), ("slices", 3), ("buckets", 2), ("segments", 0):
        force(division, lanes)
        for labels in index, index.astype(np.int32), ct.Plan(index, 52):
            for ops in ("sum",), ("mean",), tuple(expected), (*expected, "any"):
                found = ct.aggregate(labels, values, ops, **options)
                assert_same(found[:5], tuple(expected[op] for op in ops[:5]))
