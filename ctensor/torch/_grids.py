"""`deposit` and `interpolate`, which are each other's derivatives by their values.

A derivative by the positions is the same operator with a derivative of the window. So both take
`derivative`, its order along each axis, which is empty for the window itself.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from ctensor._array.convert import assign
from ctensor._indexed.grid.transfer import deposit_derivative, interpolate_derivative
from ctensor._indexed.types import Modes
from ctensor.torch._bridge import (
    cast,
    computed_as,
    differ,
    extent,
    is_inexact,
    ours,
    read_size,
    readable,
    require_tensor,
)
from ctensor.torch._edges import dots
from ctensor.torch._groups import expanded, summed_to
from ctensor.torch._operator import BatchAxes, Derivatives, Operator, Step, batched, register

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Positions: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
PerAxis: TypeAlias = float | Sequence[float] | torch.Tensor

PLACEMENT = "int[] derivative, Tensor origin, Tensor spacing, int order, str modes"


def deposit(
    shape: int | Sequence[int],
    positions: Positions,
    values: torch.Tensor | complex = 1,
    *,
    order: int = 1,
    origin: PerAxis = 0,
    spacing: PerAxis = 1,
    mode: Modes = "raise",
) -> torch.Tensor:
    """Share each point's value among the nodes around it, on a new grid of zeros.

    The result has derivatives by the values and by the positions.

    shape: the shape of the grid. The positions address its first `d` axes, and any later axes
        are channels, such as the components of a vector.
    positions: a tensor of shape `(n, d)` or `(n,)`, or a tuple of `d` vectors.
    values: a number, or a tensor that broadcasts to `(n, *channels)`. The grid has the dtype of a
        float or complex tensor here, and otherwise the dtype of the positions.
    order, origin, spacing, mode: as in `ctensor.deposit`. `origin` and `spacing` have no
        derivative.

    >>> ctt.deposit(4, torch.tensor([1.25]), torch.tensor([8.0]))
    tensor([0., 6., 2., 0.])
    """
    points, how = read_points(positions, order, origin, spacing, mode)
    if isinstance(values, np.number):
        values = values.item()
    if isinstance(values, (int, float, complex)):
        real = grid_dtype(points, points)
        dtype = torch.promote_types(real, torch.cfloat) if isinstance(values, complex) else real
        values = torch.full((), values, dtype=dtype, device=points.device)
    require_tensor(values, "values", points.device)
    dtype = grid_dtype(values, points)
    if isinstance(shape, torch.Tensor) and (shape.ndim > 1 or is_inexact(shape.dtype)):
        raise TypeError(
            "ctensor.torch.deposit returns a new grid, so it takes a shape, not a tensor of "
            f"{shape.dtype}; write grid + deposit(grid.shape, ...)"
        )
    is_sequence = isinstance(shape, (tuple, list)) or getattr(shape, "ndim", 0) != 0
    sides: Any = shape if is_sequence else (shape,)
    like = extent(tuple(read_size(side, "a side of the grid") for side in sides), points)
    return cast(to_grid(cast(values, computed_as(dtype)), points, *how, like), dtype)


def interpolate(
    grid: torch.Tensor,
    positions: Positions,
    *,
    order: int = 1,
    origin: PerAxis = 0,
    spacing: PerAxis = 1,
    mode: Modes = "raise",
) -> torch.Tensor:
    """Read a grid at points between its nodes, with derivatives by the grid and the positions.

    The other arguments are those of `deposit`. The result has shape `(n, *channels)`. It has the
    dtype of the grid, or the dtype of the positions if the grid holds integers.

    >>> position = torch.tensor([1.25], requires_grad=True)
    >>> height = ctt.interpolate(torch.tensor([0.0, 10.0, 30.0]), position)
    >>> height.backward()
    >>> height.item(), position.grad.item()
    (15.0, 20.0)
    """
    points, how = read_points(positions, order, origin, spacing, mode)
    require_tensor(grid, "grid", points.device)
    dtype = grid_dtype(grid, points)
    return cast(from_grid(cast(grid, computed_as(dtype)), points, *how, False), dtype)


def read_points(
    positions: Positions, order: int, origin: PerAxis, spacing: PerAxis, mode: Modes
) -> tuple[torch.Tensor, tuple[Any, ...]]:
    """A matrix of points, and the arguments that `PLACEMENT` lists."""
    in_tuple = isinstance(positions, tuple)
    parts: Any = positions if in_tuple else (positions,)
    for part in parts:
        require_tensor(part, "positions")
    is_matrix = not in_tuple and parts[0].ndim == 2
    are_vectors = parts and not any(p.ndim != 1 or differ(p.shape, parts[0].shape) for p in parts)
    if not (is_matrix or are_vectors):
        raise ValueError(
            "positions must have shape (n, d) or (n,), or be a tuple of d such vectors, not "
            f"{[tuple(part.shape) for part in parts]}"
        )
    points = parts[0] if is_matrix else torch.stack(parts, 1)
    if not isinstance(mode, (str, tuple, list)):
        raise TypeError(f"mode must be a string, or a tuple with one for each axis, not {mode!r}")
    modes = mode if isinstance(mode, str) else ",".join(mode) + ","
    geometry = per_axis(origin, "origin"), per_axis(spacing, "spacing")
    try:
        order = operator.index(order)
    except TypeError:
        raise TypeError(f"order must be 0, 1 (linear), 2 or 3 (cubic), not {order!r}") from None
    return cast(points, computed_as(points.dtype)), ([], *geometry, order, modes)


def per_axis(given: PerAxis, what: str) -> torch.Tensor:
    """Integers stay exact, and Python's floats keep their 64 bits."""
    if isinstance(given, (int, float)):
        dtype = torch.float64 if isinstance(given, float) else torch.int64
        return torch.full((), given, dtype=dtype, device="cpu")
    if isinstance(given, (tuple, list)):
        return torch.stack([per_axis(number, what) for number in given])
    if isinstance(given, torch.Tensor):
        return cast(given, computed_as(given.dtype))
    if type(given) is np.ndarray or isinstance(given, np.number):  # a subclass may have a mask
        return torch.as_tensor(given.copy(), device="cpu")
    raise TypeError(f"{what} must be a number, or one for each axis, not {type(given).__name__}")


