"""NumPy's histograms and `digitize`, on Bins.

Points that a tensor cannot hold, such as dates and objects, are found by a search of the edges.
NumPy gets the arguments that it refuses, so that its error is the one raised.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.alignment import require_before_channels
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import Array, ArrayLike, DType
from ctensor._array.convert import (
    as_array,
    as_tensor,
    copy_of,
    is_plain,
    point_labels,
    same_labels,
    same_units,
    unmask,
)
from ctensor._array.dispatch import as_scalar, call, on_device
from ctensor._array.dispatch import call as in_numpy
from ctensor._array.foreign import unit_of
from ctensor._array.tensor import TensorBase
from ctensor._array.views import same_view
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.grid.bins import Bins, estimated_axis
from ctensor._indexed.grid.edges import (
    EXACT_IN_DOUBLE,
    Ranges,
    as_doubles,
    can_bin_by,
    clipped,
    for_numpy,
    grid_axes,
    is_beyond_doubles,
    is_real,
    is_wide_integer,
    just_above,
    length_of,
    reach_of,
    vector_axis,
)  # fmt: skip
from ctensor._indexed.grid.samples import (
    all_shown,
    common_dtype,
    is_sequence_of_columns,
    read_array,
    read_sample,
    require_matching_units,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# NumPy gets through fewer points before Bins could be set up: this many, or one for so many edges.
FEWEST_POINTS = 1 << 11
EDGES_PER_POINT = 16
MOST_AXES = 32


@dialects
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Ranges = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor]:
    """Count the values in each bin, as `numpy.histogram` does. Return the counts and bin edges.

    >>> counts, edges = ct.histogram([0.5, 1.5, 1.7], bins=2, range=(0, 2))
    >>> counts.tolist(), edges.tolist()
    ([1, 2], [0.0, 1.0, 2.0])

    bins: the number of bins, their edges, or an estimator such as "auto".
    range: the `(low, high)` that a number of bins spans. The default is the span of `a`.
    density: if True, scale the result so that its integral is 1.
    weights: what each value adds in place of 1. Each bin is summed on its own, in 64 bits. Float
        weights keep their dtype; signed and boolean ones give int64, and unsigned ones uint64.

    Masked values and weights are skipped, and so is NaN in an object array. Every value from `low`
    to `high` is counted, even if it is float16 or the two ends differ in dtype. Dates, objects and
    long doubles are counted on one thread, and an estimator runs on one thread too.
    """
    same_labels(a, weights)
    if has_units(a, bins, range, weights):
        a, weights = quantities_without_masked([a, weights], unmask(a)[1])
        return histogram_of_quantities(a, bins, range, density, weights)
    same_units(a, bins, range)
    points, shown = read_array(a)
    (points,), factors = without_masked([points], shown, weights)
    bins, range = for_numpy(bins), for_numpy(range)
    if factors is None:
        count = bins if isinstance(bins, int) else 0  # NumPy is slow with edges that it is given
        is_ours = is_worth_it(points, count) or numpy_may_miss([points], bins, range)
    else:
        is_ours = factors.shape == points.shape and not isinstance(bins, str)
    found = by_kernels(points, bins, range, factors) if is_ours else None
    if found is None:
        if not is_ours or (factors is None and "O" not in kinds_of(points, bins)):
            return in_numpy(np.histogram, points, bins, range, density, factors)
        found = by_search(points, bins, range, factors)
    counts, edges = found
    if density:
        widths: Any = np.diff(edges).astype(np.float64)
        widths = beside(counts, widths) if on_device(counts) else widths
        counts = call(np.divide, call(np.divide, counts, widths), call(np.sum, counts))
    elif factors is not None and factors.dtype.kind in "fc" and counts.dtype != factors.dtype:
        counts = counts.astype(factors.dtype.newbyteorder("="))
    return counts, beside(counts, edges) if on_device(counts) else call(np.array, edges)


def sum_dtype(weights: DType) -> DType:
    if weights.kind in "biu":
        return np.dtype(np.uint64 if weights.kind == "u" else np.int64)
    return np.promote_types(weights, np.float64) if weights.kind in "fcV" else weights


def by_kernels(
    points: Tensor | Array, bins: Any, range: Any, factors: Tensor | Array | None
) -> tuple[Any, Array] | None:
    """The counts and edges of a histogram, or None unless tensors can hold all that it needs."""
    if not is_real(points.dtype) or not (factors is None or is_summable(factors)):
        return None
    column = same_view(as_tensor(points))
    if column.ndim > 1 and abs(column.strides[0]) < abs(column.strides[-1]):
        column, factors = column.T, None if factors is None else factors.T
    if isinstance(bins, str):
        axis = estimated_axis(column, bins, range, rounds=True)
    else:
        axis = vector_axis(column.dtype, bins, range, reach_of([column]), rounds=True)
    if not can_bin_by(axis.edges):
        return None
    index = Bins._over([column], [axis])
    if factors is None:
        return aggregate(index, op="count"), axis.edges
    return aggregate(index, factors, dtype=sum_dtype(factors.dtype)), axis.edges


def by_search(
    points: Tensor | Array, bins: Any, range: Any, factors: Tensor | Array | None
) -> tuple[Any, Array]:
    """As `by_kernels`. NumPy would subtract running totals, which loses the smaller weights."""
    x = np.asarray(points).ravel()
    known = x == x
    edges = np.histogram_bin_edges(x[known] if x.dtype == object else x, bins, range)
    x, count = x[known], max(len(edges) - 1, 0)
    labels = np.searchsorted(edges[:-1], x, "right") - 1
    inside = (labels >= 0) & (x <= edges[-1] if count else False)
    if factors is None:
        return call(np.asarray, np.bincount(labels[inside], minlength=count)), edges
    sums = np.zeros(count, sum_dtype(factors.dtype))
    np.add.at(sums, labels[inside], np.asarray(factors).ravel()[known][inside])
    return call(np.asarray, sums), edges


def histogram_of_quantities(a: Any, bins: Any, range: Any, density: Any, weights: Any) -> Any:
    """Their library makes the edges and chooses the units, from the sample's extremes alone."""
    if weights is None or np.shape(weights) != np.shape(a) or np.size(a) == 0:
        return in_numpy(np.histogram, a, bins, range, density, weights=weights)
    points, factors = np.asarray(a), np.asarray(weights)
    extremes = [points.argmin(), points.argmax()]
    a, weights = (np.asanyarray(given).ravel()[extremes] for given in (a, weights))
    with np.errstate(all="ignore"):
        model, edges = in_numpy(np.histogram, a, bins, range, density, weights=weights)
    counts, _ = histogram(points, np.asarray(edges), None, density, factors)
    unit = unit_of(model)
    return counts if unit is None else np.asarray(counts) * unit, edges


