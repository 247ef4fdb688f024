import functools

import numpy as np

import ctensor as ct
from tests.support import assert_same

GPU = "cuda:0"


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


assert_same_bits = functools.partial(assert_same, device=GPU, bits=True)


def assert_close(tensor, expected, ulps=8, scale=0.0):
    """Floats within `ulps` of their own size or of `scale`."""
    dtype = np.asarray(expected).dtype
    error = ulps * float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0
    assert_same(tensor, expected, device=GPU, rtol=error, atol=error * scale)
