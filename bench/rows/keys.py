"""Rows K, Q and X2: grouping by real keys and by month, order statistics and running totals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.machine import core_count
from bench.peers import filling

ROWS_OF_DATA = 10**7
MONTHS = 12
MISSING = 0.1  # of a cube's values, at random


def ascending(keys: Any, *columns: Any) -> tuple[np.ndarray, ...]:
    """Contenders may list their groups in any order. The check puts them in one."""
    order = np.argsort(np.asarray(keys))
    return tuple(np.asarray(column)[order] for column in (keys, *columns))


def sorted_by_group(index: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The order and the counts. NumPy's stable sort is a radix sort for narrow integers."""
    narrow = index.astype(np.min_scalar_type(size))
    return np.argsort(narrow, kind="stable"), np.bincount(index, minlength=size)


def add_frame_peers(case: Case, keys: Any, values: Any, op: str, read: Callable[..., Any]) -> None:
    """pandas, Polars and DuckDB, each with the table loaded, and none asked to sort."""

    @case.peer("pandas", "groupby")
    def _() -> Contender:
        import pandas as pd

        frame = pd.DataFrame({"key": keys, "value": values})
        return Contender(
            lambda: frame.groupby("key", sort=False)["value"].agg(op),
            lambda found: read(found.index, found),
        )

    @case.peer("polars", "group_by")
    def _() -> Contender:
        import polars as pl

        frame = pl.DataFrame({"key": keys, "value": values})
        query = frame.lazy().group_by("key").agg(getattr(pl.col("value"), op)())
        return Contender(query.collect, lambda found: read(*found.get_columns()))

    @case.peer("duckdb", "GROUP BY")
    def _() -> Contender:
        import duckdb

        connection = duckdb.connect(config={"threads": core_count()})
        connection.register("given", {"key": keys, "value": values})
        connection.execute("CREATE TABLE loaded AS SELECT * FROM given")
        query = f"SELECT key, {op}(value) FROM loaded GROUP BY key"
        return Contender(
            lambda: connection.execute(query).fetchnumpy(), lambda found: read(*found.values())
        )


def sum_by_id(distinct: int, sort: bool, rng: np.random.Generator, scale: float) -> Case:
    count = scaled(ROWS_OF_DATA, scale)
    pool = rng.integers(-(2**63), 2**63, scaled(distinct, scale))
    ids, values = pool[rng.integers(0, len(pool), count)], rng.random(count)

    def run() -> tuple[Any, Any]:
        codes, keys = ct.factorize(ids, sort=sort)
        return keys, ct.aggregate(codes, values, size=len(keys))

    def in_order(found: Any) -> Any:
        return ascending(*found)

    case = Case(Contender(run, in_order), (ids, values), tolerance=1e-9)

    @case.peer("numpy", "unique, bincount")
    def _() -> Callable[[], Any]:
        def run() -> tuple[Any, Any]:
            keys, codes = np.unique(ids, return_inverse=True)
            return keys, np.bincount(codes, values)

        return run

    add_frame_peers(case, ids, values, "sum", ascending)

    @case.peer("pandas", "factorize, bincount")
    def _() -> Contender:
        import pandas as pd

        def run() -> tuple[Any, Any]:
            codes, keys = pd.factorize(ids)
            return keys, np.bincount(codes, values)

        return Contender(run, in_order)

    @case.peer("numba", "dict loop")
    def _() -> Contender:
        from bench import job_loops

        return Contender(partial(job_loops.sum_by_id, ids, values), in_order)

    return case


def sum_by_column(kind: str, rng: np.random.Generator, scale: float) -> Case:
    """A pandas frame whose key column has 1,000 values, each side sorting them."""
    import pandas as pd

    count = scaled(10**6, scale)
    if kind == "zoned":
        pool = pd.date_range("2024-01-01", periods=1000, freq="D", tz="Europe/Berlin")
    else:
        pool = pd.Index([f"station-{number}" for number in rng.permutation(10**5)[:1000]])
    keys = pd.Series(pool.take(rng.integers(0, len(pool), count)))
    values = rng.random(count)
    frame = pd.DataFrame(
        {"key": keys.astype(kind) if kind == "category" else keys, "value": values}
    )

    def run() -> Any:
        codes, found = ct.factorize(frame["key"])
        return ct.aggregate(codes, frame["value"], size=len(found))

    case = Case(Contender(run), (values,), tolerance=1e-9)

    @case.peer("pandas", "groupby")
    def _() -> Contender:
        return Contender(lambda: frame.groupby("key", observed=True)["value"].sum(), np.asarray)

    return case


def median(rng: np.random.Generator, scale: float) -> Case:
    size, count = scaled(10**4, scale), scaled(ROWS_OF_DATA, scale)
    index, values = rng.integers(0, size, count), rng.random(count)
    ours = Contender(lambda: ct.aggregate(index, values, "median", size=size))
    case = Case(ours, (index, values), 8 * size, tolerance=1e-12)

    @case.peer("numpy", "argsort, median")
    def _() -> Callable[[], Any]:
        def run() -> np.ndarray:
            order, counts = sorted_by_group(index, size)
            groups = np.split(values[order], counts.cumsum()[:-1])
            return np.array([np.median(group, overwrite_input=True) for group in groups])

        return run

    add_frame_peers(case, index, values, "median", lambda *found: ascending(*found)[1])

    @case.peer("numba", "parallel sort, select")
    def _() -> Callable[[], Any]:
        from bench import job_loops

        return partial(job_loops.parallel_medians, index, values, size)

    @case.peer("numpy_groupies", "aggregate")
    def _() -> Callable[[], Any]:
        from numpy_groupies import aggregate

        return partial(aggregate, index, values, "median", size=size)

    return case


