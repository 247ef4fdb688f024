"""Deposits each chunk of points on a grid of its own, and sums those in a fixed tree."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from ctensor._array.alignment import require_before_channels
from ctensor._array.calling.types import Array as HostArray
from ctensor._array.calling.types import ArrayLike, DType, DTypeLike, ShapeLike
from ctensor._array.convert import new, point_labels
from ctensor._core.dtype import as_dtype
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid import transfer
from ctensor._indexed.grid.geometry import Geometry, Positions, read_geometry, shape_error
from ctensor._indexed.grid.samples import split_if_mixed
from ctensor._indexed.grid.staging import computable
from ctensor._indexed.grid.transfer import GridSummation
from ctensor._indexed.indexer import read_sizes
from ctensor._indexed.request import device_of
from ctensor._indexed.types import Modes
from ctensor.dask._chunks import (
    Operand,
    as_dask,
    as_dask_operand,
    dask_array,
    flattened,
    merged,
    pairs,
    trailing,
    unified,
)

if TYPE_CHECKING:
    from dask.array import Array


class Shared(NamedTuple):
    """What the tasks of one call have in common: everything but the data."""

    shape: tuple[int, ...]
    dtype: DType
    geometry: Geometry
    summation: GridSummation


def deposit(
    shape: ShapeLike,
    positions: Positions,
    values: ArrayLike = 1,
    *,
    order: SupportsIndex = 1,
    origin: ArrayLike = 0,
    spacing: ArrayLike = 1,
    mode: Modes = "raise",
    summation: GridSummation = "reproducible",
    dtype: DTypeLike | None = None,
) -> Array:
    """`ctensor.deposit` on a new grid of `shape`: a lazy Dask array of one chunk.

    `positions` and `values` are Dask arrays in any chunks, or arrays in memory. `dtype` defaults to
    that of `values` if it is a float or complex array, and otherwise to the default float. The same
    chunks give the same bits on any scheduler.
    """
    da = dask_array()
    sizes = read_sizes(shape, len(shape) if isinstance(shape, tuple | list) else 1)
    columns = columns_of(positions)
    require_before_channels(point_labels(positions), values, len(sizes) - len(columns))
    values = as_dask_operand(values)
    geometry = read_geometry(positions, len(columns), order, origin, spacing, mode)
    result_dtype = default_dtype(values) if dtype is None else as_dtype(dtype)
    transfer.require_grid(sizes, result_dtype, len(columns))
    require_lined_up(columns, values, sizes)
    shared = Shared(sizes, computable(result_dtype), geometry, summation)
    # A trial with no points raises now what would otherwise be raised by every task.
    trial = shared._replace(shape=(0,) * len(columns))
    no_values = np.empty(0, values.dtype) if hasattr(values, "dtype") else values
    deposit_chunk(trial, None, no_values, *(np.empty(0, column.dtype) for column in columns))

    every_axis = tuple(range(1 + len(sizes) - len(columns)))
    if getattr(values, "ndim", 0):
        channel_axes = range(max(values.ndim + 1 - len(every_axis), 0), values.ndim)
        values = values.rechunk(dict.fromkeys(channel_axes, -1)) if channel_axes else values
    operands = [trailing("values", values, every_axis)]
    operands += [Operand("positions", column, (0,)) for column in columns]
    operands, (lengths, *_) = unified(operands, len(every_axis))
    start = Operand("start", None, None)
    if not math.isnan(sum(lengths)):
        start = Operand("start", da.from_array(np.cumsum((0, *lengths[:-1])), chunks=1), (0,))
    present = tuple(sorted({axis for each in operands for axis in each.axes or ()}))
    grids = da.blockwise(
        partial(deposit_chunk, shared),
        present,
        *pairs([start, *operands]),
        align_arrays=False,
        token="deposit-chunk",
        meta=np.empty((0,) * len(present), object),
    )
    new_axes = dict(enumerate(sizes, len(every_axis)))
    grid: Array = da.blockwise(
        partial(finish, result_dtype),
        tuple(new_axes),
        merged(grids, (0,), add_grids),
        present,
        new_axes=new_axes,
        align_arrays=False,
        token="deposit",
        meta=np.empty((0,) * len(sizes), result_dtype),
    )
    return grid


def columns_of(positions: Positions) -> list[Array]:
    positions = split_if_mixed(positions)
    in_tuple = isinstance(positions, tuple)
    columns = []
    for part in map(as_dask, positions if isinstance(positions, tuple) else (positions,)):
        if part.ndim == 1:
            columns.append(part)
        elif part.ndim == 2 and not in_tuple and part.shape[1] in (1, 2, 3):
            columns += [part[:, axis] for axis in range(part.shape[1])]
        else:
            raise shape_error(part.shape, in_tuple)
    return columns


def default_dtype(values: object) -> DType:
    if isinstance(values, complex):
        return np.promote_types(as_dtype(None), np.complex64)
    dtype = getattr(values, "dtype", None)
    return as_dtype(dtype if dtype is not None and dtype.kind in "fc" else None)


def require_lined_up(columns: list[Array], values: object, shape: tuple[int, ...]) -> None:
    lengths = [column.shape[0] for column in columns]
    if len({length for length in lengths if not math.isnan(length)}) > 1:
        raise ValueError(f"the vectors of positions differ in length: {lengths}")
    wanted, given = (lengths[0], *shape[len(columns) :]), getattr(values, "shape", ())
    matched = zip(given[::-1], wanted[::-1], strict=False)
    if len(given) > len(wanted) or any(
        a not in (1, b) and not math.isnan(a + b) for a, b in matched
    ):
        raise ValueError(f"values of shape {given} do not broadcast to {wanted}")


def deposit_chunk(shared: Shared, start: HostArray | None, values: Any, *columns: Any) -> HostArray:
    try:
        with SingleThreaded():
            grid = new(shared.shape, shared.dtype, device_of(values, *columns), zeroed=True)
            placement = shared.geometry._asdict()
            transfer.deposit(grid, columns, values, summation=shared.summation, **placement)
    except (IndexError, ValueError) as error:
        if str(error).startswith("point "):
            where = "" if start is None else f" that starts at {start.item()}"
            error.add_note(f"The point's number counts within the chunk{where}.")
        raise
    return on_host(grid)


def add_grids(first: HostArray, second: HostArray, *others: HostArray) -> HostArray:
    total = first + second
    for other in others:
        total += other
    return total


def finish(dtype: DType, blocks: object) -> HostArray:
    (grid,) = flattened(blocks)
    return np.asarray(grid, dtype)
