"""The D rows on a GPU, as `gpu_rows` has the others."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy
import cupyx.scipy.ndimage
import torch

import ctensor as ct
from bench.case import scaled
from bench.gpu_rows import Call, GpuCase, random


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


ROWS: dict[str, Call] = {
    "D1": partial(deposit, count=2 * 10**6, side=128, order=1),
    "D2": partial(deposit, count=10**7, side=256, order=2),
    "D3": partial(deposit, count=10**7, side=256, order=1, in_order=True),
    "D4": partial(interpolate, order=1),
    "D5": partial(interpolate, order=2),
}
