"""Values with nulls in a reduction by group, read so that no integer is rounded."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctensor._base import foreign, nulls
from ctensor._ops.scatter.recipe import one_per_op

PICK_A_VALUE = ("min", "max", "first", "last")
TOTALS = ("sum", "prod")


def exact_beside_nulls(
    values: Any,
    ops: tuple[str, ...],
    skipna: bool,
    dtype: Any = None,
    fill_value: Any = None,
    min_count: int = 0,
) -> tuple[Any, Any]:
    """The values and the `dtype` argument with which to go on.

    Nulls that are skipped become a mask, so that sums stay integers. A result that may have to be
    NaN is given as floats: the minimum of nothing but nulls must not read as 0.
    """
    if foreign.is_lazy(values) or not nulls.has_any(values):
        return values, dtype
    if not skipna and ("any" in ops or "all" in ops):
        nulls.require_truth_values(values)
    exact, missing = foreign.split(values, mask_nulls=True)
    if missing is None:
        return exact, dtype
    fills = one_per_op(fill_value, ops, "fill_value")
    as_floats = [
        op
        for op, fill in zip(ops, fills, strict=True)
        if op in PICK_A_VALUE
        or (op in TOTALS and (min_count or not skipna or np.asarray(fill).dtype.kind == "f"))
    ]
    if "sum" in as_floats:
        nulls.require_exact_sums(exact, missing)
    if not skipna or len(as_floats) == len(ops):
        return nulls.with_nan(exact, missing), dtype
    if as_floats and (dtype is None or isinstance(dtype, tuple | list)):
        nulls.require_exact(exact[~missing])
        asked = zip(ops, one_per_op(dtype, ops, "dtype"), strict=True)
        dtype = [np.float64 if kind is None and op in as_floats else kind for op, kind in asked]
    return np.ma.array(exact, mask=missing), dtype
