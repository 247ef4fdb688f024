"""A call of each CPU kernel, at sizes that reach each of its methods."""

import functools
import itertools
import operator

import numpy as np

import ctensor as ct
from ctensor._cpu.backend import HOST

CASES = {}
REAL = ("f4", "f8")
INEXACT = (*REAL, "c8", "c16")
STATISTICS = (
    *("sum", "prod", "min", "max", "any", "all", "count", "mean", "var", "std", "first", "last"),
    *("argmin", "argmax", "logsumexp", "median", "nunique"),
)


def case(**choices):
    """Registers the function once for each combination of `choices`."""

    def register(function):
        for chosen in itertools.product(*choices.values()):
            name = "-".join(map(str, (function.__name__, *chosen)))
            CASES[name] = functools.partial(function, **dict(zip(choices, chosen, strict=True)))

    return register


@case(dtype=("i8", "f2", *INEXACT))
def inputs(make, dtype):
    """If these differ, the fault is not ctensor's."""
    return make.values(1000, dtype), make.crowded(1000, 99), make.positions(1000, 7)


@case(op=("sum", "prod", "min", "max"), dtype=("i4", "f2", *INEXACT))
def scatter(make, op, dtype):
    index, values = make.labels(5000, 1500), make.values(5000, dtype)
    return [
        ct.scatter_into(make.values(1500, dtype), index, values, op, summation=summation)
        for summation in ("reproducible", "serial")
    ]


@case(method=("lanes", "buckets", "crowd", "sorted", "plan"), dtype=REAL)
def large_scatter(make, method, dtype):
    count, bins = 2**21 + 5, 1000 if method == "lanes" else 2**21 + 9
    index = make.crowded(count, bins) if method == "crowd" else make.labels(count, bins)
    if method in ("sorted", "plan"):
        index = np.arange(count) // 9 if method == "sorted" else ct.Plan(index // 9, bins)
    return ct.scatter_into(np.zeros(bins, dtype), index, make.values(count, dtype))


@case(width=(3, 40), planned=("index", "plan"), dtype=INEXACT)
def weighted_rows(make, width, planned, dtype):
    index, source = make.labels(30_000, 500), make.labels(30_000, 700)
    options = {"weights": make.values(30_000, dtype), "source": source}
    if planned == "plan":
        index = ct.Plan(index, 500, source=options.pop("source"))
    table, rows = make.values((500, width), dtype), make.values((700, width), dtype)
    return ct.scatter_into(table, index, rows, **options)


@case(width=(1, 20), planned=("index", "plan"), dtype=("f4", "c8"))
def busy_places(make, width, planned, dtype):
    index = np.where(make.labels(9000, 20), make.labels(9000, 30_000), make.labels(9000, 2))
    if planned == "plan":
        index = ct.Plan(np.sort(index), 30_000)
    table = make.values((30_000, width), dtype)
    return ct.scatter_into(table, index, make.values((9000, width), dtype))


@case(width=(16, 300), dtype=REAL)
def by_element(make, width, dtype):
    table, index = ct.tensor(make.values((400, width), dtype)), make.labels((400, width), width)
    return table.scatter_add(1, index, make.values((400, width), dtype)), table.gather(1, index)


@case(op=STATISTICS, count=(3000, 150_000), dtype=("i8", *REAL))
def aggregate(make, op, count, dtype):
    bins = count // (3 if op in ("prod", "logsumexp") else 100)
    return ct.aggregate(make.labels(count, bins), make.values(count, dtype), op, size=bins)


@case(op=("sum", "prod", "mean", "var"))
def complex_aggregate(make, op):
    return ct.aggregate(make.labels(3000, 300), make.values(3000, "c16"), op)


