import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import ctensor as ct
from tests.sparse.samples import (
    INDEX_DTYPES,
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


@every_format
@every_dtype
def test_every_conversion_keeps_the_meaning_and_the_source(rng, form, dtype):
    for shape in shapes(rng, 5):
        tensor, dense = sample(rng, form, shape, dtype)
        before = [array(part).copy() for part in tensor.to_tuple()[:-1]]
        for kind, converted in [
            (ct.CSRTensor, tensor.to_csr()),
            (ct.COOTensor, tensor.to_coo()),
            (ct.RowTensor, tensor.to_rows()),
            (type(tensor), tensor.coalesce()),
        ]:
            assert type(converted) is kind
            assert_same(densified(kind(*converted.to_tuple())), dense)
        assert_same(densified(tensor.T), dense.T)
        for part, original in zip(tensor.to_tuple()[:-1], before, strict=True):
            assert_same(part, original)


@every_dtype
def test_from_dense(rng, dtype):
    for shape in shapes(rng):
        dense = small_numbers(rng, shape[::-1], dtype).T
        tensor = ct.from_numpy(dense)
        for sparse in tensor.to_csr(), tensor.to_coo():
            assert sparse.nnz == np.count_nonzero(dense)
            assert_same(densified(sparse), dense)
        rows = ct.RowTensor.from_dense(dense)
        assert rows.nnz == dense.any(axis=1).sum()
        assert_same(densified(rows), dense)


@pytest.mark.parametrize("form", ["coo", "rows"])
@pytest.mark.parametrize("shape", [(7,), (3, 2, 4), (2, 3, 1, 2), (3, 0, 2)])
def test_other_dimensions(rng, form, shape):
    tensor, dense = sample(rng, form, shape)
    merged = tensor.coalesce()
    assert_same(merged.indices, np.unique(array(tensor.indices), axis=0))
    for same in merged, tensor.to_coo(), tensor.to_rows(), tensor.T.T:
        assert_same(densified(same), dense)
    with pytest.raises(ValueError, match="2 dimensions"):
        tensor.to_csr()


@every_large_kind
def test_large_conversions_match_scipy(rng, kind):
    rows, cols, shape = large_triplets(rng, kind)
    values = small_numbers(rng, len(rows))
    expected = sp.coo_array((values, (rows, cols)), shape).tocsr()
    entries = ct.COOTensor(np.stack([rows, cols], axis=1), values, shape)
    assert_same_csr(entries.to_csr(), expected)
    assert_same_csr(entries.to_csr().T, expected.T.tocsr())
    assert_same_csr(entries.coalesce().to_csr(), expected)


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i1"])
@pytest.mark.parametrize("kind", ["uniform", "banded"])
def test_triplets_in_any_order_have_the_bits_of_a_loop(rng, threads, kind, dtype):
    threads(3)
    rows, cols, shape = large_triplets(rng, kind, 200_001)
    cols, values = cols % 50, (9 * rng.standard_normal(len(rows))).astype(dtype)
    places, slots = np.unique(rows * shape[1] + cols, return_inverse=True)
    sums = np.zeros(len(places), "f8" if dtype == "f4" else dtype)
    np.add.at(sums, slots, values)
    indices, sums = np.stack([rows, cols], axis=1), sums.astype(dtype)
    entries = ct.COOTensor(indices, values, shape)
    assert_same_csr(entries.to_csr(), sp.csr_array((sums, np.divmod(places, shape[1])), shape))
    indices[-1, 1] = 2**32
    with pytest.raises(ValueError, match="column index 4294967296"):
        entries.to_csr()


@pytest.mark.parametrize("length", [1, 7, 8, 9, 64, 65])
def test_rows_of_any_length_sort_columns_of_32_bits(rng, length):
    edges = [0, 2**31 - 1, 2**31, 2**32 - 2]
    places = np.stack([np.arange(5 * length) % 5, rng.choice(edges, 5 * length)], axis=1)
    distinct, counts = np.unique(places, axis=0, return_counts=True)
    matrix = ct.COOTensor(places, np.ones(len(places), counts.dtype), (5, 2**32 - 1)).to_csr()
    assert_same(matrix.to_coo().indices, distinct)
    assert_same(matrix.values, counts)


def test_explicit_zeros_are_kept():
    entries = ct.COOTensor([[1, 1], [0, 1], [1, 1], [0, 0]], [2, 0, -2, 3], (2, 2))
    assert array(entries.coalesce().indices).tolist() == [[0, 0], [0, 1], [1, 1]]
    for merged in entries.coalesce(), entries.to_csr():
        assert array(merged.values).tolist() == [3, 0, 0]


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_index_dtypes_are_kept(index_dtype):
    entries = ct.COOTensor(np.array([[1, 1], [0, 1], [1, 1]], index_dtype), [1, 2, 3], (2, 2))
    matrix = entries.to_csr()
    for result in matrix, matrix.T, matrix @ matrix, matrix + matrix, matrix[[1, 0]], -matrix:
        assert result.indptr.dtype == result.indices.dtype == index_dtype
    for result in entries.coalesce(), matrix.to_coo(), entries.to_rows(), entries + entries:
        assert result.indices.dtype == index_dtype


def test_int16_indices_with_more_entries_than_int16_counts(rng):
    dense = rng.integers(1, 9, (200, 200))
    indices = np.argwhere(dense).astype(np.int16)
    matrix = ct.COOTensor(indices, dense.ravel(), dense.shape).to_csr()
    assert (matrix.indptr.dtype, matrix.indices.dtype) == (np.int32, np.int16)
    assert_same(densified(matrix), dense)
    row = ct.CSRTensor(np.int16([0, 200]), indices[:200, 1], dense[0], (1, 200))
    assert_same(densified(row[[0] * 200]), dense[[0] * 200])
    assert_same(densified(row.T @ row), np.outer(dense[0], dense[0]))


def test_row_numbers_widen_past_int16():
    indptr = np.zeros(40_001, np.int16)
    indptr[-1] = 1
    matrix = ct.CSRTensor(indptr, np.int16([2]), [1.0], (40_000, 3))
    assert array(matrix.to_coo().indices).tolist() == [[39_999, 2]]
    assert array(matrix.T.indices).tolist() == [39_999]
    rows = ct.RowTensor(np.int16([1]), np.ones((1, 40_000)), (2, 40_000))
    assert array(rows.to_coo().indices)[-1].tolist() == [1, 39_999]


def test_a_million_by_a_million_stays_sparse():
    size = 10**6
    entries = ct.COOTensor(np.int32([[size - 1, 3], [3, size - 1]] * 2), [1, 2, 3, 4], (size, size))
    matrix = entries.to_csr()
    assert array((matrix @ matrix.T + entries).values).tolist() == [36, 6, 4, 16]
    assert array(matrix @ np.ones(size))[[3, -1]].tolist() == [6, 4]
    assert array((abs(-matrix) * np.arange(size)).values).tolist() == [6 * (size - 1), 12]
    assert int(matrix.sum(0).sum()) == 10
    assert not array(matrix.diagonal()).any()


def test_extents_beyond_any_memory():
    far = 2**62
    entries = ct.COOTensor([[far, 1, far], [0, far, 2], [far, 1, far]], [1, 2, 4], (far + 1,) * 3)
    assert array((entries * ct.tensor([2])).coalesce().values).tolist() == [4, 10]
    square = ct.COOTensor([[far, 1], [0, far], [far, 1]], [1, 2, 4], (far + 1,) * 2)
    assert array(square.coalesce().indices).tolist() == [[0, far], [far, 1]]
    wide = ct.COOTensor([[1, far], [1, 5], [1, far]], [1, 2, 4], (2, far + 1)).to_csr()
    product = ct.CSRTensor([0, 1], [1], [3], (1, 2)) @ wide
    assert (array(product.indices).tolist(), array(product.values).tolist()) == ([5, far], [6, 15])


@every_format
@pytest.mark.parametrize(("source", "target"), ["?i", "bd", "di", "d?", "fd", "dD"])
def test_astype_casts_the_sum_of_duplicates(rng, form, source, target):
    tensor, _ = sample(rng, form, (4, 3), source)
    if source in "bd":
        tensor.values *= 40 if source == "b" else 0.5
    assert_same(densified(tensor.astype(target)), array(tensor).astype(target))


def test_half_precision_duplicates_are_summed_in_float32():
    ones = ct.COOTensor(np.zeros((4096, 2), int), np.ones(4096, np.float16), (1, 1))
    for same in ones, ones.coalesce(), ones.to_csr():
        assert_same(densified(same), np.float16([[4096]]))


def test_bfloat16(rng):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    tensor, dense = sample(rng, "coo", (4, 4), np.float32)
    narrow = tensor.astype(bfloat16)
    for same in narrow, narrow.to_csr(), narrow.coalesce(), narrow @ np.eye(4, dtype=bfloat16):
        assert same.dtype == bfloat16
        assert_same(array(same).astype(np.float32), dense, as_is=True)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_from_scipy(rng, form, kind):
    dense = small_numbers(rng, (4, 6))
    theirs = getattr(sp, f"{form}_{kind}")(dense)
    ours = ct.from_scipy(theirs)
    assert_same(densified(ours), dense)
    if form in ("csr", "coo"):
        assert np.shares_memory(ours.values.numpy(), theirs.data)
    if form == "csr":
        assert np.shares_memory(ours.indices.numpy(), theirs.indices)
        assert np.shares_memory(ours.indptr.numpy(), theirs.indptr)


@every_format
def test_scipy_cannot_disturb_a_tensor_by_reading_it(rng, form):
    for shape in shapes(rng):
        tensor, dense = sample(rng, form, shape)
        theirs = tensor.to_scipy()
        assert_same(abs(theirs).toarray(), abs(dense), as_is=True)
        theirs.sum_duplicates()
        assert_same(densified(tensor), dense)


def test_scipy_cannot_disturb_a_tensor_by_reading_its_source():
    theirs = sp.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), (1, 2))
    ours = ct.from_scipy(theirs)
    entries = ours.to_coo()
    assert abs(theirs).nnz == theirs.nnz == 2  # it has merged its entries in place
    assert ours.to_dense().tolist() == entries.to_dense().tolist() == [[2, 5]]


