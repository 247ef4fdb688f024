"""Spellings from PyTorch's and MindSpore's tutorials, and what a wrong argument to them gets."""

import io

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same


def test_a_typed_constructor_takes_a_place_in_a_storage():
    storage = ct.FloatTensor(range(6)).storage()
    view = ct.FloatTensor(storage, 1, (2, 2), (3, 1))
    assert view.tolist() == [[1, 2], [4, 5]]
    assert view.storage() is storage
    assert (ct.is_storage(storage), ct.is_storage(view)) == (True, False)
    with pytest.raises(ValueError, match="its storage has 6"):
        ct.FloatTensor(storage, 5, (2,))


def test_mindspore_spellings():
    assert ct.Tensor(input_data=[1, 2], dtype=ct.int8).tolist() == [1, 2]
    identity = ct.eye(2, 3, ct.int32)
    assert (identity.tolist(), identity.dtype) == ([[1, 0, 0], [0, 1, 0]], ct.int32)
    assert ct.cast(identity, ct.float16).dtype == ct.float16
    assert identity.take([1], dim=1).tolist() == [[0], [1]]


def test_save_takes_pytorchs_keywords():
    file = io.BytesIO()
    ct.save(obj=ct.arange(2), f=file)
    file.seek(0)
    assert ct.load(f=file).tolist() == [0, 1]


def test_no_grad_lets_errors_through():
    with pytest.raises(ZeroDivisionError), ct.no_grad():
        raise ZeroDivisionError


def test_multinomial_follows_the_weights(device):
    generator = ct.Generator(0)
    weights = ct.tensor([[1.0, 0, 3], [0, 1e308, 1e308]], device=device)
    draws = weights.multinomial(4000, True, generator=generator).cpu()
    shares = ct.stack([ct.bincount(row, minlength=3) / 4000 for row in draws])
    assert_same(shares, np.array([[0.25, 0, 0.75], [0, 0.5, 0.5]]), atol=0.03)
    assert sorted(ct.multinomial(weights[0], 2).tolist()) == [0, 2]
    assert weights[0].tolist() == [1, 0, 3]


def test_exponential_has_the_mean_of_its_rate():
    samples = ct.empty(4000).exponential_(4, generator=ct.Generator(0))
    assert samples.min() >= 0
    assert samples.mean().item() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.is_set_to(1), TypeError, "takes a tensor"),
        (lambda t: t.type_as(None), TypeError, "dtype object"),
        (lambda t: ct.trim_zeros(t, 1), TypeError, "trim must be"),
        (lambda t: ct.insert(None, 0, 1), TypeError, "dtype object"),
        (lambda t: ct.delete("x", 0), TypeError, "does not support"),
        (lambda t: ct.pad("x", 1), TypeError, "does not support"),
        (lambda t: ct.array_split(t, 2**70), OverflowError, "index-sized"),
        (lambda t: t.tensor_split(2**62), MemoryError, None),
        (lambda t: ct.reshape(a=t, input=t, shape=3), TypeError, "multiple values"),
        (lambda t: ct.multinomial(-t, 1), ValueError, "not negative"),
        (lambda t: ct.multinomial(t, 4), ValueError, "larger sample"),
        (lambda t: t.exponential_(0), ValueError, "must be positive"),
        (lambda t: t.long().exponential_(), TypeError, "floating dtype"),
        (lambda t: t.apply_(lambda x: 1 / (x - 3)), ZeroDivisionError, None),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(call, error, message):
    t = ct.tensor([1.0, 2.0, 3.0])
    with pytest.raises(error, match=message):
        call(t)
    assert t.tolist() == [1, 2, 3]
