"""Results do not depend on the threads, and edited index arrays never reach out of bounds."""

import contextlib
import threading

import numpy as np
import pytest

import ctensor as ct
from tests.sparse.samples import array, every_large_kind, large_triplets


def operations(tensor):
    """Everything that follows the indices of a square matrix."""
    size = tensor.shape[0]
    identity = ct.CSRTensor(np.arange(size + 1), np.arange(size), np.ones(size), (size, size))
    return [
        tensor.coalesce,
        tensor.diagonal,
        lambda: tensor.to_coo().to_csr(),
        lambda: tensor.sum(0),
        lambda: tensor.sum(1),
        lambda: tensor @ np.linspace(0, 1, size),
        lambda: tensor @ np.linspace(0, 1, 5 * size).reshape(size, 5),
        lambda: np.linspace(0, 1, size) @ tensor,
        lambda: tensor @ identity,
        lambda: identity @ tensor,
        lambda: tensor + identity,
        lambda: identity * tensor,
        lambda: tensor * np.linspace(0, 1, size),
        lambda: identity - tensor,
        lambda: tensor.to_csr().T.copy(),
        lambda: tensor.to_csr().T @ np.linspace(0, 1, size),
        lambda: tensor.to_csr().T[[1, 0]],
        lambda: tensor.to_csr()[::-1],
        lambda: tensor.to_csr()[:, [1, 0, 1]],
        lambda: tensor.to_csr()[np.arange(size), np.arange(size)[::-1]],
        lambda: tensor.to_csr().rmatmat(ct.ones(size, 4)),
        lambda: tensor.matmul(np.ones(size), out=ct.zeros(size)),
        lambda: tensor.to_csr().copy().zero_rows_columns([1], 0),
    ]


def bits(result):
    parts = [result] if isinstance(result, ct.Tensor) else result.to_tuple()[:-1]
    return [array(part).tobytes() for part in parts]


@every_large_kind
def test_same_bits_at_any_thread_count(rng, threads, kind):
    rows, cols, shape = large_triplets(rng, kind, 140_000)
    entries = ct.COOTensor(np.stack([rows, cols], axis=1), rng.standard_normal(len(rows)), shape)
    matrix = entries.to_csr()
    narrow = matrix.T[:50].T
    results = []
    for count in 1, 3, 8:
        threads(count)
        runs = [*operations(entries)[:8], *operations(matrix)[3:], lambda: matrix[20:] @ narrow]
        results.append([bits(run()) for run in runs])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("bad", [-1, 7, 2**31 - 1])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("edited", ["first indptr", "indptr", "last indptr", "csr", "coo", "rows"])
def test_indices_edited_after_construction(edited, dtype, bad):
    indptr, indices = np.array([0, 2, 3, 4], dtype), np.array([0, 2, 1, 2], dtype)
    if edited == "coo":
        tensor = ct.COOTensor(indices.reshape(2, 2), np.ones(2), (3, 3))
    elif edited == "rows":
        tensor = ct.RowTensor(indices, np.ones((4, 3)), (3, 3))
    else:
        tensor = ct.CSRTensor(indptr, indices, np.ones(4), (3, 3))
    if "indptr" in edited:
        indptr[["first indptr", "indptr", "", "last indptr"].index(edited)] = bad
    else:
        indices[1] = bad
    for run in *operations(tensor), tensor.to_dense, tensor.to_scipy, lambda: tensor.to_csr()[:]:
        with pytest.raises(ValueError, match=str(bad)):
            run()


def test_a_valid_edit_is_seen():
    indices = np.array([0, 1])
    matrix = ct.CSRTensor([0, 2], indices, [2.0, -3.0], (1, 3))
    assert array(abs(matrix)).tolist() == [[2, 3, 0]]
    indices[:] = 2
    assert array(abs(matrix)).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("part", ["indptr", "indices", "coordinates"])
def test_indices_edited_during_a_call(rng, part):
    rows, cols, shape = large_triplets(rng, "banded", 100_000)
    coordinates = np.stack([rows, cols], axis=1)
    tensor = ct.COOTensor(coordinates, np.ones(len(rows)), shape)
    if part != "coordinates":
        tensor = tensor.to_csr()
    edited = coordinates if part == "coordinates" else getattr(tensor, part).numpy()
    original, done = edited.copy(), threading.Event()
    expected = [bits(run()) for run in operations(tensor)]

    def scribble():
        while not done.is_set():
            for bad in 2**40, 3, -(2**40), 4000:
                edited[1:-1:97] = bad
                edited[:] = original
                done.wait(0.0002)

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        for run in operations(tensor) * 3:
            with contextlib.suppress(ValueError, IndexError):
                run()
    finally:
        done.set()
        writer.join()
    assert [bits(run()) for run in operations(tensor)] == expected
