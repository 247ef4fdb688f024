"""The CPU's methods: which is chosen, that each is right, and that all give the same bits."""

import concurrent.futures
import zlib

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.scatter.choose import method_for
from ctensor._cpu.scatter.survey import latest_method
from tests.support import assert_same

EXACT, ROUNDED, SEQUENTIAL = range(3)
RANDOM = {"crowded": False, "scattered": True, "reach": 1.0}
CROWDED = RANDOM | {"crowded": True, "scattered": False}
SORTED = RANDOM | {"scattered": False, "reach": 0.0}


def sizes(bins, updates=10**7, width=1, cell_bytes=8, order=ROUNDED, slices=1, **others):
    row_bytes = width // slices * cell_bytes
    return {
        "updates": updates,
        "width": width,
        "cells": bins * width,
        "cell_bytes": cell_bytes,
        "order": order,
        "any_bits": False,
        "free_parts": 0,
        "slices": slices,
        "row_bytes": row_bytes,
        "places": bins,
        "table_bytes": bins * row_bytes,
        "bare": True,
        "laid_out": False,
    } | others


@pytest.mark.parametrize(
    ("given", "pattern", "count", "expected"),
    [
        (sizes(10**3), RANDOM, 1, "64 lanes, undivided"),
        (sizes(10**3), RANDOM, 64, "64 lanes, undivided"),
        (sizes(10**5), RANDOM, 16, "8 lanes, undivided"),
        (sizes(10**5), RANDOM, 64, "8 lanes, buckets"),
        (sizes(10**5, order=EXACT), RANDOM, 16, "16 lanes, undivided"),
        (sizes(10**5, any_bits=True), RANDOM, 3, "3 lanes, undivided"),
        (sizes(10**6), RANDOM, 2, "2 lanes, undivided"),
        (sizes(10**6), RANDOM, 16, "2 lanes, buckets"),
        (sizes(10**6), SORTED, 16, "2 lanes, neighbours"),
        (sizes(10**6), CROWDED, 2, "2 lanes, undivided, crowded"),
        (sizes(10**6), CROWDED, 16, "2 lanes, buckets, crowded"),
        (sizes(10**6, order=SEQUENTIAL), CROWDED, 16, "0 lanes, buckets"),
        (sizes(10**3, order=SEQUENTIAL), RANDOM, 16, "0 lanes, undivided"),
        (sizes(1_800_000), RANDOM, 2, "0 lanes, owners"),
        (sizes(1_800_000, bare=False), RANDOM, 1, "0 lanes, undivided"),
        (sizes(1_800_000, bare=False), RANDOM, 2, "0 lanes, buckets"),
        (sizes(900_000, cell_bytes=16), RANDOM, 2, "0 lanes, buckets"),
        (sizes(1_800_000), RANDOM, 16, "0 lanes, buckets"),
        (sizes(10**7), RANDOM, 1, "0 lanes, buckets"),
        (sizes(10**7), SORTED, 1, "0 lanes, undivided"),
        (sizes(10**7), SORTED, 2, "0 lanes, neighbours"),
        (sizes(10**7, updates=10**5), RANDOM, 3, "0 lanes, owners"),
        (sizes(10**7, updates=3 * 10**6, laid_out=True), RANDOM, 1, "0 lanes, buckets"),
        (sizes(10**7, free_parts=100), CROWDED, 16, "0 lanes, axis"),
        (sizes(200_000, width=3), RANDOM, 16, "2 lanes, buckets"),
        (sizes(10**5, 10**6, width=64, cell_bytes=4), RANDOM, 2, "0 lanes, buckets"),
        (sizes(10**4, 10**4, width=64, slices=64), RANDOM, 16, "0 lanes, slices"),
        (sizes(100, 1000, width=10**4), RANDOM, 16, "0 lanes, slices"),
    ],
)
def test_the_choice(given, pattern, count, expected):
    assert method_for(given, pattern, count) == expected


def test_what_rounds_never_follows_the_threads(rng):
    for _ in range(300):
        bins, updates, width = map(int, 10 ** rng.uniform(0, [8, 9, 3.5]))
        given = sizes(bins, updates, width, int(rng.choice([4, 8, 16, 48])))
        choices = [method_for(given, CROWDED, count) for count in (1, 2, 3, 7, 16, 200)]
        assert len({(name.split()[0], name.endswith("crowded")) for name in choices}) == 1


