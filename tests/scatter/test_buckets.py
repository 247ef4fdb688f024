"""Scatters into tables that no cache holds, which the CPU sorts into buckets first."""

import contextlib
import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.scratch import release_scratch
from tests.support import assert_same

UPDATES = 1_900_003
SORTER_BYTES = 470_000  # for each thread
ROWS, ROW_UPDATES = 66_000, 195_003  # too few for each row to be worth a Plan


@contextlib.contextmanager
def scratch_between(least, most):
    """The scratch shows that buckets were used, and that they kept to their documented size."""
    release_scratch()
    ct.take(np.zeros(1, np.uint8), np.zeros(1 << 23, np.uint8))  # gives each thread its Workspace
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert least <= peak <= most


def bins_for(dtype):
    return 17_000_003 // np.dtype(dtype).itemsize


@pytest.mark.parametrize(
    ("cells", "given"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("i8", "i4"), ("c16", "c8")]
)
@pytest.mark.parametrize("count", [1, 3])
def test_sums_have_a_plain_loops_bits(rng, threads, count, cells, given):
    threads(count)
    bins = bins_for(cells)
    index = rng.integers(-bins, bins, UPDATES)
    values = (1000 * rng.standard_normal(UPDATES)).astype(given)
    target, expected = np.ones((2, bins), cells)
    np.add.at(expected, index, values)
    with scratch_between(2 * UPDATES, values.nbytes):
        ct.add.at(target, index, values)
    assert_same(target, expected, as_is=True, bits=True)


def test_the_last_write_wins_under_a_mask(rng, threads):
    threads(3)
    bins = bins_for("f8")
    index, where = rng.integers(-50_000, bins + 9, UPDATES, np.int32), rng.random(UPDATES) < 0.95
    kept = np.flatnonzero(where & (index >= 0) & (index < bins))
    expected = np.zeros(bins)
    np.maximum.at(expected, index[kept], kept)
    # A Plan's updates are sorted in one round, at 12 bytes each.
    for given, size in ((index, 8), (ct.Plan(index, bins, mode="drop"), 14)):
        target, numbers = np.zeros(bins), np.arange(UPDATES, dtype=float)
        with scratch_between(2 * UPDATES, size * UPDATES):
            ct.scatter_into(target, given, numbers, "set", where=where, mode="drop")
        assert_same(target, expected, as_is=True)


@pytest.mark.parametrize("scalar", [False, True])
def test_a_reversed_grid_with_ghost_cells(rng, threads, scalar):
    threads(3)
    rows, columns = rng.integers(-1500, 1500, (2, UPDATES))
    mass = 0.1 if scalar else rng.random(UPDATES)
    grid, expected = np.zeros((2, 1502, 1502))
    np.subtract.at(expected[-2:0:-1, 1:-1], (rows, columns), mass)
    with scratch_between(2 * UPDATES, 8 * UPDATES):
        ct.subtract.at(grid[-2:0:-1, 1:-1], (rows, columns), mass)
    assert_same(grid, expected, as_is=True)


@pytest.mark.parametrize("planned", [False, True])
def test_statistics(rng, threads, planned):
    threads(3)
    bins = 2_100_000 if planned else 560_000
    index, values = rng.integers(0, bins, UPDATES), rng.random(UPDATES)
    values[::7] = np.nan
    known = ~np.isnan(values)
    counts = np.bincount(index[known], minlength=bins)
    sums = np.bincount(index[known], values[known], bins)
    last = np.full(bins, -1)
    np.maximum.at(last, index, np.arange(UPDATES))
    given = ct.Plan(index, bins) if planned else index
    found = ct.aggregate(given, values, ("sum", "count", "mean"), size=bins, skipna=True)
    assert_same(found.sum, sums)
    assert_same(found.count, counts)
    assert_same(found.mean, np.where(counts, sums / counts.clip(1), np.nan), rtol=1e-7)
    assert_same(ct.aggregate(given, size=bins), np.bincount(index, minlength=bins))
    # A reducer that records positions cannot use values that have been moved.
    found = ct.aggregate(given, np.arange(UPDATES), ("argmax", "mean"), size=bins)
    assert_same(found.argmax, last)


def test_a_bad_index_is_found_without_a_check_pass(rng):
    bins = bins_for("f8")
    index, out = rng.integers(0, bins, UPDATES), np.zeros(bins)
    index[-1] = bins
    with pytest.raises(IndexError, match=f"index {bins} at position {UPDATES - 1} "):
        ct.aggregate(index, np.ones(UPDATES), out=out)
    assert not out.any()


def test_an_index_with_locality_needs_no_scratch(rng):
    bins = bins_for("f8")
    index, target = np.sort(rng.integers(0, bins, UPDATES)), np.zeros(bins)
    with scratch_between(0, 100_000):
        ct.scatter_into(target, index, 1.0)
    assert_same(target, np.bincount(index, minlength=bins).astype(float), as_is=True)


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("sourced", [False, True])
def test_wide_rows(rng, threads, op, sourced):
    threads(3)
    index = rng.integers(0, ROWS, (3, ROW_UPDATES // 3))
    weights, where = rng.random(index.shape, np.float32), rng.random(index.shape) < 0.95
    table, source = rng.random((999, 65), np.float32), rng.integers(-999, 999, index.shape)
    values = table[source]
    expected = np.zeros((ROWS, 65), np.float32)
    for column, result in enumerate(expected.T):
        updates = (values[..., column] * weights)[where]
        (np.add if op == "sum" else np.maximum).at(result, index[where], updates)
    options = {"weights": weights, "where": where, "source": source if sourced else None}
    target = np.zeros_like(expected)
    with scratch_between(4 * ROW_UPDATES, 8 * ROW_UPDATES + 3 * SORTER_BYTES):
        ct.scatter_into(target, index, table if sourced else values, op, **options)
    assert_same(target, expected, as_is=True)
    target[...] = 0
    ct.scatter_into(target, ct.Plan(index, ROWS), table if sourced else values, op, **options)
    assert_same(target, expected, as_is=True)


def test_very_many_wide_rows_keep_to_the_scratch(rng, threads):
    """A Plan of them all would take 16 bytes each."""
    threads(3)
    bins, count = 110_000, 9_000_000
    index, row = rng.integers(0, bins, count, np.int32), np.arange(16)
    target = np.zeros((bins, 16), np.int64)
    with scratch_between(0, 70 << 20):
        ct.scatter_into(target, index, row)
    assert_same(target, np.bincount(index, minlength=bins)[:, None] * row, as_is=True)


@pytest.mark.parametrize("count", [64, 200])
@pytest.mark.parametrize("bins", [500, 20_000], ids=["hashed", "ranges"])
def test_each_of_many_threads_adds_little_scratch(rng, threads, force, count, bins):
    """Every thread holds an unfilled page of each bucket, and these are the widest rows moved."""
    threads(count)
    force("buckets", lanes=0)
    index, values = rng.integers(0, bins, 40_000), rng.integers(0, 99, (40_000, 15))
    target, expected = np.zeros((2, 20_000, 15), np.int64)
    np.add.at(expected, index, values)
    ct.scatter_into(target, index, 0)  # gives each thread its Workspace
    with scratch_between(values.nbytes, values.nbytes + count * 1_100_000):
        ct.scatter_into(target, index, values)
    assert_same(target, expected, as_is=True)
