"""Inputs that are the same on every platform and with every NumPy.

NumPy's generators may change between releases, and call the C library. These use only integer
arithmetic and exact scaling.
"""

import math
import zlib

import numpy as np


class Inputs:
    """A stream of SplitMix64, seeded by a name."""

    def __init__(self, name):
        self.position = zlib.crc32(name.encode()) << 32

    def words(self, shape):
        count = math.prod(np.atleast_1d(shape).tolist())
        words = np.arange(self.position + 1, self.position + 1 + count, dtype=np.uint64)
        self.position += count
        words *= np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
        return words.reshape(shape)

    def labels(self, shape, bins):
        return (self.words(shape) % np.uint64(bins)).astype(np.int64)

    def crowded(self, count, bins):
        """Half of these labels are 7."""
        return np.where(self.labels(count, 2), self.labels(count, bins), 7)

    def values(self, shape, dtype="f8"):
        """Floats lie between -2 and 2, at four scales, and use every bit that they have."""
        if np.dtype(dtype).kind == "c":
            parts = self.values((*np.atleast_1d(shape), 2), np.finfo(dtype).dtype)
            return parts.view(dtype)[..., 0]
        words = self.words(shape).view(np.int64)
        if np.dtype(dtype).kind != "f":
            return (words >> 44).astype(dtype)
        digits = np.finfo(dtype).nmant
        scales = np.array([1 / 2 ** (digits - 1 + k) for k in range(4)])
        return ((words >> (63 - digits)) * scales[words & 3]).astype(dtype)

    def positions(self, shape, extent, dtype="f8"):
        """From 0 to `extent`, after one rounding."""
        return (self.labels(shape, 2**53) * (extent / 2**53)).astype(dtype)
