"""Rows N1, Q4, O2, X1 and X2: `aggregate` on rows, along a cube's last axis, and on very little."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.graphs import power_law_edges
from bench.peers import UNCHECKED, filling, jitted, load_jax, load_torch
from bench.rows.edges import FEATURES, sorted_by, torch_csr
from bench.rows.overhead import repeated

MONTHS = 12
MISSING = 0.1  # of the cube's values, at random


def neighbour_maxima(rng: np.random.Generator, scale: float) -> Case:
    dst, src, nodes = power_law_edges(rng, scale)
    features = rng.random((nodes, FEATURES), np.float32)
    plan = ct.Plan(dst, nodes, source=src)
    ours = Contender(lambda: ct.aggregate(plan, features, "max", fill_value=0))
    case = Case(ours, (dst, src, features), features.nbytes)

    @case.peer("numpy", "maximum.reduceat")
    def _() -> Callable[[], Any]:
        starts, columns, _ = sorted_by(dst, src, nodes)
        reached = np.flatnonzero(np.diff(starts))

        def run() -> np.ndarray:
            out = np.zeros_like(features)
            out[reached] = np.maximum.reduceat(features.take(columns, 0), starts[reached])
            return out

        return run

    @case.peer("torch", "sparse.mm")
    def _() -> Callable[[], Any]:
        starts, columns, _ = sorted_by(dst, src, nodes)
        torch, x = load_torch(features)
        matrix = torch_csr(starts, columns, np.ones(len(dst), np.float32))
        return partial(torch.sparse.mm, matrix, x, "amax")

    @case.peer("numba", "parallel loop over CSR")
    def _() -> Contender:
        from bench.slice_loops import largest_rows

        starts, columns, _ = sorted_by(dst, src, nodes)
        return filling(features.shape, np.float32, largest_rows, starts, columns, features)

    @case.peer("jax", "segment_max")
    def _() -> Contender:
        jax = load_jax()

        def run(d: Any, s: Any, x: Any) -> Any:
            largest = jax.ops.segment_max(x.at[s].get(mode=UNCHECKED), d, nodes, mode=UNCHECKED)
            return jax.numpy.where(largest == -np.inf, 0, largest)

        return jitted(run, dst, src, features)

    return case


def monthly(
    rng: np.random.Generator, scale: float, places: tuple[int, ...], days: int, op: str
) -> Case:
    months = np.arange(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    months %= MONTHS
    cube = rng.random((*(scaled(n, scale, len(places)) for n in places), days), np.float32)
    cube[cube < MISSING] = np.nan
    shape = (*cube.shape[:-1], MONTHS)
    ours = Contender(lambda: ct.aggregate(months, cube, op, axis=-1, skipna=True))
    case = Case(ours, (cube,), cube.itemsize * int(np.prod(shape)), tolerance=1e-5)

    @case.peer("numpy", f"nan{op} of each month")
    def _() -> Callable[[], Any]:
        reduce = getattr(np, f"nan{op}")
        return lambda: np.stack([reduce(cube[..., months == m], -1) for m in range(MONTHS)], -1)

    @case.peer("numbagg", f"group_nan{op}")
    def _() -> Callable[[], Any]:
        import numbagg

        return partial(getattr(numbagg, f"group_nan{op}"), cube, months, axis=-1, num_labels=MONTHS)

    if op == "mean":

        @case.peer("numba", "parallel loop")
        def _() -> Contender:
            from bench.slice_loops import means_skipping_nan

            series = cube.reshape(-1, days)
            flat = filling((len(series), MONTHS), np.float32, means_skipping_nan, months, series)
            return Contender(flat.run, lambda means: means.reshape(shape))

    return case


def small_sum(rng: np.random.Generator, scale: float, count: int) -> Case:
    calls = scaled(10**7 // count, scale)
    index, values = rng.integers(0, 100, count), rng.random(count)
    using = partial(repeated, "add(i, v)", calls, "add(i, v)", i=index, v=values)
    case = Case(using(add=ct.aggregate), calls=calls, tolerance=1e-12)
    case.peer("numpy", "bincount")(lambda: using(add=np.bincount))
    return case


cube_means = partial(monthly, places=(72, 144), days=3650, op="mean")
long_series = partial(monthly, places=(100,), days=40_000)

ROWS = [
    Row("N1", "planned max over 2 x 10^6 power-law edges, 64 float32", 1.4, neighbour_maxima),
    Row("Q4", "monthly mean, skipping NaN, last axis of 72 x 144 x 3,650", 1.2, cube_means),
    Row(
        "O2",
        "sum of 1,000 values, against `np.bincount` alone",
        0.7,
        partial(small_sum, count=1000),
    ),
    Row("X1a", "O2 with 10^4 values", 0.6, partial(small_sum, count=10**4)),
    Row("X1b", "O2 with 3 x 10^4 values", 0.9, partial(small_sum, count=3 * 10**4)),
    Row("X2a", "Q4 on 100 x 40,000", 1.2, partial(long_series, op="mean")),
    Row("X2b", "the same with max", 1.2, partial(long_series, op="max")),
]