@every_format
def test_to_scipy_is_a_copy_of_scipys_own_class(rng, form):
    tensor, _ = sample(rng, form, (4, 5))
    tensor = tensor.coalesce()
    theirs = tensor.to_scipy()
    assert type(theirs) is (sp.csr_array if form == "csr" else sp.coo_array)
    structure = (theirs.indptr, theirs.indices) if form == "csr" else theirs.coords
    for array_of_theirs in theirs.data, *structure:
        assert array_of_theirs.flags.writeable
        assert not any(np.shares_memory(array_of_theirs, part) for part in tensor.to_tuple()[:-1])


def test_refusals_of_the_scipy_exchange():
    with pytest.raises(TypeError, match="SciPy sparse"):
        ct.from_scipy(np.eye(2))
    with pytest.raises(TypeError, match="float32"):
        ct.tensor(np.eye(2, dtype=np.float16)).to_csr().to_scipy()


def test_scipy_is_needed_only_to_convert():
    program = """
import sys
sys.modules["scipy"] = None
import ctensor as ct
matrix = ct.eye(2).to_coo().to_csr()
print((matrix @ matrix).nnz)
matrix.to_scipy()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "2\n"
    assert "pip install scipy" in result.stderr


@pytest.mark.parametrize("build", [ct.tensor, ct.asarray, ct.Tensor])
def test_a_dense_constructor_points_scipy_arrays_to_from_scipy(build):
    with pytest.raises(TypeError, match="from_scipy"):
        build(sp.eye_array(3))
