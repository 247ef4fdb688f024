"""`aggregate` of dates and durations: `TimeOps`, with selections, weights and `out`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ctensor._array import foreign
from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import as_tensor, copy_of, writable_target, write_together
from ctensor._array.tensor import host
from ctensor._array.times import NAT, Times, finest
from ctensor._indexed.groups.order_statistics import read_fractions, select_ticks
from ctensor._indexed.ops import INT64, ORDERED_OPS, one_per_op, read_ops, result_dtype
from ctensor._indexed.request import Request, parse
from ctensor._indexed.time_ops import (
    INTEGER_RESULTS,
    TimeOps,
    exact_mean,
    nearest_ticks,
    require_unwrapped,
)
from ctensor._indexed.types import named_results

# The total of integer weights up to which int64 is exact. A mean's float estimate may be off by
# thousands of ticks, and that error times the total must fit.
MOST_WHOLE_WEIGHT = {"sum": 2.0**63, "mean": 2.0**48}


def aggregate_times(
    aggregate: Callable[..., Any],
    index: Any,
    times: Times,
    op: Any,
    *,
    weights: Any,
    fill_value: Any,
    dtype: Any,
    skipna: bool,
    min_count: int,
    q: Any,
    out: Any,
    **options: Any,
) -> Any:
    """`aggregate` does the passes over the ticks. `options` say where the updates go."""
    ops = read_ops(op)
    if q is not None and "quantile" not in ops:
        raise ValueError(f"q applies to quantile, not to {', '.join(ops)}")
    weighted = [name for name in ops if name in ("sum", "mean") and weights is not None]
    if weights is not None and not weighted:
        raise ValueError(f"weights apply to sum and mean, not to {', '.join(ops)}")
    own = TimeOps(ops, times.array.dtype, times.zone, skipna)
    outs = one_per_op(out, ops, "out", shared=False)
    targets = [target_for(name, given, own) for name, given in zip(ops, outs, strict=True)]
    dtypes = own.dtypes(dtype)
    for k, given in enumerate(outs):
        if given is not None and ops[k] not in INTEGER_RESULTS:
            dtypes[k] = given.dtype.newbyteorder("=")
        elif given is not None:
            dtypes[k] = targets[k].dtype
    # A finer unit for the result must also be that of the arithmetic.
    unit = functools.reduce(finest, [kind for kind in dtypes if kind.kind in "mM"], own.dtype)
    time_ops = TimeOps(ops, unit, times.zone, skipna)
    ticks = time_ops.ticks(times)

    leads = {"quantile": read_fractions(q).values.ndim} if "quantile" in ops else {}
    tables = [
        np.broadcast_to(False, target.shape[leads.get(name, 0) :])
        for name, target in zip(ops, targets, strict=True)
        if target is not None
    ]
    request = parse(index, ticks, weights=weights, targets=map(as_tensor, tables), **options)
    options |= {"size": request.sizes, "where": request.where}
    found = aggregate(index, request.values, time_ops.integer_ops, **options)._asdict()
    if selections := [name for name in ops if name in ORDERED_OPS]:
        found |= select_ticks(request, selections, q, toward_zero=unit.kind == "m")
    for name in weighted:
        found[f"weighted {name}"] = weighted_ticks(aggregate, request, name, unit)
    results = time_ops.results(found, fill_value, dtypes, min_count)

    writes = []
    for k, target in enumerate(targets):
        if target is not None:
            writes.append(write_of(results[k], target, outs[k]))
            results[k] = outs[k]
    write_together(writes)
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def target_for(op: str, out: Any, own: TimeOps) -> Any:
    """A tensor through which `out` takes the result, or its ticks."""
    if out is None:
        return None
    if op in INTEGER_RESULTS:
        target = writable_target(out)
        result_dtype(op, INT64, None, target.dtype)
        return target
    if own.zone is not None:
        raise TypeError(f"out cannot keep the time zone {own.zone} of {op!r}")
    kind = out.dtype.kind if isinstance(out, np.ndarray) else None
    if kind != own.dtype.kind:
        raise TypeError(f"out must be an ndarray of {own.dtype.type.__name__} for {op!r}")
    return writable_target(as_integers(out))


def as_integers(times: Array) -> Array:
    return foreign.target_array(times).view(INT64.newbyteorder(times.dtype.byteorder))


def write_of(result: Any, target: Any, out: Any) -> tuple[Any, Any, Any]:
    """An entry for `write_together`."""
    if target.shape != result.shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    if not isinstance(result, np.ndarray):
        return target, copy_of(result, device=target.device), out
    return target, as_tensor(result.view(np.int64)), as_integers(out)


def weighted_ticks(aggregate: Callable[..., Any], request: Request, op: str, unit: DType) -> Array:
    """A weighted sum or mean. It is exact if the weights are integers, and not huge."""
    ticks, rows, labels = host(request.flat_values()), request.rows(), host(request.labels())
    ticks = ticks if rows is None else ticks[:, host(rows)]
    weights = np.asarray(request.weights)
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"the weights of {unit} must be real, not {weights.dtype}")
    if weights.ndim <= len(request.index_shape):
        weights = weights[(..., *[None] * len(request.after))]
    weights = np.broadcast_to(weights, request.updates_shape).reshape(request.extents)
    options = {"size": request.bins, "axis": 1, "where": request.flat_where(), "mode": "drop"}
    is_whole = weights.dtype.kind != "f"
    if is_whole:
        sizes = host(aggregate(labels, np.abs(weights, dtype=np.float64), **options))
        is_whole = sizes.max(initial=0) < MOST_WHOLE_WEIGHT[op]
    weights = weights.astype(np.int64 if is_whole else np.float64, copy=False)
    reduce = functools.partial(aggregate, labels, weights=weights, **options)

    estimates = host(reduce(np.where(ticks == NAT, np.nan, ticks), op))
    if op == "sum":
        found = host(reduce(ticks)) if is_whole else nearest_ticks(estimates)
        is_beyond = np.abs(estimates) >= 2.0**63
        require_unwrapped(np.where(is_beyond & (not is_whole), np.inf, estimates), found, unit)
    elif is_whole:
        totals = host(aggregate(labels, weights, **options))
        found = exact_mean(estimates, host(reduce(ticks)), totals, unit)
    else:  # floats hold the distances from the estimate far more finely than the ticks
        found = nearest_ticks(estimates)
        near = found.take(labels, 1) if request.bins else ticks
        distances = ((ticks >> 32) - (near >> 32)) * 2.0**32 + (ticks % 2**32 - near % 2**32)
        found += nearest_ticks(host(reduce(distances, op)))
    if op == "mean" and (np.isfinite(estimates) & (np.abs(estimates) > 2.0**63)).any():
        raise OverflowError(f"these weights give a mean that does not fit in {unit}")
    return np.where(np.isfinite(estimates), found, NAT).reshape(request.shape)