def labels(rng, pattern, bins, count):
    index = rng.integers(0, bins, count)
    if pattern == "sorted":
        return np.sort(index)
    if pattern == "mesh":  # local, with a periodic seam
        return (np.arange(count) * bins // count + index % 900 - 450) % bins
    if pattern == "crowded":
        return np.where(rng.random(count) < 0.8, index[index % 5], index)
    if pattern == "narrow":
        return bins // 2 + index % 3000
    return index


COUNT = 2_200_003
LARGE = [
    ("random", 150_000, "2 lanes, buckets"),
    ("random", 700_000, "0 lanes, buckets"),
    ("narrow", 700_000, "0 lanes, buckets"),
    ("sorted", 150_000, "2 lanes, neighbours"),
    ("mesh", 700_000, "0 lanes, neighbours"),
    ("crowded", 150_000, "2 lanes, buckets, crowded"),
    ("crowded", 1_700_000, "0 lanes, buckets, crowded"),
]


def at_every_count(threads, call, method=None, counts=(1, 3, 16)):
    results = []
    for count in counts:
        threads(count)
        results.append(call())
    assert method in (None, latest_method())
    for result in results[1:]:
        assert_same(result, results[0], as_is=True, bits=True)
    return results[0]


@pytest.mark.parametrize(("pattern", "bins", "method"), LARGE)
def test_weighted_sums_under_a_mask(rng, threads, pattern, bins, method):
    index, where = labels(rng, pattern, bins, COUNT), rng.random(COUNT) < 0.9
    values, weights = rng.random(COUNT), rng.random(COUNT, np.float32)
    options = {"weights": weights, "where": where}
    result = at_every_count(
        threads, lambda: ct.scatter_into(np.ones(bins), index, values, **options), method
    )
    np.testing.assert_allclose(result, 1 + np.bincount(index, values * weights * where, bins))


@pytest.mark.parametrize("pattern", ["random", "mesh", "crowded"])
def test_positions_and_several_ops(rng, threads, pattern):
    bins = 400_000
    index, values = labels(rng, pattern, bins, COUNT), rng.integers(0, 9, COUNT).astype(np.float32)
    ops = ("argmax", "last", "mean")
    result = at_every_count(
        threads, lambda: np.stack(ct.aggregate(index, values, ops, size=bins, fill_value=-1))
    )
    best, last = np.zeros(bins, np.int64), np.full(bins, -1.0)
    np.maximum.at(best, index, values.astype(np.int64) * 2**32 + COUNT - np.arange(COUNT))
    last[index] = values
    counts = np.bincount(index, minlength=bins)
    assert_same(result[0], np.where(counts, COUNT - best % 2**32, -1.0))
    assert_same(result[1], last)
    means = np.where(counts, np.bincount(index, values, bins) / counts.clip(1), -1)
    np.testing.assert_allclose(result[2], means, rtol=1e-6)


@pytest.mark.parametrize("pattern", ["random", "crowded"])
@pytest.mark.parametrize("layout", ["rows", "columns", "ghosts", "source", "each element"])
def test_rows_of_three(rng, threads, pattern, layout):
    bins, count = 200_000, 750_000
    index, rows, options = labels(rng, pattern, bins, count), rng.random((count, 3)), {}
    given = np.asfortranarray(rows) if layout == "columns" else rows
    if layout == "source":
        options["source"] = rng.integers(0, count, count)
        rows = rows[options["source"]]
    if layout == "each element":
        options["where"] = rng.random((count, 3)) < 0.5
        rows = rows * options["where"]

    def call():
        table = np.zeros((bins, 3), order="F" if layout == "columns" else "C")
        if layout == "ghosts":
            table = np.zeros((bins + 2, 8))[-2:0:-1, 1:7:2]
        return ct.scatter_into(table, index, given, **options)

    result = at_every_count(threads, call, counts=(1, 3, 32))
    assert "buckets" in latest_method()
    np.testing.assert_allclose(result.T, [np.bincount(index, column, bins) for column in rows.T])


@pytest.mark.parametrize("pattern", ["random", "narrow", "sorted", "crowded"])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "c16"])
def test_serial_sums_have_a_plain_loops_bits(rng, threads, pattern, dtype):
    bins, count = 300_000, 400_000
    index = labels(rng, pattern, bins, count).astype(np.int32)
    values = (rng.random(2 * count) * (3 if dtype == "u1" else 0.1)).astype(dtype)[::-2]
    target, expected = np.zeros((2, bins), dtype)
    np.add.at(expected, index, values)
    threads(16)
    ct.add.at(target, index, values)
    assert latest_method().startswith(
        "0 lanes, neighbours" if pattern == "sorted" else "0 lanes, b"
    )
    assert_same(target, expected, as_is=True, bits=True)


