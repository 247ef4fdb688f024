"""`ufunc.at` on the scatter kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctensor._indexed.indexed import scatter
from ctensor._indexed.keys import leading_indices
from ctensor._indexed.spellings.advanced import parse, scatter_at
from ctensor._indexed.spellings.operands import destination

# Each ufunc's scatter op. Subtraction is a sum of negated values.
SCATTER_UFUNCS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.subtract: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
}
# From 2.6 on, NumPy's `at` first rounds a Python number to the target's precision.
ROUNDS_NUMBERS = np.lib.NumpyVersion(np.__version__) >= "2.6.0.dev0"


def ufunc_at(ufunc: np.ufunc, target: Any, key: Any, values: Any) -> None:
    """`ufunc.at(target, key, values)` for a Tensor or an ndarray, with the bits of NumPy's."""
    op, negate = SCATTER_UFUNCS[ufunc], ufunc is np.subtract
    if ROUNDS_NUMBERS and type(values) in (int, float, complex):
        dtype = destination(target).dtype
        if dtype.kind in "fc":
            values = np.result_type(dtype, values).type(values)
    indices = leading_indices(target, key)
    if indices is not None:
        scatter(target, indices, 0, 0, values, op, summation="serial", negate=negate, ufunc=ufunc)
    else:
        target = destination(target)
        selection = parse(target, key)
        scatter_at(target, selection, values, op, summation="serial", negate=negate, ufunc=ufunc)
