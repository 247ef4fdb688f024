import numpy as np

import ctensor as ct


def same(actual, expected, rtol=1e-12):
    """`actual` is made of tensors with the shapes, dtypes and values that `expected` has."""
    if isinstance(expected, tuple | list):
        for part, expected_part in zip(actual, expected, strict=True):
            same(part, expected_part, rtol)
        return
    expected = np.asarray(expected)
    assert type(actual) is ct.Tensor
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual.cpu().numpy(), expected)
    else:
        np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=rtol)
