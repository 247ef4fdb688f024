"""Row R1: statistics of data that arrives in batches."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled

STATISTICS = ("count", "mean", "var", "min", "max")
GLOBE = [(-90.0, 90.0), (-180.0, 180.0)]
SWATHS, PIXELS = 40, 500


def swath(rng: np.random.Generator, scans: int) -> tuple[np.ndarray, ...]:
    """Half a polar orbit, 2,300 km wide, scan by scan."""
    along, across = np.linspace(-78, 78, scans)[:, None], np.linspace(-10.3, 10.3, PIXELS)
    lat = along + 0.14 * across + rng.random()
    lon = rng.uniform(0, 360) - 0.2 * along + across / np.cos(np.deg2rad(along))
    values = 270 + 30 * rng.random(lat.size)
    values[rng.random(lat.size) < 0.4] = np.nan
    return lat.ravel(), lon.ravel() % 360 - 180, values


def swaths(rng: np.random.Generator, scale: float) -> Case:
    size = scaled(1800, scale, 2), scaled(3600, scale, 2)
    batches = [swath(rng, scaled(10**6 // PIXELS, scale)) for _ in range(SWATHS)]
    cells = size[0] * size[1]

    def stream() -> Any:
        totals = ct.Aggregator(size, STATISTICS, skipna=True)
        for lat, lon, values in batches:
            totals.update(ct.Bins((lat, lon), size, GLOBE), values)
        return totals.result(fill_value=0)

    reads = tuple(array for batch in batches for array in batch)
    case = Case(Contender(stream), reads, 8 * len(STATISTICS) * cells, tolerance=1e-9)

    @case.peer("numba", "Welford loop")
    def _() -> Callable[[], Any]:
        from bench import stream_loops

        def run() -> Any:
            state = np.empty((cells, 5))
            stream_loops.clear(state)
            for batch in batches:
                stream_loops.add_swath(state, *batch, *size)
            results = np.empty(cells, np.int64), *(np.empty(cells) for _ in STATISTICS[1:])
            stream_loops.finish(state, *results)
            return tuple(result.reshape(size) for result in results)

        return run

    # It has no extremes, so it does less than the row asks.
    @case.peer("boost_histogram", "Mean storage, no min or max")
    def _() -> Contender:
        import boost_histogram as bh

        def run() -> Any:
            axes = [
                bh.axis.Regular(bins, *ends, underflow=False, overflow=False)
                for bins, ends in zip(size, GLOBE, strict=True)
            ]
            histogram = bh.Histogram(*axes, storage=bh.storage.Mean())
            for lat, lon, values in batches:
                kept = np.flatnonzero(values == values)
                histogram.fill(lat[kept], lon[kept], sample=values[kept])
            view = histogram.view()
            variance = view["_sum_of_deltas_squared"] / np.maximum(view.count, 1)
            return view.count, view.value, variance

        return Contender(run, lambda found: (*found, *map(np.asarray, stream()[3:])))

    return case


ROWS = [
    Row(
        "R1",
        "count, mean, var, min and max of 40 swaths of 10^6 points, 40% NaN, on 1800 x 3600 bins",
        1.0,
        swaths,
        needs="numba",
    ),
]