@case(bins=(900, 300_000), weights=("plain", "weighted"), op=("sum", "mean", "std"))
def exact_aggregate(make, bins, weights, op):
    factors = make.positions(150_000, 3) if weights == "weighted" else None
    values = np.ldexp(make.values(150_000), 100 - make.labels(150_000, 200).astype(np.int32))
    labels = make.labels(150_000, 900) * (bins // 900)
    return ct.aggregate(labels, values, op, size=bins, weights=factors, summation="exact")


@case(weights=("plain", "weighted"))
def summary(make, weights):
    factors = make.positions(150_000, 3) if weights == "weighted" else None
    ops = ("sum", "mean", "std") + (("min", "max") if factors is None else ())
    return ct.aggregate(make.labels(150_000, 900), make.values(150_000), ops, weights=factors)


@case(op=("sum", "mean", "var", "max", "logsumexp", "median"), axis=(0, 1), dtype=REAL)
def cube(make, op, axis, dtype):
    values = np.where(make.labels((300, 300), 9), make.values((300, 300), dtype), np.nan)
    return ct.aggregate(np.arange(300) // 25, values, op, axis=axis, skipna=True)


@case(axis=(0, 1), dtype=REAL)
def weighted_cube(make, axis, dtype):
    values = np.where(make.labels((300, 300), 9), make.values((300, 300), dtype), np.nan)
    options = {"axis": axis, "weights": make.positions(300, 3), "skipna": True}
    return ct.aggregate(np.arange(300) // 25, values, ("sum", "mean", "var"), **options)


@case(bins=(10, 5000), dtype=REAL)
def quantile(make, bins, dtype):
    index, values = make.crowded(300_000, bins), make.values(300_000, dtype)
    return ct.aggregate(index, values, "quantile", q=[0.1, 0.37, 0.99])


@case(op=("sum", "prod", "max", "last"), bins=(50, 40_000), dtype=(*REAL, "c16"))
def accumulate(make, op, bins, dtype):
    return ct.accumulate(make.crowded(140_000, bins), make.values(140_000, dtype), op)


@case(distinct=(500, 2**20), spread=(1, 2**40), sort=(True, False))
def factorize(make, distinct, spread, sort):
    return ct.factorize(make.labels(600_000, distinct) * spread, sort=sort)


@case(width=(1, 3, 8), log=("plain", "log"), planned=("index", "plan"), dtype=REAL)
def softmax(make, width, log, planned, dtype):
    index, scores = make.crowded(40_000, 8000), 4 * make.values((40_000, width), dtype)
    groups = ct.Plan(index, 8000) if planned == "plan" else index
    return ct.group_softmax(groups, scores, log=log == "log")


@case(width=(5, 43, 700), dtype=("i4", *INEXACT))
def take_dot(make, width, dtype):
    table = make.values((50, width), dtype)
    return ct.take_dot(table, make.labels(500, 50), table, make.labels(500, 50))


@case(dtype=REAL)
def winners(make, dtype):
    offsets, found = ct.arange(0, 2001, 50), ct.empty((40, 20), dtype=ct.int32)
    HOST.winning_rows(offsets, None, ct.tensor(make.values((2000, 20), dtype)), found, True)
    return found


GRIDS = {
    "line": ((500,), 1),
    "plane": ((40, 50), 2),
    "channels": ((40, 50, 3), 2),
    "cube": ((12, 13, 14), 3),
    "tiles": ((104, 104, 104), 3),
}


def cloud(make, grid, count, dtype):
    shape, axes = GRIDS[grid]
    positions = make.positions((count, axes), 0.3 * shape[0], dtype)
    options = {"origin": 0.1, "spacing": 0.3, "mode": ("wrap", "clip", "drop")[:axes]}
    return make.values(shape, dtype), positions, options


@case(grid=GRIDS, order=range(4), dtype=REAL)
def deposit(make, grid, order, dtype):
    nodes, positions, options = cloud(make, grid, 70_000, dtype)
    values = make.values((70_000, *nodes.shape[positions.shape[1] :]), dtype)
    for count in 100, 70_000:
        ct.deposit(nodes, positions[:count], values[:count], order=order, **options)
    return nodes


@case(grid=GRIDS, order=range(4), dtype=REAL)
def interpolate(make, grid, order, dtype):
    nodes, positions, options = cloud(make, grid, 70_000, dtype)
    return [
        ct.interpolate(nodes, part, order=order, **options) for part in np.split(positions, [99])
    ]


@case(grid=GRIDS, order=(1, 3), dtype=REAL)
def grid_gradient(make, grid, order, dtype):
    nodes, positions, options = cloud(make, grid, 5000, dtype)
    return ct.interpolate(nodes, positions, order=order, gradient=True, **options)


@case(grid=GRIDS, order=(1, 2), dtype=REAL)
def exact_deposit(make, grid, order, dtype):
    nodes, positions, options = cloud(make, grid, 5000, dtype)
    return ct.deposit(nodes, positions, 0.1, order=order, summation="exact", **options)


@case(edges=("even", "uneven"), dtype=REAL)
def histogram(make, edges, dtype):
    sample = make.values((150_000, 2), dtype)
    bins = 37 if edges == "even" else [np.unique(make.values(40))] * 2
    counts, (first, _) = ct.histogramdd(sample, bins)
    weighted = ct.aggregate(ct.Bins(sample, bins), make.values(150_000))
    return counts, first, weighted, ct.digitize(sample[:, 0], first)


def matrix(make, dtype):
    places, values = make.labels((60_000, 2), 3000), make.values(60_000, dtype)
    places[:, 1] %= 300  # so that many entries meet
    return ct.COOTensor(places, values, (3000, 3000)).to_csr()


@case()
def durations(make):
    ticks = (make.words(5000).view(np.int64) >> 1).view("m8[ns]")
    edges = (np.arange(20, -21, -1) * 2**57 + np.arange(41) ** 10).view("m8[ns]")
    bins = ct.Bins(ticks, edges, closed="right")
    found = ct.aggregate(bins, ticks, ("mean", "quantile"), q=[0.3, 0.5])
    return [ct.tensor(each.view(np.int64)) for each in found]


@case(width=(1, 3, 40), dtype=INEXACT)
def sparse_times_dense(make, width, dtype):
    a, x = matrix(make, dtype), make.values((3000, width), dtype).squeeze()
    return a @ x, x.T @ a


@case(op=("add", "sub", "mul", "matmul"), dtype=INEXACT)
def sparse_with_sparse(make, op, dtype):
    a, b = matrix(make, dtype), matrix(make, dtype)
    return getattr(operator, op)(a, b)


@case(dtype=INEXACT)
def sparse_structure(make, dtype):
    a, picks = matrix(make, dtype), make.labels(200, 300)
    pattern = ct.SparsePattern(make.labels(9000, 70), make.labels(9000, 70), (70, 70))
    assembled = pattern.assemble(make.values(9000, dtype))
    return a.T.coalesce(), a[picks], a[:, picks], a[picks, picks], a.sum(0), a.sum(1), assembled


@case(op=("sum", "mean", "var", "max"), shape=("long", "narrow", "wide"), dtype=REAL)
def reduction(make, op, shape, dtype):
    values = make.values(150_000, dtype).reshape(-1, {"long": 1, "narrow": 3, "wide": 300}[shape])
    return [getattr(ct.tensor(values), op)(axis) for axis in (None, 0, 1)]


@case(dtype=REAL)
def dot(make, dtype):
    x, y = ct.tensor(make.values(150_001, dtype)), make.values(150_001, dtype)
    return x @ y, x[::2] @ y[::2], ct.linalg.norm(x), x * y + x / 3


@case(dtype=("i1", "f2", "f4", "c16"))
def moves(make, dtype):
    table = ct.tensor(make.values((400, 300), dtype))
    converted = ct.zeros(300, 400, dtype=dtype)
    converted[...] = make.values((400, 300)).T
    taken = table[make.labels(900, 400)], table[make.labels((400, 300), 2) == 1]
    return table.T.contiguous(), converted, taken


@case(bins=(100, 10**5), dtype=("i8", "f8", "c16"))
def aggregator(make, bins, dtype):
    ops = ("sum", "prod", "mean", "var", "argmax")
    first, second = (ct.Aggregator(bins, ops) for _ in range(2))
    for totals in first, first, second:
        totals.update(make.labels(300, 100), make.values(300, dtype))
    return first.merge(second).result(fill_value=0)
