"""Rows C and X4: assembling the matrix of a mesh, and multiplying by it."""

import operator
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, resident_zeros, scaled
from bench.peers import filling, jitted, load_torch, updating

TOLERANCE = 1e-12


def mesh_triplets(rng: np.random.Generator, scale: float) -> tuple[Any, ...]:
    """(rows, cols, values, shape): the 16 entries of each square element, element by element."""
    side = scaled(791, scale, axes=2)
    corner = np.arange(side)[:, None] * (side + 1) + np.arange(side)
    nodes = corner.reshape(-1, 1) + np.array([0, 1, side + 2, side + 1])
    rows, cols = np.repeat(nodes, 4, axis=1).ravel(), np.tile(nodes, 4).ravel()
    return rows, cols, rng.random(len(rows)), ((side + 1) ** 2,) * 2


def torch_csr(make: Callable[[], Any]) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse", UserWarning)  # "... is in beta state"
        return make()


def add_converters(case: Case, keep: Callable[..., Any], *triplets: Any) -> None:
    """The peers that start from the triplets. `keep` picks from (indptr, indices, values)."""
    rows, cols, values, shape = triplets

    @case.peer("scipy", "tocsr")
    def _() -> Contender:
        from scipy.sparse import coo_array

        return Contender(
            lambda: coo_array((values, (rows, cols)), shape).tocsr(),
            lambda matrix: keep(matrix.indptr, matrix.indices, matrix.data),
        )

    @case.peer("torch", "to_sparse_csr")
    def _() -> Contender:
        torch, indices, weights = load_torch(np.stack([rows, cols]), values)
        entries = partial(torch.sparse_coo_tensor, indices, weights, shape, check_invariants=False)
        return Contender(
            lambda: torch_csr(lambda: entries().to_sparse_csr()),
            lambda matrix: keep(matrix.crow_indices(), matrix.col_indices(), matrix.values()),
        )

    @case.peer("numba", "sorting loop")
    def _() -> Callable[[], Any]:
        from bench.loops import triplets_to_csr

        def run() -> Any:
            indptr = np.empty(shape[0] + 1, np.int64)
            indices, sums = np.empty_like(cols), np.empty_like(values)
            count = triplets_to_csr(indptr, indices, sums, rows, cols, values)
            return keep(indptr, indices[:count], sums[:count])

        return run


def convert(rng: np.random.Generator, scale: float, shuffled: bool = False) -> Case:
    rows, cols, values, shape = mesh_triplets(rng, scale)
    if shuffled:
        order = rng.permutation(len(rows))
        rows, cols = rows[order], cols[order]
    triplets = rows, cols, values, shape
    indices = np.stack([rows, cols], axis=1)
    ours = Contender(
        lambda: ct.COOTensor(indices, values, shape).to_csr(), lambda matrix: matrix.to_tuple()[:3]
    )
    writes = sum(part.nbytes for part in ours.read(ours.run()))
    case = Case(ours, (indices, values), writes, tolerance=TOLERANCE)
    add_converters(case, lambda *parts: parts, *triplets)
    return case


def reassemble(rng: np.random.Generator, scale: float) -> Case:
    rows, cols, values, shape = triplets = mesh_triplets(rng, scale)
    pattern = ct.SparsePattern(rows, cols, shape)
    out = pattern.assemble(np.zeros_like(values))
    ours = Contender(lambda: pattern.assemble(values, out=out), lambda matrix: matrix.values)
    case = Case(ours, (values,), out.values.nbytes, in_place=True, tolerance=TOLERANCE)

    @cache
    def slots() -> np.ndarray:
        """Where each triplet goes: the peers may analyse beforehand too."""
        return np.unique(rows * shape[1] + cols, return_inverse=True)[1]

    case.peer("numpy", "bincount on slots")(lambda: partial(np.bincount, slots(), values, out.nnz))

    @case.peer("numba", "loop on slots")
    def _() -> Contender:
        from bench.loops import sum_into_slots

        return updating(resident_zeros(out.nnz), sum_into_slots, slots().astype(np.uint32), values)

    @case.peer("torch", "index_add_ on slots")
    def _() -> Callable[[], Any]:
        _, sums, index, source = load_torch(resident_zeros(out.nnz), slots(), values)
        return lambda: sums.zero_().index_add_(0, index, source)

    add_converters(case, lambda *parts: parts[2], *triplets)
    return case


