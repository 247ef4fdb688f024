"""repr, str, format and the print options."""

import sys

import numpy as np
import pytest

import ctensor as ct
from tests.shape.layouts import random_layout
from tests.support import DTYPES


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
