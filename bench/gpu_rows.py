"""The benchmark's rows on a GPU. PyTorch makes the arrays, and the rest share them by DLPack."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cupy
import cupyx.scipy.ndimage
import cupyx.scipy.sparse
import numpy as np
import torch

import ctensor as ct
from bench.case import scaled

UPDATES = 10**7
Call = Callable[..., Any]


@dataclass
class GpuCase:
    """Each call takes the target in its own library's type, if the row has one."""

    target: Any  # None for a gather
    ours: dict[str, Call]
    torch: dict[str, Call]
    cupy: dict[str, Call] = field(default_factory=dict)
    tolerance: float = 0  # relative, for a row without a target


def views(*arrays: Any) -> tuple[list[Any], list[Any]]:
    """PyTorch's tensors as ctensor's and as CuPy's."""
    return [ct.from_dlpack(x) for x in arrays], [cupy.from_dlpack(x) for x in arrays]


def random(*shape: int, dtype: Any = torch.float64) -> Any:
    return torch.rand(shape, dtype=dtype, device="cuda")


def uniform(bins: int, *shape: int) -> Any:
    return torch.randint(bins, shape, device="cuda")


def ascending(bins: int, count: int) -> Any:
    return uniform(bins, count).sort().values


def zipf(bins: int, count: int) -> Any:
    ranks = cupy.random.RandomState(0).zipf(1.2, count, dtype=np.int64)
    return torch.randperm(bins, device="cuda")[(torch.from_dlpack(ranks) - 1) % bins]


def scatters(
    index: Any, values: Any, plan_size: int | None = None, **options: Any
) -> dict[str, Call]:
    if plan_size is not None:
        index = ct.Plan(index, plan_size, source=options.pop("source", None))
    call = partial(ct.scatter_into, index=index, values=values, **options)
    if plan_size is not None:
        return {"plan": call}
    return {each: partial(call, summation=each) for each in ("fastest", "reproducible")}


def sums(
    scale: float,
    bins: int,
    labels: Call = uniform,
    planned: bool = False,
    count: int = UPDATES,
    row: tuple[int, ...] = (),
    dtype: Any = torch.float64,
) -> GpuCase:
    bins, count = scaled(bins, scale), scaled(count, scale)
    index, values = labels(bins, count), random(count, *row, dtype=dtype)
    ours, (i, v) = views(index, values)
    spread = index[:, None].expand_as(values) if row else index
    case = GpuCase(
        random(bins, *row, dtype=dtype),
        scatters(*ours, plan_size=bins if planned else None),
        {
            "index_add_": lambda t: t.index_add_(0, index, values),
            "scatter_add_": lambda t: t.scatter_add_(0, spread, values),
        },
        {"add.at": lambda t: cupy.add.at(t, i, v)},
    )
    if not row:
        case.cupy["bincount"] = lambda t: cupy.add(t, cupy.bincount(i, v, bins), out=t)
    return case


def maxima(scale: float) -> GpuCase:
    bins, count = scaled(10**5, scale), scaled(UPDATES, scale)
    index, values = uniform(bins, count), random(count)
    ours, (i, v) = views(index, values)
    return GpuCase(
        random(bins),
        scatters(*ours, op="max"),
        {"scatter_reduce_": lambda t: t.scatter_reduce_(0, index, values, "amax")},
        {"maximum.at": lambda t: cupy.maximum.at(t, i, v)},
    )


def gridding(scale: float) -> GpuCase:
    side, count = scaled(2048, scale, axes=2), scaled(UPDATES, scale)
    rows, columns, values = uniform(side, count), uniform(side, count), random(count)
    ours, (i, j, v) = views(rows, columns, values)
    return GpuCase(
        random(side, side),
        scatters(tuple(ours[:2]), ours[2]),
        {
            "index_put_": lambda t: t.index_put_((rows, columns), values, True),
            "flat scatter_add_": lambda t: t.view(-1).scatter_add_(
                0, columns.add(rows, alpha=side), values
            ),
        },
        {"add.at": lambda t: cupy.add.at(t, (i, j), v)},
    )


