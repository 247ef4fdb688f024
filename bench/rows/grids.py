"""Rows D and E5: float32 points on a periodic cube, from their positions to the answer."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, resident_zeros, scaled
from bench.machine import core_count
from bench.peers import filling, updating

Sampler = Callable[[np.random.Generator, int, int], np.ndarray]


def uniform(rng: np.random.Generator, count: int, side: int) -> np.ndarray:
    return rng.random((count, 3), np.float32) * np.float32(side) % side


def jittered_lattice(rng: np.random.Generator, count: int, side: int) -> np.ndarray:
    """In C order, each point within half a step of its site."""
    along = round(count ** (1 / 3))
    sites = np.indices((along,) * 3, np.float32).reshape(3, -1).T
    jittered = rng.random(sites.shape, np.float32) + sites
    return np.ascontiguousarray(jittered * np.float32(side / along) % side)


def corners(positions: np.ndarray, side: int, order: int) -> Iterator[tuple[Any, Any]]:
    """Each point's flat node and weight, for one corner of the stencil after another."""
    axes = []
    for x, stride in zip(positions.T, (side * side, side, 1), strict=True):
        shifted = x - np.float32((order - 1) / 2)
        first = np.floor(shifted)
        after = shifted - first
        before = 1 - after
        weights = (
            (before, after) if order == 1 else (before**2 / 2, 0.5 + before * after, after**2 / 2)
        )
        first = first.astype(np.int32)
        axes.append([((first + k) % side * stride, weight) for k, weight in enumerate(weights)])
    for (i, u), (j, v) in itertools.product(*axes[:2]):
        line, weight = i + j, u * v
        yield from ((line + k, weight * w) for k, w in axes[2])


def numpy_deposit(grid: np.ndarray, positions: np.ndarray, masses: np.ndarray, order: int) -> None:
    for nodes, weights in corners(positions, len(grid), order):
        np.add.at(grid.reshape(-1), nodes, weights * masses)


def numpy_interpolate(field: np.ndarray, positions: np.ndarray, order: int) -> np.ndarray:
    rows, found = field.reshape(-1, 3), np.zeros_like(positions)
    for nodes, weights in corners(positions, len(field), order):
        found += rows.take(nodes, axis=0) * weights[:, None]
    return found


def deposit(
    rng: np.random.Generator, scale: float, count: int, side: int, order: int, sample: Sampler
) -> Case:
    side = scaled(side, scale, axes=3)
    positions = sample(rng, scaled(count, scale), side)
    masses = rng.random(len(positions), np.float32)

    def onto_zeros(function: Callable[..., Any], *arguments: Any) -> Contender:
        return updating(resident_zeros((side,) * 3, np.float32), function, *arguments)

    ours = onto_zeros(partial(ct.deposit, order=order, mode="wrap"), positions, masses)
    case = Case(ours, (positions, masses), 4 * side**3, in_place=True, tolerance=1e-4)

    @case.peer("numpy", "add.at for each corner")
    def _() -> Contender:
        return onto_zeros(numpy_deposit, positions, masses, order)

    for spelling, name in [
        ("loop", "deposit"),
        ("private grids", "deposit_on_every_core"),
        ("sort, then slabs", "deposit_sorted"),
    ]:

        @case.peer("numba", spelling)
        def _(name: str = name) -> Contender:
            from bench import job_loops

            return onto_zeros(getattr(job_loops, name), positions, masses, order)

    if order == 2:

        @case.peer("abacusutils", "tsc_parallel")
        def _() -> Contender:
            from abacusnbody.analysis.tsc import tsc_parallel

            options = {"weights": masses, "nthread": core_count(), "wrap": False}
            return onto_zeros(lambda grid: tsc_parallel(positions, grid, side, **options))

    return case


def exact_deposit(rng: np.random.Generator, scale: float) -> Case:
    side = scaled(128, scale, axes=3)
    positions = uniform(rng, scaled(2 * 10**6, scale), side)
    masses = rng.random(len(positions), np.float32)
    exactly = partial(ct.deposit, mode="wrap", summation="exact")
    ours = updating(resident_zeros((side,) * 3, np.float64), exactly, positions, masses)
    case = Case(ours, (positions, masses), 8 * side**3, in_place=True, tolerance=1e-4)

    @case.peer("numba", "loop")
    def _() -> Contender:
        from bench import job_loops

        grid = resident_zeros((side,) * 3, np.float64)
        return updating(grid, job_loops.deposit, positions, masses, 1)

    return case


def interpolate(rng: np.random.Generator, scale: float, order: int) -> Case:
    side = scaled(256, scale, axes=3)
    positions = uniform(rng, scaled(10**7, scale), side)
    field = rng.random((side, side, side, 3), np.float32)
    ours = Contender(lambda: ct.interpolate(field, positions, order=order, mode="wrap"))
    case = Case(ours, (positions, field), positions.nbytes, tolerance=1e-4)

    @case.peer("numpy", "take for each corner")
    def _() -> Callable[[], Any]:
        return partial(numpy_interpolate, field, positions, order)

    for spelling, name in [("parallel loop", "interpolate"), ("sort, loop", "interpolate_sorted")]:

        @case.peer("numba", spelling)
        def _(name: str = name) -> Contender:
            from bench import job_loops

            loop = getattr(job_loops, name)
            return filling(positions.shape, np.float32, loop, field, positions, order)

    return case


ROWS = [
    Row(
        "D1",
        "CIC deposit, 2 x 10^6 random points, 128^3",
        2.0,
        partial(deposit, count=2 * 10**6, side=128, order=1, sample=uniform),
    ),
    Row(
        "D2",
        "TSC deposit, 10^7 random points, 256^3",
        3.0,
        partial(deposit, count=10**7, side=256, order=2, sample=uniform),
    ),
    Row(
        "D3",
        "CIC deposit, 10^7 points in lattice order, 256^3",
        1.2,
        partial(deposit, count=10**7, side=256, order=1, sample=jittered_lattice),
    ),
    Row("D4", "CIC interpolation, 3 channels, 10^7 points", 1.4, partial(interpolate, order=1)),
    Row("D5", "TSC interpolation, 3 channels, 10^7 points", 2.5, partial(interpolate, order=2)),
    Row(
        "E5",
        "exact CIC deposit, 2 x 10^6 random points, float64 128^3",
        0.8,
        exact_deposit,
        needs="numba",
    ),
]