def product(rng: np.random.Generator, scale: float, columns: tuple[int, ...] = ()) -> Case:
    rows, cols, triplet_values, shape = mesh_triplets(rng, scale)
    matrix = ct.SparsePattern(rows, cols, shape).assemble(triplet_values).copy()
    indptr, indices, values = parts = tuple(part.numpy() for part in matrix.to_tuple()[:3])
    dense = rng.random((shape[1], *columns))
    operand = ct.from_numpy(dense)
    ours = Contender(lambda: matrix @ operand)
    case = Case(ours, (*parts, dense), dense.nbytes, tolerance=TOLERANCE)

    @case.peer("scipy", "@")
    def _() -> Callable[[], Any]:
        from scipy.sparse import csr_array

        return partial(operator.matmul, csr_array((values, indices, indptr), shape), dense)

    @case.peer("torch", "@")
    def _() -> Callable[[], Any]:
        torch, right, *held = load_torch(dense, *parts)
        left = torch_csr(lambda: torch.sparse_csr_tensor(*held, shape, check_invariants=False))
        return partial(operator.matmul, left, right)

    @case.peer("numba", "loop")
    def _() -> Contender:
        from bench.loops import times_matrix, times_vector

        # Numba checks signed indices for negatives.
        unsigned = indptr.view(np.uint64), indices.view(np.uint64)
        loop = times_matrix if columns else times_vector
        return filling(dense.shape, dense.dtype, loop, *unsigned, values, dense)

    @case.peer("jax", "BCSR")
    def _() -> Contender:
        from jax.experimental.sparse import BCSR

        return jitted(lambda x, *held: BCSR(held, shape=shape) @ x, dense, *parts[::-1])

    return case


def beside_scipy(rng: np.random.Generator, scale: float, operation: Callable[..., Any]) -> Case:
    """One expression on the mesh's matrix `a`, a diagonal one `d`, a sparse `row` and a vector."""
    rows, cols, values, shape = mesh_triplets(rng, scale)
    a = ct.COOTensor(np.stack([rows, cols], axis=1).astype(np.int32), values, shape).to_csr()
    x, places = rng.random(shape[0]), np.arange(shape[0] + 1, dtype=np.int32)
    matrices = a, ct.CSRTensor(places, places[:-1], x, shape), a[[shape[0] // 2]]
    return against_scipy(operation, matrices, x)


def against_scipy(operation: Callable[..., Any], matrices: tuple[Any, ...], *dense: Any) -> Case:
    def read(result: Any) -> Any:
        if not hasattr(result, "indptr"):
            return result
        matrix = result.coalesce() if isinstance(result, ct.CSRTensor) else result.sorted_indices()
        return matrix.indptr, matrix.indices, matrix.data

    ours = Contender(partial(operation, *matrices, *dense), read)
    result = read(ours.run())
    writes = sum(part.nbytes for part in (result if isinstance(result, tuple) else [result]))
    case = Case(ours, writes=writes, tolerance=TOLERANCE)

    @case.peer("scipy", "the same expression")
    def _() -> Contender:
        copies = (matrix.to_scipy().copy() for matrix in matrices)
        return Contender(partial(operation, *copies, *dense), read)

    return case


def transposed_product(rng: np.random.Generator, scale: float) -> Case:
    # The mesh's matrix has 5.6 x 10^6 entries at full size.
    return beside_scipy(rng, scale * 4 / 5.6, lambda a, d, row, x: a.T @ abs(x))


def squared_graph(rng: np.random.Generator, scale: float, skew: int) -> Case:
    """With a `skew` of 2, the degrees follow a power law. SciPy's rows come out unsorted."""
    nodes = scaled(50_000, scale)
    ends = rng.permutation(nodes)[(nodes * rng.random((8 * nodes, 2)) ** skew).astype(np.int64)]
    a = ct.COOTensor(ends.astype(np.int32), rng.random(len(ends)), (nodes, nodes)).to_csr()
    return against_scipy(operator.matmul, (a, a))


ROWS = [
    Row("C1", "COO to CSR, 10^7 triplets of a bilinear mesh", 1.5, convert),
    Row("C2", "the same through a `SparsePattern`", 1.7, reassemble),
    Row("C3", "that matrix times a vector", 1.0, product),
    Row("C4", "that matrix times 16 columns", 1.0, partial(product, columns=(16,))),
    Row("C5", "COO to CSR, those triplets shuffled", 1.0, partial(convert, shuffled=True)),
    *(
        Row(name, f"{work}, against SciPy", 1.0, partial(beside_scipy, operation=operation))
        for name, work, operation in [
            ("C6", "that matrix's transpose times a vector", lambda a, d, row, x: a.T @ x),
            ("C7", "that matrix plus a diagonal one", lambda a, d, row, x: a + d),
            ("C8", "one sparse row times that matrix", lambda a, d, row, x: row @ a),
            ("C9", "that matrix times itself", lambda a, d, row, x: a @ a),
        ]
    ),
    Row("C10", "a random graph squared, against SciPy", 1.0, partial(squared_graph, skew=1)),
    Row("C11", "a power-law graph squared, against SciPy", 1.0, partial(squared_graph, skew=2)),
    Row("X4", "`a.T @ abs(x)`, 4 x 10^6 entries, against SciPy", 0.9, transposed_product),
]
