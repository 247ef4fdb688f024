"""Narrow floats whose error must not grow with the number of terms."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

NAMES = ["sum", "mean", "var", "std", "cumsum"]
LAYOUTS = {
    "columns": (lambda a: a, 0),
    "rows": (lambda a: a.T.copy(), 1),
    "transposed": (lambda a: a.T, 1),
    "strided": (lambda a: np.repeat(a, 2, axis=1)[::-1, ::2], 0),
    "expanded": (lambda a: np.broadcast_to(a[:, :1], a.shape), 0),
    "everything": (lambda a: a, None),
}


def terms(count, dtype):
    """Two values in turn, whose rounding errors add up."""
    a = np.resize([0.1, 0.1, 0.1, 0.2, 0.2, 0.2], (count, 3))
    return (a * (1 + 2j) if dtype == np.complex64 else a).astype(dtype)


def assert_close(found, name, a, **options):
    truth = getattr(np, name)(a.astype(np.promote_types(a.dtype, float)), **options)
    assert found.dtype == getattr(np, name)(a[:2, :2]).dtype
    assert found.shape == truth.shape
    np.testing.assert_allclose(found, truth, rtol=1e-3 if a.dtype == np.float16 else 1e-5)


@pytest.mark.parametrize(
    ("name", "count"),
    [(name, count) for name in NAMES for count in (22_000, 50_000)]
    + [(f"nan{name}", count) for name in NAMES for count in (10_000, 50_000)],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_any_axis_and_layout(name, dtype, count):
    given = terms(count, dtype)
    if name.startswith("nan"):
        given[5::7] = np.nan
    for arrange, axis in LAYOUTS.values():
        a = arrange(given)
        assert_close(getattr(ct, name)(ct.asarray(a), axis=axis), name, a, axis=axis)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("count", [200, 21_845])
def test_calls_below_65536_elements_keep_numpys_bits(name, dtype, count):
    for arrange, axis in LAYOUTS.values():
        a = arrange(terms(count, dtype))
        assert_same(getattr(ct, name)(ct.asarray(a), axis=axis), getattr(np, name)(a, axis=axis))


def test_a_list_of_fields():
    a = terms(30_000, np.float32)
    for name in "mean", "nanmean":
        assert_close(getattr(ct, name)(list(a), axis=0), name, a, axis=0)


def test_more_terms_than_older_numpy_sums_in_pairs():
    assert ct.nanmean(np.full(12_000_000, 0.1, np.float32)) == np.float32(0.1)


@pytest.mark.parametrize("axis", [2, -3, 2**70, (0, 0), 0.5, "0"])
def test_a_bad_axis_gets_numpys_error(axis):
    a = terms(200, np.float32)
    with pytest.raises((ValueError, TypeError, OverflowError)) as expected:
        np.nansum(a, axis=axis)
    with pytest.raises(expected.type):
        ct.nansum(a, axis=axis)


@pytest.mark.parametrize("name", [*NAMES, "nanmean", "nanvar"])
def test_every_spelling(name):
    a = terms(30_000, np.float32)
    t, function = ct.asarray(a), getattr(ct, name)
    out = ct.empty_like(function(t, 0))
    assert function(t, axis=0, out=out) is out
    for found in out, function(a, 0, np.float32), getattr(np, name)(t, 0), function(a=t, axis=0):
        assert_close(found, name, a, axis=0)
    if name != "cumsum":
        options = {"axis": 0, "where": np.arange(len(a))[:, None] % 5 > 0, "keepdims": True}
        assert_close(function(t, **options), name, a, **options)
    with pytest.raises(ValueError, match=r"(?i)shape|size|dimension|broadcast"):
        function(t, axis=0, out=ct.empty((7, 7), np.float32))


def test_masks_and_running_sums_with_a_start():
    a = np.ma.masked_greater(terms(30_000, np.float32), 0.15)
    np.testing.assert_allclose(ct.sum(a, axis=0), 1500, rtol=1e-5)
    found = ct.cumulative_sum(ct.asarray(a.data), axis=0, include_initial=True)
    np.testing.assert_allclose(found[[0, -1], 0], [0, 4500], rtol=1e-5)


def test_running_sum_on_each_device(device):
    a = terms(100_000, np.float32)
    assert_close(ct.asarray(a, device=device).cumsum(0).cpu(), "cumsum", a, axis=0)


def test_overflow_is_still_reported():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert np.isinf(ct.nansum(ct.full((1000, 2), 1e37, np.float32), axis=0).numpy()).all()
