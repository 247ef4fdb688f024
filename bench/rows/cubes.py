"""Rows W1 to W3: weighted reductions over the last two axes of a cube."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.rows.keys import MISSING

REGIONS = 40
TOLERANCE = 1e-5


def fields(rng: np.random.Generator, shape: tuple[int, ...], missing: float) -> np.ndarray:
    cube = rng.random(shape, np.float32)
    cube[cube < missing] = np.nan
    return cube


def area_means(rng: np.random.Generator, scale: float) -> Case:
    cube = fields(rng, (scaled(1200, scale), 72, 144), MISSING)
    y, x = np.indices(cube.shape[1:])[..., None]
    # Each cell belongs to the nearest of some random centres.
    regions = np.hypot(y - 72 * rng.random(REGIONS), x - 144 * rng.random(REGIONS)).argmin(axis=2)
    area = np.cos(np.deg2rad(2.5 * y[..., 0] - 88.75))
    options: dict[str, Any] = {"axis": 1, "size": REGIONS, "weights": area, "skipna": True}
    ours = Contender(lambda: ct.aggregate(regions, cube, "mean", **options))
    case = Case(ours, (cube,), 4 * REGIONS * len(cube), tolerance=TOLERANCE)
    flat = cube.reshape(len(cube), -1)

    @case.peer("numpy", "two matrix products")
    def _() -> Callable[[], Any]:
        matrix = (regions.reshape(-1, 1) == np.arange(REGIONS)) * area.reshape(-1, 1)
        matrix = matrix.astype(np.float32)

        def run() -> Any:
            known = flat == flat
            return np.where(known, flat, 0) @ matrix / (known.astype(np.float32) @ matrix)

        return run

    def in_numba(name: str) -> Callable[[], Any]:
        from bench import job_loops

        labels = regions.ravel().view(np.uint64)
        return partial(getattr(job_loops, name), labels, area.ravel(), flat, REGIONS)

    case.peer("numba", "threaded loop")(partial(in_numba, "area_means"))
    case.peer("numba", "threaded loop over runs")(partial(in_numba, "area_means_by_runs"))
    return case


def overlaps(old: int, new: int) -> tuple[Any, Any, Any]:
    """For each overlap on an axis: the new cell, the old one, and its share of the new one."""
    cuts = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    return cuts[:-1] // old, cuts[:-1] // new, np.diff(cuts) / old


def regrid(rng: np.random.Generator, scale: float, missing: float = 0) -> Case:
    cube = fields(rng, (scaled(100, scale), 360 * 720), missing)
    (new_y, old_y, share_y), (new_x, old_x, share_x) = overlaps(360, 96), overlaps(720, 144)
    new, old = np.add.outer(new_y * 144, new_x).ravel(), np.add.outer(old_y * 720, old_x).ravel()
    order = np.argsort(new, kind="stable")  # as a file of regridding weights lists them
    new, old = new[order], old[order]
    weights = np.outer(share_y, share_x).ravel()[order].astype(np.float32)
    plan, op = ct.Plan(new, 96 * 144, source=old), "mean" if missing else "sum"
    options: dict[str, Any] = {"axis": 1, "weights": weights, "skipna": bool(missing)}
    ours = Contender(lambda: ct.aggregate(plan, cube, op, **options))
    case = Case(ours, (cube,), 4 * 96 * 144 * len(cube), tolerance=TOLERANCE)

    @case.peer("scipy", "field by field")
    def _() -> Callable[[], Any]:
        from scipy.sparse import csr_array

        places = new.astype(np.int32), old.astype(np.int32)
        matrix = csr_array((weights, places), (96 * 144, 360 * 720))

        def mean(field: np.ndarray) -> Any:
            known = field == field
            return matrix @ np.where(known, field, 0) / (matrix @ known.astype(np.float32))

        return lambda: np.stack([mean(field) if missing else matrix @ field for field in cube])

    return case


ROWS = [
    Row("W1", "area-weighted means of 40 regions in 1,200 x 72 x 144, with NaN", 1.0, area_means),
    Row("W2", "regrid 100 fields of 360 x 720 to 96 x 144", 1.5, regrid),
    Row("W3", "the same with NaN, as a mean", 2.0, partial(regrid, missing=MISSING)),
]
