"""Rows H: histograms and binned statistics, from the coordinates."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.machine import core_count
from bench.peers import load_torch

POINTS = 10**7
RANGE = (-4.0, 4.0)
STATISTICS = ("count", "mean", "std", "min", "max")


def boost(axes: Callable[[Any], Sequence[Any]], *columns: Any, weight: Any = None) -> Any:
    """A threaded fill of a new histogram, whose `axes` come from the `axis` module."""
    import boost_histogram as bh

    def run() -> Any:
        histogram = bh.Histogram(*axes(bh.axis))
        return histogram.fill(*columns, weight=weight, threads=core_count()).view()

    return run


def regular(side: int, count: int) -> Callable[[Any], Sequence[Any]]:
    return lambda axis: [axis.Regular(side, *RANGE, underflow=False, overflow=False)] * count


def counts(rng: np.random.Generator, scale: float, side: int, axes: int) -> Case:
    """Up to two axes come as vectors, and three as the rows of one array."""
    side, count = scaled(side, scale, axes), scaled(POINTS, scale)
    points = rng.standard_normal((count, axes) if axes == 3 else (axes, count))
    arrays = (points,) if axes == 3 else tuple(points)
    suffix, box = ("", "2d", "dd")[axes - 1], RANGE if axes == 1 else [RANGE] * axes

    def histogram(module: Any) -> Callable[[], Any]:
        return lambda: getattr(module, f"histogram{suffix}")(*arrays, side, box)[0]

    case = Case(Contender(histogram(ct)), arrays, 8 * side**axes)
    case.peer("numpy", f"histogram{suffix}")(partial(histogram, np))

    @case.peer("numba", "private tables")
    def _() -> Callable[[], Any]:
        from bench import job_loops as loops

        fill = (loops.count_1d, loops.count_2d, loops.count_3d)[axes - 1]
        dtype = np.int64 if axes == 1 else np.float64
        return partial(loops.summed, fill, (side,) * axes, np.int32, dtype, *arrays, *RANGE)

    @case.peer("fast_histogram", f"histogram{suffix or '1d'}")
    def _() -> Callable[[], Any]:
        import fast_histogram

        return partial(getattr(fast_histogram, f"histogram{suffix or '1d'}"), *arrays, side, box)

    @case.peer("boost_histogram", "threaded fill")
    def _() -> Any:
        return boost(regular(side, axes), *(points.T if axes == 3 else points))

    if axes != 2:

        @case.peer("torch", "histc" if axes == 1 else "histogramdd")
        def _() -> Callable[[], Any]:
            torch, x = load_torch(arrays[0])
            if axes == 1:
                return partial(torch.histc, x, side, *RANGE)
            return lambda: torch.histogramdd(x, [side] * axes, range=RANGE * axes).hist

    return case


def uneven(rng: np.random.Generator, scale: float) -> Case:
    count = scaled(POINTS, scale)
    x, weights = rng.standard_normal(count), rng.random(count)
    edges = np.sort(rng.uniform(*RANGE, scaled(200, scale)))
    ours = Contender(lambda: ct.histogram(x, edges, weights=weights)[0])
    case = Case(ours, (x, weights), edges.nbytes, tolerance=1e-9)

    @case.peer("numpy", "histogram")
    def _() -> Callable[[], Any]:
        return lambda: np.histogram(x, edges, weights=weights)[0]

    @case.peer("numba", "private tables")
    def _() -> Callable[[], Any]:
        from bench.job_loops import summed, weigh_uneven

        return partial(summed, weigh_uneven, (len(edges) - 1,), float, float, x, weights, edges)

    @case.peer("boost_histogram", "threaded fill")
    def _() -> Any:
        return boost(lambda axis: [axis.Variable(edges)], x, weight=weights)

    @case.peer("torch", "histogram")
    def _() -> Callable[[], Any]:
        torch, points, bins, w = load_torch(x, edges, weights)
        return lambda: torch.histogram(points, bins, weight=w).hist

    return case


def from_sums(count: Any, total: Any, squares: Any, lowest: Any, highest: Any) -> tuple[Any, ...]:
    """The cheapest deviation, though it loses digits where ctensor's does not. Empty bins get 0."""
    mean = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean * mean, 0))
    return count, mean, deviation, np.where(count, lowest, 0), np.where(count, highest, 0)


def statistics(rng: np.random.Generator, scale: float) -> Case:
    side, count = scaled(256, scale, axes=2), scaled(POINTS, scale)
    (x, y), values = rng.standard_normal((2, count)), rng.random(count)

    def ours() -> Any:
        return ct.aggregate(ct.Bins((x, y), side, [RANGE] * 2), values, STATISTICS, fill_value=0)

    case = Case(Contender(ours), (x, y, values), 40 * side**2, tolerance=1e-7)

    @case.peer("numba", "private tables")
    def _() -> Callable[[], Any]:
        from bench import job_loops as loops

        return lambda: from_sums(*loops.binned_statistics(side, x, y, values, *RANGE))

    @case.peer("numpy", "bincount and at")
    def _() -> Callable[[], Any]:
        def run() -> tuple[Any, ...]:
            low, high = RANGE
            i, j = (np.floor((z - low) * (side / (high - low))).clip(-1, side) + 1 for z in (x, y))
            flat, cells = (i * (side + 2) + j).astype(np.int64), (side + 2) ** 2
            tables = [np.bincount(flat, w, cells) for w in (None, values, values * values)]
            for ufunc, start in ((np.minimum, np.inf), (np.maximum, -np.inf)):
                tables.append(np.full(cells, start))
                ufunc.at(tables[-1], flat, values)
            return from_sums(*(table.reshape(side + 2, -1)[1:-1, 1:-1] for table in tables))

        return run

    return case


ROWS = [
    Row(
        "H1", "histogram of 10^7 normal points, 1,000 bins", 1.2, partial(counts, side=1000, axes=1)
    ),
    Row(
        "H2", "histogram of 10^7 normal points, 256^2 bins", 1.3, partial(counts, side=256, axes=2)
    ),
    Row(
        "H3", "histogram of 10^7 normal points, 128^3 bins", 1.2, partial(counts, side=128, axes=3)
    ),
    Row("H4", "weighted histogram of 10^7 points, 200 uneven edges", 2.0, uneven),
    Row("H5", "count, mean, std, min and max of 10^7 points on 256^2 bins", 1.5, statistics),
]
