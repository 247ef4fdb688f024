"""NumPy's histograms and `digitize`, on Bins.

What a tensor cannot hold, such as dates, objects or units, is left to NumPy. So are arguments that
NumPy refuses, so that its error is the one raised.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.bins import BinsBase
from ctensor._base.convert import as_array, as_tensor, copy_of, is_plain, unmask
from ctensor._base.dispatch import as_scalar, call, on_device
from ctensor._base.foreign import unit_of
from ctensor._base.tensor import TensorBase
from ctensor._base.views import same_view
from ctensor._ops.calling.dialect import dialects
from ctensor._ops.calling.types import Array, ArrayLike
from ctensor._ops.grid.bins import (
    Bins,
    all_shown,
    common_dtype,
    estimated_axis,
    read_array,
    read_sample,
)  # fmt: skip
from ctensor._ops.grid.edges import (
    Ranges,
    can_bin_by,
    compares_as_integers,
    for_numpy,
    grid_axes,
    is_real,
    is_sequence_of_columns,
    just_above,
    length_of,
    reach_of,
    vector_axis,
)  # fmt: skip
from ctensor._ops.scatter.aggregate import aggregate

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# This affects only speed: NumPy gets through fewer points before Bins could be set up.
FEWEST_POINTS = 1 << 11
MOST_AXES = 32


@dialects
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Ranges = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor]:
    """`numpy.histogram`: the counts and the edges. Masked points and weights are skipped."""
    if has_units(a, bins, range, weights):
        a, weights = quantities_without_masked([a, weights], unmask(a)[1])
        return in_numpy(np.histogram, a, bins, range, density, weights)
    points, shown = read_array(a)
    (points,), factors = without_masked([points], shown, weights)
    bins, range = for_numpy(bins), for_numpy(range)
    if is_real(points.dtype) and (
        is_worth_it(points)
        if factors is None
        else factors.shape == points.shape and is_summable(factors) and not isinstance(bins, str)
    ):
        column = same_view(as_tensor(points))
        if column.ndim > 1 and abs(column.strides[0]) < abs(column.strides[-1]):
            column, factors = column.T, None if factors is None else factors.T
        if isinstance(bins, str):
            axis = estimated_axis(column, bins, range)
        else:
            axis = vector_axis(column.dtype, bins, range, reach_of([column]))
        if can_bin_by(axis.edges):
            index = Bins._over([column], [axis])
            if factors is None:
                counts = aggregate(index, op="count")
            else:
                counts = aggregate(index, factors, dtype=factors.dtype.newbyteorder("="))
            if density:
                widths = beside(counts, np.diff(axis.edges).astype(np.float64))
                counts = call(np.divide, call(np.divide, counts, widths), call(np.sum, counts))
            return counts, index.edges[0]
    return in_numpy(np.histogram, points, bins, range, density, factors)


@dialects
def histogramdd(
    sample: ArrayLike,
    bins: ArrayLike = 10,
    range: Ranges = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """`numpy.histogramdd`: float64 counts, and edges. Masked points and weights are skipped."""
    if np.isscalar(sample):
        return in_numpy(np.histogramdd, sample, bins, range, density, weights)
    parts, shown, _ = read_sample(sample)
    if has_units(sample, bins, range, weights):
        if is_sequence_of_columns(sample):
            *sample, weights = quantities_without_masked([*sample, weights], shown)  # type: ignore[misc]
        else:
            sample, weights = quantities_without_masked([sample, weights], shown)
        return in_numpy(np.histogramdd, sample, bins, range, density, weights)
    parts, factors = without_masked(parts, shown, weights)
    bins, range = for_numpy(bins), for_numpy(range)
    if (
        len(parts) <= MOST_AXES
        and all(is_real(part.dtype) for part in parts)
        and (
            is_worth_it(*parts)
            if factors is None
            else factors.shape == parts[0].shape and is_real(factors.dtype)
        )
    ):
        columns = [same_view(as_tensor(part)) for part in parts]
        axes = grid_axes(common_dtype(columns), len(columns), bins, range, reach_of(columns))
        if all(can_bin_by(axis.edges) for axis in axes):
            index = Bins._over(columns, axes)
            if factors is None and columns[0].is_cuda:  # there, floats would be sorted to be summed
                counts = aggregate(index, op="count", dtype=np.float64)
            else:
                counts = aggregate(index, 1.0 if factors is None else factors, dtype=np.float64)
            if density:
                counts = as_density(counts, [axis.edges for axis in axes])
            return counts, list(index.edges)
    return in_numpy(np.histogramdd, parts, bins, range, density, factors)


@dialects
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: ArrayLike = 10,
    range: Ranges = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`numpy.histogram2d`: the counts and both edges. Masked points and weights are skipped."""
    if has_units(x, y, bins, range, weights):
        x, y, weights = quantities_without_masked([x, y, weights], read_sample((x, y))[1])
        return in_numpy(np.histogram2d, x, y, bins, range, density, weights)
    if len(x) != len(y):  # type: ignore[arg-type]
        raise ValueError("x and y must have the same length.")
    each = for_numpy(bins)
    if length_of(each) not in (None, 1, 2):
        each = [each, each]
    counts, (x_edges, y_edges) = histogramdd((x, y), each, range, density, weights)
    return counts, x_edges, y_edges


