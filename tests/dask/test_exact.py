"""`summation="exact"` gives the bits of the call in memory, for any chunks."""

import math

import numpy as np
import pytest

import ctensor as ct
from tests.dask.test_aggregate import chunked, compute, da
from tests.support import assert_same

ESTIMATES = ("sum", "mean", "var", "std", "count", "max")


def hard(rng, shape, dtype, result=None):
    """Many orders of magnitude, so that any rounding on the way shows."""
    reach = {"f2": 1, "f4": 6, "c8": 6}.get(result or dtype, 100)
    values = rng.standard_normal(shape) * 10.0 ** rng.uniform(-reach, reach, shape)
    return (values + 1j * rng.permutation(values) if dtype[0] == "c" else values).astype(dtype)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16", "i8"])
@pytest.mark.parametrize(
    ("index_shape", "values_shape", "axis", "size"),
    [((300,), (300,), 0, 7), ((60,), (4, 60, 3), 1, 20), ((9, 8), (2, 9, 8), 1, 5)],
)
def test_aggregate(rng, index_shape, values_shape, axis, size, dtype, weighted):
    index = rng.integers(0, size, index_shape)
    values = (
        hard(rng, values_shape, dtype) if dtype != "i8" else rng.integers(2**62, size=values_shape)
    )
    options = {"size": size + 1, "axis": axis, "summation": "exact"}
    options["weights"] = rng.random(index_shape) if weighted else None
    expected = [each.numpy() for each in ct.aggregate(index, values, ESTIMATES, **options)]
    for labels in index, chunked(rng, index):
        found = compute(ct.dask.aggregate(labels, chunked(rng, values), ESTIMATES, **options))
        assert_same(list(found), expected, as_is=True, bits=True)


def test_sums_are_those_of_fsum_through_a_deep_tree(rng):
    terms = hard(rng, 400, "f8")
    values = np.concatenate([terms, [1e308, 1e308, 5e-324, -1e308, -1e308], -terms[:-3]])
    index = np.zeros(len(values), int)
    lazy = ct.dask.aggregate(index, da.from_array(values, 2), summation="exact")
    assert compute([lazy])[0].tolist() == [math.fsum([*terms[-3:], 5e-324])]


def test_split_parts_and_a_source(rng):
    index, values = np.arange(600) % 50, hard(rng, (600, 2), "f8")
    cuts = (*[5] * 40, 400)  # the last chunk touches every chunk of the result
    for source in None, rng.integers(0, 600, 600):
        options = {"summation": "exact", "source": source}
        lazy = ct.dask.aggregate(index, da.from_array(values, (cuts, 2)), ESTIMATES, **options)
        expected = [each.numpy() for each in ct.aggregate(index, values, ESTIMATES, **options)]
        assert_same(list(compute(lazy)), expected, as_is=True, bits=True)


@pytest.mark.parametrize("op", ["prod", "logsumexp"])
def test_ops_that_cannot_be_exact_raise_at_the_call(op):
    with pytest.raises(ValueError, match="exact"):
        ct.dask.aggregate([0, 0], da.ones(2), op, summation="exact")


@pytest.mark.parametrize(
    ("shape", "dims", "given", "dtype"),
    [
        ((9,), 1, "f8", "f8"),
        ((6, 7, 5), 3, "f4", "f4"),
        ((40, 40, 40), 3, "f8", "f4"),
        ((6, 7), 2, "f2", "f2"),
        ((6, 7, 2), 2, "c16", "c16"),
        ((6, 2), 1, "f4", "c8"),
    ],
)
def test_deposit(rng, shape, dims, given, dtype):
    positions, values = (
        rng.uniform(-9, 9, (200, dims)),
        hard(rng, (200, *shape[dims:]), given, dtype),
    )
    options = {"order": 2, "origin": 0.3, "spacing": 1.5, "mode": "wrap", "summation": "exact"}
    expected = ct.deposit(np.zeros(shape, dtype), positions, values, **options)
    for points in chunked(rng, positions), da.from_array(positions, (11, dims)):
        lazy = ct.dask.deposit(shape, points, chunked(rng, values), dtype=dtype, **options)
        assert_same(compute([lazy])[0], expected, as_is=True, bits=True)
