"""Looks over a batch for the numbers that could make its update fail halfway."""

from __future__ import annotations

import math

import numpy as np

from ctensor._array.calling.types import Array
from ctensor._array.convert import as_tensor
from ctensor._array.tensor import host
from ctensor._core.device import CPU
from ctensor._core.storage import backend_for
from ctensor._indexed.grid.edges import OWN_SEARCH
from ctensor._indexed.ops import FLOAT64
from ctensor._indexed.request import Request

# No sum or variance of 2^62 values and weights below this can overflow.
EXTREME = 2.0**200


def has_extreme_number(request: Request) -> bool:
    """Whether some finite value or weight is EXTREME."""
    if request.weights is not None and is_extreme(host(request.weights)):
        return True
    if request.values.dtype.char not in "dD":
        return False
    # A source may pick a few rows of many.
    is_picked = request.source is not None and math.prod(request.extents) < request.values.numel()
    return is_extreme(wanted_values(request) if is_picked else host(request.values))


def has_negative_weight(request: Request) -> bool:
    return request.weights is not None and ends_of(host(request.weights))[0] < 0


def wanted_values(request: Request) -> Array:
    """The values that `source` picks and `where` lets through, in any shape."""
    values, rows, where = host(request.flat_values()), request.rows(), request.flat_where()
    values = values if rows is None else values[:, host(rows)]
    return values if where is None else values[host(where)]


def is_extreme(numbers: Array) -> bool:
    if numbers.dtype.kind == "c":
        return is_extreme(numbers.real) or is_extreme(numbers.imag)
    if numbers.dtype != FLOAT64:
        return False
    lowest, highest = ends_of(numbers)
    if (size := max(highest, -lowest)) == math.inf:
        size = np.max(np.abs(numbers), initial=0, where=np.isfinite(numbers))
    return bool(size >= EXTREME)


def ends_of(numbers: Array) -> tuple[float, float]:
    """Bounds for some real numbers, NaN aside."""
    if numbers.dtype.char in "fd" and numbers.size >= OWN_SEARCH:
        return backend_for(CPU).extremes([as_tensor(numbers.ravel("K"))], skip_nan=True)[0]
    return np.fmin.reduce(numbers, None, initial=0), np.fmax.reduce(numbers, None, initial=0)
