"""Rows S and P: updates into an existing target, without and with a Plan."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, resident_zeros, scaled
from bench.peers import UNCHECKED, jitted_in_place, load_torch, updating
from bench.rows.edges import sorted_by

UPDATES = 10**7


def uniform(rng: np.random.Generator, bins: int, count: int) -> np.ndarray:
    return rng.integers(0, bins, count)


def ascending(rng: np.random.Generator, bins: int, count: int) -> np.ndarray:
    return np.sort(uniform(rng, bins, count))


def zipf(rng: np.random.Generator, bins: int, count: int) -> np.ndarray:
    return rng.permutation(bins)[(rng.zipf(1.2, count) - 1) % bins]


def scatter_case(
    target: np.ndarray,
    index: Any,
    values: np.ndarray,
    reads: tuple[np.ndarray, ...],
    **options: Any,
) -> Case:
    ours = updating(target.copy(), partial(ct.scatter_into, **options), index, values)
    tolerance = 1e-4 if target.dtype == np.float32 else 1e-10
    return Case(ours, reads, target.nbytes, in_place=True, tolerance=tolerance)


def add_numba_loop(case: Case, name: str, target: np.ndarray, *updates: np.ndarray) -> None:
    @case.peer("numba", "loop")
    def _() -> Contender:
        from bench import loops

        return updating(target.copy(), getattr(loops, name), *updates)


def add_private_tables(
    case: Case, name: str, merge: np.ufunc, target: np.ndarray, *updates: np.ndarray
) -> None:
    @case.peer("numba", "private tables", threaded=True)
    def _() -> Callable[[], Any]:
        from bench import loops, threaded

        return threaded.private_tables(getattr(loops, name), merge, target.copy(), *updates)


def add_owned_ranges(case: Case, name: str, target: np.ndarray, *updates: np.ndarray) -> None:
    @case.peer("numba", "owned ranges", threaded=True)
    def _() -> Callable[[], Any]:
        from bench import threaded

        return threaded.owned_ranges(getattr(threaded, name), target.copy(), *updates)


def add_groupies(case: Case, index: np.ndarray, values: np.ndarray, **options: Any) -> None:
    @case.peer("numpy_groupies", "aggregate")
    def _() -> Callable[[], Any]:
        import numpy_groupies

        return lambda: numpy_groupies.aggregate(index, values, **options)


def sums(
    rng: np.random.Generator,
    scale: float,
    bins: int,
    labels: Callable[..., np.ndarray] = uniform,
    planned: bool = False,
) -> Case:
    bins, count = scaled(bins, scale), scaled(UPDATES, scale)
    index, values, target = labels(rng, bins, count), rng.random(count), resident_zeros(bins)
    case = scatter_case(target, ct.Plan(index, bins) if planned else index, values, (index, values))

    case.peer("numpy", "add.at")(lambda: updating(target.copy(), np.add.at, index, values))
    case.peer("numpy", "bincount")(lambda: partial(np.bincount, index, values, bins))
    add_numba_loop(case, "add", target, index, values)
    add_private_tables(case, "add", np.add, target, index, values)
    add_owned_ranges(case, "add_owned", target, index, values)
    add_groupies(case, index, values, size=bins)

    for method in ("index_add_", "scatter_add_"):

        @case.peer("torch", method)
        def _(method: str = method) -> Contender:
            torch, out, i, v = load_torch(target.copy(), index, values)
            return updating(out, getattr(torch.Tensor, method), 0, i, v)

    @case.peer("torch", "bincount")
    def _() -> Callable[[], Any]:
        torch, i, v = load_torch(index, values)
        return lambda: torch.bincount(i, v, bins)

    @case.peer("jax", "at.add")
    def _() -> Contender:
        return jitted_in_place(
            lambda t, i, v: t.at[i].add(v, mode=UNCHECKED), target, index, values
        )

    return case


def maxima(rng: np.random.Generator, scale: float) -> Case:
    bins, count = scaled(10**5, scale), scaled(UPDATES, scale)
    index, values, target = uniform(rng, bins, count), rng.random(count), resident_zeros(bins)
    case = scatter_case(target, index, values, (index, values), op="max")

    case.peer("numpy", "maximum.at")(lambda: updating(target.copy(), np.maximum.at, index, values))
    add_numba_loop(case, "maximum", target, index, values)
    add_private_tables(case, "maximum", np.maximum, target, index, values)
    add_groupies(case, index, values, func="max", size=bins)

    @case.peer("torch", "scatter_reduce_")
    def _() -> Contender:
        torch, out, i, v = load_torch(target.copy(), index, values)
        return updating(out, torch.Tensor.scatter_reduce_, 0, i, v, "amax")

    @case.peer("jax", "at.max")
    def _() -> Contender:
        return jitted_in_place(
            lambda t, i, v: t.at[i].max(v, mode=UNCHECKED), target, index, values
        )

    return case


def row_sums(
    rng: np.random.Generator, scale: float, count: int, width: int, bins: int, dtype: Any
) -> Case:
    bins, count = scaled(bins, scale), scaled(count, scale)
    index, values = uniform(rng, bins, count), rng.random((count, width), dtype)
    target = resident_zeros((bins, width), dtype)
    case = scatter_case(target, index, values, (index, values))

    @case.peer("numpy", "add.at by column")
    def _() -> Contender:
        # Only one-dimensional operands reach the fast loop of ufunc.at.
        def by_column(out: np.ndarray) -> None:
            for column in range(width):
                np.add.at(out[:, column], index, values[:, column])

        return updating(target.copy(), by_column)

    add_numba_loop(case, "add_rows", target, index, values)
    add_private_tables(case, "add_rows", np.add, target, index, values)
    add_owned_ranges(case, "add_owned_rows", target, index, values)
    add_groupies(case, index, values, size=bins, axis=0)

    @case.peer("torch", "index_add_")
    def _() -> Contender:
        torch, out, i, v = load_torch(target.copy(), index, values)
        return updating(out, torch.Tensor.index_add_, 0, i, v)

    @case.peer("torch", "scatter_add_")
    def _() -> Contender:
        torch, out, i, v = load_torch(target.copy(), index, values)
        return updating(out, torch.Tensor.scatter_add_, 0, i[:, None].expand_as(v), v)

    @case.peer("jax", "at.add")
    def _() -> Contender:
        return jitted_in_place(
            lambda t, i, v: t.at[i].add(v, mode=UNCHECKED), target, index, values
        )

    @case.peer("scipy", "csc @ values")
    def _() -> Callable[[], Any]:
        from scipy.sparse import csc_array

        ones, starts = np.ones(count, dtype), np.arange(count + 1)
        return lambda: csc_array((ones, index, starts), (bins, count)) @ values

    return case


def gridding(rng: np.random.Generator, scale: float) -> Case:
    side, count = scaled(2048, scale, axes=2), scaled(UPDATES, scale)
    i, j, values = uniform(rng, side, count), uniform(rng, side, count), rng.random(count)
    target = resident_zeros((side, side))
    case = scatter_case(target, (i, j), values, (i, j, values))

    @case.peer("numpy", "flat add.at")
    def _() -> Contender:
        return updating(target.copy(), lambda out: np.add.at(out.ravel(), i * side + j, values))

    @case.peer("numpy", "bincount")
    def _() -> Callable[[], Any]:
        return lambda: np.bincount(i * side + j, values, side * side).reshape(side, side)

    add_numba_loop(case, "add_pairs", target, i, j, values)
    add_private_tables(case, "add_pairs", np.add, target, i, j, values)
    add_owned_ranges(case, "add_owned_pairs", target, i, j, values)

    @case.peer("numpy_groupies", "aggregate")
    def _() -> Callable[[], Any]:
        from numpy_groupies import aggregate

        return lambda: aggregate(i * side + j, values, size=side * side).reshape(side, side)

    @case.peer("torch", "index_put_")
    def _() -> Contender:
        torch, out, ti, tj, v = load_torch(target.copy(), i, j, values)
        return updating(out, torch.Tensor.index_put_, (ti, tj), v, True)

    @case.peer("torch", "flat scatter_add_")
    def _() -> Contender:
        _, out, ti, tj, v = load_torch(target.copy(), i, j, values)
        return updating(out, lambda t: t.view(-1).scatter_add_(0, tj.add(ti, alpha=side), v))

    @case.peer("jax", "at.add")
    def _() -> Contender:
        return jitted_in_place(
            lambda t, i, j, v: t.at[i, j].add(v, mode=UNCHECKED), target, i, j, values
        )

    @case.peer("scipy", "coo.toarray")
    def _() -> Callable[[], Any]:
        from scipy.sparse import coo_array

        return coo_array((values, (i, j)), target.shape).toarray

    return case


def messages(rng: np.random.Generator, scale: float) -> Case:
    nodes, edges = scaled(10**5, scale), scaled(2 * 10**6, scale)
    dst, src = uniform(rng, nodes, edges), uniform(rng, nodes, edges)
    weights, features = rng.random(edges, np.float32), rng.random((nodes, 64), np.float32)
    target = resident_zeros(features.shape, np.float32)
    inputs = (dst, src, weights, features)
    case = scatter_case(target, ct.Plan(dst, nodes, source=src), features, inputs, weights=weights)

    @case.peer("numpy", "add.at by column")
    def _() -> Contender:
        def by_column(out: np.ndarray) -> None:
            for column, feature in enumerate(features.T.copy()):
                np.add.at(out[:, column], dst, weights * feature[src])

        return updating(target.copy(), by_column)

    add_numba_loop(case, "add_messages", target, *inputs)

    @case.peer("numba", "owned ranges of CSR", threaded=True)
    def _() -> Callable[[], Any]:
        from bench.threaded import add_sorted_messages, owned_ranges

        starts, columns, order = sorted_by(dst, src, nodes)
        edges = starts, columns, weights[order]
        return owned_ranges(add_sorted_messages, target.copy(), *edges, features)

    @case.peer("scipy", "prebuilt CSR")
    def _() -> Callable[[], Any]:
        from scipy.sparse import csr_array

        matrix = csr_array((weights, (dst.astype(np.int32), src.astype(np.int32))), (nodes, nodes))
        return lambda: matrix @ features

    @case.peer("torch", "scatter_add_")
    def _() -> Contender:
        _, out, d, s, w, x = load_torch(target.copy(), *inputs)
        rows = d[:, None].expand(-1, x.shape[1])
        return updating(
            out, lambda t: t.scatter_add_(0, rows, x.index_select(0, s).mul_(w[:, None]))
        )

    @case.peer("torch", "prebuilt CSR")
    def _() -> Contender:
        torch, out, d, s, w, x = load_torch(target.copy(), *inputs)
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            csr = torch.sparse_coo_tensor(torch.stack([d, s]), w, (nodes, nodes)).to_sparse_csr()
            matrix = torch.sparse_csr_tensor(
                csr.crow_indices().int(), csr.col_indices().int(), csr.values(), csr.shape
            )
        return updating(out, torch.Tensor.addmm_, matrix, x)

    @case.peer("jax", "at.add")
    def _() -> Contender:
        def send(t: Any, d: Any, s: Any, w: Any, x: Any) -> Any:
            return t.at[d].add(w[:, None] * x.at[s].get(mode=UNCHECKED), mode=UNCHECKED)

        return jitted_in_place(send, target, *inputs)

    return case


forces = partial(row_sums, count=4 * 10**6, width=3, bins=2 * 10**5, dtype=np.float64)
graph_rows = partial(row_sums, count=10**6, width=64, bins=10**5, dtype=np.float32)
planned = partial(sums, planned=True)

ROWS = [
    Row("S1", "sum 10^7 values into 10^3 bins", 1.2, partial(sums, bins=10**3)),
    Row("S2", "sum 10^7 values into 10^5 bins", 1.5, partial(sums, bins=10**5)),
    Row("S3", "sum 10^7 values into 10^6 bins", 1.6, partial(sums, bins=10**6)),
    Row("S4", "sum 10^7 values into 10^7 bins", 1.6, partial(sums, bins=10**7)),
    Row("S5", "Zipf(1.2) labels, 10^6 bins", 1.8, partial(sums, bins=10**6, labels=zipf)),
    Row("S6", "sorted labels, 10^5 bins", 1.6, partial(sums, bins=10**5, labels=ascending)),
    Row("S7", "max, 10^5 bins", 1.3, maxima),
    Row("S8", "4 x 10^6 rows of 3 into 2 x 10^5", 1.8, forces),
    Row("S9", "10^6 float32 rows of 64 into 10^5", 1.3, graph_rows),
    Row("S10", "10^7 (i, j) pairs into 2048 x 2048", 1.6, gridding),
    Row("P1", "S3 through a Plan", 1.8, partial(planned, bins=10**6)),
    Row("P2", "S4 through a Plan", 3.0, partial(planned, bins=10**7)),
    Row("P3", "S6 through a Plan", 7.0, partial(planned, bins=10**5, labels=ascending)),
    Row("P4", "planned `out[dst] += w * x[src]`, 2 x 10^6 edges", 1.8, messages),
]
