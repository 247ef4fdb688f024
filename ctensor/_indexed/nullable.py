"""Values with nulls in a reduction by group, read so that no integer is rounded."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctensor._array import foreign, nulls
from ctensor._indexed.recipe import one_per_op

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
    NaN is given as floats, unless a dtype is asked for: the minimum of only nulls is not 0.
    """
    if foreign.is_lazy(values) or not nulls.has_any(values):
        return values, dtype
    if not skipna and ("any" in ops or "all" in ops):
        nulls.require_truth_values(values)
    exact, missing = foreign.split(values, mask_nulls=True)
    if missing is None:
        return exact, dtype
    fills, asked = one_per_op(fill_value, ops, "fill_value"), one_per_op(dtype, ops, "dtype")
    as_floats = [
        op
        for op, fill, kind in zip(ops, fills, asked, strict=True)
        if kind is None and may_give_nan(op, fill, min_count)
    ]
    if not skipna:
        as_floats = list(ops)
    if "sum" in as_floats:
        nulls.require_exact_sums(exact, missing)
    if len(as_floats) == len(ops):
        return nulls.with_nan(exact, missing), dtype
    if as_floats:
        nulls.require_exact(exact[~missing])
        dtype = [
            np.float64 if op in as_floats else kind for op, kind in zip(ops, asked, strict=True)
        ]
    return np.ma.array(exact, mask=missing), dtype


def may_give_nan(op: str, fill_value: Any, min_count: int) -> bool:
    if op in TOTALS:
        return bool(min_count) or np.asarray(fill_value).dtype.kind == "f"
    return op in PICK_A_VALUE
