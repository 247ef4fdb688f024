"""Errors of the scatter family that say what to write instead."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.convert import as_array
from ctensor._array.tensor import TensorBase
from ctensor._indexed.access import as_index

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# The names that other libraries give to ops.
RENAMED = {
    "add": "sum", "product": "prod", "mul": "prod", "amin": "min", "amax": "max", "size": "count",
    "len": "count", "average": "mean", "avg": "mean", "n_unique": "nunique", "idxmin": "argmin",
    "idxmax": "argmax", "percentile": "quantile", "multiply": "prod", "minimum": "min",
    "maximum": "max",
}  # fmt: skip
RUNNING = {
    "cumsum": "'sum'",
    "cumprod": "'prod'",
    "cummin": "'min'",
    "cummax": "'max'",
    "cumcount": "'count'",
    "ffill": "'last', skipna=True",
    "bfill": "'last', skipna=True, reverse=True",
}


def unknown_op(op: object, known: Collection[str]) -> ValueError:
    name = op if isinstance(op, str) else getattr(op, "__name__", "")
    bare = name.removeprefix("nan")
    skipping = "" if bare == name else ", skipna=True"
    hint = f"expected one of {', '.join(known)}"
    if bare in RUNNING:
        hint = f"use accumulate(index, values, {RUNNING[bare]}{skipping})"
    elif RENAMED.get(bare, bare) in known:
        hint = f"use op={RENAMED.get(bare, bare)!r}{skipping}"
    return ValueError(f"unknown op {op!r}; {hint}")


def unknown_scatter_op(op: object, known: Collection[str]) -> ValueError:
    from ctensor._indexed.ops import OPS, ORDERED_OPS  # which imports this module

    if isinstance(op, str) and (op in OPS or op in ORDERED_OPS):
        hint = f"for a new array with that statistic, use aggregate(index, values, {op!r})"
    elif isinstance(op, list | np.ndarray | TensorBase):
        hint = "the order is scatter_into(target, index, values, op), and axis= is a keyword"
    elif isinstance(op, str) and op.startswith("nan"):
        hint = "to skip NaN, pass where=~np.isnan(values)"
    else:
        return unknown_op(op, known)
    return ValueError(f"unknown op {op!r}; expected one of {', '.join(known)}; {hint}")


def as_labels(labels: object, what: str = "index") -> Tensor:
    """`as_index`, for an index that names groups."""
    try:
        return as_index(labels, what)
    except TypeError:
        refuse_keys(labels, what)
        raise


def refuse_none(index: object, what: str) -> None:
    if index is None:
        raise TypeError(f"{what} must hold integers, not None; pass an array of them") from None


def without_where(error: TypeError) -> str:
    """The message of `error` for a function that has no `where=`."""
    cause, found, _ = str(error).partition("; a mask goes in brackets")
    return f"{cause}; select with a mask in brackets, or convert it to integers" if found else cause


def refuse_keys(index: object, what: str = "index") -> None:
    """Raise if a part of `index` holds keys, measurements or a slice, where labels are needed."""
    for part in index if isinstance(index, tuple) else (index,):
        refuse_none(part, what)
        array = part if isinstance(part, TensorBase) else as_array(part)
        if isinstance(array, np.ndarray) and not array.ndim and isinstance(array.item(), slice):
            raise TypeError(
                f"{what} must hold integers, not {array.item()}; to skip leading axes, pass axis="
            ) from None
        if array.dtype.kind in "fmMSUT" or (array.dtype.kind == "O" and array.ndim):
            for_floats = ", ct.Bins(sample, bins) for intervals, or astype(int) for whole numbers"
            raise TypeError(
                f"{what} must hold integers, not {array.dtype}; use ct.factorize(keys) for a label "
                f"for each distinct key{for_floats if array.dtype.kind == 'f' else ''}"
            ) from None


def mismatch(values: tuple[int, ...], index: tuple[int, ...], axis: int) -> ValueError:
    starts = [at for at in range(len(values)) if values[at : at + len(index)] == index]
    hint = f"; they would fit with axis={starts[0]}" if starts else ""
    return ValueError(
        f"shape mismatch: values of shape {values} do not broadcast, from axis {axis}, to an index "
        f"of shape {index}{hint}"
    )


def size_conflict(size: object, owner: str, sizes: tuple[int, ...]) -> ValueError:
    whose = f"{owner}'" if owner.endswith("s") else f"{owner}'s"
    own = sizes[0] if len(sizes) == 1 else sizes
    return ValueError(f"size {size} conflicts with the {whose} own, {own}")


def refuse_axis(
    target: tuple[int, ...], index: Sequence[tuple[int, ...]], values: tuple[int, ...], axis: int
) -> None:
    """Raise if a scatter of these shapes does not fit, but would after one simple change."""
    covered = np.broadcast_shapes(*index)
    starts = range(len(target) - len(index) + 1)
    shapes = {at: (*target[:at], *covered, *target[at + len(index) :]) for at in starts}
    if axis not in starts or broadcasts(values, shapes[axis]):
        return
    fixes = [f"axis={at}" for at in starts if broadcasts(values, shapes[at])][:1]
    after = len(target) - len(index) - axis
    if after and values == covered:
        fixes.append(f"values[...{', None' * after}], which gives each row one value")
    if len(index) == len(values) == 1 and covered == (*values, after + 1):
        fixes.append("tuple(index.T), if each row of the index holds one cell's coordinates")
    if fixes:
        raise ValueError(
            f"shape mismatch: values of shape {values} do not broadcast to the indexed shape "
            f"{shapes[axis]}; they would with {', or with '.join(fixes)}"
        ) from None


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(ours in (1, theirs) for ours, theirs in pairs)
