"""pandas' and xarray's labels, which must agree wherever operands are matched by position."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np


class AxisLabels(NamedTuple):
    dimension: Hashable | None  # xarray's name for the axis
    coordinates: Any  # a pandas Index, or None


# One entry for each of an operand's last axes, so () if it has no labels.
Labels: TypeAlias = tuple[AxisLabels, ...]

BARE = AxisLabels(None, None)
NESTING = 34  # deeper than any array, yet bounded for a list that contains itself
NUMBERS = (int, float, complex, np.generic)


def is_xarray(data: object) -> bool:
    return hasattr(type(data), "dims") and hasattr(type(data), "data")


def arrays_in(items: Sequence[Any], depth: int) -> list[Any]:
    """The items of a list that are not numbers. Raises if no `depth` is left to look into it."""
    require_depth(depth)
    return [item for item in items if not isinstance(item, NUMBERS)]


def require_depth(depth: int) -> None:
    if depth == 0:
        raise ValueError("the list is nested too deeply, or contains itself")


def labels_of(data: Any, depth: int = NESTING) -> Labels:
    """The labels of an array, of the arrays that a list stacks, or of a Plan's or Bins' points."""
    if isinstance(data, list | tuple):
        stacked = joined(*(labels_of(item, depth - 1) for item in arrays_in(data, depth)))
        return (BARE, *stacked) if stacked else ()
    if hasattr(type(data), "_axis_labels"):
        return getattr(data, "_axis_labels", ())
    if is_xarray(data):
        known = data.coords.variables if hasattr(type(data), "coords") else {}
        indexes = {name: known[name].to_index() for name in data.dims if name in known}
        return tuple(AxisLabels(name, indexes.get(name)) for name in data.dims)
    if hasattr(type(data), "axes") and hasattr(type(data), "reindex"):
        return tuple(AxisLabels(None, index) for index in data.axes)
    return ()


def common_labels(*operands: object) -> Labels:
    """The labels of arrays that broadcast against each other. Raises if they disagree."""
    return joined(*map(labels_of, operands))


def index_labels(index: object) -> Labels:
    """The labels of an index, or of a tuple of them."""
    return common_labels(*index) if isinstance(index, tuple) else labels_of(index)


def joined(*operands: Labels) -> Labels:
    """Labels matched from the last axis backwards, as one. Raises if they disagree."""
    labelled = [labels for labels in operands if labels]
    ndim = max(map(len, labelled), default=0)
    padded = [(BARE,) * (ndim - len(labels)) + labels for labels in labelled]
    return tuple(map(_common, zip(*padded, strict=True)))


def followed_by(labels: Labels, axes: int) -> Labels:
    """The labels of an operand whose last axis stands `axes` places before the others' last."""
    return labels + (BARE,) * axes if labels else ()


def at_axis(labels: Labels, axis: int) -> Labels:
    return (labels[axis],) if -len(labels) <= axis < len(labels) else ()


def require_from_axis(axis: SupportsIndex, values: object, index: object) -> None:
    labels = index_labels(index)
    joined(labels_of(values)[axis:][: len(labels)], labels)


def without_axis(labels: Labels, axis: SupportsIndex) -> Labels:
    return labels[:axis] + labels[axis:][1:]


def require_except_axis(axis: SupportsIndex, operands: tuple[object, ...]) -> None:
    joined(*(without_axis(labels_of(operand), axis) for operand in operands))


def require_before_channels(points: Labels, values: object, channel_axes: int) -> None:
    """Raise unless `values` agrees with points or updates, after whose axes it has so many more."""
    if points:
        joined(followed_by(points, channel_axes), labels_of(values))


def _are_equal(first: Any, second: Any) -> bool:
    """pandas' own test also tells dtypes apart, such as int64 and Int64, or two time zones."""
    if len(first) != len(second):
        return False
    if first.equals(second):
        return True
    return bool(first.to_flat_index().astype(object).equals(second.to_flat_index().astype(object)))


def _common(axes: tuple[AxisLabels, ...]) -> AxisLabels:
    names = [axis.dimension for axis in axes if axis.dimension is not None]
    indexes = [axis.coordinates for axis in axes if axis.coordinates is not None]
    for name in names[1:]:
        if name != names[0]:
            raise ValueError(
                f"the operands' dimensions do not line up: {names[0]!r} would meet {name!r}; align "
                "them with xarray.broadcast() or transpose(), or match by position with to_numpy()"
            )
    indexes = [index for index in indexes if len(index) != 1] or indexes  # those only broadcast
    if all(_are_equal(indexes[0], index) for index in indexes[1:]):
        return AxisLabels(names[0] if names else None, indexes[0] if indexes else None)
    what, remedy = "indexes", "a.align(b) or reindex()"
    if names:
        what, remedy = f"coordinates along {names[0]!r}", "xarray.align() or reindex_like()"
    raise ValueError(
        f"the operands' {what} differ; align them with {remedy}, "
        "or match by position with to_numpy()"
    )
