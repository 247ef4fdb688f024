"""Pickling, copying, iteration and conversion to Python's numbers."""

import copy
import operator
import pickle

import numpy as np
import pytest

import ctensor as ct
from tests.shape.layouts import random_layout
from tests.support import DTYPES, assert_same


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pickle(protocol, device, rng, dtype):
    tensor, array = random_layout(rng, device, dtype, broadcast=False)
    restored = pickle.loads(pickle.dumps(tensor, protocol))
    assert_same(restored, array)
    assert restored.device == device
    assert restored.flags.writeable
    assert not ct.shares_memory(restored, tensor)


def test_pickles_name_only_the_public_class():
    assert pickle.dumps(ct.ones(2), 0).count(b"ctensor") == 1
    assert b"ctensor\nTensor\n" in pickle.dumps(ct.ones(2), 0)


@pytest.mark.parametrize(
    ("select", "shared"), [(lambda t: t, True), (lambda t: t.T, True), (lambda t: t[:, ::2], False)]
)
def test_pickle_out_of_band(select, shared):
    tensor = ct.arange(6000.0).view(60, 100)
    view = select(tensor)
    buffers = []
    data = pickle.dumps(view, 5, buffer_callback=buffers.append)
    restored = pickle.loads(data, buffers=buffers)
    assert len(data) < 400
    assert_same(restored, view.numpy())
    assert ct.shares_memory(restored, tensor) == shared


class Labelled(ct.Tensor):
    def __init__(self, data, label):
        super().__init__(data)
        self.label = label


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies(duplicate, device):
    tensor = ct.arange(4, device=device)
    other = duplicate(tensor[::-2])
    other[0] = 9
    assert (other.tolist(), other.device, tensor.tolist()) == ([9, 1], device, [0, 1, 2, 3])
    assert hash(duplicate(tensor[2])) == hash(2)
    labelled = duplicate(Labelled([1, 2], "metres"))
    assert (type(labelled), labelled.label, labelled.tolist()) == (Labelled, "metres", [1, 2])


def test_python_numbers(device):
    tensor = ct.tensor([[2.75, 0]], device=device)
    assert (int(tensor[0, 0]), float(tensor[:, :1]), complex(tensor[0, 0])) == (2, 2.75, 2.75)
    assert (bool(tensor[0, 0]), bool(tensor[:, 1])) == (True, False)
    assert int(ct.tensor(2**64 - 1, device=device)) == 2**64 - 1
    assert "abc"[tensor.byte()[0, 0]] == "c"
    assert [tensor.item(0), tensor.item(0, -1), tensor.item((0, 0))] == [2.75, 0, 2.75]
    with pytest.raises(TypeError, match="complex"):
        float(ct.tensor(1j, device=device))


@pytest.mark.parametrize(
    "select", [lambda t: t[0, 0], lambda t: t.long()[0, :1], lambda t: t.bool()[0, 0]]
)
def test_only_a_0d_integer_is_an_index(select, device):
    not_an_index = select(ct.tensor([[2.75, 0]], device=device))
    with pytest.raises(TypeError, match="0-d integer"):
        operator.index(not_an_index)


@pytest.mark.parametrize(
    ("convert", "error"), [(bool, ValueError), (float, TypeError), (ct.Tensor.item, ValueError)]
)
@pytest.mark.parametrize("rows", [0, 1])
def test_a_number_needs_one_element(convert, error, rows, device):
    tensor = ct.tensor([[2.75, 0]], device=device)[:rows]
    with pytest.raises(error):
        convert(tensor)


def test_iteration(device):
    tensor = ct.arange(6, device=device).view(3, 2)
    assert [row.tolist() for row in reversed(tensor)] == [[4, 5], [2, 3], [0, 1]]
    for row in tensor:
        row[0] = 9
        tensor.resize_(2, 3)
    assert [int(element) for element in tensor.view(-1)] == [9, 1, 9, 3, 9, 5]
    with pytest.raises(TypeError, match="0-d"):
        iter(tensor[0, 0])


@pytest.mark.parametrize(
    "key", [3, -1, np.s_[1::2], ..., [5, -6], [[1], [2]], [], np.arange(6) % 3 == 0], ids=str
)
def test_flat(key, device):
    array, tensor = np.arange(6).reshape(2, 3).T, ct.arange(6, device=device).view(2, 3).T
    assert [int(x) for x in tensor.flat] == list(array.flat)
    assert_same(tensor.flat[key], array.flat[key])
    array.flat[key] = tensor.flat[key] = 9 if isinstance(key, int) else [8, 9]
    assert_same(tensor, array)
    for outside in (6, [0, 6], (0, 1)):
        with pytest.raises(IndexError):
            tensor.flat[outside] = 1
    assert_same(tensor, array)


@pytest.mark.parametrize("order", "CFA")
def test_bytes(device, tmp_path, order):
    array = np.arange(6, dtype=np.int16).reshape(2, 3).T
    tensor = ct.tensor(array, device=device)
    assert tensor.tobytes(order) == array.tobytes(order)
    tensor.tofile(tmp_path / "raw")
    assert (tmp_path / "raw").read_bytes() == array.tobytes()