def grid_dtype(values: torch.Tensor, points: torch.Tensor) -> torch.dtype:
    if is_inexact(values.dtype):
        return values.dtype
    return points.dtype if points.is_floating_point() else torch.get_default_dtype()


def placement(origin: Any, spacing: Any, order: int, modes: str) -> dict[str, Any]:
    mode = tuple(modes.split(",")[:-1]) if "," in modes else modes
    origin, spacing = readable(origin.cpu()), readable(spacing.cpu())
    return {"order": order, "origin": origin, "spacing": spacing, "mode": mode}


def steps(derivative: Sequence[int], points: torch.Tensor) -> list[list[int]]:
    """The orders after one more derivative, along each axis in turn."""
    orders = derivative or [0] * points.size(1)
    return [[n + (d == axis) for d, n in enumerate(orders)] for axis in range(len(orders))]


def per_point(values: torch.Tensor, ndim: int) -> torch.Tensor:
    """A vector, shaped to broadcast along the first of `ndim` axes."""
    return values[(slice(None), *[None] * (ndim - values.ndim))]


def unless_dropped(values: torch.Tensor, points: torch.Tensor, modes: str) -> torch.Tensor:
    """Under "drop", a point that is not finite reads NaN, but has no gradient."""
    if "drop" not in modes:
        return values
    return values.masked_fill(per_point(~points.isfinite().all(1), values.ndim), 0)


def by_positions(grid: Any, values: Any, points: Any, *how: Any) -> torch.Tensor:
    """The gradient of the real part of `sum(conj(values) * from_grid(grid, points))`."""
    slopes = unless_dropped(from_grid(grid, points, *how, True), points, how[-1])
    factors = expanded(values.conj(), slopes.shape[:-1])[..., None]
    if slopes.ndim == 2 and not slopes.is_complex():
        found = slopes * factors
    else:
        each = torch.arange(points.size(0), device=points.device)
        found = dots(slopes, factors, each, each, False, list(range(1 - slopes.ndim, -1)))
    return cast(torch.real(found).reshape(points.shape), points.dtype)


