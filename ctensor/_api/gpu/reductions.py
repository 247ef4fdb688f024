"""Reductions and running sums. Floats add up in float64, and give the same bits on every run."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ctensor._api.gpu.elementwise import apply_ufunc, evaluate, real_parts, select
from ctensor._array.convert import assign, copy_of, new
from ctensor._array.devices import (
    along,
    common_device,
    finish,
    kernels,
    shaped,
    single_out,
    typed,
)
from ctensor._array.views import permuted, stretched
from ctensor._core.reducers import reducer_of

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# The dtype that each kind is reduced in. Where the sign matters, signed integers keep theirs.
WIDE = {"b": np.uint64, "i": np.uint64, "u": np.uint64, "f": np.float64, "c": np.complex128}


class Reduction:
    """A tensor arranged so that the axes to reduce are one, and come first."""

    def __init__(self, a: Tensor, axis: Any, keepdims: bool, where: Any = True) -> None:
        common_device([a, where])
        axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, max(a.ndim, 1))
        self.axes = sorted(axes) if a.ndim else []
        self.kept = [d for d in range(a.ndim) if d not in self.axes]
        self.count = math.prod(a.shape[d] for d in self.axes)
        self.shape = tuple(
            1 if d in self.axes else a.shape[d] for d in range(a.ndim) if keepdims or d in self.kept
        )
        self.a, self.where = a, where

    def fold(self, op: str, dtype: Any, neutral: Any = 0, result: str = "value") -> Tensor:
        """A result of the reducer for values of `dtype`. Skipped elements count as `neutral`."""
        a = self.a
        if self.where is not True:
            a = select(self.where, a, np.asarray(neutral).astype(a.dtype)[()])
            if a.shape != self.a.shape:
                raise ValueError(f"where does not broadcast to shape {self.a.shape}")
        source = shaped(
            permuted(a, self.axes + self.kept), (self.count, *[a.shape[d] for d in self.kept])
        )
        target = new(self.shape, np.int64 if result == "position" else dtype, a.device)
        kernels(a).reduce(source, reducer_of(op, np.dtype(dtype)), result, target)
        return target

    def population(self) -> Any:
        """How many elements go into each result."""
        if self.where is True:
            return self.count
        mask = stretched(self.where, self.a.shape)
        return shaped(total(mask, tuple(self.axes)), self.shape)


def dtype_of(function: Any, a: Tensor, dtype: Any, out: Any) -> np.dtype[Any]:
    target = single_out(out)
    if dtype is None and target is not None and target.dtype.kind != "b":
        dtype = np.promote_types(dtype_of(function, a, None, None), target.dtype)
    return np.dtype(function(np.ones(1, a.dtype)).dtype if dtype is None else dtype)


def readable_as(a: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return a if np.can_cast(a.dtype, dtype) else copy_of(a, dtype)


def total(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = True,
) -> Tensor:
    dtype = dtype_of(np.sum, a, dtype, out)
    wide = WIDE[dtype.kind]
    sums = Reduction(readable_as(a, dtype), axis, keepdims, where).fold("sum", wide)
    start: Any = np.asarray(initial).astype(dtype).astype(wide)[()]
    return finish(evaluate("add", wide, dtype, sums, start), out)


def product(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = 1,
    where: Any = True,
) -> Tensor:
    dtype = dtype_of(np.prod, a, dtype, out)
    reduction = Reduction(readable_as(a, dtype), axis, keepdims, where)
    result = typed(reduction.fold("prod", WIDE[dtype.kind], 1), dtype)
    if initial != 1:
        result = evaluate("multiply", dtype, dtype, result, np.asarray(initial).astype(dtype)[()])
    return finish(result, out)


def mean(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tensor:
    dtype = dtype_of(np.mean, a, dtype, out)
    wide = np.promote_types(dtype, np.float64)
    reduction = Reduction(
        readable_as(a, dtype) if dtype.kind in "biu" else a, axis, keepdims, where
    )
    sums = reduction.fold("sum", wide)
    return finish(evaluate("divide", wide, dtype, sums, reduction.population()), out)


def spread(
    root: bool,
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
) -> Tensor:
    """`np.var`, or with `root` `np.std`."""
    wide = np.promote_types(a.dtype, np.float64)
    distances = abs(apply_ufunc(np.subtract, a, mean(a, axis, wide, keepdims=True, where=where)))
    reduction = Reduction(distances * distances, axis, keepdims, where)
    freedom = reduction.population() - (ddof if correction is None else correction)
    result = apply_ufunc(np.divide, reduction.fold("sum", np.float64), freedom * (freedom > 0) + 0)
    result = apply_ufunc(np.sqrt, result) if root else result
    return finish(typed(result, dtype_of(np.var, a, dtype, out)), out)


def extreme(
    op: str,
    a: Tensor,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """`np.min` or `np.max`."""
    reduction = Reduction(a, axis, keepdims, where)
    if initial is None and (where is not True or not reduction.count):
        raise ValueError(f"an empty or masked {op}imum has no identity; pass initial=")
    dtype = np.uint8 if a.dtype.kind == "b" else a.dtype
    result = typed(reduction.fold(op, dtype, initial), a.dtype)
    if initial is not None:
        start = np.asarray(initial).astype(a.dtype)[()]
        result = evaluate(f"{op}imum", a.dtype, a.dtype, start, result)
    return finish(result, out)


def position_of(
    op: str, a: Tensor, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Tensor:
    """`np.argmin` or `np.argmax`."""
    if axis is not None:
        axis = normalize_axis_index(axis, max(a.ndim, 1))
    reduction = Reduction(a, axis, keepdims)
    if not reduction.count:
        raise ValueError(f"attempt to get {op} of an empty sequence")
    wide = np.dtype(np.int64 if a.dtype.kind == "i" else WIDE[a.dtype.kind])
    return finish(reduction.fold(op, wide, result="position"), out)


def truth(
    every: bool,
    a: Tensor,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tensor:
    """`np.any`, or with `every` `np.all`."""
    reduction = Reduction(typed(a, bool), axis, keepdims, where)
    return finish(typed(reduction.fold("min" if every else "max", np.uint8, every), bool), out)


def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return total(typed(a, bool), axis, keepdims=keepdims)


def cumsum(a: Tensor, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    common_device([a])
    if axis is None or not a.ndim:
        a = shaped(a, -1)
    axis = normalize_axis_index(axis or 0, a.ndim)
    dtype = dtype_of(np.cumsum, a, dtype, out)
    wide = np.promote_types(dtype, np.float64) if dtype.kind in "fc" else np.int64
    sums = copy_of(readable_as(a, dtype), wide)
    if sums.numel():
        parts = real_parts(sums) if dtype.kind == "c" else sums
        kernels(a).accumulate(shaped(parts, (math.prod(a.shape[:axis]), a.shape[axis], -1)))
    return finish(typed(sums, dtype), out)


def cumulative_sum(
    x: Tensor,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError("for a tensor of more than one dimension, axis is required")
    if not include_initial:
        return cumsum(x, axis, dtype, out)
    sums = cumsum(x, axis, dtype)
    axis = normalize_axis_index(axis or 0, sums.ndim)
    shape = [extent + (d == axis) for d, extent in enumerate(sums.shape)]
    result = new(shape, sums.dtype, sums.device, zeroed=True)
    assign(along(result, axis, slice(1, None)), sums)
    return finish(result, out)
