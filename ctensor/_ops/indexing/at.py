"""`ufunc.at` on the scatter kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctensor._base.indexed import scatter
from ctensor._base.keys import leading_indices
from ctensor._ops.indexing.advanced import parse, scatter_at
from ctensor._ops.indexing.operands import destination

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


def ufunc_at(ufunc: np.ufunc, target: Any, key: Any, values: Any) -> None:
    """`ufunc.at(target, key, values)` for a Tensor or an ndarray, with the bits of NumPy's."""
    op, negate = SCATTER_UFUNCS[ufunc], ufunc is np.subtract
    indices = leading_indices(target, key)
    if indices is not None:
        errors = scatter(target, indices, 0, 0, values, op, summation="serial", negate=negate)
    else:
        target = destination(target)
        selection = parse(target, key)
        errors = scatter_at(target, selection, values, op, summation="serial", negate=negate)
    if errors:
        report(ufunc, errors)


def report(ufunc: np.ufunc, errors: Sequence[str]) -> None:
    """Have NumPy meet the same errors, so that `np.errstate` decides what they do."""
    limits, sign = np.finfo(np.float64), -1 if ufunc is np.subtract else 1
    causes = {
        "over": (limits.max, sign * limits.max),
        "under": (limits.tiny, limits.tiny),
        "invalid": (np.inf, 0 if ufunc is np.multiply else -sign * np.inf),
    }
    ufunc(*np.transpose([causes[error] for error in errors]))
