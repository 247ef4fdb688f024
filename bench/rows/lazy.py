"""Row R2: resampling a cube through Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.machine import core_count

DAYS, FIELD = 730, (60, 120)
CHUNK_HOURS = 30 * 24


def daily_means(rng: np.random.Generator, scale: float) -> Case:
    """Every contender builds its graph and computes it, on threads."""
    import dask.array as da

    days = np.arange(24 * scaled(DAYS, scale)) // 24
    cube = rng.random((len(days), *FIELD), np.float32)
    hourly = da.from_array(cube, (CHUNK_HOURS, *FIELD), name=False)

    def compute(lazy: Any) -> Any:
        return lazy.compute(scheduler="threads", num_workers=core_count())

    ours = Contender(lambda: compute(ct.dask.aggregate(days, hourly, "mean")))
    case = Case(ours, (cube,), writes=cube.nbytes // 24, tolerance=1e-5)

    def with_flox(engine: str) -> Callable[[], Any]:
        from flox import groupby_reduce

        def run() -> Any:
            time_last = hourly.transpose(1, 2, 0)
            means, _ = groupby_reduce(
                time_last, days, func="mean", engine=engine, method="blockwise"
            )
            return compute(means.transpose(2, 0, 1))

        return run

    for engine in "flox", "numbagg", "numpy":
        case.peer("flox", f"blockwise, engine {engine}")(partial(with_flox, engine))
    return case


ROWS = [
    Row(
        "R2", "daily means of two years of hourly 60 x 120, in Dask", 1.0, daily_means, needs="dask"
    )
]
