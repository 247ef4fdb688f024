"""The grouped statistics of one xarray Variable, by `aggregate` or its Dask form."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ctensor._indexed.aggregate import aggregate
from ctensor._tensor import Tensor
from ctensor.xarray._keys import Key

WEIGHTED = {"sum", "mean", "var", "std"}
OF_DATES = {"min", "max", "first", "last", "count", "mean", "median", "quantile"}


class Reduction(NamedTuple):
    """The ops of one call, with xarray's options."""

    ops: tuple[str, ...]
    skipna: bool | None = None
    ddof: float = 0
    min_count: int | None = None
    q: np.ndarray | None = None

    def skips(self, op: str, kind: str) -> bool:
        """Whether xarray leaves NaN or NaT out of this op."""
        if op in ("count", "any", "all"):
            return op == "count"
        if self.skipna is None:
            return kind in "fc" or op in ("mean", "first", "last")
        return bool(self.skipna)


def first_date(variable: xr.Variable) -> Any:
    """The first element if it is a date of the cftime package, and otherwise None."""
    if variable.dtype != object or variable.size == 0:
        return None
    first = variable[(0,) * variable.ndim].to_numpy().item()
    return first if type(first).__module__.startswith("cftime") else None


def is_numeric(variable: xr.Variable) -> bool:
    return variable.dtype.kind in "biufcmM" or first_date(variable) is not None


def can_reduce(variable: xr.Variable, ops: Sequence[str]) -> bool:
    meta = getattr(variable.data, "_meta", variable.data)  # what a Dask array's chunks are
    if not isinstance(meta, np.ndarray | Tensor):
        return False
    if not is_numeric(variable):
        return set(ops) == {"count"}
    if variable.dtype.kind not in "mMO":
        return True
    allowed = OF_DATES | {"sum"} if variable.dtype.kind == "m" else OF_DATES
    return allowed.issuperset(ops) and ("count" not in ops or len(ops) == 1)


def laid_along(variable: xr.Variable, dims: Sequence[Hashable]) -> Any:
    """A view of the data with these dimensions. Those that it lacks have length 1."""
    return variable.set_dims(dims).data


def group_statistics(
    variable: xr.Variable,
    keys: Sequence[Key],
    dims: Sequence[Hashable],
    reduction: Reduction,
    weights: xr.Variable | None = None,
) -> list[xr.Variable]:
    """One result for each op, in which the keys' dimensions take the place of `dims`.

    Without keys, all the elements along `dims` are one group.
    """
    ops = reduction.ops
    if (epoch := first_date(variable)) is not None and ops != ("count",):
        results = group_statistics(time_since(epoch, variable), keys, dims, reduction, weights)
        return [dates_after(epoch, result) for result in results]
    if variable.dtype.kind in "OSUT":
        variable = xr.ones_like(variable, np.float32).where(variable.notnull())  # only counted

    sizes = dict(variable.sizes)
    for other in [key.codes for key in keys] + ([] if weights is None else [weights]):
        sizes |= other.sizes
    # The data's own order is the fastest, but "first" and "last" follow that of the keys.
    order = [*dims, *sizes] if {"first", "last"} & set(ops) else sizes
    reduced = [dim for dim in dict.fromkeys(order) if dim in dims and dim in sizes]
    kept = [dim for dim in sizes if dim not in reduced]
    axis = min(list(sizes).index(dim) for dim in reduced)
    layout = [*kept[:axis], *reduced, *kept[axis:]]
    values = variable.set_dims({dim: sizes[dim] for dim in layout}).data
    index = tuple(laid_along(key.codes, reduced) for key in keys)
    factors = None
    if weights is not None:
        factors = laid_along(weights, reduced if set(weights.dims) <= set(reduced) else layout)

    found: dict[str, Any] = {}
    for skipna in (False, True):
        names = tuple(op for op in ops if reduction.skips(op, variable.dtype.kind) == skipna)
        if names:
            # xarray heeds min_count only where it skips NaN.
            min_count = (reduction.min_count or 0) if skipna else 0
            results = run(
                index or (np.zeros([1] * len(reduced), int),),
                values,
                names,
                size=tuple(key.size for key in keys) or (1,),
                axis=axis,
                weights=factors if WEIGHTED & set(names) else None,
                dtype=[result_dtype(op, variable.dtype, min_count) for op in names],
                skipna=skipna,
                ddof=reduction.ddof,
                min_count=min_count,
                q=reduction.q if "quantile" in names else None,
            )
            found.update(zip(names, results, strict=True))

    result_dims = [*kept[:axis], *(key.name for key in keys), *kept[axis:]]
    variables = []
    for op in ops:
        leading = ["quantile"] if op == "quantile" and np.asarray(reduction.q).ndim else []
        data = found[op] if keys else found[op].squeeze(len(leading) + axis)
        variables.append(xr.Variable([*leading, *result_dims], data))
    return variables


def run(index: tuple[Any, ...], values: Any, ops: tuple[Any, ...], **options: Any) -> list[Any]:
    """Dask arrays if any operand is one, and otherwise ndarrays."""
    if any(hasattr(operand, "dask") for operand in (*index, values, options.get("weights"))):
        lazy = importlib.import_module("ctensor.dask")
        return list(lazy.aggregate(index, values, ops, mode="drop", **options))
    return [np.asarray(each) for each in aggregate(index, values, ops, mode="drop", **options)]


def result_dtype(op: str, values: np.dtype, min_count: int) -> type | None:
    """xarray's dtype, where it is not that of `aggregate`."""
    needs_nan = min_count > 0 and values.kind in "biu"
    return np.float64 if needs_nan or (op == "quantile" and values.kind == "f") else None


def time_since(epoch: Any, dates: xr.Variable) -> xr.Variable:
    def subtract(block: np.ndarray) -> np.ndarray:
        elapsed = np.full(block.shape, "NaT", "m8[us]")
        known = pd.notna(block)
        elapsed[known] = block[known] - epoch
        return elapsed

    return each_block(subtract, dates, "m8[us]")


def dates_after(epoch: Any, elapsed: xr.Variable) -> xr.Variable:
    def add(block: np.ndarray) -> np.ndarray:
        dates = np.full(block.shape, np.nan, object)
        known = ~np.isnat(block)
        dates[known] = block[known].astype("m8[us]").astype(object) + epoch
        return dates

    return each_block(add, elapsed, object)


def each_block(function: Callable[[Any], Any], variable: xr.Variable, dtype: Any) -> xr.Variable:
    return xr.apply_ufunc(function, variable, dask="parallelized", output_dtypes=[dtype])


def occupied_groups(keys: Sequence[Key]) -> xr.Variable | None:
    """Which groups have any element, or None if all are known to."""
    dims = list(dict.fromkeys(dim for key in keys for dim in key.codes.dims))
    index = tuple(laid_along(key.codes, dims) for key in keys)
    (counts,) = run(index, 1, ("count",), size=tuple(key.size for key in keys))
    if isinstance(counts, np.ndarray) and counts.all():
        return None
    return xr.Variable([key.name for key in keys], counts > 0)
