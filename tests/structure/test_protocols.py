"""Printing, pickling, copying, iteration and conversion to Python's numbers."""

import copy
import operator
import pickle
import sys

import numpy as np
import pytest

import ctensor as ct
from tests.structure.support import DTYPES, assert_same, random_layout


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (ct.tensor(3), "tensor(3)"),
        (ct.tensor([True, False]), "tensor([ True, False])"),
        (ct.tensor([0.5, 2], ct.float32), "tensor([0.5, 2. ], dtype=float32)"),
        (ct.eye(2), "tensor([[1., 0.],\n        [0., 1.]])"),
        (ct.zeros(0), "tensor([], dtype=float64)"),
        (ct.zeros(0, 3), "tensor([], shape=(0, 3), dtype=float64)"),
        (ct.arange(2000), "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,))"),
    ],
)
def test_repr(tensor, text):
    assert repr(tensor) == text


def test_repr_names_a_gpu(device):
    assert (f"device='{device}'" in repr(ct.ones(2, device=device))) == (device != "cpu")


def test_str_is_numpys_under_the_same_options(device, rng):
    for dtype in DTYPES * 8:
        tensor, array = random_layout(rng, device, dtype)
        options = {
            "threshold": int(rng.integers(30)),
            "edgeitems": int(rng.integers(1, 3)),
            "linewidth": int(rng.integers(20, 80)),
        }
        with ct.printoptions(**options):
            text = str(tensor)
        with np.printoptions(**options):
            assert text == str(array)


def test_printing_reads_only_the_edges(device):
    vast = ct.ones(1, device=device).expand(10**6, 10**6)
    assert str(vast).splitlines()[0] == "[[1. 1. 1. ... 1. 1. 1.]"


def test_print_options_are_separate_from_numpys():
    before, third = np.get_printoptions(), ct.tensor([1 / 3])
    with ct.printoptions():
        ct.set_printoptions(precision=2, threshold=float("inf"))
        assert (str(third), str(third.numpy())) == ("[0.33]", "[0.33333333]")
        assert np.get_printoptions() == before
        assert ct.get_printoptions()["threshold"] == sys.maxsize
        with pytest.raises(ValueError, match="edgeitems"):
            ct.set_printoptions(precision=5, edgeitems=-1)
        assert str(third) == "[0.33]"
    with np.printoptions(precision=1):
        assert str(third) == "[0.33333333]"


def test_format(device):
    tensor = ct.tensor([1.25, 2], device=device)
    assert f"{tensor[0]:6.3f}|{tensor[1]}|{tensor.long()[1]:03d}" == " 1.250|2.0|002"
    assert f"{tensor}" == str(tensor)
    with pytest.raises(TypeError, match="0-d"):
        format(tensor, ".2f")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle(protocol, device, rng):
    for dtype in DTYPES:
        tensor, array = random_layout(rng, device, dtype, broadcast=False)
        restored = pickle.loads(pickle.dumps(tensor, protocol))
        assert_same(restored, array)
        assert restored.device == device
        assert restored.flags.writeable
        assert not ct.shares_memory(restored, tensor)


def test_pickles_name_only_the_public_class():
    assert pickle.dumps(ct.ones(2), 0).count(b"ctensor") == 1
    assert b"ctensor\nTensor\n" in pickle.dumps(ct.ones(2), 0)


def test_pickle_out_of_band():
    tensor = ct.arange(6000.0).view(60, 100)
    for view, shared in [(tensor, True), (tensor.T, True), (tensor[:, ::2], False)]:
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
    for not_an_index in (tensor[0, 0], tensor.long()[0, :1], tensor.bool()[0, 0]):
        with pytest.raises(TypeError, match="0-d integer"):
            operator.index(not_an_index)
    for convert, error in [(bool, ValueError), (float, TypeError), (ct.Tensor.item, ValueError)]:
        for bad in (tensor, tensor[:0]):
            with pytest.raises(error):
                convert(bad)
    with pytest.raises(TypeError, match="complex"):
        float(ct.tensor(1j, device=device))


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


def test_bytes(device, tmp_path):
    array = np.arange(6, dtype=np.int16).reshape(2, 3).T
    tensor = ct.tensor(array, device=device)
    for order in "CFA":
        assert tensor.tobytes(order) == array.tobytes(order)
    tensor.tofile(tmp_path / "raw")
    assert (tmp_path / "raw").read_bytes() == array.tobytes()
