"""`a.T` of a CSRTensor is a view, and does all that a transposed copy does."""

import copy
import io
import pickle

import numpy as np
import pytest

import ctensor as ct
from tests.sparse.samples import (
    array,
    densified,
    every_dtype,
    every_large_kind,
    large_triplets,
    peak_memory,
    sample,
    shapes,
    small_numbers,
)
from tests.support import assert_same


def saved_and_loaded(matrix):
    file = io.BytesIO()
    ct.save(matrix, file)
    file.seek(0)
    return ct.load(file)


def ones(a, *shape):
    return ct.ones(*shape, dtype=a.dtype, device=a.device)


ON_ANY_DEVICE = [
    lambda a: (a.shape, a.nnz, a.dtype, a.device, type(a), repr(a)),
    lambda a: (a.indptr.long(), a.indices, a.values, a.data),
    lambda a: (a.to_dense(), a.T.to_dense(), a.to_coo(), a.to_csr(), a.tocsr(copy=True)),
    lambda a: (a.copy(), copy.deepcopy(a), pickle.loads(pickle.dumps(a)), a.cpu()),
    lambda a: (a.astype(complex), a.astype(bool), a.to(np.complex64)),
    lambda a: (a.sum(), a.sum(0), a.sum(1)),
    lambda a: (abs(a), +a, a.conj(), a * 2, a / 2, a * ones(a, a.shape[1]), a + ones(a, *a.shape)),
    lambda a: (a @ ones(a, a.shape[1]), a @ ones(a, a.shape[1], 3), a.rmatvec(ones(a, a.shape[0]))),
]
ON_THE_CPU = [
    lambda a: (ones(a, a.shape[0]) @ a, ones(a, 5, a.shape[0]) @ a),
    lambda a: (a + a, a * a, a + a.to_coo(), a @ a.T, a.T @ a),
    lambda a: (a.coalesce(), a.to_rows(), a.diagonal(), a.diagonal(1), a.diagonal(-2)),
    lambda a: (a[::-1], a[1:, ::-2], a[:, :1], a[a.to_dense() != 0]),
    lambda a: (a[0], a[:, 0], a[0, -1], a[[-1, 0]][:, [0, 0]], a[0, :, None]) if a.nnz else None,
    lambda a: (a[:, ::-1], a[:, -1:0:-2], a[:, [-1, 0, -1]], a[[0], ::2]) if a.nnz else None,
    lambda a: saved_and_loaded(a),
]


@every_dtype
def test_the_view_gives_what_a_copy_gives(rng, device, dtype):
    for shape in shapes(rng, 5):
        source, dense = sample(rng, "csr", shape, dtype, device)
        entries = source.cpu().to_coo()
        stored = entries.T.to_csr().to(device)
        assert_same(densified(stored), dense.T)
        for run in ON_ANY_DEVICE + ON_THE_CPU * (not source.is_cuda):
            assert_same(run(source.T), run(stored), as_is=True)


def test_duplicates_are_summed_before_the_view_is_scaled_or_cast():
    view = ct.CSRTensor([0, 3], [0, 0, 0], np.float32([2, -1, 2**-30]), (1, 1)).T
    for result in view * np.inf, view * np.array([np.inf]):
        assert result.values.tolist() == [np.inf]
    assert view.astype(np.float64).values.tolist() == view.values.tolist() == [1]


def test_scipy_gets_the_csr_form(rng):
    source, dense = sample(rng, "csr", (4, 6))
    theirs = source.T.to_scipy()
    assert theirs.format == "csr" and theirs.has_canonical_format
    assert_same(theirs.toarray(), dense.T, as_is=True)


