"""Moves values from points to a grid's nodes, and back."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, SupportsIndex, TypeAlias, TypeVar, Unpack, overload

import numpy as np

from ctensor._array.alignment import require_before_channels
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import Array, ArrayLike, DType, Out, Target
from ctensor._array.convert import (
    assign,
    copy_of,
    new,
    point_labels,
    same_labels,
    same_units,
    unmask,
    writable_target,
    write_back,
)
from ctensor._array.dispatch import call as in_numpy
from ctensor._array.foreign import hidden_in
from ctensor._array.views import reinterpreted, reshaped, stretched
from ctensor._core.grid import may_overlap
from ctensor._core.overflow import Deferred, report_overflow
from ctensor._core.storage import backend_for
from ctensor._indexed.grid.geometry import (
    KERNEL_DTYPES,
    Placement,
    Points,
    Positions,
    either,
    is_float,
    read_geometry,
    read_points,
    refusal,
)
from ctensor._indexed.reduce import operand
from ctensor._indexed.sizes import device_of
from ctensor._indexed.types import Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Written = TypeVar("Written", bound=Target)
GridSummation: TypeAlias = Literal["reproducible", "fastest"]

FLOAT32 = np.dtype(np.float32)


def deposit(
    grid: Written,
    positions: Positions,
    values: ArrayLike = 1,
    *,
    order: SupportsIndex = 1,
    origin: ArrayLike = 0,
    spacing: ArrayLike = 1,
    mode: Modes = "raise",
    summation: GridSummation = "reproducible",
) -> Written:
    """Add each point's value to the nodes around it, in place, and return `grid`.

    grid: a float or complex tensor or ndarray. The positions address its first `d` axes, and any
        later ones are channels.
    positions: shape `(n, d)`, a tuple of `d` vectors, or one vector; `d` is 1 to 3.
    values: broadcast to `(n, *channels)`.
    order: the B-spline: 0 is NGP, 1 CIC, 2 TSC and 3 PCS. A point's weights sum to 1.
    origin, spacing: node `i` lies at `origin + i * spacing`; a number, or one for each axis.
    mode: what happens to a node outside the grid, for all axes or for each. "raise" refuses it
        unless its weight is 0, "wrap" is periodic, "clip" uses the edge node, and "drop" skips it.
        Only "drop" accepts a NaN or infinite position, and skips it.
    summation: "reproducible" gives the same bits on every run and at any thread count. "fastest"
        lets a GPU use atomics.

    Masked positions and values are skipped, and so is a node whose weight is 0. An overflow is
    reported as `numpy.errstate` asks, once all is added. Any other error leaves `grid` unchanged.
    """
    if summation not in ("reproducible", "fastest"):
        raise ValueError(f"summation must be 'reproducible' or 'fastest', not {summation!r}")
    # Adding to a masked node leaves it masked.
    target = writable_target(grid if hidden_in(grid) is None else np.asarray(grid))
    points = read_points(positions, target.device).apart_from(target)
    dims = len(points.columns)
    geometry = read_geometry(positions, dims, order, origin, spacing, mode)
    shape = (points.length, *channels_of(target, dims))
    same_units(grid, values)
    require_before_channels(point_labels(positions), values, len(shape) - 1)
    data, points = read_values(values, shape, target, points)

    rows = as_rows(stretched(data, shape), 1)
    if rows is None:
        rows = dense_rows(copy_of(stretched(data, shape)), 1)
    real_only = data.dtype.kind != "c"
    staged, nodes = None, as_rows(target, dims, real_only)
    if nodes is None:
        staged = computable_copy(target)
        nodes = dense_rows(staged, dims, real_only)
    call = points.call(nodes, rows, geometry)
    refused, overflowed = backend_for(target.device).deposit(call, summation == "reproducible")
    if refused >= 0:
        raise refusal(refused, call, points, geometry, target.shape)
    # The kernel cannot tell whether it was only a far point's coordinate that overflowed.
    overflowed = overflowed and not in_numpy(np.isfinite, nodes).all()
    if staged is not None:
        with Deferred() as rounding:
            assign(target, staged)
        overflowed |= rounding.overflowed
    write_back(grid, target)
    if overflowed:
        report_overflow(b"deposit")
    return grid


# fmt: off
@overload
def interpolate(grid: ArrayLike, positions: Positions, *, out: None = None,
                **placement: Unpack[Placement]) -> Tensor: ...
@overload
def interpolate(grid: ArrayLike, positions: Positions, *, out: Written,
                **placement: Unpack[Placement]) -> Written: ...
# fmt: on
def interpolate(
    grid: ArrayLike,
    positions: Positions,
    *,
    order: SupportsIndex = 1,
    origin: ArrayLike = 0,
    spacing: ArrayLike = 1,
    mode: Modes = "raise",
    out: Out = None,
) -> Target:
    """The weighted sum of the nodes around each point, with shape `(n, *channels)`.

    This is the adjoint of `deposit`, whose arguments it shares. There is no prefilter, so orders 2
    and 3 smooth the grid. A node whose weight is 0 is not read, and a dropped one reads 0. A masked
    position reads NaN, and so does a NaN or infinite one under "drop". A refused call leaves `out`
    unchanged.
    """
    device = device_of(grid, *(positions if isinstance(positions, tuple) else (positions,)))
    same_labels(positions)
    source = operand(grid, device)
    points = read_points(positions, device)
    dims = len(points.columns)
    geometry = read_geometry(positions, dims, order, origin, spacing, mode)
    shape = (points.length, *channels_of(source, dims))
    nodes = as_rows(source, dims)
    if nodes is None:
        nodes = dense_rows(computable_copy(source), dims)

    result, rows = None, None
    if out is not None:
        same_units(grid, out)
        result = writable_target(out)
        if result.shape != shape:
            raise ValueError(f"out has shape {result.shape}, but the result has shape {shape}")
        fits = (result.dtype, result.device) == (source.dtype, device)
        if fits and not any(may_overlap(result, each) for each in (source, *points.columns)):
            rows = as_rows(result, 1)
    fresh = rows is None
    if result is None or rows is None:
        result = new(shape, computable(source.dtype), device)
        rows = dense_rows(result, 1)
    call = points.call(nodes, rows, geometry)
    refused = backend_for(device).interpolate(call, fresh)
    if refused >= 0:
        raise refusal(refused, call, points, geometry, source.shape)
    if out is not None and not fresh:
        write_back(out, result)
        return out
    return deliver(result if result.dtype == source.dtype else copy_of(result, source.dtype), out)


def channels_of(grid: Tensor, dims: int) -> tuple[int, ...]:
    require_grid(grid.shape, grid.dtype, dims)
    return grid.shape[dims:]


def require_grid(shape: tuple[int, ...], dtype: DType, dims: int) -> None:
    if dtype.kind != "c" and not is_float(dtype):
        raise TypeError(f"the grid must be float or complex, not {dtype}; convert it with astype()")
    if len(shape) < dims:
        raise ValueError(f"points with {dims} coordinates do not fit a grid of shape {shape}")


def read_values(
    values: ArrayLike, shape: tuple[int, ...], grid: Tensor, points: Points
) -> tuple[Tensor, Points]:
    """Values that a kernel can read while it writes `grid`, and the points less the masked ones."""
    given, shown = unmask(values)
    if shown is not None:
        given = np.where(shown, given, False)  # type: ignore[arg-type]
    data = operand(float(given) if isinstance(given, int) else given, grid.device)
    if data.dtype.kind == "c" and grid.dtype.kind != "c":
        raise TypeError(f"cannot deposit {data.dtype} values on a grid of {grid.dtype}")
    matched = zip(data.shape[::-1], shape[::-1], strict=False)
    if data.ndim > len(shape) or any(ours not in (1, theirs) for ours, theirs in matched):
        raise ValueError(
            f"values of shape {data.shape} do not broadcast to {shape}, "
            f"for {shape[0]} points on a grid of shape {grid.shape}"
        )
    if data.dtype.kind != "c" and data.dtype not in KERNEL_DTYPES:
        data = copy_of(data, part_dtype(computable(grid.dtype)))
    elif may_overlap(data, grid):
        data = copy_of(data)
    return data, points if shown is None else without_hidden(points, shown, shape)


def without_hidden(points: Points, shown: Array, shape: tuple[int, ...]) -> Points:
    """A point whose every channel is masked is skipped, wherever it lies."""
    hidden = ~np.broadcast_to(shown, shape).any(axis=tuple(range(1, len(shape))))
    return Points(points.columns, either(hidden, points.masked))


def computable(dtype: DType) -> DType:
    return dtype if dtype.itemsize > 2 else FLOAT32


def computable_copy(tensor: Tensor) -> Tensor:
    return copy_of(tensor, computable(tensor.dtype))


def part_dtype(dtype: DType) -> DType:
    return KERNEL_DTYPES[dtype.itemsize == 16] if dtype.kind == "c" else dtype


def as_rows(tensor: Tensor, leading: int, real_only: bool = False) -> Tensor | None:
    """A view with one axis of real channels after the `leading` ones, if there is such a view."""
    if tensor.dtype.kind == "c":
        tensor = reinterpreted(tensor[..., None], part_dtype(tensor.dtype))
        tensor = tensor[..., 0] if real_only else tensor
    elif tensor.dtype not in KERNEL_DTYPES:
        return None
    shape = tensor.shape
    return reshaped(tensor, (*shape[:leading], math.prod(shape[leading:])))


def dense_rows(tensor: Tensor, leading: int, real_only: bool = False) -> Tensor:
    rows = as_rows(tensor, leading, real_only)
    assert rows is not None
    return rows
