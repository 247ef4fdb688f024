"""Rows A and X3: grouped statistics, and grouping by keys."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.peers import UNCHECKED, jitted, load_jax, load_torch

STATISTICS = ("mean", "var", "min", "max")
VOXELS_PER_AXIS = 128


def grouped(rng: np.random.Generator, scale: float, size: int) -> tuple[Any, Any, int]:
    size, count = scaled(size, scale), scaled(10**7, scale)
    return rng.integers(0, size, count), rng.random(count), size


def moments(count: Any, total: Any, squares: Any) -> tuple[Any, Any]:
    """The cheapest mean and variance, though it loses digits where ctensor's does not."""
    mean = total / count
    return mean, squares / count - mean * mean


def numpy_extreme(ufunc: np.ufunc, start: float, index: Any, values: Any, size: int) -> np.ndarray:
    out = np.full(size, start)
    ufunc.at(out, index, values)
    return out


def torch_extreme(op: str, index: Any, values: Any, size: int) -> Any:
    start = np.inf if op == "amin" else -np.inf
    return values.new_full((size,), start).scatter_reduce_(0, index, values, op)


def statistics(rng: np.random.Generator, scale: float) -> Case:
    index, values, size = grouped(rng, scale, 10**4)
    ours = Contender(lambda: ct.aggregate(index, values, STATISTICS, size=size))
    case = Case(ours, (index, values), 4 * size * values.itemsize, tolerance=1e-9)

    @case.peer("numpy", "bincount and at")
    def _() -> Callable[[], Any]:
        return lambda: (
            *moments(*(np.bincount(index, w, size) for w in (None, values, values * values))),
            numpy_extreme(np.minimum, np.inf, index, values, size),
            numpy_extreme(np.maximum, -np.inf, index, values, size),
        )

    @case.peer("numba", "single-pass loop")
    def _() -> Callable[[], Any]:
        from bench import loops

        return partial(loops.statistics, index, values, size)

    @case.peer("numba", "private tables", threaded=True)
    def _() -> Callable[[], Any]:
        from bench import threaded

        return partial(threaded.statistics, index, values, size)

    @case.peer("torch", "bincount and reduce")
    def _() -> Callable[[], Any]:
        torch, i, v = load_torch(index, values)
        return lambda: (
            *moments(*(torch.bincount(i, w, size) for w in (None, v, v * v))),
            *(torch_extreme(op, i, v, size) for op in ("amin", "amax")),
        )

    @case.peer("jax", "segment ops")
    def _() -> Contender:
        ops = load_jax().ops

        def run(i: Any, v: Any) -> tuple[Any, ...]:
            by = {"segment_ids": i, "num_segments": size, "mode": UNCHECKED}
            sums = (ops.segment_sum(v**power, **by) for power in range(3))
            return *moments(*sums), ops.segment_min(v, **by), ops.segment_max(v, **by)

        return jitted(run, index, values)

    @case.peer("numpy_groupies", "aggregate")
    def _() -> Callable[[], Any]:
        from numpy_groupies import aggregate

        return lambda: tuple(aggregate(index, values, op, size=size) for op in STATISTICS)

    return case


def fewer_statistics(rng: np.random.Generator, scale: float) -> Case:
    index, values, size = grouped(rng, scale, 10**4)
    ask = partial(ct.aggregate, index, values, size=size)
    case = Case(Contender(partial(ask, ("var", "min"))), (index, values), tolerance=1e-9)
    three = Contender(partial(ask, ("var", "min", "max")), lambda found: found[:2])
    case.peer("ctensor", "var, min and max")(lambda: three)
    return case


def argmax(rng: np.random.Generator, scale: float) -> Case:
    index, values, size = grouped(rng, scale, 10**5)
    ours = Contender(lambda: ct.aggregate(index, values, "argmax", size=size))
    case = Case(ours, (index, values), size * index.itemsize)

    def places(empty: Any, i: Any, v: Any, largest: Any, nonzero: Callable[..., Any]) -> Any:
        (winners,) = nonzero(v == largest.take(i))
        empty[i[winners]] = winners
        return empty

    @case.peer("numpy", "maximum.at, compare")
    def _() -> Callable[[], Any]:
        largest = partial(numpy_extreme, np.maximum, -np.inf, index, values, size)
        return lambda: places(np.full(size, -1), index, values, largest(), np.nonzero)

    @case.peer("numba", "loop")
    def _() -> Callable[[], Any]:
        from bench import loops

        return lambda: loops.argmax(index, values, size)[1]

    @case.peer("numba", "private tables", threaded=True)
    def _() -> Callable[[], Any]:
        from bench import threaded

        return partial(threaded.argmax, index, values, size)

    @case.peer("torch", "reduce, compare")
    def _() -> Callable[[], Any]:
        torch, i, v = load_torch(index, values)
        largest = partial(torch_extreme, "amax", i, v, size)
        return lambda: places(i.new_full((size,), -1), i, v, largest(), torch.where)

    @case.peer("jax", "segment ops")
    def _() -> Contender:
        jax = load_jax()

        def run(i: Any, v: Any) -> Any:
            by = {"segment_ids": i, "num_segments": size, "mode": UNCHECKED}
            wins = v == jax.ops.segment_max(v, **by)[i]
            return jax.ops.segment_max(jax.numpy.where(wins, jax.numpy.arange(len(v)), -1), **by)

        return jitted(run, index, values)

    @case.peer("numpy_groupies", "aggregate")
    def _() -> Callable[[], Any]:
        from numpy_groupies import aggregate

        return partial(aggregate, index, values, "argmax", size=size, fill_value=-1)

    return case


def pack(keys: Any) -> Any:
    return (keys[:, 0] * VOXELS_PER_AXIS + keys[:, 1]) * VOXELS_PER_AXIS + keys[:, 2]


def voxels(rng: np.random.Generator, scale: float) -> Case:
    keys = rng.integers(0, VOXELS_PER_AXIS, (scaled(2 * 10**6, scale), 3))

    def unique_and_inverse(plan: Any) -> tuple[Any, Any]:
        unique = np.asarray(plan.keys)
        return pack(unique), plan.gather(np.arange(len(unique)))

    # The Plan is counted as extra memory.
    case = Case(Contender(lambda: ct.Plan.from_keys(keys), unique_and_inverse), (keys,))

    @case.peer("numpy", "unique")
    def _() -> Callable[[], Any]:
        return lambda: np.unique(pack(keys), return_inverse=True)

    @case.peer("numba", "table of keys seen", threaded=True)
    def _() -> Callable[[], Any]:
        from bench import threaded

        return partial(threaded.factorize, keys, VOXELS_PER_AXIS)

    @case.peer("torch", "unique")
    def _() -> Callable[[], Any]:
        torch, k = load_torch(keys)
        return lambda: torch.unique(pack(k), return_inverse=True)

    @case.peer("jax", "unique")
    def _() -> Contender:
        # A jitted function must be told its result's size.
        size = len(np.unique(pack(keys)))
        unique = partial(load_jax().numpy.unique, return_inverse=True, size=size)
        return jitted(lambda k: unique(pack(k)), keys)

    return case


ROWS = [
    Row("A1", "mean, var, min and max of 10^7 in 10^4 groups", 1.2, statistics),
    Row("A2", "argmax of 10^7 in 10^5 groups", 1.5, argmax),
    Row("A3", "`Plan.from_keys`, 2 x 10^6 triples in 128^3", 2.0, voxels),
    Row("X3", "var and min of 10^7 in 10^4 groups, against our own three", 0.95, fewer_statistics),
]
