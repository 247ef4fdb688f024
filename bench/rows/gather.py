"""Rows G and I1 to I4: reads that return a new array."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.peers import UNCHECKED, filling, jitted, load_torch


def add_numba_loop(case: Case, name: str, shape: Any, table: np.ndarray, *keys: np.ndarray) -> None:
    @case.peer("numba", "loop")
    def _() -> Contender:
        from bench import loops

        return filling(shape, table.dtype, getattr(loops, name), table, *keys)


def add_numba_loops(case: Case, name: str, shape: Any, table: np.ndarray, *keys: Any) -> None:
    """The serial loop, and the same with the keys split between threads."""
    add_numba_loop(case, name, shape, table, *keys)

    @case.peer("numba", "split loop", threaded=True)
    def _() -> Contender:
        from bench import loops, threaded

        split = partial(threaded.split_gather, getattr(loops, name))
        return filling(shape, table.dtype, split, table, *keys)


def add_torch(case: Case, spelling: str, call: Callable[..., Any], *arrays: np.ndarray) -> None:
    case.peer("torch", spelling)(lambda: partial(call, *load_torch(*arrays)[1:]))


def add_jax_indexing(case: Case, table: np.ndarray, *keys: np.ndarray) -> None:
    case.peer("jax", "at.get")(
        lambda: jitted(lambda x, *key: x.at[key].get(mode=UNCHECKED), table, *keys)
    )


def take(
    rng: np.random.Generator,
    scale: float,
    count: int,
    size: int,
    row: tuple[int, ...] = (),
    dtype: Any = np.float64,
) -> Case:
    count, size = scaled(count, scale), scaled(size, scale)
    table, index = rng.random((size, *row), dtype), rng.integers(0, size, count)
    ours = Contender(lambda: ct.take(table, index, axis=0))
    case = Case(ours, (table, index), count * table[0].nbytes)
    case.peer("numpy", "take")(lambda: partial(table.take, index, axis=0))
    case.peer("numpy", "indexing")(lambda: partial(operator.getitem, table, index))
    add_numba_loops(case, "take_rows" if row else "take", (count, *row), table, index)
    add_torch(case, "index_select", lambda x, i: x.index_select(0, i), table, index)
    add_torch(case, "indexing", operator.getitem, table, index)
    if not row:
        add_torch(case, "take", lambda x, i: x.take(i), table, index)
        add_torch(case, "gather", lambda x, i: x.gather(0, i), table, index)
    add_jax_indexing(case, table, index)
    return case


def down_columns(rng: np.random.Generator, scale: float) -> Case:
    shape = (scaled(4096, scale, axes=2), scaled(2048, scale, axes=2))
    table, index = rng.random(shape, np.float32), rng.integers(0, shape[0], shape)
    x, i = ct.from_numpy(table), ct.from_numpy(index)
    case = Case(Contender(lambda: x.gather(0, i)), (table, index), table.nbytes)
    case.peer("numpy", "take_along_axis")(lambda: partial(np.take_along_axis, table, index, 0))
    add_numba_loops(case, "take_down_columns", shape, table, index)
    add_torch(case, "gather", lambda x, i: x.gather(0, i), table, index)

    @case.peer("jax", "take_along_axis")
    def _() -> Contender:
        from jax.numpy import take_along_axis

        return jitted(partial(take_along_axis, axis=0, mode=UNCHECKED), table, index)

    return case


def masked(rng: np.random.Generator, scale: float) -> Case:
    count = scaled(10**7, scale)
    values, mask = rng.random(count), rng.random(count) < 0.5
    x, m = ct.from_numpy(values), ct.from_numpy(mask)
    case = Case(Contender(lambda: x[m]), (values, mask), int(mask.sum()) * values.itemsize)
    case.peer("numpy", "indexing")(lambda: partial(operator.getitem, values, mask))
    case.peer("numpy", "compress")(lambda: partial(values.compress, mask))
    add_torch(case, "indexing", operator.getitem, values, mask)
    add_torch(case, "masked_select", lambda x, m: x.masked_select(m), values, mask)

    @case.peer("numba", "loop")
    def _() -> Callable[[], Any]:
        from bench.loops import compress

        return lambda: filling(np.count_nonzero(mask), values.dtype, compress, values, mask).run()

    @case.peer("numba", "count, then copy", threaded=True)
    def _() -> Callable[[], Any]:
        from bench import threaded

        return partial(threaded.compress, values, mask)

    @case.peer("jax", "compress")
    def _() -> Contender:
        from jax.numpy import compress

        # A jitted function must be told its result's size.
        return jitted(partial(compress, size=int(mask.sum())), mask, values)

    return case


def pairs(rng: np.random.Generator, scale: float) -> Case:
    side, count = scaled(2048, scale, axes=2), scaled(10**7, scale)
    table, (i, j) = rng.random((side, side)), rng.integers(0, side, (2, count))
    x, ti, tj = map(ct.from_numpy, (table, i, j))
    case = Case(Contender(lambda: x[ti, tj]), (table, i, j), count * table.itemsize)
    case.peer("numpy", "indexing")(lambda: partial(operator.getitem, table, (i, j)))
    case.peer("numpy", "flat take")(lambda: Contender(lambda: table.take(i * side + j)))
    add_numba_loops(case, "take_pairs", count, table, i, j)
    add_torch(case, "indexing", lambda x, i, j: x[i, j], table, i, j)
    add_jax_indexing(case, table, i, j)
    return case


def permuted_copy(source: np.ndarray, order: tuple[int, ...], matrices: np.ndarray) -> Case:
    """`matrices` is `source` in the shape for which the copy swaps the last two of three axes."""
    x, view = ct.from_numpy(source), source.transpose(order)
    case = Case(Contender(lambda: x.permute(order).contiguous()), (source,), source.nbytes)
    case.peer("numpy", "ascontiguousarray")(lambda: partial(np.ascontiguousarray, view))
    add_numba_loop(case, "copy", view.shape, view)
    add_torch(case, "contiguous", lambda x: x.permute(order).contiguous(), source)
    case.peer("jax", "transpose")(lambda: jitted(lambda x: x.transpose(order), source))

    @case.peer("numba", "tiles", threaded=True)
    def _() -> Contender:
        from bench import threaded

        return filling(view.shape, view.dtype, threaded.transpose, matrices)

    return case


def transposed(rng: np.random.Generator, scale: float) -> Case:
    side = scaled(4096, scale, axes=2)
    matrix = rng.random((side, side), np.float32)
    return permuted_copy(matrix, (1, 0), matrix[None])


def channels_last(rng: np.random.Generator, scale: float) -> Case:
    images = rng.random((scaled(32, scale), 64, 96, 96), np.float32)
    return permuted_copy(images, (0, 2, 3, 1), images.reshape(len(images), 64, -1))


take_rows = partial(take, count=10**6, size=10**5, row=(64,), dtype=np.float32)

ROWS = [
    Row("G1", "take 10^7 from 10^5", 1.4, partial(take, count=10**7, size=10**5)),
    Row("G2", "take 10^7 from 10^7", 1.5, partial(take, count=10**7, size=10**7)),
    Row("G3", "take 10^6 float32 rows of 64 from 10^5", 1.3, take_rows),
    Row("G4", "`gather(0, index)`, float32 4096 x 2048", 1.3, down_columns),
    Row("I1", "`x[mask]`, 10^7, half true", 1.6, masked),
    Row("I2", "`x[i, j]`, 10^7 pairs from 2048 x 2048", 1.6, pairs),
    Row("I3", "transposed copy, float32 4096 x 4096", 1.8, transposed),
    Row("I4", "NCHW to NHWC, float32 32 x 64 x 96 x 96", 1.2, channels_last),
]
