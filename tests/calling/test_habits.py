"""Calls written for PyTorch have PyTorch's meaning, NumPy's, or an error: never a third."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

MATRIX = np.array([[3.0, 1.0, 4.0], [1.0, 5.0, 9.0], [2.0, 6.0, np.pi]])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda t, k: t.add(2, k), "alpha="),
        (lambda t, k: t.sub_(2, k), "alpha="),
        (lambda t, k: t.mul(2, k), "out="),
        (lambda t, k: t.exp(k), "out="),
        (lambda t, k: t.reciprocal(k), "out="),
        (lambda t, k: t.clamp(0, 1, k), "out="),
        (lambda t, k: t.isposinf(k), "out="),
        (lambda t, k: t[0].outer(t[1], k), "out="),
        (lambda t, k: t.amax(0, k[0]), "out="),
        (lambda t, k: t.nansum(0, None, k[0]), "out="),
        (lambda t, k: t.quantile(0.5, 0, k[0]), "out="),
        (lambda t, k: t.addcdiv_(-0.1, k, k), "value="),
        (lambda t, k: t.max(ct.argmax(t.shape)), "axis=.*maximum"),
        (lambda t, k: ct.min(t, ct.tensor(0), out=k), "axis=.*minimum"),
        (lambda t, k: ct.nan_to_num(t, 0.0), "copy.*nan="),
        (lambda t, k: ct.nan_to_num(t, None, 1.0), "copy.*nan="),
        (lambda t, k: ct.logspace(0, 3, 4, 2), "endpoint.*base="),
        (lambda t, k: ct.meshgrid([t[0], t[1]]), r"\*vectors"),
        (lambda t, k: ct.triu_indices(3, 3, 1), r"k=3.*triu_indices\(3, k=1, m=3\)"),
        (lambda t, k: ct.tril_indices(3, 3), r"tril_indices\(3, k=0, m=3\)"),
        (lambda t, k: ct.tril_indices(4, 1, -1), r"tril_indices\(4, k=-1, m=1\)"),
        (lambda t, k: ct.set_printoptions(None, None, None, None, "full"), "profile="),
    ],
)
def test_a_refused_call_names_the_spelling_and_writes_nothing(call, advice):
    t, k = ct.tensor(MATRIX), ct.ones(3, 3)
    with pytest.raises(TypeError, match=advice):
        call(t, k)
    assert_same(t, MATRIX)
    assert_same(k, np.ones((3, 3)))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, t: xp.stack(xp.triu_indices(1, 1)),
        lambda xp, t: xp.stack(xp.triu_indices(0, 1)),
        lambda xp, t: xp.stack(xp.triu_indices(3, k=3)),
        lambda xp, t: xp.stack(xp.tril_indices(2, 3, 5)),
        lambda xp, t: xp.logspace(0, 3, 3, False),
        lambda xp, t: xp.nan_to_num(t, np.True_, 1.0),
        lambda xp, t: xp.meshgrid([1, 2])[0],
        lambda xp, t: t.max(axis=xp.argmax(t.shape)),
        lambda xp, t: t.max(xp.argmax(t.shape), keepdims=True),
        lambda xp, t: xp.gradient(t, axis=0),
        lambda xp, t: xp.cross(t, t.T),
        lambda xp, t: t.std((0, 1)),
        lambda xp, t: t.sum(()),
    ],
)
def test_numpys_neighbouring_calls_stay(call):
    assert_same(call(ct, ct.tensor(MATRIX)), call(np, MATRIX), rtol=1e-14)


@pytest.mark.peers
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, t: t.cross(t.T, 0),
        lambda xp, t: t.cross(t.T, 1),
        lambda xp, t: t.cross(t.T),
        lambda xp, t: t[:2].cross(t[1:], None),
        lambda xp, t: t.unique(True),
        lambda xp, t: t.unique(True, True, True),
        lambda xp, t: t.norm(1, 0, True, xp.float64),
        lambda xp, t: t.norm(2, []),
        lambda xp, t: t.quantile(0.25, 1, True),
        lambda xp, t: xp.nanquantile(t, 0.25, None, True),
        lambda xp, t: t.sum().broadcast_to(2, 3),
        lambda xp, t: t.nan_to_num(None, 1.0),
        lambda xp, t: t.amax(()),
        lambda xp, t: t.amin(1, True),
        lambda xp, t: t.count_nonzero([]),
        lambda xp, t: t.std([0, 1]),
        lambda xp, t: xp.var(t, [1]),
        lambda xp, t: t.sum([]),
        lambda xp, t: t.any(dim=[]),
        lambda xp, t: t.logsumexp([], True),
        lambda xp, t: t.roll([1], []),
        lambda xp, t: t.aminmax(dim=0).max,
        lambda xp, t: xp.gradient(t, dim=0),
        lambda xp, t: xp.gradient(t, dim=[1, 0]),
        lambda xp, t: xp.linalg.vecdot(t[0], t, dim=1),
        lambda xp, t: t.sum().cumsum_(0),
        lambda xp, t: t.sum().cumprod_(dim=-1),
        lambda xp, t: t.sum().swapaxes_(0, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:Using torch.cross without")
def test_pytorchs_call_has_pytorchs_result(torch, call):
    found, expected = call(ct, ct.tensor(MATRIX)), call(torch, torch.tensor(MATRIX))
    assert isinstance(found, tuple) == isinstance(expected, tuple)
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for ours, theirs in pairs:
        assert_same(ours, theirs.numpy(), rtol=1e-13)


def test_a_scan_of_a_0_d_tensor_is_in_place(device):
    value = ct.tensor(7.0, device=device)
    assert value.cumsum_(0) is value
    assert (value.shape, value.item()) == ((), 7)


@pytest.mark.parametrize("name", ["reciprocal", "reciprocal_", "ldexp", "ldexp_"])
def test_a_method_that_differs_from_its_function_says_so(name):
    text = getattr(ct.Tensor, name).__doc__
    assert f"as in PyTorch. Unlike `ctensor.{name.rstrip('_')}`" in text
    assert ("in place" in text) == name.endswith("_")
