"""Narrow floats whose error must not grow with the number of terms."""

import numpy as np
import pytest

import ctensor as ct

DTYPES = [np.float16, np.float32, np.complex64]
COUNT = 70_000


def tenths(shape, dtype):
    return np.full(shape, 0.1 + 0.2j if dtype == np.complex64 else 0.1, dtype)


def wide(array):
    return np.asarray(array).astype(complex)


def assert_close(found, truth, dtype):
    found = np.asarray(found.cpu())
    assert found.dtype == dtype
    np.testing.assert_allclose(wide(found), truth, rtol=1e-3 if dtype == np.float16 else 1e-5)


def ragged_rows(rng, lengths, dtype):
    """A matrix with rows of these lengths, and its dense form in double precision."""
    indptr = np.cumsum([0, *lengths])
    indices = np.concatenate([rng.permutation(max(lengths))[:length] for length in lengths])
    values = tenths(len(indices), dtype)
    dense = np.zeros((len(lengths), max(lengths)), complex)
    dense[np.repeat(np.arange(len(lengths)), lengths), indices] = values
    return ct.CSRTensor(indptr, indices, values, dense.shape), dense


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [(), (2,), (19,)])
@pytest.mark.parametrize("longest", [3000, COUNT])
def test_products_with_long_rows_and_columns(rng, dtype, width, longest):
    a, dense = ragged_rows(rng, [3, 0, 63, 64, 65, 128, 129, longest, 200], dtype)
    x = np.ones((longest, *width), dtype) * np.arange(1, 1 + np.prod(width), dtype=dtype) / 8
    truth, columns = dense @ wide(x), a.T.to_csr()
    assert_close(a @ x, truth, dtype)
    assert_close(columns.T @ x, truth, dtype)
    assert_close(ct.asarray(x.T) @ columns, truth.T, dtype)
    assert_close(columns.to_rows().T.to_csr() @ x, truth, dtype)
    assert_close(ct.asarray(x.T) @ columns.to_rows(), truth.T, dtype)
    if width == (2,):
        assert_close((a @ ct.CSRTensor.from_dense(x)).to_dense(), truth, dtype)
        assert_close(a.sum(axis=1), dense.sum(axis=1), dtype)
        assert_close(columns.sum(axis=0), dense.sum(axis=1), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 3), (1000, 1000), (2, 3, 2)])
def test_many_duplicates(dtype, shape):
    indices = np.ones((COUNT, len(shape)), np.int64)
    indices[::1000] = 0
    values = tenths(COUNT, dtype)
    truth = wide(values[0]) * np.array([COUNT // 1000, COUNT - COUNT // 1000])
    entries = ct.COOTensor(indices, values, shape)
    summed = entries.coalesce().values
    assert_close(summed, truth, dtype)
    assert entries.to_dense()[([0, 1],) * len(shape)].tolist() == summed.tolist()
    rows = ct.RowTensor(indices[:, 0], np.stack([values, values], 1), (2, 2))
    assert rows.to_dense()[:, 0].tolist() == rows.coalesce().values[:, 1].tolist()
    assert_close(rows.to_dense()[:, 0], truth, dtype)
    if len(shape) == 2:
        assert_close(entries.to_csr().values, truth, dtype)
        pattern = ct.SparsePattern(indices[:, 0], indices[:, 1], shape)
        assert_close(pattern.assemble(values).values, truth, dtype)
        unsorted = ct.CSRTensor([0, 0, *[COUNT] * (shape[0] - 1)], indices[:, 1], values, shape)
        assert_close(unsorted.to_dense()[1, :2], truth, dtype)
        assert_close(unsorted[[1, 1], [0, 1]], truth, dtype)
        assert_close(unsorted.diagonal()[1], truth[1], dtype)
        assert_close(unsorted.T.to_csr().values, truth, dtype)


@pytest.mark.parametrize("rows", [2, 100_000])
def test_on_each_device(device, rows):
    values, places = tenths(COUNT, np.float32), np.ones(COUNT, np.int64)
    a = ct.CSRTensor([0, *[COUNT] * rows], places, values, (rows, 3)).to(device)
    truth = COUNT * wide(values[0])
    for matrix in a, a.to_coo():
        assert_close(matrix.to_dense()[0, 1], truth, np.float32)
        assert_close((matrix @ ct.ones(3, np.float32, device=device))[0], truth, np.float32)
        assert_close((ct.ones(rows, np.float32, device=device) @ matrix)[1], truth, np.float32)
    assert_close(a.to_coo().coalesce().values[0], truth, np.float32)