def messages(scale: float) -> GpuCase:
    nodes, edges = scaled(10**5, scale), scaled(2 * 10**6, scale)
    dst, src = uniform(nodes, edges), uniform(nodes, edges)
    weights, features = random(edges, dtype=torch.float32), random(nodes, 64, dtype=torch.float32)
    (d, s, w, x), theirs = views(dst, src, weights, features)
    matrix = cupyx.scipy.sparse.coo_matrix((theirs[2], tuple(theirs[:2])), (nodes, nodes)).tocsr()
    csr = torch.sparse_csr_tensor(
        *map(torch.from_dlpack, (matrix.indptr, matrix.indices, matrix.data)), matrix.shape
    )
    return GpuCase(
        random(nodes, 64, dtype=torch.float32),
        scatters(d, x, plan_size=nodes, source=s, weights=w),
        {
            "index_add_": lambda t: t.index_add_(
                0, dst, features.index_select(0, src).mul_(weights[:, None])
            ),
            "prebuilt CSR": lambda t: t.addmm_(csr, features),
        },
        {"prebuilt CSR": lambda t: cupy.add(t, matrix @ theirs[3], out=t)},
    )


def take(
    scale: float, count: int, size: int, row: tuple[int, ...] = (), dtype: Any = torch.float64
) -> GpuCase:
    count, size = scaled(count, scale), scaled(size, scale)
    table, index = random(size, *row, dtype=dtype), uniform(size, count)
    ours, (x, i) = views(table, index)
    return GpuCase(
        None,
        {"gather": partial(ct.take, *ours, axis=0)},
        {"index_select": lambda: table.index_select(0, index), "indexing": lambda: table[index]},
        {"take": lambda: x.take(i, axis=0)},
    )


def down_columns(scale: float) -> GpuCase:
    shape = (scaled(4096, scale, axes=2), scaled(2048, scale, axes=2))
    table, index = random(*shape, dtype=torch.float32), uniform(shape[0], *shape)
    ours, theirs = views(table, index)
    return GpuCase(
        None,
        {"gather": lambda: ours[0].gather(0, ours[1])},
        {"gather": lambda: table.gather(0, index)},
        {"take_along_axis": lambda: cupy.take_along_axis(*theirs, 0)},
    )


def power_law_edges(scale: float) -> tuple[Any, Any, int]:
    """As bench/graphs.py makes them."""
    nodes, edges = scaled(10**5, scale), scaled(2 * 10**6, scale)
    ranks = (nodes * random(edges) ** 3).long()
    return torch.randperm(nodes, device="cuda")[ranks], uniform(nodes, edges), nodes


def attention(scale: float) -> GpuCase:
    dst, src, nodes = power_law_edges(scale)
    scores = random(len(dst), 8, dtype=torch.float32)
    features = random(nodes, 8, 8, dtype=torch.float32)
    d, s, e, x = map(ct.from_dlpack, (dst, src, scores, features))
    plan, spread = ct.Plan(d, nodes, source=s), dst[:, None].expand_as(scores)

    def ours() -> Any:
        weights = ct.group_softmax(plan, e)[..., None]
        return ct.scatter_into(ct.zeros_like(x), plan, x, weights=weights)

    def theirs() -> Any:
        peaks = scores.new_full((nodes, 8), -np.inf).scatter_reduce_(0, spread, scores, "amax")
        weights = peaks.index_select(0, dst).neg_().add_(scores).exp_()
        totals = torch.full_like(peaks, 1e-30).index_add_(0, dst, weights)
        sent = features.index_select(0, src).mul_(weights[..., None])
        return torch.zeros_like(features).index_add_(0, dst, sent).div_(totals[..., None])

    # PyTorch adds a hub's messages one by one, in float32.
    return GpuCase(None, {"edges": ours}, {"scatter_reduce_, index_add_": theirs}, tolerance=5e-3)


