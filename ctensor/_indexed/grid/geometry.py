"""Reads where the points and the nodes are, and explains why a point was refused."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias, TypedDict

import numpy as np

from ctensor._array.calling.types import Array, ArrayLike, DType
from ctensor._array.convert import as_array, copy_of, same_units, unmask
from ctensor._array.tensor import TensorBase
from ctensor._core.device import device as Device
from ctensor._core.grid import MODES, GridCall
from ctensor._indexed.grid.samples import all_shown, require_matching_units, split_if_mixed
from ctensor._indexed.indexer import modes_of
from ctensor._indexed.request import operand
from ctensor._indexed.types import Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Positions: TypeAlias = ArrayLike | tuple[ArrayLike, ...]
Derivative: TypeAlias = tuple[int, ...]  # the order of the derivative along each axis

KERNEL_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
POSITION_DTYPES = (*KERNEL_DTYPES, np.dtype(np.int64), np.dtype(np.uint64))
WINDOWS = "0 (NGP), 1 (CIC), 2 (TSC) or 3 (PCS)"


class Placement(TypedDict, total=False):
    order: SupportsIndex
    origin: ArrayLike
    spacing: ArrayLike
    mode: Modes


class Geometry(NamedTuple):
    """The window, and each axis's origin, spacing and mode.

    Integers stay integers, which are exact, and a float32 stays one, since it has fewer digits.
    """

    order: int
    origin: Sequence[float]
    spacing: Sequence[float]
    mode: Sequence[str]


class Points(NamedTuple):
    parts: tuple[Tensor, ...]  # one matrix, or a vector for each axis, of POSITION_DTYPES
    length: int
    dims: int
    shown: Array | None  # which points are not masked, unless all are


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def read_points(positions: Positions, device: Device) -> Points:
    positions = split_if_mixed(positions)
    in_tuple = isinstance(positions, tuple)
    parts: list[Tensor] = []
    dims, visible = 0, None
    for part in positions if isinstance(positions, tuple) else (positions,):
        data, shown = unmask(part)
        given = operand(data, device)
        if given.dtype not in POSITION_DTYPES:
            if given.dtype.kind not in "iu" and not is_float(given.dtype):
                raise TypeError(f"positions must be real numbers, not {given.dtype}")
            given = copy_of(given, np.float64)
        shape = given.shape
        if len(shape) != 1 and (in_tuple or len(shape) != 2):
            raise shape_error(shape, in_tuple)
        if parts and len(given) != len(parts[0]):
            lengths = f"{len(parts[0])} and {len(given)}"
            raise ValueError(f"the vectors of positions differ in length: {lengths}")
        parts.append(given)
        dims += shape[1] if len(shape) == 2 else 1
        if shown is not None:
            whole = np.broadcast_to(shown, shape).all(axis=tuple(range(1, len(shape))))
            visible = all_shown(visible, np.asarray(whole))
    if not 1 <= dims <= 3:
        source = f"{dims} vectors of positions" if in_tuple else f"positions of shape {shape}"
        hint = "" if in_tuple else "; pass one row for each point, or a tuple such as (x, y)"
        raise ValueError(f"a point has 1 to 3 coordinates, but {source} give it {dims}{hint}")
    return Points(tuple(parts), shape[0], dims, visible)


def shape_error(shape: tuple[int, ...], in_tuple: bool) -> ValueError:
    found = f"a tuple that holds shape {shape}" if in_tuple else f"shape {shape}"
    if not shape:
        found += "; write one point as [[x, y]], or as [x] on a line"
    elif in_tuple:
        found += "; flatten each array with ravel()"
    else:
        found += "; flatten the points with reshape(-1, d)"
    return ValueError(
        f"positions must have shape (n, d) or (n,), or be a tuple of d vectors, not {found}"
    )


def read_geometry(
    positions: Positions,
    dims: int,
    order: SupportsIndex = 1,
    origin: ArrayLike = 0,
    spacing: ArrayLike = 1,
    mode: Modes = "raise",
) -> Geometry:
    try:
        degree = operator.index(order)
    except TypeError:
        raise TypeError(f"order must be the integer {WINDOWS}, not {order!r}") from None
    if not 0 <= degree <= 3:
        raise ValueError(f"order must be {WINDOWS}, not {degree}")
    origins, spacings = per_axis(origin, dims, "origin"), per_axis(spacing, dims, "spacing")
    if not all(map(math.isfinite, origins)):
        raise ValueError(f"origin must be finite, not {origin!s}")
    if not (all(map(math.isfinite, spacings)) and all(spacings)):
        raise ValueError(f"spacing must be finite and other than 0, not {spacing!s}")
    modes = modes_of(mode, dims)
    if len(modes) != dims:
        raise ValueError(f"mode {mode} needs one entry for each of the {dims} axes")
    for name in modes:
        if not isinstance(name, str) or name not in MODES:
            raise ValueError(f"mode must be 'raise', 'wrap', 'clip' or 'drop', not {name!r}")
    if isinstance(positions, tuple):
        require_matching_units(positions, origin, spacing)
    else:  # a list holds points here, not columns
        same_units(positions, origin, spacing)
    return Geometry(degree, origins, spacings, modes)


def per_axis(given: object, dims: int, name: str) -> list[float]:
    if isinstance(given, (int, float)):
        return [given] * dims
    listed = isinstance(given, tuple | list)
    parts = [host_array(item) for item in (given if isinstance(given, tuple | list) else [given])]
    if any(part.dtype.kind not in "iuf" for part in parts):
        raise TypeError(f"{name} must be a real number, or one for each axis, not {given!r}")
    if not listed:
        parts = list(parts[0]) if parts[0].ndim else parts * dims
    if len(parts) != dims or any(part.ndim for part in parts):
        raise ValueError(
            f"{name} must be one number, or one for each of the {dims} axes, not {given!r}"
        )
    return [plain_number(part) for part in parts]


def plain_number(number: Array) -> Any:
    if number.dtype.kind != "f":
        return int(number)
    return np.float32(number) if number.dtype.itemsize == 4 else float(number)


def host_array(given: object) -> Array:
    return as_array(copy_of(given, None, "cpu") if isinstance(given, TensorBase) else given)


def refusal(
    point: int, call: GridCall, points: Points, geometry: Geometry, shape: tuple[int, ...]
) -> Exception:
    """The error for a point that a kernel refused."""
    copies = [copy_of(x, None, "cpu") for part in points.parts for x in part[point].reshape(-1)]
    place = [each.item() for each in copies]
    named = f"point {point}, at {place[0] if len(place) == 1 else tuple(place)},"
    for axis, (x, origin, spacing, mode) in enumerate(zip(place, *geometry[1:], strict=True)):
        least, most = call.bounds(axis)
        if mode == "drop":
            continue
        if not math.isfinite(x):
            return ValueError(f"{named} is not finite; mode='drop' skips such points")
        if least > most:
            return IndexError(
                f"{named} does not fit: axis {axis} has {shape[axis]} nodes, "
                f"too few for order {geometry.order} under mode {mode!r}"
            )
        if call.refuses(axis, copies[axis]):
            first, last = sorted(float(origin) + bound * float(spacing) for bound in (least, most))
            span = f"from {first:.15g} to {last:.15g}"
            return IndexError(
                f"{named} reaches outside the grid: with {shape[axis]} nodes and order "
                f"{geometry.order}, axis {axis} takes positions {span}; "
                "see mode='wrap', 'clip' and 'drop'"
            )
    return RuntimeError("the positions changed during the call")
