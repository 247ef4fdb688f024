"""`take(mode="drop")` fills where the index is outside the axis."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same


def filled(x, index, axis, fill):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    count = x.shape[axis]
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    padded = np.concatenate([x, np.full(shape, fill, x.dtype)], axis)
    inside = (index >= 0) & (index < count)
    return padded.take(np.where(inside, index, count).astype(int), axis)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_matches_a_padded_table(rng, device, threads, dtype, axis):
    threads(3)
    x = rng.integers(0, 2 if dtype.kind == "b" else 99, (3, 20, 9)).astype(dtype)
    table = ct.tensor(x, device=device).permute(2, 1, 0)
    reach = x.size if axis is None else x.T.shape[axis]
    for shape, kind in ((), "i8"), ((2, 5), "i2"), ((0,), "i8"), ((3000,), "i4"), ((9,), "u8"):
        index = np.asarray(rng.integers(-reach, 2 * reach, shape)).astype(kind)
        found = ct.take(table, ct.tensor(index, device=device), axis, mode="drop", fill_value=1)
        assert_same(found, filled(x.T, index, axis, 1), device=device)


def test_an_empty_axis_and_the_default_fill(device):
    assert ct.take(ct.ones((0, 2), device=device), [0], 0, mode="drop").tolist() == [[0, 0]]
    assert ct.ones(2, device=device).take([1, 2], mode="drop", fill_value=5).tolist() == [1, 5]


@pytest.mark.parametrize("dtype", ["f8", ">f8"])
def test_out_and_foreign_byte_orders(dtype):
    x, index, expected = np.array([1.0, 2, 3], dtype), [2, -1, 0], np.array([3, np.nan, 1])
    assert_same(ct.take(x, index, mode="drop", fill_value=np.nan), expected)
    for out in np.zeros(3), np.zeros(3, np.float32), x:
        assert ct.take(x, index, out=out, mode="drop", fill_value=np.nan) is out
        np.testing.assert_array_equal(out, expected)


def test_a_mask_matters_only_where_it_is_picked():
    x = np.ma.array([1, 2], mask=[0, 1])
    assert ct.take(x, [0, -1], mode="drop").tolist() == [1, 0]
    with pytest.raises(TypeError, match="masked"):
        ct.take(x, [1], mode="drop")


@pytest.mark.parametrize(
    ("dtype", "fill", "error"),
    [
        ("i8", np.nan, ValueError),
        ("i8", 0.5, ValueError),
        ("u1", -1, OverflowError),
        ("?", 2, OverflowError),
        ("f2", 1e6, OverflowError),
        ("f8", 1j, ValueError),
        ("f8", None, TypeError),
        ("f8", np.ma.masked, TypeError),
    ],
)
def test_a_fill_must_fit(dtype, fill, error):
    out = np.ones(1, dtype)
    with pytest.raises(error, match="fill_value"):
        ct.take(np.zeros(2, dtype), [0], out=out, mode="drop", fill_value=fill)
    assert out.all()


def test_a_fill_must_fit_bfloat16():
    x = np.ones(1, pytest.importorskip("ml_dtypes").bfloat16)
    assert ct.take(x, [1], mode="drop", fill_value=np.inf).item() == np.inf
    with pytest.raises(OverflowError, match="fill_value"):
        ct.take(x, [1], mode="drop", fill_value=1e39)


def test_a_fill_needs_the_mode():
    with pytest.raises(ValueError, match="applies to mode 'drop'"):
        ct.take([1], [0], fill_value=1)


@pytest.mark.parametrize("labels", ["i4", "i8"])
def test_rows_of_every_length_keep_to_their_own_bytes(rng, labels):
    for length in range(1, 70):
        x = rng.integers(1, 256, (9, length), np.uint8)
        for index in (rng.integers(0, 9, 21, labels), rng.integers(-2, 11, 21, labels)):
            memory = np.zeros((21, length + 2), np.uint8)
            ct.take(x, index, 0, memory[:, 1:-1], "drop", fill_value=7)
            assert np.array_equal(memory, np.pad(filled(x, index, 0, 7), ((0, 0), (1, 1))))
            assert_same(ct.take(x, index, 0, mode="drop", fill_value=7), filled(x, index, 0, 7))
