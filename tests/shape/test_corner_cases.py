"""Strides, orders and spellings at the edges of what NumPy and PyTorch accept."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

A = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize("key", [np.s_[::2, ::2], np.s_[::-5, 1::7], np.s_[:0:2, 1:2]])
def test_a_slice_of_one_element_keeps_its_step(key):
    assert ct.tensor(A)[key].strides == A[key].strides


def test_a_step_too_large_for_a_stride():
    assert_same(ct.tensor(A)[:: 2**62, :: -(2**62)], A[:1, 2:])


@pytest.mark.parametrize("order", "KACF")
@pytest.mark.parametrize("shape", [(2, 3, 4), (4, 5), (3,)])
def test_the_order_of_a_new_shape(order, shape):
    expected = np.zeros_like(A.T, order=order, shape=shape)
    assert ct.zeros_like(ct.tensor(A).T, order=order, shape=shape).strides == expected.strides


def test_none_under_pytorchs_names():
    tensor = ct.tensor(A)
    for flipped in ct.flip(tensor, dims=None), ct.flip(tensor, dim=None):
        assert_same(flipped, np.flip(A))
        assert not ct.shares_memory(flipped, tensor)
    assert_same(ct.tile(tensor, None, dims=2), np.tile(A, 2))


def test_the_operand_may_be_called_input():
    assert_same(ct.tril(input=A), np.tril(A))
    assert_same(ct.nonzero(input=A), np.nonzero(A))
    assert_same(ct.take(input=A, index=[4]), np.take(A, [4]))
    with pytest.raises(TypeError, match="exactly one"):
        ct.take(A, [0], index=[0])


def test_pytorch_gives_a_0d_tensor_one_axis():
    three = ct.tensor(3.0)
    assert_same([ct.transpose(three, 0, -1), three.swapdims(0, 0)], [np.array(3.0)] * 2)
    assert_same([three.unfold(0, 1, 1), three.unfold(-1, 0, 1)], [np.array([3.0]), np.empty(0)])
    assert_same(ct.logsumexp(three, (0,), True), np.array(3.0))
    with pytest.raises(IndexError):
        ct.transpose(three, 0, 1)
