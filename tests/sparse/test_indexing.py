import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import ctensor as ct
from tests.sparse.samples import (
    array,
    densified,
    every_dtype,
    every_large_kind,
    large_triplets,
    sample,
    small_numbers,
)
from tests.support import assert_same

MASK = np.array([True, False, True, False, True])
ALONG_AN_AXIS = [
    2,
    np.int8(-1),
    slice(None),
    slice(1, 4),
    slice(None, None, -2),
    slice(1, None, 2**70),
    slice(4, 2),
    [4, 0, -2],
    np.uint8([1, 1, 3]),
    MASK,
]


@pytest.mark.parametrize("rows", ALONG_AN_AXIS, ids=str)
def test_rows_and_columns_select_what_numpy_does(rng, rows):
    for cols in ALONG_AN_AXIS:
        matrix, dense = sample(rng, "csr", (5, 5))
        result = matrix[rows, cols]
        assert_same(densified(result), np.asarray(dense[rows, cols]))
        kept = sum(np.ndim(key) == 1 or isinstance(key, slice) for key in (rows, cols))
        paired = np.ndim(rows) == np.ndim(cols) == 1
        assert type(result) is [ct.Tensor, ct.COOTensor, ct.CSRTensor][0 if paired else kept]
    assert_same(densified(matrix[rows]), dense[rows])


@pytest.mark.parametrize(
    "key",
    [
        [],
        ([], []),
        (slice(None), []),
        ...,
        (),
        (..., 1),
        (np.uint8(1), ...),
        np.ix_([3, 0, 3], [1, 1, 0, 2]),
        np.ix_(MASK, [2]),
        ([[0], [2]], [1, 3]),
        ([[0], [2]], 1),
        ([[0, 1], [2, 2]], [[1, 3], [0, 0]]),
        ([1, 3], [[0], [2], [3]]),
        ([1], [0, 2]),
        np.arange(20).reshape(5, 4) % 3 == 0,
        *itertools.permutations([None, 1, slice(1, None)]),
        *itertools.permutations([None, 1, 2]),
        (None, 1, None, 2),
        (None, [0, 1], [2, 3]),
        ([0, 1], [2, 3], None),
        ([0, 1], None, [2, 3]),
        (1, [2, 3], None),
        (1, None, [2, 3]),
        ([2, 3], None, 1),
    ],
    ids=lambda key: " ".join(str(key).split()),
)
def test_other_keys(rng, key):
    matrix, dense = sample(rng, "csr", (5, 4))
    assert_same(densified(matrix[key]), dense[key])


@every_dtype
def test_every_dtype_and_strided_parts(rng, dtype):
    source, dense = sample(rng, "csr", (5, 5), dtype)
    strided = (np.repeat(array(part), 2)[::2] for part in source.to_tuple()[:3])
    for matrix in source, ct.CSRTensor(*strided, (5, 5)):
        for key in MASK, (slice(1, 4), MASK), tuple(np.indices((5, 5)).reshape(2, -1)), (1, 2):
            assert_same(densified(matrix[key]), np.asarray(dense[key]))


def test_tensors_and_sparse_masks_as_keys(rng):
    matrix, dense = sample(rng, "csr", (5, 5))
    assert_same(densified(matrix[ct.tensor(MASK)][:, ct.tensor([1, 0])]), dense[MASK][:, [1, 0]])
    assert_same(matrix[ct.tensor(1), ct.tensor(2)], dense[1, 2])
    mask, dense_mask = sample(rng, "coo", (5, 5), bool)
    assert_same(matrix[mask], dense[dense_mask])


@every_large_kind
def test_large_selections_match_scipy(rng, threads, kind):
    threads(3)
    rows, cols, shape = large_triplets(rng, kind, 100_000)
    theirs = sp.coo_array((small_numbers(rng, len(rows)), (rows, cols)), shape).tocsr()
    ours, free = ct.from_scipy(theirs), rng.random(shape[0]) < 0.9
    shuffled = rng.integers(0, shape[0], shape[0])
    for chosen in free, shuffled, slice(7, -7, 3):
        assert (ours[chosen][:, chosen].to_scipy() != theirs[chosen][:, chosen]).nnz == 0
    assert_same(ours[rows, cols[::-1]], np.ravel(theirs[rows, cols[::-1]]))
    assert_same(ours.diagonal(1), theirs.diagonal(1))


def test_a_huge_width_needs_no_table():
    far = 2**62
    matrix = ct.CSRTensor([0, 1, 3], [far, 5, far], [1, 2, 3], (2, far + 1))
    assert array(matrix[:, [-1, 4, 5, far]]).tolist() == [[1, 0, 0, 1], [3, 0, 2, 3]]
    assert array(matrix[::-1, -2:]).tolist() == [[0, 3], [0, 1]]
    assert int(matrix[1, far]) == 3


