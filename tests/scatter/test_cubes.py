"""Weighted reductions of many fields at once: area means, regridding and weighted time means."""

import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

OPS = ("sum", "mean", "var")
BINS, UPDATES = 41, 1300


def by_loop(labels, values, weights, wanted):
    """The sums and means of a plain loop along the last axis, and the variances by two passes."""
    values, weights = np.broadcast_arrays(values.astype(float), np.asarray(weights, float))

    def total(terms):
        sums = np.zeros((*values.shape[:-1], BINS))
        np.add.at(sums, (..., labels), np.where(wanted & (labels >= 0), terms, 0))
        return sums

    with np.errstate(invalid="ignore"):
        mean = total(np.where(weights, values * weights, 0)) / total(weights)
        squares = np.where(weights, weights * (values - mean[..., labels]) ** 2, 0)
        return total(values * weights), mean, total(squares) / total(weights)


def assert_as_loop(found, expected):
    assert_same(found.sum, expected[0])
    assert_same(found.mean, expected[1])
    np.testing.assert_allclose(found.var, expected[2], rtol=1e-9, atol=1e-12)


def some_fields(rng, shape, dtype):
    fields = (9 * rng.standard_normal(shape)).astype(dtype)
    if fields.dtype.kind == "f":
        fields[rng.random(shape) < 0.01] = np.nan
    return fields


@pytest.mark.parametrize("fields", [1, 2, 3, 5, 17, 33, 70])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
@pytest.mark.parametrize("way", ["runs", "scattered", "dropped", "plan", "source", "sorted source"])
def test_every_kind_of_index_weight_and_gap(rng, threads, fields, dtype, way):
    threads(3)
    labels = rng.integers(-(way == "dropped"), BINS - 1, UPDATES)
    labels = np.sort(labels) if way in ("runs", "sorted source") else labels
    source = rng.integers(-500, 500, UPDATES) if "source" in way else None
    cube = some_fields(rng, (fields, UPDATES if source is None else 500), dtype)
    values = cube if source is None else cube[:, source]
    index = ct.Plan(labels, BINS, source=source) if way == "plan" or "source" in way else labels
    options = {"size": BINS, "dtype": float, "summation": "serial"}
    options |= {"mode": "drop"} if way == "dropped" else {}
    each, mask = rng.random(values.shape).round(1), rng.random(values.shape) < 0.8
    for weights, where, skipna in [
        (each[0], None, False),
        (each[0].astype("f4"), None, True),
        (each[0], mask, False),
        (each.astype("f4"), mask[0], True),
        (each, mask, True),
        (each[:, :1], None, False),
        (rng.integers(0, 5, values.shape), None, True),
    ]:
        wanted = (True if where is None else where) & ~(np.isnan(values) & skipna)
        expected = by_loop(labels, values, weights, wanted)
        options |= {"skipna": skipna, "axis": 1, "weights": weights, "where": where}
        assert_as_loop(ct.aggregate(index, cube, OPS, **options), expected)
        options |= {"axis": 0, "weights": weights.T.copy()}
        options["where"] = None if where is None else where.T.copy()
        as_rows = ct.aggregate(index, cube.T.copy(), OPS, **options)
        assert_as_loop(as_rows, [result.T for result in expected])


@pytest.mark.parametrize("division", ["slices", "owners", "neighbours", "buckets", "segments"])
@pytest.mark.parametrize("fields", [3, 9, 40])
@pytest.mark.parametrize("skipna", [False, True])
def test_every_division_of_the_work(rng, threads, force, division, fields, skipna):
    threads(3)
    labels, source = rng.integers(0, BINS, 5000), rng.integers(0, 900, 5000)
    cube, weights = some_fields(rng, (fields, 900), "f4"), rng.random(5000, "f4")
    expected = by_loop(labels, cube[:, source], weights, ~(np.isnan(cube[:, source]) & skipna))
    options = {"axis": 1, "weights": weights, "skipna": skipna, "dtype": float}
    for index, values in (ct.Plan(labels, BINS, source=source), cube), (labels, cube[:, source]):
        force(division, lanes=0)
        assert_as_loop(ct.aggregate(index, values.copy(), OPS, **options), expected)
        force(division, lanes=2, crowded=True)
        found = ct.aggregate(index, values.copy(), OPS, **options)
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(("cells", "given"), [("f4", "f4"), ("f4", "i2"), ("f8", "f4")])
@pytest.mark.parametrize("fields", [2, 7, 33])
@pytest.mark.parametrize("op", ["sum", "max"])
def test_regridding_into_a_target(rng, cells, given, fields, op):
    labels, source = rng.integers(0, BINS, UPDATES), rng.integers(0, 500, UPDATES)
    cube, each = some_fields(rng, (fields, 500), given), rng.random((fields, UPDATES), "f4")
    plan, ufunc = ct.Plan(labels, BINS, source=source), np.add if op == "sum" else np.maximum
    for weights in each[0], each:
        expected = rng.random((fields, BINS)).astype(cells)
        found = ct.tensor(expected)
        with np.errstate(invalid="ignore"):
            ufunc.at(expected, (..., labels), cube[:, source].astype(cells) * weights)
        ct.scatter_into(found, plan, cube, op, axis=1, weights=weights, summation="serial")
        assert_same(found, expected)


