"""Rows N: graph networks. Contenders that need sorted edges have sorted them beforehand."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.peers import UNCHECKED, filling, jitted, load_jax, load_torch

FEATURES, CLASSES = 64, 16
HEADS, WIDTH = 8, 8  # of the attention layer; as constants, they let Numba unroll its loops
LEARNING_RATE = 0.1


def power_law_edges(rng: np.random.Generator, scale: float) -> tuple[np.ndarray, np.ndarray, int]:
    """Destinations, sources and the number of nodes, for 2 x 10^6 edges in no order.

    As with citations, sources are uniform and in-degrees follow a power law, of exponent 2.5. The
    busiest of the 10^5 nodes receives 2% of the edges.
    """
    nodes, edges = scaled(10**5, scale), scaled(2 * 10**6, scale)
    ranks = (nodes * rng.random(edges) ** 3).astype(np.int64)
    return rng.permutation(nodes)[ranks], rng.integers(0, nodes, edges), nodes


def sorted_by(ends: np.ndarray, others: np.ndarray, nodes: int) -> tuple[np.ndarray, ...]:
    """CSR's row starts and columns, and the order of the edges there."""
    order = np.lexsort((others, ends))
    starts = np.searchsorted(ends[order], np.arange(nodes + 1))
    return starts.astype(np.int32), others[order].astype(np.int32), order.astype(np.int32)