@dialects
def histogramdd(
    sample: ArrayLike,
    bins: ArrayLike = 10,
    range: Ranges = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Count points in bins on several axes, as `numpy.histogramdd` does.

    >>> points = np.array([[0.5, 0.5], [1.5, 0.5], [1.7, 0.2]])
    >>> counts, edges = ct.histogramdd(points, bins=2, range=[(0, 2), (0, 2)])
    >>> counts.tolist()
    [[1.0, 0.0], [2.0, 0.0]]

    sample: an array of shape `(n, d)`, or a sequence of `d` vectors.
    bins: the number of bins on every axis, or a list with a number or the bin edges for each axis.
    range: a `(low, high)` pair or None for each axis.
    density: if True, scale the result so that its integral is 1.
    weights: what each point adds in place of 1.

    Returns the float64 counts, and a list of each axis's edges. Masked points and weights are
    skipped. For other statistics than counts and sums, use `Bins`.
    """
    require_before_channels(point_labels(sample), weights, 0)
    if np.isscalar(sample):
        return in_numpy(np.histogramdd, sample, bins, range, density, weights)
    parts, shown, _ = read_sample(sample)
    if has_units(sample, bins, range, weights):
        if is_sequence_of_columns(sample):
            *sample, weights = quantities_without_masked([*sample, weights], shown)  # type: ignore[misc]
        else:
            sample, weights = quantities_without_masked([sample, weights], shown)
        return in_numpy(np.histogramdd, sample, bins, range, density, weights=weights)
    require_matching_units(sample, bins, range)
    if any(part.dtype == object for part in parts):
        shown = all_shown(shown, *(np.asarray(part == part) for part in parts))
    parts, factors = without_masked(parts, shown, weights)
    bins, range = for_numpy(bins), for_numpy(range)
    if (
        len(parts) <= MOST_AXES
        and all(is_real(part.dtype) for part in parts)
        and (
            any(map(is_worth_it, parts)) or numpy_may_miss(parts, bins)
            if factors is None
            else factors.shape == parts[0].shape and is_real(factors.dtype)
        )
    ):
        columns = [same_view(as_tensor(part)) for part in parts]
        dtype, reach = common_dtype(columns), reach_of(columns)
        axes = grid_axes(dtype, len(columns), bins, range, reach, rounds=True)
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
    """Count points in bins on two axes, as `numpy.histogram2d` does.

    >>> counts, x_edges, y_edges = ct.histogram2d([0.5, 1.5, 1.7], [0.5, 0.5, 0.2], [0, 1, 2])
    >>> counts.tolist()
    [[1.0, 0.0], [2.0, 0.0]]

    x, y: the points' coordinates. `x` chooses the row of the result, and `y` the column.
    bins: a number of bins or the bin edges, for both axes, or a pair with one for each axis.

    The other arguments are those of `histogramdd`. Masked points and weights are skipped.
    """
    same_labels(x, y, weights)
    if has_units(x, y, bins, range, weights):
        x, y, weights = quantities_without_masked([x, y, weights], read_sample((x, y))[1])
        return in_numpy(np.histogram2d, x, y, bins, range, density, weights=weights)
    if len(x) != len(y):  # type: ignore[arg-type]
        raise ValueError("x and y must have the same length.")
    each: Any = bins if length_of(for_numpy(bins)) in (None, 1, 2) else [bins, bins]
    counts, (x_edges, y_edges) = histogramdd((x, y), each, range, density, weights)
    return counts, x_edges, y_edges


@dialects
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """Find the number of the bin that each value of `x` falls in, as `numpy.digitize` does.

    >>> ct.digitize([-1.0, 0.5, 1.0, 9.0], [0, 1, 2]).tolist()
    [0, 1, 2, 3]

    bins: the bin edges, rising or falling. A value before the first edge gets 0, and a value after
        the last gets `len(bins)`. NaN counts as above every edge, also in an object array.
    right: if True, a value on an edge belongs to the bin below it instead of the bin above.

    Masked values raise TypeError.
    """
    if has_units(x, bins):
        return in_numpy(np.digitize, x, bins, right)
    same_units(x, bins)
    points = as_tensor(x) if isinstance(x, TensorBase) else as_array(x)
    edges = np.asarray(for_numpy(bins))
    if points.dtype.kind == "O" or edges.dtype.kind == "O":
        return ranks_of_objects(np.asarray(points), edges, right)
    is_ours = is_worth_it(points, edges.size) or are_huge_integers(edges)
    if is_ours and is_real(points.dtype) and edges.ndim == 1 and can_bin_by(edges):
        return ranks(as_tensor(points), edges, right)
    return in_numpy(np.digitize, points, edges, right)


def are_huge_integers(edges: Array) -> bool:
    """NumPy takes such edges for doubles to see which way they run, or beside another dtype."""
    if edges.dtype.kind not in "iu" or edges.size == 0:
        return False
    return bool(abs(edges.item(0)) >= EXACT_IN_DOUBLE or abs(edges.item(-1)) >= EXACT_IN_DOUBLE)


def ranks_of_objects(points: Array, edges: Array, right: bool) -> Tensor:
    """NaN ranks above every edge, as among floats. NumPy's search of objects loses its way."""
    known = np.asarray(points == points)
    others = np.digitize(points[known], edges, right)
    found = np.full(points.shape, 0 if len(edges) and edges[0] > edges[-1] else len(edges))
    found[known] = others
    return as_tensor(found) if found.ndim else as_scalar(as_tensor(found))


def ranks(points: Tensor, edges: Array, right: bool) -> Tensor:
    """A point's rank is the number of starts that it reaches. NaN reaches them all."""
    falling = edges[0] > edges[-1]
    rising = edges[::-1] if falling else edges
    if (rising[:-1] > rising[1:]).any():
        raise ValueError("bins must be monotonically increasing or decreasing")
    ends: Any = (-np.inf, np.nan)
    side: Any = "right"
    by_table = is_worth_it(points, len(edges))
    if points.dtype == edges.dtype and not by_table:
        starts, side = rising, "left" if right else "right"  # they compare exactly, without a copy
    elif is_wide_integer(points.dtype) and are_huge_integers(edges):
        ends = lowest, highest = np.iinfo(points.dtype).min, np.iinfo(points.dtype).max
        reached = rising[: bisect.bisect_right(rising, highest - bool(right), key=int)]
        starts = clipped(reached, lowest, highest, points.dtype)
        if right:
            starts[bisect.bisect_left(reached, lowest, key=int) :] += 1
    else:
        starts = just_above(as_doubles(rising)) if right else as_doubles(rising)
    if by_table:
        ends = np.array(ends, starts.dtype)
        index = BinsBase()
        index._install(
            [points], [np.concatenate([ends[:1], starts, ends[1:]])], keep_outsiders=True
        )
        found = index._locate(wide=True)
    else:
        found = as_tensor(np.asarray(np.searchsorted(starts, np.asarray(points), side), np.int64))
    if falling:
        call(np.subtract, len(edges), found, out=found)
    return found if found.ndim else as_scalar(found)


def has_units(*operands: object) -> bool:
    """Whether one is a quantity that has histograms of its own, which convert and return units."""
    return not is_plain(*operands) and any(
        has_units(*operand)
        if isinstance(operand, list | tuple)
        else hasattr(type(operand), "to_value") and unit_of(operand) is not None
        for operand in operands
    )


def numpy_may_miss(columns: Sequence[Tensor | Array], bins: Any, range: Any = None) -> bool:
    """Whether NumPy's arithmetic could put a point on the wrong side of an edge."""
    kinds = kinds_of(*columns, bins, *(bins[: len(columns)] if isinstance(bins, list) else ()))
    if "O" in kinds:
        return True
    if isinstance(range, list) and len(set(map(type, range))) > 1 and kinds_of(*range):
        return True
    is_mixed = "u" in kinds or any(x.dtype != columns[0].dtype for x in columns)
    return any(
        x.dtype.char == "e" or (is_mixed and is_wide_integer(x.dtype) and is_beyond_doubles(x))
        for x in map(np.asarray, columns)
    )


def kinds_of(*operands: Any) -> list[str]:
    return [operand.dtype.kind for operand in operands if hasattr(operand, "dtype")]


def is_worth_it(points: Tensor | Array, edges: int = 0) -> bool:
    return points.size >= max(FEWEST_POINTS, edges // EDGES_PER_POINT) or on_device(points)


def is_summable(weights: Tensor | Array) -> bool:
    return is_real(weights.dtype) or weights.dtype.char in "FD"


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
