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
    "idxmax": "argmax", "percentile": "quantile",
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


def as_labels(labels: object, what: str = "index") -> Tensor:
    """`as_index`, for an index that names groups."""
    try:
        return as_index(labels, what)
    except TypeError:
        refuse_keys(labels, what)
        raise


def refuse_keys(index: object, what: str = "index") -> None:
    """Raise if a part of `index` holds keys or measurements, where labels are needed."""
    for part in index if isinstance(index, tuple) else (index,):
        array = part if isinstance(part, TensorBase) else as_array(part)
        if array.dtype.kind in "fmMSUT" or (array.dtype.kind == "O" and array.ndim):
            intervals = ", or ct.Bins(sample, bins) for intervals" * (array.dtype.kind == "f")
            raise TypeError(
                f"{what} must hold integers, not {array.dtype}; use ct.factorize(keys) for a label "
                f"for each distinct key{intervals}"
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
    """Raise if a scatter of these shapes would fit along another axis, but not along `axis`."""
    covered = np.broadcast_shapes(*index)
    starts = range(len(target) - len(index) + 1)
    shapes = {at: (*target[:at], *covered, *target[at + len(index) :]) for at in starts}
    fitting = [at for at in starts if broadcasts(values, shapes[at])]
    if fitting and axis in starts and axis not in fitting:
        raise ValueError(
            f"shape mismatch: values of shape {values} do not broadcast to the indexed shape "
            f"{shapes[axis]}; they would with axis={fitting[0]}"
        ) from None


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(ours in (1, theirs) for ours, theirs in pairs)
