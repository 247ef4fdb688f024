"""Checks a call of `deposit`, and builds its graph: a task for each chunk, then a tree of sums."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from ctensor._array.alignment import require_before_channels
from ctensor._array.calling.types import Array as HostArray
from ctensor._array.calling.types import ArrayLike, DType, DTypeLike, ShapeLike
from ctensor._array.convert import point_labels
from ctensor._core.dtype import as_dtype
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.grid import transfer
from ctensor._indexed.grid.geometry import Positions, read_geometry, shape_error
from ctensor._indexed.grid.samples import split_if_mixed
from ctensor._indexed.grid.transfer import GridSummation
from ctensor._indexed.indexer import read_sizes
from ctensor._indexed.types import Modes
from ctensor.dask._chunks import (
    Graph,
    Operand,
    dask_array,
    each_chunk,
    in_memory,
    keys_of,
    read_array,
    read_operand,
    rechunked,
    starts_of,
    trailing,
    unified,
)
from ctensor.dask._meshes import ExactMesh, Mesh

if TYPE_CHECKING:
    from dask.array import Array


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
    """Spread points in Dask arrays over the nodes of a new grid, as `ctensor.deposit` does.

    Returns a lazy Dask array of one chunk.

    shape: the shape of the grid. `ctensor.deposit` takes an existing grid here.
    positions, values: Dask arrays, or arrays in memory. Their chunks need not match.
    order, origin, spacing, mode: as in `ctensor.deposit`.
    summation: with "exact", the result does not depend on the chunks. By default, the same chunks
        give exactly the same numbers on any scheduler.
    dtype: the grid's dtype. The default is that of `values` if it is a float or complex array, and
        otherwise the default float dtype.

    >>> positions = da.from_array(np.array([1.25, 3.0]), chunks=1)
    >>> ct.dask.deposit(4, positions, 8.0).compute()
    array([0., 6., 2., 8.])
    """
    dask_array()
    try:
        sizes = read_sizes(shape, len(shape) if isinstance(shape, tuple | list) else 1)
    except TypeError:
        given = f"an array of shape {shape.shape}" if hasattr(shape, "shape") else repr(shape)
        raise TypeError(
            f"shape must be an integer or a tuple of them, not {given}; ctensor.dask.deposit "
            "makes a new grid, so pass its shape first, as in deposit((64, 64), positions)"
        ) from None
    columns = columns_of(positions)
    require_before_channels(point_labels(positions), values, len(sizes) - len(columns))
    values = read_operand(values)
    geometry = read_geometry(positions, len(columns), order, origin, spacing, mode)
    result_dtype = default_dtype(values) if dtype is None else as_dtype(dtype)
    transfer.require_grid(sizes, result_dtype, len(columns))
    require_lined_up(columns, values, sizes)
    mesh = (ExactMesh if summation == "exact" else Mesh)(sizes, result_dtype, geometry, summation)
    # A trial with no points raises now what would otherwise be raised by every task.
    trial = replace(mesh, shape=(0,) * len(columns))
    no_values = np.empty(0, values.dtype) if hasattr(values, "dtype") else values
    deposit_chunk(trial, None, no_values, *(np.empty(0, column.dtype) for column in columns))

    every_axis = tuple(range(1 + len(sizes) - len(columns)))
    if not in_memory(values) and values.ndim:
        channel_axes = range(max(values.ndim + 1 - len(every_axis), 0), values.ndim)
        values = rechunked(values, dict.fromkeys(channel_axes, -1))
    operands = [trailing(values, every_axis), *(Operand(column, (0,)) for column in columns)]
    operands, chunks = unified(operands, len(every_axis))
    operands = (starts_of(chunks, [0]) or [Operand(None, None)]) + operands
    present = tuple(sorted({axis for each in operands for axis in each.axes or ()}))
    parts = each_chunk(partial(deposit_chunk, mesh), "deposit-chunk", present, operands)
    graph = Graph("deposit", [parts], tuple((size,) for size in sizes), result_dtype)
    key_of = keys_of(parts)
    keys = [key_of((at, *[0] * len(present[1:]))) for at in range(len(chunks[0]))]
    graph.set_block((0,) * len(sizes), mesh.finish, *graph.tree(mesh.merge, keys))
    return graph.to_array()


def columns_of(positions: Positions) -> list[Array]:
    positions = split_if_mixed(positions)
    in_tuple = isinstance(positions, tuple)
    columns = []
    for part in map(read_array, positions if isinstance(positions, tuple) else (positions,)):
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


def deposit_chunk(mesh: Mesh, start: HostArray | None, values: Any, *columns: Any) -> object:
    try:
        with SingleThreaded():
            return mesh.deposit(columns, values)
    except (IndexError, ValueError) as error:
        if str(error).startswith("point "):
            where = "" if start is None else f" that starts at {start.item()}"
            error.add_note(f"The point's number counts within the chunk{where}.")
        raise