@dialects
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """`numpy.digitize`: for each of `x`, the number of the bin that it falls in."""
    if has_units(x, bins):
        return in_numpy(np.digitize, x, bins, right)
    points = as_tensor(x) if isinstance(x, TensorBase) else as_array(x)
    edges = np.asarray(for_numpy(bins))
    if is_worth_it(points) and is_real(points.dtype) and edges.ndim == 1 and can_bin_by(edges):
        return ranks(as_tensor(points), edges, right)
    return in_numpy(np.digitize, points, edges, right)


def ranks(points: Tensor, edges: Array, right: bool) -> Tensor:
    """The edges become the inner ones of bins that cover every value, NaN in the last."""
    np.digitize((), edges)  # raises unless they are monotonic
    falling = edges[0] > edges[-1]
    rising = edges[::-1] if falling else edges
    if compares_as_integers(rising, points.dtype, points.dtype):
        lowest, highest = (np.array([end], points.dtype) for end in integer_extent(points))
        inner = rising[rising < highest] + 1 if right else rising
        limits = np.concatenate([lowest, inner, highest])
    else:
        inner = rising.astype(np.float64)
        limits = np.concatenate([[-np.inf], just_above(inner) if right else inner, [np.nan]])
    index = BinsBase()
    index._install([points], [limits], keep_outsiders=True)
    found = index._locate(wide=True)
    if falling:
        call(np.subtract, len(edges), found, out=found)
    return found if found.ndim else as_scalar(found)


def integer_extent(points: Tensor) -> tuple[int, int]:
    return np.iinfo(points.dtype).min, np.iinfo(points.dtype).max


def in_numpy(function: Any, *arguments: object) -> Any:
    return call(function, *arguments)


def has_units(*operands: object) -> bool:
    return not is_plain(*operands) and any(
        has_units(*operand) if isinstance(operand, list | tuple) else unit_of(operand) is not None
        for operand in operands
    )


def is_worth_it(*columns: Tensor | Array) -> bool:
    return columns[0].size >= FEWEST_POINTS or on_device(*columns)


def is_summable(weights: Tensor | Array) -> bool:
    return (weights.dtype.kind in "iuf" and is_real(weights.dtype)) or weights.dtype.char in "FD"


def without_masked(
    parts: Sequence[Tensor | Array], shown: Array | None, weights: ArrayLike | None
) -> tuple[list[Tensor | Array], Tensor | Array | None]:
    """The coordinates and the weights, less the points for which either is masked."""
    factors, weighed = (None, None) if weights is None else read_array(weights)
    if factors is not None and factors.shape != parts[0].shape:
        return list(parts), factors  # which NumPy refuses
    shown = all_shown(shown, weighed)
    if shown is None:
        return list(parts), factors
    return [part[shown] for part in parts], None if factors is None else factors[shown]


def quantities_without_masked(operands: list[Any], shown: Array | None) -> list[Any]:
    """As `without_masked`, but keeping units. The last operand is the weights, or None."""
    if operands[-1] is not None:
        shown = all_shown(shown, unmask(operands[-1])[1])

    def visible(operand: Any) -> Any:
        if shown is not None:
            has_unit = hasattr(operand, "shape") and unit_of(operand) is not None
            operand = (operand if has_unit else read_array(operand)[0])[shown]
        # astropy has no histograms of its masked class, even if that hides nothing.
        return operand.unmasked if hasattr(type(operand), "unmasked") else operand

    return [None if operand is None else visible(operand) for operand in operands]


def beside(tensor: Tensor, array: Array) -> Tensor:
    return copy_of(as_tensor(array), device=tensor.device)


def as_density(counts: Tensor, edges: Sequence[Array]) -> Tensor:
    total = call(np.sum, counts)
    for k, axis in enumerate(edges):
        widths = np.diff(axis).reshape(-1, *(1,) * (len(edges) - k - 1))
        call(np.divide, counts, beside(counts, widths), out=counts)
    return call(np.divide, counts, total, out=counts)
