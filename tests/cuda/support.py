import numpy as np

import ctensor as ct

GPU = "cuda:0"
DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]


def gpu(array):
    return ct.tensor(array, device=GPU)


def back(tensor):
    assert tensor.is_cuda
    return tensor.cpu().numpy()


def sample(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values = rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if dtype.kind == "c" else values).astype(dtype)


def assert_same_bits(tensor, expected):
    found, expected = back(tensor), np.asarray(expected)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.tobytes() == expected.tobytes()


def assert_close(tensor, expected, ulps=8, scale=0.0):
    """Equal dtype and shape; floats within `ulps` of their own size or of `scale`."""
    found, expected = back(tensor), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    else:
        tolerance = ulps * float(np.finfo(expected.dtype).eps)
        wide = np.promote_types(expected.dtype, np.float64)
        np.testing.assert_allclose(
            found.astype(wide), expected.astype(wide), rtol=tolerance, atol=tolerance * scale
        )
