"""Random data in random memory layouts, as an ndarray and as the same view of a tensor."""

import numpy as np

from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.views import permuted
from tests.support import assert_same

ONE_OF_EACH_SIZE = ["u1", "i2", "f4", "i8", "c16"]


def on(device, data):
    """A copy of `data` on `device`."""
    return copy_of(as_tensor(data), device=device)


def random_values(rng, shape, dtype):
    values = rng.integers(0, 2 if np.dtype(dtype).kind == "b" else 120, shape).astype(dtype)
    if values.dtype.kind == "c":
        values.imag = rng.integers(0, 120, shape)
    return np.asarray(values)


class Layout:
    """A permuted, stepped and partly reversed view of `shape` into a larger base."""

    def __init__(self, rng, shape, dtype, device="cpu", steps=(1, 1, 1, -1, 2, -3)):
        order = rng.permutation(len(shape))
        chosen = [int(rng.choice(steps)) for _ in shape]
        pairs = list(zip(order, chosen, strict=True))
        self.base_array = random_values(rng, [shape[d] * abs(s) + 1 for d, s in pairs], dtype)
        self.base_tensor = on(device, self.base_array)
        key = (*[slice(1, None, s) if s > 0 else slice(None, 0, s) for s in chosen], ...)
        self.array = self.base_array[key].transpose(np.argsort(order))
        self.tensor = permuted(self.base_tensor[key], np.argsort(order).tolist())

    def assert_in_step(self):
        """The view was written as the array was, and nothing around it was touched."""
        assert_same(self.base_tensor, self.base_array)