def test_column_numbers_widen():
    matrix = ct.CSRTensor(np.int16([0, 1]), np.int16([1]), [7], (1, 40_000))
    assert array(matrix[:, ::-1].indices).tolist() == [39_998]
    assert matrix[:, [1] * 40_000].nnz == 40_000
    assert matrix[:, 1:].indices.dtype == np.int16


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (5, "row index 5 is out of bounds for size 5"),
        ((0, -5), "column index -5 is out of bounds for size 4"),
        ((slice(None), [0, 4]), "column index 4, at position 1"),
        (np.array([2**64 - 1], "u8"), "row index 18446744073709551615"),
        (2**70, "within 64 bits"),
        (1.0, "not float64"),
        ([True], "does not fit 5 rows"),
        (True, "does not fit 5 rows"),
        (np.ones((4, 5), bool), r"of shape \(5, 4\)"),
        (([0, 1], [0, 1, 2]), "np.ix_"),
        ([[0]], "3 dimensions"),
        (None, "3 dimensions"),
        ((0, 0, 0), "at most two"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_bad_keys_are_named(rng, key, message):
    with pytest.raises(IndexError, match=message):
        sample(rng, "csr", (5, 4))[0][key]


def with_diagonal(rng, dtype=float):
    """Unsorted rows, which hold their diagonal entries twice."""
    cols = np.column_stack([np.arange(6), rng.integers(0, 6, (6, 3)), np.arange(6)])
    values = small_numbers(rng, cols.shape, dtype)
    dense = np.zeros((6, 6), dtype)
    np.add.at(dense, (np.arange(6)[:, None], cols), values)
    return ct.CSRTensor(np.arange(7) * 5, cols.ravel(), values.ravel(), (6, 6)), dense


@every_dtype
@pytest.mark.parametrize("dofs", [[4, 0, -2], np.arange(6) > 3, 2, []], ids=str)
def test_zero_rows_columns(rng, dtype, dofs):
    matrix, dense = with_diagonal(rng, dtype)
    values, indices = matrix.values, array(matrix.indices).copy()
    assert matrix.zero_rows_columns(dofs) is matrix
    dense[dofs] = dense[:, dofs] = 0
    dense[dofs, dofs] = 1
    assert_same(densified(ct.CSRTensor(matrix.indptr, indices, values, (6, 6))), dense)


def test_a_diagonal_for_each_dof_may_be_a_view_of_the_values():
    matrix = ct.tensor([[2.0, 3.0], [4.0, 5.0]]).to_csr()
    matrix.zero_rows_columns([1, 0], matrix.values[1:3])
    assert array(matrix).tolist() == [[4, 0], [0, 3]]


def test_a_zero_diagonal_need_not_be_stored():
    matrix = ct.tensor([[0, 1, 0], [2, 3, 0], [4, 0, 5]]).to_csr()
    assert array(matrix.zero_rows_columns([0], 0)).tolist() == [[0, 0, 0], [0, 3, 0], [0, 0, 5]]


@pytest.mark.parametrize(
    ("dofs", "diagonal", "error", "message"),
    [
        ([1, 3], 1, IndexError, "row index 3"),
        ([1, 0], 1, ValueError, "row 0 stores no diagonal"),
        ([1], 0.5, TypeError, "float64 diagonal"),
        ([1], 300, OverflowError, "300"),
        ([1], [1, 2], ValueError, "one number"),
        ([1], 1, ValueError, "column index 9"),
    ],
)
def test_refused_conditions_change_nothing(dofs, diagonal, error, message):
    matrix = ct.tensor(np.int8([[0, 1, 0], [2, 3, 0], [4, 0, 5]])).to_csr()
    matrix.indices[-1] = 9
    with pytest.raises(error, match=message):
        matrix.zero_rows_columns(dofs, diagonal)
    assert array(matrix.values).tolist() == [1, 2, 3, 4, 5]


def test_conditions_need_a_square_and_writable_matrix():
    with pytest.raises(ValueError, match="square"):
        ct.ones(2, 3).to_csr().zero_rows_columns([0])
    with pytest.raises(ValueError, match="read-only"):
        ct.CSRTensor([0, 1], [0], np.broadcast_to(1.0, 1), (1, 1)).zero_rows_columns([0])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "run",
    [
        lambda a: a[0, 0],
        lambda a: a.zero_rows_columns([0]),
        lambda a: a.toarray(),
        lambda a: a.T[0],
    ],
)
def test_what_a_gpu_cannot_do_says_so(run):
    with pytest.raises(NotImplementedError, match=r"\.cpu\(\)"):
        run(ct.eye(2).to_csr().cuda())