@pytest.mark.parametrize(("pattern", "bins", "method"), LARGE)
def test_a_bad_index_changes_nothing(rng, threads, pattern, bins, method):
    index, target = labels(rng, pattern, bins, COUNT), np.zeros(bins)
    index[-5] = bins
    threads(16)
    with pytest.raises(IndexError, match=str(bins)):
        ct.scatter_into(target, index, 1.0)
    with pytest.raises(IndexError, match=str(bins)):
        ct.aggregate(index, 1.0, size=bins)
    assert not target.any()


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_lanes_leave_other_threads_cells_alone(rng, dtype):
    table, half = np.zeros(8000, dtype), rng.integers(0, 4000, 70_000)

    def add(start):
        index = half + start
        for _ in range(300):
            ct.scatter_into(table, index, 1)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [0, 4000]))
    assert not latest_method().startswith("0 lanes")
    assert_same(
        table, np.tile(300 * np.bincount(half, minlength=4000), 2).astype(dtype), as_is=True
    )


def test_runs_leave_the_cells_of_empty_bins_alone(threads):
    table, even = np.zeros(4000), np.repeat(np.arange(0, 4000, 2), 20)
    values = np.ones(len(even))

    def add(plan):
        for _ in range(3000):
            ct.scatter_into(table, plan, values)

    threads(1)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [ct.Plan(even, 4000), ct.Plan(even + 1, 4000)]))
    assert_same(table, np.full(4000, 60_000.0), as_is=True)


def test_a_crowded_row_keeps_what_another_thread_adds_to_its_masked_cells(rng, threads):
    table, index = np.zeros((300_000, 2)), labels(rng, "crowded", 300_000, 1_100_000)

    def add(column):
        where = np.tile(np.arange(2) == column, (len(index), 1))
        for _ in range(8):
            ct.scatter_into(table, index, 1.0, where=where)

    threads(1)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [0, 1]))
    counts = np.bincount(index, minlength=len(table))
    assert_same(table.T, np.tile(8.0 * counts, (2, 1)), as_is=True)


def test_a_variance_of_special_values_has_the_same_bits_in_runs_and_out_of_them(rng, threads):
    bins, count = 40_000, 600_000
    plan = ct.Plan(np.sort((rng.random(count) ** 2 * bins).astype(np.int64)), 3 * bins)
    values = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1.0, 2.0], count)
    found = set()
    for number in (1, 2, 16):
        threads(number)
        found.add(ct.aggregate(plan, values, ("min", "max", "mean", "var")).var.numpy().tobytes())
    assert len(found) == 1


def noise(count, salt):
    """Integers below 2^32 that no change to NumPy's generators can alter."""
    mixed = (np.arange(count, dtype=np.uint64) + salt) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> 29
    return (mixed * np.uint64(0xBF58476D1CE4E5B9) >> 32).astype(np.int64)


CHECKSUMS = {
    (1000, "sum", False): 3109620658,
    (200_000, "sum", False): 1991635804,
    (200_000, "sum", True): 3369559752,
    (2_500_000, "sum", True): 1622505406,
    (30_000, "var", False): 2341508748,
}


@pytest.mark.parametrize(("bins", "op", "crowded"), CHECKSUMS)
def test_every_build_and_thread_count_gives_the_stored_bits(threads, bins, op, crowded):
    index, values = noise(COUNT, 1) % bins, noise(COUNT, 1 << 40) / 3
    if crowded:
        index[::3] %= 4
    found = set()
    for count in (1, 2, 5, 64):
        threads(count)
        found.add(zlib.crc32(ct.aggregate(index, values, op, size=bins).numpy().tobytes()))
    assert found == {CHECKSUMS[bins, op, crowded]}
