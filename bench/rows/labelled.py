"""Row W4: xarray's group-by, with and without the accessor."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.case import Case, Contender, Row, scaled
from bench.rows.keys import MISSING, MONTHS


def monthly_means(rng: np.random.Generator, scale: float) -> Case:
    import xarray as xr

    importlib.import_module("ctensor.xarray")
    values = rng.random((3650, scaled(72, scale, 2), scaled(144, scale, 2)), np.float32)
    values[values < MISSING] = np.nan
    cube = xr.DataArray(values, {"time": xr.date_range("2001", periods=3650)}, ("time", "y", "x"))
    ours = Contender(lambda: cube.ct.groupby("time.month").mean())
    case = Case(ours, (values,), MONTHS * values[0].nbytes, tolerance=1e-5)

    def with_flox(engine: str) -> Callable[[], Any]:
        importlib.import_module("flox")
        return lambda: cube.groupby("time.month").mean(engine=engine)

    for engine in ("numbagg", "flox"):
        case.peer("flox", f"xarray, engine {engine}")(partial(with_flox, engine))

    @case.peer("numbagg", "xarray without flox")
    def _() -> Callable[[], Any]:
        importlib.import_module("numbagg")

        def run() -> Any:
            with xr.set_options(use_flox=False):
                return cube.groupby("time.month").mean()

        return run

    return case


ROWS = [
    Row("W4", "monthly means of 3,650 x 72 x 144 in xarray", 2.0, monthly_means, needs="xarray"),
]
