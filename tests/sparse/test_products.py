import itertools
import operator
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

import ctensor as ct
from tests.sparse.samples import (
    FORMATS,
    array,
    assert_same_csr,
    densified,
    every_dtype,
    every_format,
    every_large_kind,
    large_triplets,
    sample,
    shapes,
    small_numbers,
)
from tests.support import assert_same


@every_dtype
def test_csr_times_dense(rng, device, dtype):
    for shape, columns in zip(shapes(rng, 8), [[2], [3], [], [0], [], [1], [7], [39]], strict=True):
        matrix, dense = sample(rng, "csr", shape, dtype, device)
        other = small_numbers(rng, (shape[1], *columns), dtype)
        assert_same(matrix @ ct.tensor(other, device=device), dense @ other)


@pytest.mark.parametrize("dtypes", ["?d", "bd", "lf", "fD", "Lb", "ef"])
def test_mixed_dtypes_multiply_the_sum_of_duplicates(rng, device, dtypes):
    matrix, dense = sample(rng, "csr", (6, 3), dtypes[0], device)
    if dtypes[0] == "b":
        matrix.values *= 40
        dense *= 40
    other = small_numbers(rng, (3, 2), dtypes[1])
    assert_same(matrix @ ct.tensor(other, device=device), dense @ other)


@every_format
@every_dtype
def test_dense_on_either_side(rng, form, dtype):
    for shape, columns in itertools.product(shapes(rng, 5), [(), (3,)]):
        matrix, dense = sample(rng, form, shape, dtype)
        right = small_numbers(rng, (*columns, shape[1]), dtype).T
        left = small_numbers(rng, (*columns, shape[0]), dtype)
        assert_same(matrix @ right, dense @ right)
        assert_same(left @ matrix, left @ dense)
        assert_same(ct.from_numpy(left) @ matrix, left @ dense)


@pytest.mark.parametrize("form", ["coo", "rows"])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_sparse_vectors(rng, form, columns):
    vector, dense = sample(rng, form, (6,))
    other = small_numbers(rng, (6, *columns))
    assert_same(vector @ other, np.asarray(dense @ other))
    assert_same(other.T @ vector, np.asarray(other.T @ dense))


def test_strided_and_read_only_parts():
    parts = [np.repeat(part, 2)[::2] for part in ([0, 2, 3], [2, 0, 1], [1.0, 2.0, 3.0])]
    for part in parts:
        part.flags.writeable = False
    matrix = ct.CSRTensor(*parts, (2, 3))
    assert array(matrix.mv([1, 10, 100])).tolist() == [102, 30]
    assert array(matrix @ matrix.T).tolist() == [[5, 0], [0, 9]]


@every_dtype
def test_sparse_times_sparse(rng, dtype):
    for shape, forms in zip(shapes(rng, 9), itertools.product(FORMATS, FORMATS), strict=True):
        left, dense_left = sample(rng, forms[0], shape, dtype)
        right, dense_right = sample(rng, forms[1], (shape[1], int(rng.integers(6))), dtype)
        product = left @ right
        assert type(product) is ct.CSRTensor
        assert_same(densified(product), dense_left @ dense_right)


