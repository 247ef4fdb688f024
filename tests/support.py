"""The one comparison that all tests use, and what else several folders share."""

import inspect

import numpy as np
import pytest

import ctensor as ct

DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]  # noqa: SIM905


def values_of(tensor):
    assert isinstance(tensor, ct.Tensor)
    return tensor.cpu().numpy()


def assert_same(actual, expected, *, as_is=False, device=None, bits=False, rtol=0, atol=0):
    """`actual` is a Tensor with the shape, dtype and values of the array or number `expected`.

    Lists and tuples are compared item by item, and NaN equals NaN.

    as_is: `actual` has the types of `expected` throughout instead, whatever they are.
    device: where each tensor must be.
    bits: the signs of zeros and the payloads of NaNs count too.
    rtol, atol: the error allowed in floats. Integers are always exact.
    """
    __tracebackhide__ = True
    options = {"as_is": as_is, "device": device, "bits": bits, "rtol": rtol, "atol": atol}
    is_sequence = isinstance(expected, list | tuple)
    if as_is:
        is_archive = (
            type(expected) is dict and isinstance(actual, dict) and hasattr(actual, "files")
        )
        assert is_archive or type(actual) is type(expected)
    else:
        assert isinstance(actual, list | tuple) if is_sequence else type(actual) is ct.Tensor

    if is_sequence:
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, **options)
    elif isinstance(actual, ct.Tensor):
        assert device is None or actual.device == device
        wanted = values_of(expected) if isinstance(expected, ct.Tensor) else np.asarray(expected)
        _compare_arrays(values_of(actual), wanted, bits, rtol, atol)
    elif isinstance(actual, np.ndarray):
        _compare_arrays(actual, expected, bits, rtol, atol)
    elif isinstance(actual, dict | ct.Storage | ct.CSRTensor | ct.COOTensor | ct.RowTensor):
        assert_same(_parts(actual), _parts(expected), **options)
    else:
        assert actual == expected


def _parts(whole):
    if isinstance(whole, dict):
        return list(whole.items())
    if isinstance(whole, ct.Storage):
        return whole.dtype, whole.tolist()
    pointers = whole.indptr if isinstance(whole, ct.CSRTensor) else None
    return whole.shape, pointers, whole.indices, whole.values


def _compare_arrays(found, wanted, bits, rtol, atol):
    __tracebackhide__ = True
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if (rtol or atol) and wanted.dtype.kind in "fc":
        wide = np.promote_types(wanted.dtype, np.float64)
        np.testing.assert_allclose(found.astype(wide), wanted.astype(wide), rtol, atol)
    elif wanted.dtype.hasobject or found.tobytes() != wanted.tobytes():
        np.testing.assert_array_equal(found, wanted)
    if bits:
        same_bits = found.tobytes() == wanted.tobytes()  # apart, or pytest would diff megabytes
        assert same_bits, "equal values, but other bits"


def check_each(check, cases):
    """Call `check(case)` for every case of a long list, and fail once, naming all that failed."""
    __tracebackhide__ = True
    cases, failures = list(cases), []
    assert cases
    for case in cases:
        try:
            check(case)
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(f"in case {case!r:.200}")
            failures.append((case, error))
    if failures:
        names = ", ".join(f"{case!r:.80}" for case, _ in failures)
        errors = [error for _, error in failures]
        raise BaseExceptionGroup(f"{len(errors)} of {len(cases)} cases failed: {names}", errors)


def supply(function, **names):
    """Call `function` with those of `names` that it has parameters for."""
    return function(*(names[name] for name in inspect.signature(function).parameters))