class Deposit(Operator):
    """`like` has the grid's shape, and then an axis of length 0."""

    name, operands = "deposit", 2
    schema = f"Tensor values, Tensor positions, {PLACEMENT}, Tensor like"

    def keeps(self, needs: Sequence[bool]) -> Sequence[bool]:
        return needs[1], True

    def shape(self, *args: Any) -> Sequence[int]:
        return args[-1].shape[:-1]

    def run(self, result: Tensor, values: Any, points: Any, derivative: Any, *how: Any) -> None:
        assign(result, 0)
        orders = tuple(derivative) or (0,) * points.size(1)
        deposit_derivative(result, ours(points), ours(values), orders, **placement(*how[:-1]))

    def backward(self, step: Step, gradient: Any, values: Any, points: Any, *how: Any) -> Any:
        of_values = of_points = None
        if step.needs[0]:
            found = from_grid(gradient, points, *how[:-1], False)
            lined = (*[1] * (found.ndim - len(step.shapes[0])), *step.shapes[0])
            of_values = summed_to(unless_dropped(found, points, how[-2]), lined).view(
                step.shapes[0]
            )
        if step.needs[1]:
            of_points = by_positions(gradient, values, points, *how[:-1])
        return of_values, of_points

    def tangent(self, result: Any, tangents: Any, values: Any, points: Any, *how: Any) -> Any:
        terms = [] if tangents[0] is None else [to_grid(tangents[0], points, *how)]
        for axis, derivative in enumerate(steps(how[0], points) if tangents[1] is not None else ()):
            speeds = cast(tangents[1][:, axis], values.dtype)
            moved = values * per_point(speeds, 1 + result.ndim - len(derivative))
            terms.append(to_grid(moved, points, derivative, *how[1:]))
        return sum(terms[1:], terms[0])

    def batch(self, size: int, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        if any(isinstance(axis, int) for axis in axes[1:]):
            return super().batch(size, axes, *args)
        values, *how, like = args  # the batch becomes the last axis of channels
        result = to_grid(values.movedim(axes[0], -1), *how, extent((*like.shape[:-1], size), like))
        return result, result.ndim - 1


class Interpolate(Operator):
    """With `slopes`, a last axis holds one more derivative along each axis of the grid."""

    name, operands = "interpolate", 2
    schema = f"Tensor grid, Tensor positions, {PLACEMENT}, bool slopes"

    keeps = Deposit.keeps

    def shape(self, grid: Any, points: Any, derivative: Any, *how: Any) -> Sequence[int]:
        dims = points.size(1)
        return (points.size(0), *grid.shape[dims:], *[dims] * how[-1])

    def run(self, result: Tensor, grid: Any, points: Any, derivative: Any, *how: Any) -> None:
        orders = list(map(tuple, steps(derivative, points))) if how[-1] else tuple(derivative)
        orders = orders or (0,) * points.size(1)
        interpolate_derivative(ours(grid), ours(points), orders, out=result, **placement(*how[:-1]))

    def backward(
        self, step: Step, gradient: Any, grid: Any, points: Any, *args: Any
    ) -> Derivatives:
        derivative, *how, slopes = args
        parts = [(gradient, derivative)]
        if slopes:
            parts = list(zip(gradient.unbind(-1), steps(derivative, points), strict=True))
        like, of_grid, of_points = extent(step.shapes[0], points), [], []
        for part, orders in parts:
            if step.needs[0]:
                of_grid.append(to_grid(part, points, orders, *how, like))
            if step.needs[1]:
                of_points.append(by_positions(grid, part, points, orders, *how))
        return [sum(terms[1:], terms[0]) if terms else None for terms in (of_grid, of_points)]

    def tangent(self, result: Any, tangents: Any, grid: Any, points: Any, *how: Any) -> Any:
        terms = [] if tangents[0] is None else [from_grid(tangents[0], points, *how)]
        for axis, derivative in enumerate(steps(how[0], points) if tangents[1] is not None else ()):
            speeds = per_point(cast(tangents[1][:, axis], grid.dtype), result.ndim)
            terms.append(from_grid(grid, points, derivative, *how[1:]) * speeds)
        return unless_dropped(sum(terms[1:], terms[0]), points, how[-2])

    def batch(self, size: int, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        grid, points, *how = args
        if any(isinstance(axis, int) for axis in axes[2:]) or None not in axes[:2]:
            return super().batch(size, axes, *args)
        if axes[1] is None:  # the batch becomes the last axis of channels
            return from_grid(grid.movedim(axes[0], -1), points, *how), grid.ndim - points.size(1)
        points = batched(points, axes[1], size, 0)
        return from_grid(grid, points.flatten(0, 1), *how).unflatten(0, points.shape[:2]), 0


to_grid = register(Deposit())
from_grid = register(Interpolate())