def edge_dots(scale: float) -> GpuCase:
    """The edges are sorted and distinct, so that a CSR pattern gives its results in their order."""
    dst, src, nodes = power_law_edges(scale)
    pairs = torch.unique(dst * nodes + src)
    dst, src = pairs // nodes, pairs % nodes
    queries, keys = (random(nodes, 64, dtype=torch.float32) for _ in range(2))
    starts = torch.searchsorted(dst, torch.arange(nodes + 1, device="cuda"))
    pattern = torch.sparse_csr_tensor(starts, src, keys.new_zeros(len(src)), (nodes, nodes))
    return GpuCase(
        None,
        {"edges": partial(ct.take_dot, *map(ct.from_dlpack, (queries, dst, keys, src)))},
        {
            "gather and sum": lambda: queries[dst].mul_(keys[src]).sum(-1),
            "sampled_addmm": lambda: torch.sparse.sampled_addmm(pattern, queries, keys.T).values(),
        },
        tolerance=1e-4,
    )


def histogram(scale: float, side: int, axes: int) -> GpuCase:
    side, low, high = scaled(side, scale, axes), -4.0, 4.0
    points = torch.randn((scaled(UPDATES, scale), axes), dtype=torch.float64, device="cuda")
    (ours,), (theirs,) = views(points)
    box = [(low, high)] * axes

    def by_labels() -> Any:
        cells = ((points - low) * (side / (high - low))).floor_().clamp_(-1, side).add_(1).long()
        flat = sum(cells[:, axis] * (side + 2) ** (axes - 1 - axis) for axis in range(axes))
        padded = torch.bincount(flat, minlength=(side + 2) ** axes).view((side + 2,) * axes)
        return padded[(slice(1, -1),) * axes].double()

    return GpuCase(
        None,
        {"counts": lambda: ct.histogramdd(ours, side, box)[0]},
        {"histc": lambda: points.histc(side, low, high)} if axes == 1 else {"bincount": by_labels},
        {"histogramdd": lambda: cupy.histogramdd(theirs, side, box)[0].copy()},
    )


def uneven_histogram(scale: float) -> GpuCase:
    """The outer edges are infinite, so that the peer has no outside points to drop."""
    count = scaled(UPDATES, scale)
    x, weights = torch.randn(count, dtype=torch.float64, device="cuda"), random(count)
    inner = (8 * random(scaled(198, scale)) - 4).sort().values
    index = ct.Bins(ct.from_dlpack(x), [-np.inf, *inner.tolist(), np.inf])

    def searching(target: Any) -> Any:
        return target.index_add_(0, torch.bucketize(x, inner, right=True), weights)

    return GpuCase(
        x.new_zeros(len(inner) + 1),
        scatters(index, ct.from_dlpack(weights)),
        {"bucketize, index_add_": searching},
    )


def points(count: int, side: int, in_order: bool) -> Any:
    if not in_order:
        return random(count, 3, dtype=torch.float32) * side
    along = round(count ** (1 / 3))
    sites = torch.cartesian_prod(*[torch.arange(along, device="cuda")] * 3)
    return (sites + random(*sites.shape, dtype=torch.float32)) * (side / along)


def corners(positions: Any, side: int, order: int) -> Iterator[tuple[Any, Any]]:
    """Each point's flat node and weight, for one corner of the stencil after another."""
    axes = []
    for x, stride in zip(positions.T, (side * side, side, 1), strict=True):
        first = (x - (order - 1) / 2).floor()
        after = x - first - (order - 1) / 2
        weights = [1 - after, after]
        if order == 2:
            weights = [(1 - after) ** 2 / 2, 0.5 + (1 - after) * after, after**2 / 2]
        axes.append([((first.long() + k) % side * stride, w) for k, w in enumerate(weights)])
    for (i, u), (j, v) in itertools.product(*axes[:2]):
        line, weight = i + j, u * v
        yield from ((line + k, weight * w) for k, w in axes[2])


