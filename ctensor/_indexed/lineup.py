"""Which axes of the values an index addresses, and how many bins it has."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.types import Axis
from ctensor._array.views import stretched
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.hints import as_labels
from ctensor._indexed.plan import Plan
from ctensor._indexed.sizes import infer_sizes, read_sizes
from ctensor._indexed.types import Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def index_shape(index: Plan | Bins | tuple[Tensor, ...]) -> tuple[int, ...]:
    if isinstance(index, Plan):
        if index._labels is None:
            raise ValueError("the Plan was never initialised")
        return index._labels.shape
    if isinstance(index, Bins):
        return index._coordinates[0].shape
    if len(index) == 1:
        return index[0].shape
    try:
        return np.broadcast_shapes(*(part.shape for part in index))
    except ValueError:
        shapes = " ".join(str(part.shape) for part in index)
        raise IndexError(f"shape mismatch: indices of shapes {shapes} do not broadcast") from None


def mismatch(values: tuple[int, ...], index: tuple[int, ...], axis: int) -> ValueError:
    starts = [at for at in range(len(values)) if values[at : at + len(index)] == index]
    hint = f"; they would fit with axis={starts[0]}" if starts else ""
    return ValueError(
        f"shape mismatch: values of shape {values} do not broadcast, from axis {axis}, to an index "
        f"of shape {index}{hint}"
    )


def line_up(
    index: Any, values: Tensor, axis: Axis, source: object
) -> tuple[Any, int, tuple[int, ...], tuple[int, ...]]:
    """The index as tensors or a Plan, its axis, and the values' extents before and after it."""
    if not isinstance(index, Plan | Bins):
        index = tuple(map(as_labels, index if isinstance(index, tuple) else (index,)))
    shape = index_shape(index)
    if isinstance(index, Plan) and index._source is not None:
        source = index._source
    covered = 1 if source is not None else len(shape) if values.ndim else 0
    axis = np.lib.array_utils.normalize_axis_index(
        operator.index(axis), values.ndim + (covered == 0)
    )
    if axis + covered > values.ndim:
        raise ValueError(
            f"values of shape {values.shape} needs {covered} axes from axis {axis} "
            f"to match an index of shape {shape}"
        )
    matched = values.shape[axis : axis + covered]
    if source is None and covered and 1 in shape and isinstance(index, tuple):
        shape = tuple(
            theirs if ours == 1 else ours for ours, theirs in zip(shape, matched, strict=True)
        )
        index = tuple(stretched(part, shape) for part in index)
    pairs = zip(shape, matched, strict=False)
    if source is None and any(theirs not in (1, ours) for ours, theirs in pairs):
        raise mismatch(values.shape, shape, axis)
    return index, axis, values.shape[:axis], values.shape[axis + covered :]


def bin_sizes(
    index: Plan | Bins | tuple[Tensor, ...],
    size: object,
    mode: Modes,
    targets: list[Tensor | None],
    axis: int,
) -> tuple[int, ...]:
    if isinstance(index, Plan | Bins):
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            owner = "Plan's" if isinstance(index, Plan) else "Bins'"
            raise ValueError(f"size {size} conflicts with the {owner} own, {index.size}")
        return index._sizes
    if size is not None:
        return read_sizes(size, len(index))
    for target in targets:
        if target is not None and target.ndim >= axis + len(index):
            return target.shape[axis : axis + len(index)]
    return infer_sizes(index, mode)
