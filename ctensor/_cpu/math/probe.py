"""Asks the installed NumPy which ufunc stands behind a spelling, since its versions differ."""

import functools
from typing import Any

import numpy as np


class _Probe(np.ndarray):
    """An array that answers a ufunc with the call itself."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return ufunc, inputs[0]


def _clip_ufunc() -> np.ufunc:
    answer: Any = np.zeros(1).view(_Probe).clip(0, 1)
    return answer[0]


CLIP = _clip_ufunc()


@functools.lru_cache(maxsize=256, typed=True)
def power_ufunc(dtype: np.dtype, exponent: float) -> np.ufunc | None:
    """What `array ** exponent` calls, as `square` for 2. None if it first converts the array."""
    probe = np.ones(1, dtype).view(_Probe)
    answer: Any = probe**exponent
    return answer[0] if answer[1] is probe else None
