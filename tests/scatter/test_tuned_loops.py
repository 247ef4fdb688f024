"""The CPU loops that stand in for a reducer's own must give its bits."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same


@pytest.mark.parametrize(("cells", "given"), [("f4", "f4"), ("f8", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("width", [2, 3, 5, 8, 11, 12, 13, 31, 64, 127, 128, 257])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("in_order", [False, True])
def test_row_sums_of_every_width(rng, cells, given, width, weighted, in_order):
    index = rng.integers(0, 40, 2500) ** 2 // 30  # runs of many lengths, and empty bins
    source, weights = rng.integers(-50, 50, 2500), rng.standard_normal(2500).astype(cells)
    table = rng.standard_normal((50, width + 1)).astype(given)[::-1, 1:]
    labels = np.sort(index) if in_order else index
    factors = weights if weighted else None
    start = rng.standard_normal((52, width + 2)).astype(cells)
    expected = start.copy()
    scale = 1 if factors is None else factors[:, None]
    np.add.at(expected[::-1, 1:-1], labels, table[source] * scale)
    for places, values, options in (
        (labels, table[source], {}),
        (labels - 52, table, {"source": source}),
        (ct.Plan(labels, 52), table[source], {}),
        (ct.Plan(labels, 52, source=source), table, {}),
    ):
        target = start.copy()
        options |= {"weights": factors, "summation": "serial"}
        ct.scatter_into(target[::-1, 1:-1], places, values, **options)
        assert_same(target, expected, as_is=True, bits=True)


@pytest.mark.parametrize("spread", [5, 200_000])
def test_many_weights_are_put_in_the_plans_order(rng, threads, spread):
    threads(3)
    index, source = rng.integers(-1, spread, 300_000), rng.integers(0, 99, 300_000)
    weights, table = rng.integers(-9, 9, 600_000, np.int8)[::-2], rng.random((99, 6))
    kept = index >= 0
    expected = np.zeros((spread, 6))
    np.add.at(expected, index[kept], table[source[kept]] * weights[kept, None])
    plan = ct.Plan(index, spread, source=source, mode="drop")
    assert_same(ct.aggregate(plan, table, weights=weights, summation="serial"), expected)


@pytest.mark.parametrize("dtype", ["f8", "i8", "u1"])
@pytest.mark.parametrize("trend", [-1, 0, 1])
@pytest.mark.parametrize("op", ["argmin", "argmax"])
def test_sifted_extremes_keep_the_first_winner(rng, threads, dtype, trend, op):
    threads(3)
    index = rng.integers(0, 300, 100_003)
    drift = trend * np.arange(index.size) // 999
    values = (rng.integers(100, 150, index.size) + drift).astype(dtype)
    if dtype == "f8":
        values[rng.integers(0, index.size, 200)] = np.nan
    members = [np.flatnonzero(index == label) for label in range(300)]
    index[rng.random(index.size) < 0.001] += 300  # these interrupt a block
    expected = [group[getattr(np, op)(values[group])] for group in members]
    assert_same(ct.aggregate(index, values, op, size=300, mode="wrap"), np.array(expected))


def test_fused_statistics_equal_separate_ones(rng):
    index, values = rng.integers(0, 60, 5000), 1e9 + rng.standard_normal(5000)
    values[rng.integers(0, 5000, 40)] = rng.choice([np.nan, np.inf, -np.inf], 40)
    values[index == 0] = np.resize([0.0, -0.0], np.sum(index == 0))
    ops = ("var", "mean", "min", "max")
    fused = ct.aggregate(index, values, ops)
    for op, found in zip(ops, fused, strict=True):
        assert_same(found, ct.aggregate(index, values, op))
        with np.errstate(invalid="ignore"):
            expected = [getattr(np, op)(values[index == label]) for label in range(60)]
        assert_same(found, np.array(expected), rtol=1e-5)
    assert not np.signbit([fused.min[0].item(), fused.max[0].item()]).any()


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("way", ["sorted", "shuffled", "planned", "masked"])
def test_series_side_by_side_have_a_plain_loops_bits(rng, threads, way, dtype, skipna):
    cube, index = rng.standard_normal((3, 49, 1100)).astype(dtype), rng.integers(0, 40, 1100)
    cube[rng.random(cube.shape) < 0.01] = np.nan
    index = index if way == "shuffled" else np.sort(index)
    where = rng.random(1100) < 0.8 if way == "masked" else np.ones(1100, bool)
    wanted = where & ~(np.isnan(cube) & skipna)
    sums, counts = np.zeros((2, 3, 49, 41))
    np.add.at(sums, (..., index), np.where(wanted, cube, 0))
    np.add.at(counts, (..., index), wanted)
    options = {"axis": 2, "size": 41, "skipna": skipna, "summation": "serial"}
    options["where"] = where if way == "masked" else None
    places = ct.Plan(index, 41) if way == "planned" else index
    threads(3)
    assert_same(ct.aggregate(places, cube, **options), sums.astype(dtype))
    with np.errstate(invalid="ignore"):
        assert_same(ct.aggregate(places, cube, "mean", **options), (sums / counts).astype(dtype))


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", ["min", "max"])
def test_extremes_of_rows_keep_the_first_of_equals(rng, op, dtype, planned):
    index, source = rng.integers(0, 300, (2, 1500))
    values = rng.choice([0.0, -0.0, 1, -1, np.nan], (300, 127), p=[0.4, 0.4, 0.09, 0.09, 0.02])
    values, expected = values.astype(dtype), np.full((300, 127), -0.0, dtype)
    places = ct.Plan(index, 300, source=source) if planned else index
    found = ct.scatter_into(ct.tensor(expected), places, values, op, source=source)
    for place, row in zip(index, values[source], strict=True):
        held = expected[place]
        loses = row <= held if op == "max" else row >= held
        expected[place] = np.where(loses | np.isnan(held), held, row)
    assert_same(found, expected, bits=True)

    expected = np.full((300, 127), np.nan, dtype)
    getattr(np, f"f{op}").at(expected, index, values[source])
    assert_same(ct.aggregate(places, values, op, size=300, source=source, skipna=True), expected)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "i8", "f8", "c16"])
@pytest.mark.parametrize(("axis", "labels"), [(0, "i4"), (1, "i8")])
def test_an_element_wise_index_in_short_rows(rng, threads, axis, labels, dtype):
    table = rng.integers(0, 5, (30_011, 7)).astype(dtype)[:, 1:]
    index = rng.integers(-6, 6, (30_011, 5)).astype(labels)
    key = (index, np.arange(5)) if axis == 0 else (np.arange(len(index))[:, None], index)
    threads(3)
    assert_same(ct.gather(table, axis, index), table[key])
    values, expected = (rng.random(index.shape) < 0.01).astype(dtype), table.copy()
    np.add.at(expected, key, values)
    assert_same(ct.scatter_add(table, axis, index, values), expected)
    index[-1, -1] = table.shape[axis]
    with pytest.raises(IndexError, match=r"position \(30010, 4\)"):
        ct.gather(table, axis, index)
    expanded = np.broadcast_to(index[:, :1], index.shape)
    key, expected = (expanded, key[1]) if axis == 0 else (key[0], expanded), table.copy()
    assert_same(ct.gather(table, axis, expanded), table[key])
    np.add.at(expected, key, values)
    assert_same(ct.scatter_add(table, axis, expanded, values), expected)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
def test_short_rows_serve_every_reducer(rng, threads, dtype):
    index = rng.integers(0, 6, (30_011, 5))
    key = (np.arange(len(index))[:, None], index)
    threads(3)
    ufuncs = {"sum": np.add, "prod": np.multiply, "amin": np.minimum, "amax": np.maximum}
    for op, ufunc in ufuncs.items():
        table = (rng.random((len(index), 6)) * 3).astype(dtype)
        values, expected = (rng.random((len(index), 10)) * 3).astype(dtype), table.copy()
        for given in (values[:, :5], values[:, ::-2]):
            ufunc.at(expected, key, given)
            table = ct.scatter_reduce(table, 1, index, given, op)
            assert_same(table, expected, bits=True)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4", "f8"])
@pytest.mark.parametrize("width", range(2, 11))
@pytest.mark.parametrize("axis", [0, 1])
def test_an_element_wise_index_keeps_each_cells_order_at_every_width(rng, axis, width, dtype):
    table = rng.integers(0, 99, (75, 11)).astype(dtype)
    values = (rng.random((75, width + 1)) * 99).astype(dtype)[:, 1:]
    index = rng.integers(0, 11, values.shape)
    index[41, -1] = -2  # the rows before it take the unrolled loop
    for labels in (index, index.astype("i4"), np.broadcast_to(index[:, -1:], index.shape)):
        sums, latest = table.copy(), table.copy()
        for (row, column), label in np.ndenumerate(labels):
            cell = (label, column) if axis == 0 else (row, label)
            sums[cell] += values[row, column]
            latest[cell] = values[row, column]
        assert_same(ct.scatter_add(table, axis, labels, values), sums, bits=True)
        assert_same(ct.scatter(table, axis, labels, values), latest, bits=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_taking_rows_that_move_as_one_item(rng, dtype):
    table = rng.integers(0, 99, (50, 19)).astype(dtype)
    index = rng.integers(-50, 50, 1003)
    for width in (2, 4, 8, 16):
        for rows in (table[:, 1 : 1 + width], table[::-1, :width], table[:, width:0:-1]):
            assert_same(ct.take(rows, index, axis=0), rows[index])


def test_the_largest_label_among_negative_and_wide_ones(rng):
    for place in (0, 15, 4096, 9000, 9002):
        index = rng.integers(0, 5, 9003)
        index[place], index[5000] = 9, -1
        assert len(ct.aggregate(index, mode="drop")) == 10
        index[5000], index[place] = 0, 2**62 + 3
        with pytest.raises((MemoryError, ValueError)):
            ct.aggregate(index)