@every_large_kind
def test_large_products_match_scipy(rng, kind):
    rows, cols, shape = large_triplets(rng, kind)
    theirs = sp.coo_array((rng.integers(1, 9, len(rows)) / 2, (rows, cols)), shape).tocsr()
    ours = ct.from_scipy(theirs)
    for columns in (), (5,):
        other = small_numbers(rng, (shape[1], *columns))
        assert_same(ours @ other, theirs @ other)
        assert_same(ours.to_coo() @ other, theirs @ other)
        assert_same(other.T @ ours, other.T @ theirs)
    shifted = sp.coo_array((np.ones(len(rows)), (rows, cols // 2 * 2)), shape).tocsr()
    assert_same_csr(ours + ct.from_scipy(shifted), theirs + shifted)
    assert_same_csr(ours * ct.from_scipy(shifted), theirs * shifted)
    thin = sp.coo_array((np.ones(9000), (cols[:9000], rows[:9000] % 4000)), (shape[1], 4000))
    assert_same_csr(ours @ ct.from_scipy(thin), (theirs @ thin).sorted_indices())


@pytest.mark.parametrize(
    ("shape", "message"),
    [((3,), "4 columns meet 3 rows"), ((), "vectors and matrices"), ((2, 4, 2), "vectors and")],
)
def test_shapes_that_do_not_multiply(rng, shape, message):
    with pytest.raises(ValueError, match=message):
        sample(rng, "csr", (3, 4))[0] @ np.ones(shape)


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16", "i1"])
@every_large_kind
def test_large_transposes_keep_every_duplicate(rng, threads, kind, dtype):
    threads(3)
    rows, cols, shape = large_triplets(rng, kind, 140_000)
    order, values = np.argsort(rows, kind="stable"), small_numbers(rng, len(rows), dtype)
    indptr = np.searchsorted(rows[order], np.arange(shape[0] + 1))
    ours = ct.CSRTensor(indptr, cols[order].astype(np.int32), values[order], shape)
    theirs = sp.coo_array((values, (cols, rows)), shape).tocsr()
    x = small_numbers(rng, shape[0], dtype)
    assert_same_csr(ours.T, theirs)
    assert_same(x @ ours, theirs @ x)


def summed_terms(left, right):
    """The product's places and values, by a dictionary."""
    sums = {}
    for row, middle, factor in zip(*left.tocoo().coords, left.data, strict=True):
        entries = slice(*right.indptr[middle : middle + 2])
        for col, value in zip(right.indices[entries], right.data[entries], strict=True):
            sums[row, col] = sums.get((row, col), 0) + factor * value
    return sorted(sums.items())


@pytest.mark.parametrize("length", [1, 4, 9, 20, 150])
@pytest.mark.parametrize(
    ("width", "index_dtype"),
    [*itertools.product([1, 64, 4096, 300_000, 2**31 - 1], ["i4", "i8"]), (2**63 - 1, "i8")],
)
def test_rows_of_any_length_and_width_are_summed_in_order(rng, length, width, index_dtype):
    """These reach direct and hashed tables, and each way of sorting a row's columns."""
    cols = rng.choice([0, width - 1, *rng.integers(0, width, 20 * length)], 30 * length)
    parts = rng.random(len(cols)), cols.astype(index_dtype), np.arange(31, dtype="i4") * length
    right = sp.csr_array(parts, (30, width))
    left = sp.csr_array(rng.random((12, 30)) * (rng.random((12, 30)) < np.arange(12)[:, None] / 20))
    product = ct.from_scipy(left) @ ct.CSRTensor(*parts[::-1], right.shape)
    rows = np.repeat(np.arange(12), np.diff(array(product.indptr)))
    places = zip(rows, array(product.indices), strict=True)
    assert list(zip(places, array(product.values), strict=True)) == summed_terms(left, right)


def test_the_square_of_a_long_band():
    band = sp.diags_array([1.0, 2, 3, 4], offsets=[-300, 0, 1, 9], shape=(70_000,) * 2).tocsr()
    assert_same_csr(ct.from_scipy(band) @ ct.from_scipy(band), (band @ band).sorted_indices())


@pytest.mark.parametrize("spread", [1, 10**5])
def test_a_product_with_too_many_terms_to_stage(rng, spread):
    left, dense = rng.integers(0, 9, (2, 300, 300))
    right = sp.csr_array(dense)
    right = sp.csr_array((right.data, right.indices * spread, right.indptr), (300, 300 * spread))
    assert np.count_nonzero(left, axis=0) @ np.diff(right.indptr) > 2**24
    product = ct.CSRTensor.from_dense(left) @ ct.from_scipy(right)
    assert np.array_equal(array(product.indices), np.tile(np.arange(300) * spread, 300))
    assert np.array_equal(array(product.values), (left @ dense).ravel())


def test_a_negative_column_is_not_taken_for_a_large_one():
    indices = np.array([5], np.int32)
    right = ct.CSRTensor(np.array([0, 1], np.int32), indices, np.ones(1), (1, 2**40))
    indices[0] = -2
    with pytest.raises(ValueError, match="column"):
        ct.CSRTensor.from_dense(np.ones((1, 1))) @ right


def test_a_few_rows_times_a_wide_matrix(rng):
    shape = (300, 10**6)
    places = rng.integers(0, 300, 9000), rng.integers(0, 500, 9000) * 2000
    right = sp.coo_array((rng.integers(1, 9, 9000), places), shape).tocsr()
    left = sp.csr_array(rng.integers(0, 2, (3, 300)))
    product = ct.from_scipy(left) @ ct.from_scipy(right)
    assert_same_csr(product, (left @ right).sorted_indices())


@pytest.mark.parametrize(
    ("values", "dtype", "total"),
    [([100, 100], "i1", -56), ([-100, -100], "i1", 56), ([2**53, 1, 1], "i8", 2**53 + 2)],
)
def test_integer_duplicates_are_summed_as_integers(values, dtype, total):
    entries = ct.COOTensor(np.zeros((len(values), 2), int), np.array(values, dtype), (1, 1))
    assert array(entries @ np.ones(1)).tolist() == [total]


@pytest.mark.parametrize("dtype", ["i1", "i8"])
def test_integers_that_cannot_wrap_are_not_sorted(rng, dtype):
    places = rng.integers(0, 100, (900, 2))
    entries = ct.COOTensor(places, np.ones(900, dtype), (100, 100))
    assert_same((entries * 0.5).indices, places)


@pytest.mark.parametrize("combine", [operator.matmul, operator.mul, operator.add])
def test_mixing_with_scipy_names_the_conversions(combine):
    theirs = pytest.importorskip("scipy.sparse").eye_array(3, format="csr")
    for pair in itertools.permutations([theirs, ct.from_scipy(theirs)]):
        with pytest.raises(TypeError, match=r"from_scipy\(\) or to_scipy"):
            combine(*pair)


@pytest.mark.parametrize("index_dtype", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize("step", [1, 2])
def test_each_product_sees_the_edits_since_the_last(index_dtype, step):
    indices, values = np.zeros(2 * step, index_dtype)[::step], np.ones(2 * step)[::step]
    matrix, x = ct.CSRTensor([0, 1, 2], indices, values, (2, 2)), np.array([1.0, 10.0])
    assert (matrix @ x).tolist() == [1, 1]
    view = matrix.T
    indices[0], values[1] = 1, 3
    assert ((matrix @ x).tolist(), (view @ x).tolist()) == ([10, 3], [30, 1])
    matrix.values = np.array([2.0, 2.0])
    assert ((matrix @ x).tolist(), (matrix.T @ x).tolist()) == ([20, 2], [20, 2])
    assert (view @ x).tolist() == [30, 1]


def test_a_product_does_not_keep_replaced_values_alive():
    values = np.ones(1)
    matrix, reference = ct.CSRTensor([0, 1], [0], values, (1, 1)), weakref.ref(values)
    assert (matrix @ np.ones(1)).tolist() == [1]
    matrix.values = np.zeros(1)
    del values
    assert reference() is None
