"""Moves values from points to a grid's nodes, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, SupportsIndex, TypeAlias, TypeVar, Unpack, overload

import numpy as np

from ctensor._array.alignment import require_before_channels
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import Array, ArrayLike, DType, Out, Target
from ctensor._array.convert import (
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
from ctensor._array.tensor import TensorBase
from ctensor._array.views import permuted, reinterpreted, reshaped, stretched
from ctensor._core.device import device as Device
from ctensor._core.grid import GridCall, any_overlaps, needs_float64
from ctensor._core.overflow import Deferred, report_overflow
from ctensor._core.storage import backend_for
from ctensor._cpu.backend import HOST
from ctensor._indexed.grid.geometry import (
    KERNEL_DTYPES,
    Derivative,
    Geometry,
    Placement,
    Points,
    Positions,
    is_float,
    read_geometry,
    read_points,
    refusal,
)
from ctensor._indexed.grid.samples import all_shown
from ctensor._indexed.grid.staging import (
    Grid,
    Staged,
    as_reals,
    as_rows,
    computable,
    dense_rows,
    dtype_of,
    floating,
    masked_points,
    part_dtype,
    readable_grid,
    writable_grid,
)
from ctensor._indexed.request import device_of, operand
from ctensor._indexed.scatter import scatter_into
from ctensor._indexed.types import Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Written = TypeVar("Written", bound=Target)
GridSummation: TypeAlias = Literal["reproducible", "fastest", "exact"]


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
    """Share each point's value among the grid's nodes around it, in place, and return `grid`.

    >>> ct.deposit(np.zeros(4), [1.25], [8.0])
    array([0., 6., 2., 0.])

    grid: a float or complex tensor or NumPy array. Its first `d` axes are the axes of space. Any
        later axes are channels, which let a node hold several numbers.
    positions: an array of shape `(n, d)`, a tuple of `d` vectors, or one vector; `d` is 1 to 3.
    values: what each point adds. They broadcast to `(n, *channels)`.
    order: how widely a point is spread: over `order + 1` nodes along each axis. 0 is the nearest
        node (NGP), 1 is linear (CIC), 2 quadratic (TSC) and 3 cubic (PCS). The weights sum to 1.
    origin, spacing: node `i` lies at `origin + i * spacing`. Give one number, or one for each
        axis. A spacing may be negative.
    mode: what happens to a share that falls outside the grid, for all axes or for each. "raise"
        raises IndexError, "wrap" makes the grid periodic, "clip" uses the nearest node, and "drop"
        skips the share. Only "drop" accepts a NaN or infinite position, and skips that point.
    summation: "reproducible" gives the same bits on every run and at any thread count. "fastest"
        lets a GPU add in any order. "exact" computes the shares in float64 and rounds each node's
        true sum once, so the order of the points does not matter. It needs the CPU, a dtype other
        than bfloat16, and 110 bytes or more of temporary memory for each node that gets a share.

    Masked positions and values are skipped, and a grid's mask stays as it is. A node whose share
    is 0 is not changed, so another thread may write to it during the call.

    On the CPU, an overflow is reported as `numpy.errstate` asks, after everything has been added.
    If the call raises any other error, `grid` is unchanged.

    A grid that is float16, byte-swapped or unaligned, or whose channel axes cannot be viewed as
    one axis, is copied twice. A float32 grid is copied to float64 if a value is too large for
    float32, or if there are so many points that rounding errors would build up. If the points
    touch fewer than one node in 32, the CPU copies only those nodes.
    """
    if summation not in ("reproducible", "fastest", "exact"):
        choices = "'reproducible', 'fastest' or 'exact'"
        raise ValueError(f"summation must be {choices}, not {summation!r}")
    placement: Placement = {"order": order, "origin": origin, "spacing": spacing, "mode": mode}
    if summation == "exact":
        add_exactly(grid, positions, values, placement)
    else:
        add_points(grid, positions, values, (), placement, summation == "reproducible")
    return grid


def deposit_derivative(
    grid: Written,
    positions: Positions,
    values: ArrayLike,
    derivative: Derivative,
    **placement: Unpack[Placement],
) -> Written:
    """`deposit` with a derivative of the window: the adjoint of `interpolate_derivative`."""
    add_points(grid, positions, values, [derivative], placement, True)
    return grid


def add_points(
    grid: Target,
    positions: Positions,
    values: ArrayLike,
    derivatives: Sequence[Derivative],
    placement: Placement,
    reproducible: bool,
) -> None:
    target = writable_grid(grid)
    same_units(grid, values)
    points, geometry, rows, is_real = read_deposit(target, positions, values, placement)
    operands = target, points, geometry, rows, derivatives
    for in_float64 in (False, True):
        staged = Staged(*operands, real_only=is_real, depositing=True, in_float64=in_float64)
        before = staged.remember()
        refused, overflowed = backend_for(rows.device).deposit(staged.call, reproducible)
        if not needs_float64(refused):
            break
    if refused >= 0:
        raise refusal(refused, staged.call, points, geometry, target.shape)
    # The kernel cannot tell whether it was only a far point's coordinate that overflowed.
    overflowed = overflowed and not in_numpy(np.isfinite, staged.nodes).all()
    overflowed |= staged.store(before)
    if overflowed:
        report_overflow(b"deposit")


def add_exactly(
    grid: Target, positions: Positions, values: ArrayLike, placement: Placement
) -> None:
    target = writable_grid(grid)
    same_units(grid, values)
    cells, terms, is_real = terms_for(target, positions, values, placement)
    reals = as_reals(target, is_real)
    flat = reshaped(reals, (reals.size,)) if isinstance(reals, TensorBase) else None
    with Deferred(b"deposit"):
        if flat is not None:
            scatter_into(flat, cells, terms, summation="exact")
        else:
            scatter_into(reals, np.unravel_index(cells, reals.shape), terms, summation="exact")


def terms_for(
    grid: Grid, positions: Positions, values: ArrayLike, placement: Placement
) -> tuple[Array, Array, bool]:
    """Flat cells, float64 terms whose true sums are the deposit, and whether the values are real.

    The grid's nodes are not read. Complex values have their parts along one more axis of cells.
    """
    device = device_of(grid)
    if device.type != "cpu":
        raise NotImplementedError("deposit has no summation='exact' on a GPU; use the CPU")
    points, geometry, rows, is_real = read_deposit(grid, positions, values, placement, exact=True)
    nodes = stretched(new((), np.float64), (*grid.shape[: points.dims], rows.shape[1]))
    call = GridCall(nodes, points.parts, geometry, rows, masked_points(points, device))
    refused, cells, terms = HOST.deposit_terms(call)
    if refused >= 0:
        raise refusal(refused, call, points, geometry, grid.shape)
    return cells, terms, is_real


def read_deposit(
    grid: Grid, positions: Positions, values: ArrayLike, placement: Placement, exact: bool = False
) -> tuple[Points, Geometry, Tensor, bool]:
    """The points, the geometry, a row of reals for each point, and whether the values are real."""
    device, dtype = device_of(grid), dtype_of(grid)
    points = read_points(positions, device)
    geometry = read_geometry(positions, points.dims, **placement)
    shape = shape_of_values(points, grid.shape, dtype)
    require_before_channels(point_labels(positions), values, len(shape) - 1)
    data, shown = read_values(values, shape, grid, device)
    if data.dtype.kind != "c" and data.dtype not in KERNEL_DTYPES:
        data = copy_of(data, np.float64 if exact else part_dtype(computable(dtype)))
    if shown is not None:
        points = points._replace(shown=all_shown(shown, points.shown))
    if any_overlaps(grid, data, *points.parts):
        data, points = copy_of(data), points._replace(parts=tuple(map(copy_of, points.parts)))
    rows = as_rows(stretched(data, shape), 1)
    if rows is None:
        rows = dense_rows(copy_of(stretched(data, shape)), 1)
    return points, geometry, rows, data.dtype.kind != "c"


# fmt: off
@overload
def interpolate(grid: ArrayLike, positions: Positions, *, gradient: bool = False, out: None = None,
                **placement: Unpack[Placement]) -> Tensor: ...
@overload
def interpolate(grid: ArrayLike, positions: Positions, *, gradient: bool = False, out: Written,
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
    gradient: bool = False,
    out: Out = None,
) -> Target:
    """Read a grid at any points, as a weighted sum of the nodes around each point.

    >>> ct.interpolate([0.0, 10.0, 30.0], [0.5, 1.75]).tolist()
    [5.0, 25.0]

    grid: the values at the nodes. Its first `d` axes are the axes of space, and any later axes are
        channels. Integers and booleans give float64, and a masked node reads NaN.
    positions: an array of shape `(n, d)`, a tuple of `d` vectors, or one vector; `d` is 1 to 3.
    order: 0 reads the nearest node, and 1 is linear. 2 and 3 are B-splines that smooth the grid.
    origin, spacing: node `i` lies at `origin + i * spacing`, as in `deposit`.
    mode: what a node outside the grid reads. "raise" raises IndexError, "wrap" makes the grid
        periodic, "clip" reads the nearest node, and "drop" reads 0.
    gradient: if True, return the derivative along each axis, with shape `(n, *channels, d)`.
    out: an array to write the result to. If a position is refused, `out` is unchanged.

    The result has shape `(n, *channels)`. A node whose weight is 0 is not read. A masked position
    reads NaN, and so does a NaN or infinite position under "drop". A point's result has the same
    bits whatever the other points are.

    At order 1 the slope jumps at each node. A point on a node gets the slope towards the next
    node; on the last node under "raise", it gets the slope from the one before. The gradient is 0
    at order 0, along an axis of one node under "raise", and along an axis on which the point lies
    far outside the grid under "clip" or "drop". It is NaN for a masked or non-finite position. A
    spacing so small that its reciprocal overflows raises ValueError.
    """
    if not isinstance(gradient, bool | np.bool_):
        raise TypeError(f"gradient must be True or False, not {gradient!r}")
    placement: Placement = {"order": order, "origin": origin, "spacing": spacing, "mode": mode}
    return read_grid(grid, positions, None if gradient else (), bool(gradient), placement, out)


def interpolate_derivative(
    grid: ArrayLike,
    positions: Positions,
    derivative: Derivative | list[Derivative],
    *,
    out: Out = None,
    **placement: Unpack[Placement],
) -> Target:
    """A derivative of `interpolate` by the positions. A list of up to 3 gives a last axis."""
    if isinstance(derivative, list):
        return read_grid(grid, positions, derivative, True, placement, out)
    return read_grid(grid, positions, [derivative], False, placement, out)


def read_grid(
    grid: ArrayLike,
    positions: Positions,
    derivatives: Sequence[Derivative] | None,
    stacked: bool,
    placement: Placement,
    out: Out,
) -> Target:
    """`derivatives` of None are the gradient's. If they are `stacked`, they make a last axis."""
    device = device_of(grid, *(positions if isinstance(positions, tuple) else (positions,)))
    same_labels(positions)
    source, hidden = readable_grid(grid, device)
    dtype = floating(dtype_of(source))
    points = read_points(positions, device)
    geometry = read_geometry(positions, points.dims, **placement)
    shape = shape_of_values(points, source.shape, dtype)
    if derivatives is None:
        axes = range(points.dims)
        derivatives = [tuple(int(axis == along) for axis in axes) for along in axes]
    if stacked:
        shape = (*shape, len(derivatives))
    # The kernels take a complex number as two channels, each with its own run of derivatives.
    parts_apart = dtype.kind == "c" and len(derivatives) > 1

    result, rows = None, None
    if out is not None:
        same_units(grid, out)
        result = writable_target(out)
        if result.shape != shape:
            raise ValueError(f"out has shape {result.shape}, but the result has shape {shape}")
        fits = (result.dtype, result.device) == (dtype, device) and not parts_apart
        if fits and not any_overlaps(result, source, *points.parts):
            rows = as_rows(result, 1)
    fresh = rows is None
    if result is None or rows is None:
        result = new(shape, computable(dtype), device)
        rows = dense_rows(result, 1)
    staged = Staged(source, points, geometry, rows, derivatives, hidden=hidden)
    staged.load()
    refused = backend_for(device).interpolate(staged.call, fresh)
    if refused >= 0:
        raise refusal(refused, staged.call, points, geometry, source.shape)
    if out is not None and not fresh:
        write_back(out, result)
        return out
    if parts_apart:
        parts = rows.reshape(rows.size // (2 * shape[-1]), 2, shape[-1])
        result = reinterpreted(copy_of(permuted(parts, (0, 2, 1))), dtype).reshape(shape)
    return deliver(result if result.dtype == dtype else copy_of(result, dtype), out)


def shape_of_values(points: Points, grid_shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    require_grid(grid_shape, dtype, points.dims)
    return (points.length, *tuple(grid_shape)[points.dims :])


def require_grid(shape: tuple[int, ...], dtype: DType, dims: int) -> None:
    if dtype.kind != "c" and not is_float(dtype):
        raise TypeError(f"the grid must be float or complex, not {dtype}; convert it with astype()")
    if len(shape) < dims:
        raise ValueError(f"points with {dims} coordinates do not fit a grid of shape {shape}")


def read_values(
    values: ArrayLike, shape: tuple[int, ...], grid: Grid, device: Device
) -> tuple[Tensor, Array | None]:
    """The values, with 0 for masked ones, and which points are shown, unless all are."""
    given, shown = unmask(values)
    if shown is not None:
        given = np.where(shown, given, False)  # type: ignore[arg-type]
    data = operand(float(given) if isinstance(given, int) else given, device)
    if data.dtype.kind == "c" and grid.dtype.kind != "c":
        raise TypeError(
            f"cannot deposit {data.dtype} values on a grid of {grid.dtype}; use a complex grid"
        )
    try:
        stretched(data, shape)
    except ValueError:
        dims = len(grid.shape) - len(shape) + 1
        channels = f"; the positions cover {dims} of its axes, so the rest are channels"
        raise ValueError(
            f"values of shape {data.shape} do not broadcast to {shape}, "
            f"for {shape[0]} points on a grid of shape {grid.shape}{channels if shape[1:] else ''}"
        ) from None
    if shown is not None:  # a point whose every channel is masked is skipped, wherever it lies
        shown = np.asarray(np.broadcast_to(shown, shape).any(axis=tuple(range(1, len(shape)))))
    return data, shown
