"""The Numba peer of the histogram rows: a private table for each core, and no care at the edges.

Tables and results come from NumPy, whose huge pages Numba's own arrays lack.
"""

import numpy as np
from numba import get_num_threads, njit, prange

loop = njit(cache=True, parallel=True)
step = njit(inline="always")


def summed(fill, shape, counter, dtype, *arguments):
    """The sum, as `dtype`, of the tables that `fill(tables, *arguments)` leaves."""
    tables, out = np.zeros((get_num_threads(), *shape), counter), np.empty(shape, dtype)
    fill(tables, *arguments)
    add_tables(tables.reshape(len(tables), -1), out.reshape(-1))
    return out


@loop
def add_tables(tables, out):
    for k in prange(len(out)):
        out[k] = 0
        for part in range(len(tables)):
            out[k] += tables[part, k]


@step
def share(points, parts, part):
    return points[len(points) * part // parts : len(points) * (part + 1) // parts]


@step
def cell(x, low, scale):
    return np.uint64(np.int64((x - low) * scale))


@loop
def count_1d(tables, x, low, high):
    scale = tables.shape[1] / (high - low)
    for part in prange(len(tables)):
        table, xs = tables[part], share(x, len(tables), part)
        for k in range(len(xs)):
            if low <= xs[k] < high:
                table[cell(xs[k], low, scale)] += 1


@loop
def count_2d(tables, x, y, low, high):
    scale = tables.shape[1] / (high - low)
    for part in prange(len(tables)):
        table, xs, ys = tables[part], share(x, len(tables), part), share(y, len(tables), part)
        for k in range(len(xs)):
            if low <= xs[k] < high and low <= ys[k] < high:
                table[cell(xs[k], low, scale), cell(ys[k], low, scale)] += 1


@loop
def count_3d(tables, points, low, high):
    scale = tables.shape[1] / (high - low)
    for part in prange(len(tables)):
        table, own = tables[part], share(points, len(tables), part)
        for k in range(len(own)):
            x, y, z = own[k, 0], own[k, 1], own[k, 2]
            if low <= x < high and low <= y < high and low <= z < high:
                table[cell(x, low, scale), cell(y, low, scale), cell(z, low, scale)] += 1


@loop
def weigh_uneven(tables, x, weights, edges):
    for part in prange(len(tables)):
        table, xs, ws = tables[part], share(x, len(tables), part), share(weights, len(tables), part)
        for k in range(len(xs)):
            if edges[0] <= xs[k] < edges[-1]:
                at, left = np.uint64(0), np.uint64(len(edges))
                while left > 1:  # a binary search without branches
                    half = left >> np.uint64(1)
                    at += half * np.uint64(xs[k] >= edges[at + half])
                    left -= half
                table[at] += ws[k]


@loop
def gather_statistics(tables, x, y, values, low, high):
    parts, scale = len(tables), tables.shape[1] / (high - low)
    for part in prange(parts):
        xs, ys, vs = share(x, parts, part), share(y, parts, part), share(values, parts, part)
        table = tables[part]
        for k in range(len(xs)):
            if low <= xs[k] < high and low <= ys[k] < high:
                i, j, value = cell(xs[k], low, scale), cell(ys[k], low, scale), vs[k]
                table[i, j, 0] += 1
                table[i, j, 1] += value
                table[i, j, 2] += value * value
                table[i, j, 3] = min(table[i, j, 3], value)
                table[i, j, 4] = max(table[i, j, 4], value)


def statistics(side, x, y, values, low, high):
    """Each bin's count, sum, sum of squares, lowest and highest value."""
    tables = np.empty((get_num_threads(), side, side, 5))
    tables[...] = 0, 0, 0, np.inf, -np.inf
    gather_statistics(tables, x, y, values, low, high)
    sums = (tables[..., field].sum(0) for field in range(3))
    return *sums, tables[..., 3].min(0), tables[..., 4].max(0)