def deposit(scale: float, count: int, side: int, order: int, in_order: bool = False) -> GpuCase:
    side = scaled(side, scale, axes=3)
    positions = points(scaled(count, scale), side, in_order)
    masses = random(len(positions), dtype=torch.float32)
    p, m = ct.from_dlpack(positions), ct.from_dlpack(masses)
    call = partial(ct.deposit, positions=p, values=m, order=order, mode="wrap")

    def by_corner(grid: Any) -> None:
        for nodes, weights in corners(positions, side, order):
            grid.view(-1).index_add_(0, nodes, weights * masses)

    return GpuCase(
        1 + random(side, side, side, dtype=torch.float32),
        {each: partial(call, summation=each) for each in ("fastest", "reproducible")},
        {"index_add_ for each corner": by_corner},
    )


def interpolate(scale: float, order: int) -> GpuCase:
    side = scaled(256, scale, axes=3)
    positions = points(scaled(10**7, scale), side, False)
    field = 1 + random(side, side, side, 3, dtype=torch.float32)
    ours = partial(ct.interpolate, *map(ct.from_dlpack, (field, positions)), order=order)
    coordinates = cupy.from_dlpack(positions.T.contiguous())
    planes = cupy.from_dlpack(field.permute(3, 0, 1, 2).contiguous())
    options = {"order": order, "mode": "grid-wrap", "prefilter": False}

    def by_corner() -> Any:
        found = torch.zeros_like(positions)
        for nodes, weights in corners(positions, side, order):
            found.addcmul_(field.view(-1, 3).index_select(0, nodes), weights[:, None])
        return found

    def by_channel() -> Any:
        read = partial(cupyx.scipy.ndimage.map_coordinates, coordinates=coordinates, **options)
        return cupy.stack([read(plane) for plane in planes], axis=1)

    return GpuCase(
        None,
        {"gather": partial(ours, mode="wrap")},
        {"index_select for each corner": by_corner},
        {"map_coordinates": by_channel},
        tolerance=1e-3,
    )


ROWS: dict[str, Callable[[float], GpuCase]] = {
    "S1": partial(sums, bins=10**3),
    "S2": partial(sums, bins=10**5),
    "S3": partial(sums, bins=10**6),
    "S4": partial(sums, bins=10**7),
    "S5": partial(sums, bins=10**6, labels=zipf),
    "S6": partial(sums, bins=10**5, labels=ascending),
    "S7": maxima,
    "S8": partial(sums, bins=2 * 10**5, count=4 * 10**6, row=(3,)),
    "S9": partial(sums, bins=10**5, count=10**6, row=(64,), dtype=torch.float32),
    "S10": gridding,
    "G1": partial(take, count=10**7, size=10**5),
    "G2": partial(take, count=10**7, size=10**7),
    "G3": partial(take, count=10**6, size=10**5, row=(64,), dtype=torch.float32),
    "G4": down_columns,
    "P1": partial(sums, bins=10**6, planned=True),
    "P2": partial(sums, bins=10**7, planned=True),
    "P3": partial(sums, bins=10**5, labels=ascending, planned=True),
    "P4": messages,
    "H1": partial(histogram, side=1000, axes=1),
    "H2": partial(histogram, side=256, axes=2),
    "H3": partial(histogram, side=128, axes=3),
    "H4": uneven_histogram,
    "N2": attention,
    "N3": edge_dots,
    "D1": partial(deposit, count=2 * 10**6, side=128, order=1),
    "D2": partial(deposit, count=10**7, side=256, order=2),
    "D3": partial(deposit, count=10**7, side=256, order=1, in_order=True),
    "D4": partial(interpolate, order=1),
    "D5": partial(interpolate, order=2),
}
