"""The Numba peer of the D rows: periodic CIC and TSC loops on a cube, with no checks."""

import numpy as np
from numba import get_num_threads, njit, prange

inlined = njit(inline="always")
serial = njit(cache=True)
threaded = njit(cache=True, parallel=True)
ONE, HALF = np.float32(1), np.float32(0.5)
BLOCK = 4096


@inlined
def cic(x, side):
    """The nodes and weights of a coordinate from 0 to `side`."""
    cell = int(x)
    after = x - np.float32(cell)
    cell = cell - side if cell >= side else cell
    return (cell, cell + 1 if cell + 1 < side else 0), (ONE - after, after)


@inlined
def tsc(x, side):
    cell = int(x + HALF)
    after = x - np.float32(cell) + HALF
    before = ONE - after
    cell = cell - side if cell >= side else cell
    nodes = cell - 1 if cell > 0 else side - 1, cell, cell + 1 if cell + 1 < side else 0
    return nodes, (HALF * before * before, HALF + before * after, HALF * after * after)


@inlined
def spread(grid, x, y, z, mass):
    for a in range(len(x[0])):
        for b in range(len(y[0])):
            share = mass * x[1][a] * y[1][b]
            for c in range(len(z[0])):
                grid[x[0][a], y[0][b], z[0][c]] += share * z[1][c]


@inlined
def read_vector(out, point, field, x, y, z):
    u = v = w = np.float32(0)
    for a in range(len(x[0])):
        for b in range(len(y[0])):
            for c in range(len(z[0])):
                weight = x[1][a] * y[1][b] * z[1][c]
                u += weight * field[x[0][a], y[0][b], z[0][c], 0]
                v += weight * field[x[0][a], y[0][b], z[0][c], 1]
                w += weight * field[x[0][a], y[0][b], z[0][c], 2]
    out[point, 0], out[point, 1], out[point, 2] = u, v, w


@serial
def deposit(grid, p, masses, order):
    side = len(grid)
    if order == 1:
        for k in range(len(p)):
            spread(grid, cic(p[k, 0], side), cic(p[k, 1], side), cic(p[k, 2], side), masses[k])
    else:
        for k in range(len(p)):
            spread(grid, tsc(p[k, 0], side), tsc(p[k, 1], side), tsc(p[k, 2], side), masses[k])


@threaded
def deposit_privately(grid, private, positions, masses, order):
    """The first thread adds to the grid, and each other one to a copy that starts as zeros."""
    threads, count = len(private) + 1, len(positions)
    for thread in prange(threads):
        first, last = count * np.int64(thread) // threads, count * np.int64(thread + 1) // threads
        own = grid if thread == 0 else private[np.int64(thread) - 1]
        deposit(own, positions[first:last], masses[first:last], order)
    cells = grid.reshape(-1)
    for other in range(threads - 1):
        added = private[other].reshape(-1)
        for cell in prange(len(cells)):
            cells[cell] += added[cell]


def deposit_on_every_core(grid, positions, masses, order):
    private = np.zeros((get_num_threads() - 1, *grid.shape), grid.dtype)
    deposit_privately(grid, private, positions, masses, order)


@serial
def read_points(out, field, p, order):
    side = len(field)
    if order == 1:
        for k in range(len(p)):
            read_vector(out, k, field, cic(p[k, 0], side), cic(p[k, 1], side), cic(p[k, 2], side))
    else:
        for k in range(len(p)):
            read_vector(out, k, field, tsc(p[k, 0], side), tsc(p[k, 1], side), tsc(p[k, 2], side))


@threaded
def interpolate(out, field, positions, order):
    for block in prange(len(positions) // BLOCK + 1):
        first = np.int64(block) * BLOCK
        read_points(out[first : first + BLOCK], field, positions[first : first + BLOCK], order)
