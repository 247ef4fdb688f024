import copy
import pickle

import numpy as np
import pytest

import ctensor as ct
from tests.sparse.samples import INDEX_DTYPES, array, densified, every_dtype, every_format, sample
from tests.support import assert_same


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_attributes_share_the_given_arrays(index_dtype):
    given = np.array([0, 2, 3], index_dtype), np.array([3, 0, 1], index_dtype), np.ones(3, "f4")
    matrix = ct.CSRTensor(*given, (2, 4))
    for part, original in zip((matrix.indptr, matrix.indices, matrix.values), given, strict=True):
        assert isinstance(part, ct.Tensor)
        assert part.dtype == original.dtype
        assert np.shares_memory(part.numpy(), original)
    assert (matrix.shape, matrix.ndim, matrix.nnz) == ((2, 4), 2, 3)
    assert (matrix.dtype, matrix.itemsize, matrix.device) == (np.float32, 4, "cpu")


def test_each_row_of_coo_indices_is_one_entry(device):
    entries = ct.COOTensor([[0, 2], [1, 0]], [5, 7], (2, 3), device=device)
    assert entries.device == entries.indices.device == ct.device(device)
    assert array(entries).tolist() == [[0, 0, 5], [7, 0, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 2], [0, 5], [1, 1], (2, 4)), "column index 5, at position 1.*size 4"),
        (([0, 1, 2], [-1, 0], [1, 1], (2, 4)), "column index -1"),
        (([0, 2, 1, 2], [0, 1], [1, 1], (3, 4)), "decreases from 2 to 1"),
        (([1, 1, 2], [0, 1], [1, 1], (2, 4)), "start at 0"),
        (([0, 1, 1], [0, 1], [1, 1], (2, 4)), "end at the length of indices, 2"),
        (([0, 2], [0, 1], [1, 1], (2, 4)), "length 3 for 2 rows"),
        (([0, 1, 2], [0, 1], [1], (2, 4)), "differ in length: 2 and 1"),
        (([0, 1, 2], [0, 1], [[1], [1]], (2, 4)), "values must have 1 dimension"),
        (([0, 1, 2], [0, 1], [1, 1], (2, 4, 1)), "2 dimensions"),
        (([0, 0], [], [], (1, -4)), "negative"),
        (([0, 1], np.array([2**64 - 1], "u8"), [1], (1, 4)), str(2**64 - 1)),
    ],
)
def test_bad_csr_parts_are_named(device, arguments, message):
    with pytest.raises(ValueError, match=message):
        ct.CSRTensor(*arguments, device=device)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        ("COOTensor", ([[0, 1], [2, 0]], [1, 1], (2, 3)), "row index 2"),
        ("COOTensor", ([[0, 0, 4]], [1], (2, 3, 4)), "axis 2 index 4"),
        ("COOTensor", ([[0, 1, 1], [1, 0, 1]], [1, 1, 1], (2, 2)), r"\(nnz, ndim\), here \(3, 2\)"),
        ("COOTensor", ([[0, 1]], [1, 1], (2, 2)), "differ in length"),
        ("COOTensor", ([], [], ()), "1 to 32 dimensions"),
        ("RowTensor", ([3], [[1, 2]], (3, 2)), "row index 3"),
        ("RowTensor", ([0], [[1, 2, 3]], (3, 2)), r"shape \(1, 2\)"),
        ("RowTensor", ([[0]], [[1, 2]], (3, 2)), "indices must have 1 dimension"),
    ],
)
def test_other_bad_parts_are_named(device, make, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(ct, make)(*arguments, device=device)


@pytest.mark.parametrize(
    "arguments",
    [
        ([[0.0]], [1], (2,)),
        ([[True]], [1], (2,)),
        (None, [1], (2,)),
        ([[0]], ["a"], (2,)),
        ([[0]], [1], (2.0,)),
        ([[0]], [1], None),
    ],
)
def test_wrong_types(arguments):
    with pytest.raises(TypeError):
        ct.COOTensor(*arguments)


@pytest.mark.parametrize("dtype", ["i1", "u1", "u4", "u8", ">i4"])
def test_other_integers_serve_as_indices(dtype):
    assert_same(
        densified(ct.RowTensor(np.array([2, 0], dtype), [1.0, 2.0], 3)), np.array([2.0, 0, 1])
    )


@pytest.mark.parametrize(
    ("kind", "indptr"), [(ct.CSRTensor, [[0, 0, 0]]), (ct.COOTensor, []), (ct.RowTensor, [])]
)
def test_empty_lists(device, kind, indptr):
    assert_same(kind(*indptr, [], [], (2, 3), device=device).to_dense(), np.zeros((2, 3)))


@every_format
@every_dtype
def test_to_dense(rng, device, form, dtype):
    tensor, dense = sample(rng, form, (5, 4), dtype, device)
    assert_same(tensor.to_dense(), dense, device=device)


@every_format
@pytest.mark.parametrize(
    "duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy, lambda x: x.copy()]
)
def test_pickle_and_copies(rng, device, form, duplicate):
    tensor, dense = sample(rng, form, (5, 4), np.float32, device)
    assert b"ctensor.sparse" not in pickle.dumps(tensor)
    other = duplicate(tensor)
    assert type(other) is type(tensor)
    assert (other.indices.dtype, other.device) == (tensor.indices.dtype, tensor.device)
    assert_same(densified(other), dense)
    other.values *= 0
    assert_same(densified(tensor), dense)


@every_format
def test_moving_between_devices(rng, device, form):
    tensor, dense = sample(rng, form, (5, 4))
    moved = tensor.to(device)
    assert moved.device == moved.indices.device == ct.device(device)
    assert moved.to(device) is moved
    assert_same(densified(moved.cpu()), dense)
    assert_same(densified(tensor.to(np.float32)), dense.astype(np.float32))
    if moved.is_cuda:
        for operation in moved.diagonal, moved.to_scipy, lambda: moved + moved:
            with pytest.raises(NotImplementedError, match=r"\.cpu\(\)"):
                operation()
        with pytest.raises(ValueError, match="different devices"):
            moved @ ct.ones(4)


def test_rebinding_a_part_leaves_the_tensor_whole():
    values = ct.tensor([1.0, 2.0])
    entries = ct.COOTensor([[0], [2]], values, (3,))
    values.resize_(1)
    entries.indices.resize_(1, 1)
    with pytest.raises(ValueError, match="keep the shape"):
        entries.values = [1.0]
    assert_same(densified(entries), np.array([1.0, 0, 2]))


def test_repr_is_short():
    assert repr(ct.CSRTensor([0, 1], [2], [1.5], (1, 3))) == (
        "CSRTensor(shape=(1, 3), nnz=1, dtype=float64,\n"
        "          indptr=[0, 1],\n"
        "          indices=[2],\n"
        "          values=[1.5])"
    )
    assert len(repr(ct.RowTensor(np.arange(999), np.ones((999, 50)), (10**9, 50)))) < 600


@every_format
@pytest.mark.parametrize("densify", [np.asarray, np.exp, ct.tensor, lambda x: x + 1])
def test_nothing_turns_dense_silently(rng, form, densify):
    tensor, _ = sample(rng, form, (3, 3))
    with pytest.raises((TypeError, ValueError), match="to_dense"):
        densify(tensor)
