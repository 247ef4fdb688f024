import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import ctensor as ct
from tests.sparse.samples import (
    array,
    assert_same_csr,
    densified,
    every_dtype,
    every_large_kind,
    large_triplets,
    sample,
    shapes,
)
from tests.support import assert_same


@pytest.fixture
def pattern():
    return ct.SparsePattern([1, 0, 1, 1], [2, 1, 0, 2], (2, 3))


@every_dtype
def test_assembly(rng, dtype):
    for shape in shapes(rng):
        entries, dense = sample(rng, "coo", shape, dtype)
        pattern = ct.SparsePattern(*array(entries.indices).T, shape)
        matrix = pattern.assemble(np.ones(entries.nnz, dtype))
        assert pattern.assemble(entries.values, out=matrix) is matrix
        assert_same(densified(matrix), dense)
        assert (pattern.shape, pattern.nnz) == (shape, entries.coalesce().nnz)


@every_large_kind
def test_large_sums_have_the_bits_of_a_loop(rng, kind):
    rows, cols, shape = large_triplets(rng, kind)
    values = rng.standard_normal(len(rows))
    expected = sp.coo_array((values, (rows, cols)), shape).tocsr()
    expected.data[:] = 0
    np.add.at(expected.data, np.unique(rows * shape[1] + cols, return_inverse=True)[1], values)
    pattern = ct.SparsePattern(rows, cols, shape)
    assert_same_csr(pattern.assemble(values), expected)
    assert_same_csr(pickle.loads(pickle.dumps(pattern)).assemble(values), expected)


def test_element_matrices_broadcast():
    nodes = np.array([[0, 1], [1, 2]])
    pattern = ct.SparsePattern(nodes[:, :, None], nodes[:, None, :], (3, 3))
    element = np.array([[1, -1], [-1, 1]])
    for values in element, np.stack([element] * 2), np.tile(element.ravel(), 2):
        assert array(pattern.assemble(values)).tolist() == [[1, -1, 0], [-1, 2, -1], [0, -1, 1]]


def test_the_pattern_is_independent_of_its_inputs_and_results():
    rows = np.array([1, 0])
    pattern = ct.SparsePattern(rows, [0, 1], (2, 2))
    rows[:] = 9
    first = pattern.assemble([1, 2])
    with pytest.raises(ValueError, match="read-only"):
        first.indices[0] = 5
    assert array(pattern.assemble([3, 4])).tolist() == [[0, 4], [3, 0]]
    assert array(first).tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8", "c16"])
def test_out_needs_no_allocation(rng, dtype):
    rows, cols, shape = large_triplets(rng, "uniform")
    pattern, values = ct.SparsePattern(rows, cols, shape), np.ones(len(rows), dtype)
    matrix = pattern.assemble(values)
    tracemalloc.start()
    try:
        pattern.assemble(values, out=matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000


def test_out_may_be_a_copy_strided_or_overlap_the_values(pattern):
    memory = np.array([1.0, 2, 3, 4, 0, 0])
    for place in memory[:3], memory[::2]:
        memory[:4] = 1, 2, 3, 4
        out = ct.CSRTensor([0, 1, 3], [1, 0, 2], place, (2, 3))
        pattern.assemble(memory[:4], out=out)
        assert place.tolist() == [2, 3, 5]


@pytest.mark.parametrize(
    ("values", "target", "error", "message"),
    [
        ([1, 2, 3], "out", ValueError, "do not fit"),
        ([0.5] * 4, "out", TypeError, "float64 values"),
        (1, "other", ValueError, "structure"),
        (1, "frozen", ValueError, "read-only"),
        (1, "expanded", ValueError, "share one place"),
        (1, "dense", TypeError, "must be a CSRTensor"),
    ],
)
def test_a_refused_assembly_changes_nothing(pattern, values, target, error, message):
    out = pattern.assemble([1, 2, 3, 4])
    targets = {
        "out": out,
        "other": ct.CSRTensor([0, 1, 3], [1, 0, 1], [7, 7, 7], (2, 3)),
        "frozen": ct.CSRTensor(out.indptr, out.indices, np.broadcast_to(out.values, 3), (2, 3)),
        "expanded": ct.CSRTensor(out.indptr, out.indices, out.values[:1].expand(3), (2, 3)),
        "dense": out.values,
    }
    with pytest.raises(error, match=message):
        pattern.assemble(values, out=targets[target])
    assert array(out.values).tolist() == [2, 3, 5]
    assert array(targets["other"].values).tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("rows", "cols", "message"),
    [([0], [5], "column index 5"), ([-1], [0], "row index -1"), ([0, 1], [0] * 3, "in length")],
)
def test_bad_places_are_named(rows, cols, message):
    with pytest.raises(ValueError, match=message):
        ct.SparsePattern(rows, cols, (2, 4))