@pytest.mark.parametrize("lengths", [[4], [0, 1, 3, 9], [0, 20, 1500]])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_regridding_one_field(rng, threads, lengths, dtype, is_sorted):
    threads(3)
    labels = np.repeat(np.arange(400), rng.choice(lengths, 400))[:20_000]
    labels = labels if is_sorted else rng.permutation(labels)
    source, field = rng.integers(-500, 500, len(labels)), some_fields(rng, 1000, dtype)[::-2]
    plan, values = ct.Plan(labels, 400, source=source), field[source].astype(float)
    for weights in None, rng.random(len(labels), "f4"), rng.integers(0, 3, len(labels)):
        for skipna in False, True:
            options = {"weights": weights, "skipna": skipna, "summation": "serial", "dtype": float}
            terms = values if weights is None else values * weights
            sums = np.bincount(labels, np.where(np.isnan(values) & skipna, 0, terms), 400)
            assert_same(ct.aggregate(plan, field, **options), sums)
            found = ct.aggregate(plan, field, OPS, **options)
            expected = ct.aggregate(labels, values, OPS, size=400, **options)
            np.testing.assert_array_equal(found, expected)


def test_a_field_has_the_same_bits_alone_and_beside_others(rng):
    labels, weights = rng.integers(0, 300, UPDATES), rng.random(UPDATES).round(1)
    cube = 1e9 + some_fields(rng, (11, UPDATES), "f8")
    cube[rng.random(cube.shape) < 0.01] = np.inf
    for factors in None, weights:
        options = {"weights": factors, "skipna": True, "summation": "serial"}
        together = ct.aggregate(labels, cube, OPS, axis=1, **options)
        alone = [ct.aggregate(labels, field, OPS, **options) for field in cube]
        np.testing.assert_array_equal(together, np.swapaxes(alone, 0, 1))


def test_what_is_left_out_cannot_overflow_or_be_refused():
    cube, weights = np.ones((2, 9, 20))
    cube[:, 3], weights[:, 3], weights[:, 4], cube[:, 4] = 1e308, 1e308, -1, np.nan
    options = {"axis": 1, "weights": weights, "where": cube != 1e308, "skipna": True}
    with np.errstate(over="raise"):
        found = ct.aggregate(np.zeros(20, int), cube, OPS, **options)
        assert np.array(found).reshape(3, 9).tolist() == [[18] * 9, [1] * 9, [0] * 9]
        with pytest.raises(FloatingPointError):
            ct.aggregate(np.zeros(20, int), cube, **options | {"where": None})
    with pytest.raises(ValueError, match="cannot be negative"):
        ct.aggregate(np.zeros(20, int), cube, "var", **options | {"skipna": False})


def test_area_means_do_not_copy_the_cube(rng):
    cube, regions = some_fields(rng, (200, 40, 130), "f4"), rng.integers(0, BINS, (40, 130))
    area = rng.random((40, 1))
    options = {"axis": 1, "weights": area, "skipna": True, "dtype": float, "summation": "serial"}
    flat, weights = cube.reshape(200, -1), np.repeat(area, 130)
    expected = by_loop(regions.ravel(), flat, weights, flat == flat)
    assert_as_loop(ct.aggregate(regions, cube, OPS, **options), expected)
    pairs = ct.aggregate((regions, regions * 0), cube, "mean", **options)
    assert_same(pairs[..., 0], expected[1])
    tracemalloc.start()
    ct.aggregate(regions, cube, "mean", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes / 8


@pytest.mark.parametrize(("cells", "given"), [("f4", "f4"), ("f8", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("width", [2, 7, 31, 64, 257, 1100])
@pytest.mark.parametrize("planned", [False, True])
def test_a_weight_for_each_edge_and_channel(rng, cells, given, width, planned):
    labels, source = rng.integers(0, 40, 1100) ** 2 // 30, rng.integers(0, 50, 1100)
    table = rng.standard_normal((50, width)).astype(given)
    weights = rng.standard_normal((1100, width + 1)).astype(given)[:, 1:]
    expected = np.zeros((52, width), cells)
    np.add.at(expected, labels, table[source].astype(cells) * weights)
    index = ct.Plan(labels, 52, source=source) if planned else labels
    options = {"weights": weights, "source": source, "summation": "serial"}
    assert_same(ct.scatter_into(ct.zeros(expected.shape, cells), index, table, **options), expected)
    if cells == "f8":
        assert_same(ct.aggregate(index, table, size=52, dtype=cells, **options), expected)
