"""Random sparse tensors, each beside the dense array that a plain loop makes of it."""

import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same, values_of

INDEX_DTYPES = [np.int16, np.int32, np.int64]
FORMATS = ["csr", "coo", "rows"]

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
every_format = pytest.mark.parametrize("form", FORMATS)


def small_numbers(rng, shape, dtype=float):
    """Whole numbers, so that sums and products are exact in any order."""
    dtype = np.dtype(dtype)
    values = rng.integers(0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 4, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return values.astype(dtype)


def sample(rng, form, shape, dtype=float, device=None):
    """A tensor with unsorted and duplicate entries, and its dense equivalent."""
    index_dtype = INDEX_DTYPES[rng.integers(3)]
    sparse_shape = shape[:1] if form == "rows" else shape
    count = int(rng.integers(0, 2 * np.prod(sparse_shape) + 1))
    indices = rng.integers(0, np.maximum(sparse_shape, 1), (count, len(sparse_shape)))
    indices = indices.astype(index_dtype)
    values = small_numbers(rng, (count, *shape[len(sparse_shape) :]), dtype)
    dense = np.zeros(shape, dtype)
    for place, value in zip(indices, values, strict=True):
        dense[(*place, ...)] += value
    if form == "rows":
        return ct.RowTensor(indices[:, 0], values, shape, device=device), dense
    if form == "coo":
        return ct.COOTensor(indices, values, shape, device=device), dense
    order = np.argsort(indices[:, 0], kind="stable")
    indptr = np.searchsorted(indices[order, 0], np.arange(shape[0] + 1)).astype(index_dtype)
    return ct.CSRTensor(indptr, indices[order, 1], values[order], shape, device=device), dense


def shapes(rng, count=6):
    """Matrix shapes, the empty ones among them."""
    return [(0, 3), (3, 0), (1, 1), *map(tuple, rng.integers(1, 8, (count - 3, 2)).tolist())]


def densified(tensor):
    return tensor if isinstance(tensor, ct.Tensor) else tensor.to_dense()


def array(tensor):
    return values_of(densified(tensor))


def assert_same_csr(actual, expected):
    """`actual` has the very arrays of a canonical SciPy matrix, with indices of any width."""
    assert actual.shape == expected.shape
    assert_same(actual.indptr.long(), expected.indptr.astype(np.int64))
    assert_same(actual.indices.long(), expected.indices.astype(np.int64))
    assert_same(actual.values, expected.data)


def peak_memory(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def large_triplets(rng, kind, count=200_000):
    """(rows, cols, shape), enough for several blocks and threads."""
    size = 5000
    rows, cols = rng.integers(0, size, (2, count))
    if kind == "banded":
        rows.sort()
        cols = np.clip(rows + cols % 7 - 3, 0, size - 1)
    elif kind == "one heavy row":
        rows[::2] = 17
        size = 150_000
        cols = rng.integers(0, size, count)
    elif kind == "crowded corner":
        rows, cols = rows % 40, cols % 90
    return rows, cols, (size, size)


every_large_kind = pytest.mark.parametrize(
    "kind", ["uniform", "banded", "one heavy row", "crowded corner"]
)