def percentile(rng: np.random.Generator, scale: float) -> Case:
    cube = rng.standard_normal((1200, scaled(72, scale, 2), scaled(144, scale, 2)), np.float32)
    cube[rng.random(cube.shape) < 0.1] = np.nan
    month, q = np.arange(len(cube)) % 12, 0.9
    ours = Contender(lambda: ct.aggregate(month, cube, "quantile", q=q, size=12, skipna=True))
    case = Case(ours, (cube,), cube[:12].nbytes, tolerance=1e-5)

    @case.peer("numpy", "sort each month")
    def _() -> Callable[[], Any]:
        def of_month(number: int) -> np.ndarray:
            # Many times faster than np.nanquantile, which loops over the columns in Python.
            steps = np.sort(cube[month == number], axis=0)
            last = len(steps) - 1 - np.isnan(steps).sum(0, keepdims=True)
            lower = (last * q).astype(np.intp)
            a, b = (np.take_along_axis(steps, at, 0) for at in (lower, np.minimum(lower + 1, last)))
            return a + (b - a) * (last * q - lower).astype(np.float32)

        return lambda: np.concatenate([of_month(number) for number in range(12)])

    @case.peer("numbagg", "nanquantile")
    def _() -> Callable[[], Any]:
        import numbagg

        return lambda: np.stack(
            [numbagg.nanquantile(cube[month == number], q, axis=0) for number in range(12)],
            dtype=np.float32,
        )

    @case.peer("numba", "parallel loop")
    def _() -> Contender:
        from bench import job_loops

        shape = 12, *cube.shape[1:]
        return filling(shape, np.float32, job_loops.monthly_quantiles, month, cube, q)

    return case


def running_sum(rng: np.random.Generator, scale: float) -> Case:
    size, count = scaled(10**5, scale), scaled(ROWS_OF_DATA, scale)
    index, values = rng.integers(0, size, count), rng.random(count)
    ours = Contender(lambda: ct.accumulate(index, values, size=size))
    case = Case(ours, (index, values), values.nbytes, tolerance=1e-8)

    @case.peer("numpy", "argsort, cumsum")
    def _() -> Callable[[], Any]:
        def run() -> np.ndarray:
            (order, counts), out = sorted_by_group(index, size), np.empty(count)
            totals = np.append(0, values[order].cumsum())
            out[order] = totals[1:] - totals[counts.cumsum() - counts].repeat(counts)
            return out

        return run

    @case.peer("numba", "loop")
    def _() -> Contender:
        from bench import job_loops

        return filling(count, values.dtype, job_loops.running_sum, index, values, size)

    @case.peer("numpy_groupies", "cumsum")
    def _() -> Callable[[], Any]:
        from numpy_groupies import aggregate

        return partial(aggregate, index, values, "cumsum", size=size)

    @case.peer("pandas", "groupby")
    def _() -> Callable[[], Any]:
        import pandas as pd

        return lambda: pd.Series(values, copy=False).groupby(index, sort=False).cumsum()

    @case.peer("polars", "cum_sum over")
    def _() -> Contender:
        import polars as pl

        frame = pl.DataFrame({"key": index, "value": values})
        query = frame.lazy().select(pl.col("value").cum_sum().over("key"))
        return Contender(query.collect, lambda found: found["value"].to_numpy())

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
            from bench.job_loops import means_skipping_nan

            series = cube.reshape(-1, days)
            flat = filling((len(series), MONTHS), np.float32, means_skipping_nan, months, series)
            return Contender(flat.run, lambda means: means.reshape(shape))

    return case


cube_means = partial(monthly, places=(72, 144), days=3650, op="mean")
long_series = partial(monthly, places=(100,), days=40_000)

ROWS = [
    Row("K1", "sum 10^7 by 100 random 64-bit ids", 1.0, partial(sum_by_id, 100, True)),
    Row("K2", "sum 10^7 by 10^5 ids", 1.5, partial(sum_by_id, 10**5, True)),
    Row("K3", "sum 10^7 by ids from 5 x 10^6, unsorted", 1.2, partial(sum_by_id, 5 * 10**6, False)),
    Row("K4", "sum 10^6 by 1,000 categories", 2.0, partial(sum_by_column, "category"), "pandas"),
    Row("K5", "the same by strings", 0.8, partial(sum_by_column, "text"), "pandas"),
    Row("K6", "the same by dates with a time zone", 1.5, partial(sum_by_column, "zoned"), "pandas"),
    Row("Q1", "median of 10^7 in 10^4 groups", 2.0, median),
    Row("Q2", "monthly 90th percentile, 1,200 x 72 x 144 with NaN", 2.0, percentile),
    Row("Q3", "running sum of 10^7 in 10^5 groups", 1.3, running_sum),
    Row("Q4", "monthly mean, skipping NaN, last axis of 72 x 144 x 3,650", 1.2, cube_means),
    Row("X2a", "Q4 on 100 x 40,000", 1.2, partial(long_series, op="mean")),
    Row("X2b", "the same with max", 1.2, partial(long_series, op="max")),
]