def torch_csr(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Any:
    torch, *parts = load_torch(starts, columns, values)
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        return torch.sparse_csr_tensor(*parts, (len(starts) - 1,) * 2, check_invariants=False)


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
        from bench.job_loops import largest_rows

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


def attention(rng: np.random.Generator, scale: float) -> Case:
    dst, src, nodes = power_law_edges(rng, scale)
    scores = rng.standard_normal((len(dst), HEADS), np.float32)
    features = rng.random((nodes, HEADS, WIDTH), np.float32)
    plan = ct.Plan(dst, nodes, source=src)

    def layer() -> Any:
        weights = ct.group_softmax(plan, scores)[..., None]
        return ct.scatter_into(ct.zeros_like(features), plan, features, weights=weights)

    case = Case(Contender(layer), (dst, src, scores, features), features.nbytes, tolerance=1e-4)

    @case.peer("scipy", "reduceat and CSR")
    def _() -> Callable[[], Any]:
        from scipy.sparse import csr_array

        starts, columns, order = sorted_by(dst, src, nodes)
        counts = np.diff(starts)
        firsts, counts = starts[:-1][counts > 0], counts[counts > 0]

        def run() -> np.ndarray:
            weights, out = scores[order].T.copy(), np.empty_like(features)
            for head, row in enumerate(weights):
                row = np.exp(row - np.maximum.reduceat(row, firsts).repeat(counts))
                row /= np.add.reduceat(row, firsts).repeat(counts)
                out[:, head] = csr_array((row, columns, starts), (nodes, nodes)) @ features[:, head]
            return out

        return run

    @case.peer("numba", "fused parallel loop")
    def _() -> Contender:
        from bench.job_loops import attend

        starts, columns, order = sorted_by(dst, src, nodes)
        return filling(features.shape, np.float32, attend, starts, order, columns, scores, features)

    @case.peer("torch", "scatter_reduce_, index_add_")
    def _() -> Callable[[], Any]:
        torch, d, s, e, x = load_torch(dst, src, scores, features)
        spread = d[:, None].expand_as(e)

        def run() -> Any:
            peaks = e.new_full((nodes, HEADS), -np.inf).scatter_reduce_(0, spread, e, "amax")
            weights = peaks.index_select(0, d).neg_().add_(e).exp_()
            totals = torch.full_like(peaks, 1e-30).scatter_add_(0, spread, weights)
            messages = x.index_select(0, s).mul_(weights[..., None])
            return torch.zeros_like(x).index_add_(0, d, messages).div_(totals[..., None])

        return run

    @case.peer("jax", "segment ops")
    def _() -> Contender:
        jax = load_jax()

        def run(d: Any, s: Any, e: Any, x: Any) -> Any:
            by = {"segment_ids": d, "num_segments": nodes, "mode": UNCHECKED}
            weights = jax.numpy.exp(e - jax.ops.segment_max(e, **by).at[d].get(mode=UNCHECKED))
            sums = jax.ops.segment_sum(weights[..., None] * x.at[s].get(mode=UNCHECKED), **by)
            return sums / (jax.ops.segment_sum(weights, **by)[..., None] + 1e-30)

        return jitted(run, dst, src, scores, features)

    return case


def edge_dots(rng: np.random.Generator, scale: float) -> Case:
    dst, src, nodes = power_law_edges(rng, scale)
    queries, keys = rng.random((2, nodes, FEATURES), np.float32)
    arrays = (queries, dst, keys, src)
    case = Case(Contender(partial(ct.take_dot, *arrays)), arrays, 4 * len(dst), tolerance=1e-5)

    @case.peer("numpy", "vecdot in chunks")
    def _() -> Contender:
        def chunked(out: np.ndarray) -> None:
            for start in range(0, len(out), 1024):
                part = slice(start, start + 1024)
                np.vecdot(queries.take(dst[part], 0), keys.take(src[part], 0), out=out[part])

        return filling(len(dst), np.float32, chunked)

    @case.peer("numba", "parallel loop")
    def _() -> Contender:
        from bench.job_loops import dots

        return filling(len(dst), np.float32, dots, *arrays)

    @case.peer("torch", "sampled_addmm, prebuilt CSR")
    def _() -> Contender:
        torch, q, k = load_torch(queries, keys)
        starts, columns, order = sorted_by(dst, src, nodes)
        pattern = torch_csr(starts, columns, np.zeros(len(dst), np.float32))
        # Its results stay in sorted order, which only the check undoes.
        return Contender(
            lambda: torch.sparse.sampled_addmm(pattern, q, k.T, beta=0),
            lambda result: result.values().numpy()[np.argsort(order)],
        )

    @case.peer("jax", "gather and sum")
    def _() -> Contender:
        def run(q: Any, d: Any, k: Any, s: Any) -> Any:
            return (q.at[d].get(mode=UNCHECKED) * k.at[s].get(mode=UNCHECKED)).sum(-1)

        return jitted(run, *arrays)

    return case


def training(rng: np.random.Generator, scale: float) -> Case:
    dst, src, nodes = power_law_edges(rng, scale)
    degrees = [np.bincount(ends, minlength=nodes)[ends] for ends in (dst, src)]
    weights = ((degrees[0] * degrees[1]) ** -0.5).astype(np.float32)
    features, classes = rng.standard_normal((nodes, FEATURES), np.float32), dst[:nodes] % CLASSES
    layers = [rng.standard_normal((FEATURES, n), np.float32) / 8 for n in (FEATURES, CLASSES)]
    torch, x, y, d, s, w = load_torch(features, classes, dst, src, weights)

    def trainer(spread: Callable[[Any], Any]) -> Contender:
        first, second = (torch.tensor(layer, requires_grad=True) for layer in layers)

        def step() -> tuple[Any, ...]:
            logits = spread(spread(x @ first).relu() @ second)
            loss = torch.nn.functional.cross_entropy(logits, y)
            gradients = torch.autograd.grad(loss, (first, second))
            with torch.no_grad():
                for layer, gradient in zip((first, second), gradients, strict=True):
                    layer -= LEARNING_RATE * gradient
            return loss.detach(), *gradients

        return Contender(step)

    from ctensor.torch import propagate

    plan = ct.Plan(dst, nodes, source=src)
    case = Case(trainer(lambda h: propagate(plan, h, w)), tolerance=1e-3)

    def matrix(rows: np.ndarray, columns: np.ndarray) -> Any:
        starts, columns, order = sorted_by(rows, columns, nodes)
        return torch_csr(starts, columns, weights[order])

    @case.peer("torch", "sparse.mm, prebuilt CSR")
    def _() -> Contender:
        return trainer(partial(torch.sparse.mm, matrix(dst, src)))

    @case.peer("torch", "CSR both ways")
    def _() -> Contender:
        onward, back = matrix(dst, src), matrix(src, dst)

        class Spread(torch.autograd.Function):
            forward = staticmethod(lambda _, h: onward @ h)
            backward = staticmethod(lambda _, gradient: back @ gradient)

        return trainer(Spread.apply)

    @case.peer("torch", "index_add_")
    def _() -> Contender:
        return trainer(
            lambda h: torch.zeros_like(h).index_add_(0, d, h.index_select(0, s) * w[:, None])
        )

    @case.peer("jax", "segment_sum")
    def _() -> Contender:
        jax = load_jax()

        def loss(layers: Any, x: Any, y: Any, d: Any, s: Any, w: Any) -> Any:
            def spread(h: Any) -> Any:
                messages = h.at[s].get(mode=UNCHECKED) * w[:, None]
                return jax.ops.segment_sum(messages, d, nodes, mode=UNCHECKED)

            logits = spread(jax.nn.relu(spread(x @ layers[0])) @ layers[1])
            return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

        step = jitted(jax.value_and_grad(loss), layers, features, classes, dst, src, weights)
        return Contender(step.run, lambda result: (result[0], *result[1]))

    return case


def with_gradients(function: Callable[..., Any], pull: Any, *inputs: Any) -> Callable[[], Any]:
    """A forward and a backward pass."""
    (torch,) = load_torch()

    def step() -> tuple[Any, ...]:
        result = function(*inputs)
        return result.detach(), *torch.autograd.grad(result, inputs, pull)

    return step


def small_scatter(rows: int, rng: np.random.Generator, scale: float) -> Case:
    """Ten rows for each bin. One run is many calls."""
    from ctensor.torch import scatter

    rows, calls = scaled(rows, scale), 10**5 // rows
    bins = rows // 10 + 1
    values, pulls = (rng.standard_normal((n, FEATURES), np.float32) for n in (rows, bins))
    torch, x, pull, index = load_torch(values, pulls, rng.integers(0, bins, rows))

    def repeated(function: Callable[..., Any]) -> Contender:
        step = with_gradients(function, pull, x.requires_grad_())

        def run() -> Any:
            for _ in range(calls - 1):
                step()
            return step()

        return Contender(run)

    case = Case(
        repeated(lambda x: scatter(x, index, 0, dim_size=bins)), calls=calls, tolerance=1e-5
    )

    @case.peer("torch", "index_add_")
    def _() -> Contender:
        return repeated(lambda x: torch.zeros(bins, FEATURES).index_add_(0, index, x))

    @case.peer("torch", "scatter_add_")
    def _() -> Contender:
        return repeated(
            lambda x: torch.zeros(bins, FEATURES).scatter_add_(0, index[:, None].expand_as(x), x)
        )

    return case


def channel_weights(rng: np.random.Generator, scale: float) -> Case:
    """The convolution of SchNet and its kin, with 20 edges for each node."""
    from ctensor.torch import propagate

    edges = scaled(10**5, scale)
    nodes = edges // 20 + 1
    dst, src = rng.integers(0, nodes, (2, edges))
    arrays = [rng.standard_normal((n, FEATURES), np.float32) for n in (nodes, nodes, edges)]
    torch, d, s, pull, x, w = load_torch(dst, src, *arrays)
    inputs, plan = (x.requires_grad_(), w.requires_grad_()), ct.Plan(dst, nodes, source=src)
    case = Case(Contender(with_gradients(partial(propagate, plan), pull, *inputs)), tolerance=1e-5)

    def plain(x: Any, w: Any) -> Any:
        return torch.zeros_like(x).index_add_(0, d, x.index_select(0, s) * w)

    @case.peer("torch", "index_add_")
    def _() -> Callable[[], Any]:
        return with_gradients(plain, pull, *inputs)

    @case.peer("torch", "torch.compile")
    def _() -> Callable[[], Any]:
        if scale < 0.5:  # compiling takes far longer than such a run
            return with_gradients(torch.compile(plain, backend="eager"), pull, *inputs)
        return with_gradients(torch.compile(plain), pull, *inputs)

    return case


ROWS = [
    Row("N1", "planned max over 2 x 10^6 power-law edges, 64 float32", 1.4, neighbour_maxima),
    Row("N2", "attention on 2 x 10^6 power-law edges: softmax and sum, 8 x 8", 2.5, attention),
    Row("N3", "a dot product of 64 float32 for each of those edges", 1.2, edge_dots),
    Row("N4", "a training step of a two-layer GCN on them", 2.0, training, needs="torch"),
    Row(
        "N5a",
        "`ctensor.torch.scatter` of 10^3 rows of 64, with its gradient",
        0.7,
        partial(small_scatter, 10**3),
        needs="torch",
    ),
    Row(
        "N6",
        "`propagate` with 64 weights on each of 10^5 edges, with gradients",
        1.0,
        channel_weights,
        needs="torch",
    ),
    Row("N5b", "N5a with 10^4 rows", 1.1, partial(small_scatter, 10**4), needs="torch"),
]
