"""Masks and weights that have more axes than the index."""

import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.scatter.oracle import disguise, small_numbers
from tests.support import assert_same

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def each_element(shape, axis, index, values, weights, where):
    """The coordinates, values and weights of the wanted elements, in C order."""
    full = (*shape[:axis], *index.shape, *shape[axis + 1 :])
    grid = list(np.indices(full))
    labels = index[tuple(grid[axis : axis + index.ndim])]
    wanted = np.broadcast_to(where, full)
    cells = tuple(part[wanted] for part in (*grid[:axis], labels, *grid[axis + index.ndim :]))
    return cells, np.broadcast_to(values, full)[wanted], np.broadcast_to(weights, full)[wanted]


def some_of(rng, shape):
    return tuple(extent if rng.random() < 0.7 else 1 for extent in shape)


@pytest.mark.parametrize("dtype", ["i2", "f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("op", ["sum", "set", "max"])
def test_scatter_into_follows_a_plain_loop(rng, device, op, dtype):
    for _ in range(25):
        shape = tuple(rng.integers(1, 6, rng.integers(2, 5)).tolist())
        axis = int(rng.integers(len(shape)))
        index = rng.integers(0, shape[axis], [(20,), (3, 4)][rng.integers(2)])
        full = (*shape[:axis], *index.shape, *shape[axis + 1 :])
        source = rng.integers(0, shape[axis], index.shape) if rng.random() < 0.3 else None
        values = small_numbers(rng, full if source is None else shape, dtype)
        weights = small_numbers(rng, some_of(rng, full), dtype) if rng.random() < 0.6 else None
        where = rng.random(some_of(rng, full)) < 0.6 if rng.random() < 0.6 else None
        expected = small_numbers(rng, shape, dtype)
        target = disguise(rng, expected, device)

        given = {"source": source, "weights": weights, "where": where}
        options = {k: disguise(rng, v, device) for k, v in given.items() if v is not None}
        places = ct.tensor(index, device=device)
        places = ct.Plan(places, shape[axis]) if rng.random() < 0.4 else places
        ct.scatter_into(target, places, disguise(rng, values, device), op, axis=axis, **options)

        cells, terms, factors = each_element(
            shape,
            axis,
            index,
            values if source is None else values.take(source, axis),
            np.ones((), dtype) if weights is None else weights,
            True if where is None else where,
        )
        if op == "set":
            for *cell, term in zip(*cells, terms * factors, strict=True):
                expected[tuple(cell)] = term
        else:
            UFUNCS[op].at(expected, cells, terms * factors)
        assert_same(target, expected)


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "updates"),
    [
        ((50, 3), 0, 30_000),
        ((9, 7, 300), 0, 40),
        ((4, 2500), 0, 30),
        ((40, 12), 1, 3000),
        ((600_000, 4), 0, 200_000),
    ],
)
def test_aggregate_leaves_out_masked_elements_and_nan(rng, threads, shape, axis, updates, planned):
    index = rng.integers(0, shape[axis], updates)
    index[: updates // 2].sort()
    full = (*shape[:axis], updates, *shape[axis + 1 :])
    values, where = small_numbers(rng, full, "f4"), rng.random(full) < 0.7
    values[rng.random(full) < 0.1] = np.nan
    cells, terms, _ = each_element(shape, axis, index, values, 1, where & ~np.isnan(values))
    cells = np.ravel_multi_index(cells, shape)
    counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    sums = np.bincount(cells, terms, np.prod(shape)).reshape(shape).astype("f4")
    threads(3)
    found = ct.aggregate(
        ct.Plan(index, shape[axis]) if planned else index,
        values,
        ("count", "sum", "mean"),
        size=shape[axis],
        axis=axis,
        where=where,
        skipna=True,
    )
    with np.errstate(invalid="ignore"):
        assert_same(found, (counts, sums, (sums / counts).astype("f4")))


def test_every_kind_of_op_sees_only_the_wanted_elements(device):
    values = ct.tensor([[1.0, 9.0], [5.0, 2.0], [3.0, 4.0]], device=device)
    where = [[True, False], [False, True], [True, True]]
    ops = ("min", "argmax", "first", "last", "var", "mean")
    weights = [[1, 7], [7, 3], [1, 1]]
    found = ct.aggregate([0, 0, 0], values, ops, where=where, weights=weights)
    expected = [[1, 2], [2, 2], [1, 2], [3, 4], [1, 0.75], [2, 2.5]]
    assert [result.tolist()[0] for result in found] == expected


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(("heads", "width"), [(8, 8), (3, 32), (5, 3), (7, 1), (40, 32)])
@pytest.mark.parametrize(("dtype", "factors"), [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_weights_for_each_head(rng, threads, heads, width, dtype, factors, planned):
    nodes, edges = 300, 200_000 // (heads * width)
    source, index = rng.integers(0, nodes, (2, edges))
    x = rng.random((nodes, heads, width)).astype(dtype)
    weights = rng.random((edges, heads, 1)).astype(factors)
    expected = np.zeros(x.shape)
    np.add.at(expected, index, weights * x[source])
    places = ct.Plan(index, nodes, source=source) if planned else index
    results = []
    for count in (1, 5):
        threads(count)
        results.append(ct.scatter_into(ct.zeros_like(x), places, x, source=source, weights=weights))
    assert_same(results[0], expected.astype(dtype), rtol=1e-5)
    assert_same(results[1], results[0], bits=True)
    found = ct.aggregate(places, x, size=nodes, source=source, weights=weights)
    assert_same(found, expected.astype(np.result_type(x, weights)), rtol=1e-6)


@pytest.mark.parametrize("width", [2, 32])
def test_a_large_table_keeps_each_elements_weight_and_mask(rng, threads, width):
    size = (20 << 20) // (8 * width)
    index = rng.integers(0, size, 1_000_000 // width)
    values, weights = small_numbers(rng, (2, len(index), width), "f8")
    where = rng.random(values.shape) < 0.5
    threads(4)
    for options, terms in (({"weights": weights}, weights), ({"where": where}, where)):
        cells = (index[:, None] * width + np.arange(width)).ravel()
        expected = np.bincount(cells, (values * terms).ravel(), size * width).reshape(size, width)
        assert_same(ct.scatter_into(ct.zeros(size, width), index, values, **options), expected)


@pytest.mark.parametrize("bad", ["index", "source"])
def test_an_index_is_checked_only_if_some_element_is_wanted(device, bad):
    target, values = ct.zeros(2, 2, device=device), ct.ones(2, 2, device=device)
    places = {"index": [-1, 0], "source": [0, 0], bad: [-1, 9]}
    with pytest.raises(IndexError, match=f"{bad} 9 at position 1"):
        ct.scatter_into(target, values=values, where=[[True, False], [False, True]], **places)
    assert_same(target, np.zeros((2, 2)))
    ct.scatter_into(target, values=values, where=[[True, False], [False, False]], **places)
    assert target.tolist() == [[0, 0], [1, 0]]


def test_a_shape_that_fits_neither_way_is_named():
    with pytest.raises(ValueError, match=r"weights of shape \(3, 4\).*updates' shape \(3, 2\)"):
        ct.aggregate([0, 1, 0], np.ones((3, 2)), weights=np.ones((3, 4)))


def test_no_temporary_has_the_size_of_the_updates(rng):
    values = np.ones((2000, 500))
    index, where = rng.integers(0, 4, 2000), rng.random(values.shape) < 0.5
    tracemalloc.start()
    ct.aggregate(index, values, "mean", where=where, weights=values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < where.nbytes