def test_the_view_and_its_products_make_no_transpose(rng):
    rows, cols, shape = large_triplets(rng, "uniform", 50_000)
    a, x = ct.SparsePattern(rows, cols, shape).assemble(1.0), small_numbers(rng, shape[0])
    theirs = a.to_scipy()
    assert peak_memory(lambda: a.T.T.T) < 1000
    for run in lambda a: a.T @ abs(x), lambda a: a.T.dot(x), lambda a: a.T @ (a @ x[:] - 1):
        assert_same(run(a), run(theirs))
        assert peak_memory(lambda: run(a)) < a.values.nbytes  # noqa: B023
    out = np.zeros(shape[1])
    assert peak_memory(lambda: a.T.matmul(x, out=out)) < 4000
    assert_same(out, theirs.T @ x, as_is=True)


@every_large_kind
@pytest.mark.parametrize("columns", [(), (0,), (1,), (3,), (21,)])
def test_large_products_match_scipy(rng, threads, kind, columns):
    threads(3)
    rows, cols, shape = large_triplets(rng, kind)
    a = ct.SparsePattern(rows, cols, shape).assemble(small_numbers(rng, len(rows)))
    x = small_numbers(rng, (shape[0], *columns))
    assert_same(a.T @ x, a.to_scipy().T @ x)


@pytest.mark.parametrize(
    "run",
    [
        lambda a, x: a.T,
        lambda a, x: a.T @ a,
        lambda a, x: a.T.dot(a),
        lambda a, x: a.T.T @ x,
        lambda a, x: -a.T @ x,
        lambda a, x: a - a.T,
        lambda a, x: a.T[0] @ x,
        lambda a, x: a.T[1:] @ x,
        lambda a, x: a.T * 2 @ x,
        lambda a, x: x @ a.T @ x,
        lambda a, x: a.T @ x[:, None],
        lambda a, x: a.T.dot(x, None),
    ],
)
def test_expressions_match_numpy(rng, run):
    matrix, dense = sample(rng, "csr", (4, 4))
    x = small_numbers(rng, 4)
    assert_same(densified(run(matrix, x)), np.asarray(run(dense, x)))


def test_the_transpose_of_a_subclass_uses_its_product():
    class Doubling(ct.CSRTensor):
        def __matmul__(self, other):
            return 2 * super().__matmul__(other)

    matrix, x = Doubling([0, 1], [0], [3.0], (1, 1)), np.ones(1)
    product = matrix.T @ x
    assert product.tolist() == [6]


def test_edits_of_the_source_show_through():
    indices, values = np.array([1, 0]), np.array([2.0, 3.0])
    matrix = ct.CSRTensor([0, 1, 2], indices, values, (2, 2))
    view, kept = matrix.T, matrix.T.to_csr()
    assert view.values.tolist() == [3, 2]
    values[0], indices[1] = 5, 1
    assert (view.values.tolist(), view.indptr.tolist()) == ([5, 3], [0, 0, 2])
    assert (view @ np.ones(2)).tolist() == [0, 8]
    assert kept.values.tolist() == [3, 2]
    assert np.shares_memory(view.T.values, values)


def test_a_write_to_the_view_reaches_the_source_or_raises():
    pattern = ct.SparsePattern([0, 0, 1, 1], [0, 1, 0, 1], (2, 2))
    matrix = pattern.assemble([1.0, 2.0, 3.0, 4.0])
    view = matrix.T
    for part in view.indptr, view.indices, view.values, *view.to_tuple()[:3]:
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 0
    with pytest.raises(ValueError, match="transposed view"):
        view.values = np.zeros(4)
    with pytest.raises(ValueError, match="transposed view"):
        pattern.assemble(0.0, out=view)
    for independent in view.copy(), view.to_csr(), view * 1, pickle.loads(pickle.dumps(view)):
        independent.values *= 0
    assert array(matrix).tolist() == [[1, 2], [3, 4]]
    assert view.zero_rows_columns([0], 7) is view
    assert array(matrix).tolist() == [[7, 0], [0, 4]]


def test_a_bad_index_leaves_out_alone():
    matrix, out = ct.eye(3).to_csr(), np.full(3, 7, ct.eye(3).dtype)
    matrix.indices[-1] = 3
    with pytest.raises(ValueError, match="column index 3"):
        matrix.T.matmul(np.ones_like(out), out=out)
    assert (out == 7).all()
