"""The Numba peer of the whole jobs, rows D, H, K, Q and N, with no checks.

Tables and results come from NumPy, whose huge pages Numba's own arrays lack.
"""

import numpy as np
from numba import get_num_threads, njit, prange, types
from numba.typed import Dict

from bench.rows.edges import HEADS, WIDTH

inlined = njit(inline="always")
serial = njit(cache=True)
threaded = njit(cache=True, parallel=True)
FAST = {"cache": True, "fastmath": True, "error_model": "numpy"}

ONE, HALF = np.float32(1), np.float32(0.5)
BLOCK = 4096  # points that one task interpolates
CHUNK = 256  # graph nodes that share one set of buffers


@serial
def prefix_sums(cursors):
    """Turn each part's count of each key into its first place. Returns where each key starts."""
    starts, total = np.zeros(cursors.shape[1] + 1, np.int64), 0
    for key in range(cursors.shape[1]):
        for part in range(len(cursors)):
            cursors[part, key], total = total, total + cursors[part, key]
        starts[key + 1] = total
    return starts


# Rows D: CIC and TSC on a periodic cube.


@inlined
def stencil(nodes, weights, point, side, width):
    """Fill in the `width` nodes and weights on each axis, for coordinates from 0 to `side`."""
    for axis in range(3):
        x = point[axis] + HALF if width == 3 else point[axis]
        cell = int(x)
        after = x - np.float32(cell)
        before = ONE - after
        cell = cell - side if cell >= side else cell
        nodes[axis, width - 2], nodes[axis, width - 1] = cell, cell + 1 if cell + 1 < side else 0
        if width == 3:
            nodes[axis, 0] = cell - 1 if cell > 0 else side - 1
            weights[axis, 0], weights[axis, 2] = HALF * before * before, HALF * after * after
            weights[axis, 1] = HALF + before * after
        else:
            weights[axis, 0], weights[axis, 1] = before, after


@inlined
def spread(grid, positions, masses, width):
    nodes, weights = np.empty((3, 3), np.uint64), np.empty((3, 3), np.float32)
    for k in range(len(positions)):
        stencil(nodes, weights, positions[k], len(grid), width)
        for a in range(width):
            for b in range(width):
                share = masses[k] * weights[0, a] * weights[1, b]
                for c in range(width):
                    grid[nodes[0, a], nodes[1, b], nodes[2, c]] += share * weights[2, c]


@inlined
def collect(out, field, positions, width):
    nodes, weights = np.empty((3, 3), np.uint64), np.empty((3, 3), np.float32)
    for k in range(len(positions)):
        stencil(nodes, weights, positions[k], len(field), width)
        u = v = w = np.float32(0)
        for a in range(width):
            for b in range(width):
                share = weights[0, a] * weights[1, b]
                for c in range(width):
                    weight = share * weights[2, c]
                    u += weight * field[nodes[0, a], nodes[1, b], nodes[2, c], 0]
                    v += weight * field[nodes[0, a], nodes[1, b], nodes[2, c], 1]
                    w += weight * field[nodes[0, a], nodes[1, b], nodes[2, c], 2]
        out[k, 0], out[k, 1], out[k, 2] = u, v, w


@njit(**FAST)
def deposit(grid, positions, masses, order):
    if order == 1:  # a constant width lets the compiler unroll the stencil
        spread(grid, positions, masses, 2)
    else:
        spread(grid, positions, masses, 3)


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


@njit(**FAST)
def read_points(out, field, positions, order):
    if order == 1:
        collect(out, field, positions, 2)
    else:
        collect(out, field, positions, 3)


@threaded
def interpolate(out, field, positions, order):
    for block in prange(len(positions) // BLOCK + 1):
        first = np.int64(block) * BLOCK
        read_points(out[first : first + BLOCK], field, positions[first : first + BLOCK], order)


@inlined
def column_of(point, scale, slabs):
    return min(int(point[0] * scale), slabs - 1) * slabs + min(int(point[1] * scale), slabs - 1)


@threaded
def sort_by_column(moved, places, positions, side, slabs, parts):
    """A counting sort into `slabs` x `slabs` columns of the cube. Returns where each one starts."""
    count, scale = len(positions), np.float32(slabs / side)
    cursors = np.zeros((parts, slabs * slabs), np.int64)
    for part in prange(parts):
        for k in range(part * count // parts, (part + 1) * count // parts):
            cursors[part, column_of(positions[k], scale, slabs)] += 1
    starts = prefix_sums(cursors)
    for part in prange(parts):
        for k in range(part * count // parts, (part + 1) * count // parts):
            column = column_of(positions[k], scale, slabs)
            at = np.uint64(cursors[part, column])
            cursors[part, column] += 1
            places[at] = k
            for axis in range(3):
                moved[at, axis] = positions[k, axis]
    return starts


def sorted_points(positions, side):
    """The sorted points, their former places, and where each slab of about 8 planes starts."""
    slabs = max(2, side // 16 * 2)
    moved, places = np.empty_like(positions), np.empty(len(positions), np.uint32)
    starts = sort_by_column(moved, places, positions, side, slabs, get_num_threads())
    return moved, places, starts[::slabs].copy()


@threaded
def deposit_slabs(grid, moved, places, starts, masses, order):
    """The even slabs and then the odd ones, so that no two threads touch one node."""
    for parity in range(2):
        for pair in prange(len(starts) // 2):
            slab = 2 * np.int64(pair) + parity
            first, last = starts[slab], starts[slab + 1]
            deposit(grid, moved[first:last], masses[places[first:last]], order)


def deposit_sorted(grid, positions, masses, order):
    deposit_slabs(grid, *sorted_points(positions, len(grid)), masses, order)


@threaded
def interpolate_blocks(out, field, moved, places, order):
    for block in prange(len(moved) // BLOCK + 1):
        first = np.int64(block) * BLOCK
        points, found = moved[first : first + BLOCK], np.empty((BLOCK, 3), np.float32)
        read_points(found, field, points, order)
        for k in range(len(points)):
            for channel in range(3):
                out[places[first + k], channel] = found[k, channel]


def interpolate_sorted(out, field, positions, order):
    interpolate_blocks(out, field, *sorted_points(positions, len(field))[:2], order)


# Rows H: a private table for each core, and no care at the edges.


def summed(fill, shape, counter, dtype, *arguments):
    """The sum, as `dtype`, of the tables that `fill(tables, *arguments)` leaves."""
    tables, out = np.zeros((get_num_threads(), *shape), counter), np.empty(shape, dtype)
    fill(tables, *arguments)
    add_tables(tables.reshape(len(tables), -1), out.reshape(-1))
    return out


@threaded
def add_tables(tables, out):
    for k in prange(len(out)):
        out[k] = 0
        for part in range(len(tables)):
            out[k] += tables[part, k]


@inlined
def own_part(points, parts, part):
    return points[len(points) * part // parts : len(points) * (part + 1) // parts]


@inlined
def cell(x, low, scale):
    return np.uint64(np.int64((x - low) * scale))


@threaded
def count_1d(tables, x, low, high):
    scale = tables.shape[1] / (high - low)
    for part in prange(len(tables)):
        table, xs = tables[part], own_part(x, len(tables), part)
        for k in range(len(xs)):
            if low <= xs[k] < high:
                table[cell(xs[k], low, scale)] += 1


@threaded
def count_2d(tables, x, y, low, high):
    scale = tables.shape[1] / (high - low)
    for part in prange(len(tables)):
        table, xs, ys = tables[part], own_part(x, len(tables), part), own_part(y, len(tables), part)
        for k in range(len(xs)):
            if low <= xs[k] < high and low <= ys[k] < high:
                table[cell(xs[k], low, scale), cell(ys[k], low, scale)] += 1


@threaded
def count_3d(tables, points, low, high):
    scale = tables.shape[1] / (high - low)
    for part in prange(len(tables)):
        table, own = tables[part], own_part(points, len(tables), part)
        for k in range(len(own)):
            x, y, z = own[k, 0], own[k, 1], own[k, 2]
            if low <= x < high and low <= y < high and low <= z < high:
                table[cell(x, low, scale), cell(y, low, scale), cell(z, low, scale)] += 1


@threaded
def weigh_uneven(tables, x, weights, edges):
    for part in prange(len(tables)):
        table, xs, ws = (
            tables[part],
            own_part(x, len(tables), part),
            own_part(weights, len(tables), part),
        )
        for k in range(len(xs)):
            if edges[0] <= xs[k] < edges[-1]:
                at, left = np.uint64(0), np.uint64(len(edges))
                while left > 1:  # a binary search without branches
                    half = left >> np.uint64(1)
                    at += half * np.uint64(xs[k] >= edges[at + half])
                    left -= half
                table[at] += ws[k]


@threaded
def gather_statistics(tables, x, y, values, low, high):
    parts, scale = len(tables), tables.shape[1] / (high - low)
    for part in prange(parts):
        xs, ys, vs = (
            own_part(x, parts, part),
            own_part(y, parts, part),
            own_part(values, parts, part),
        )
        table = tables[part]
        for k in range(len(xs)):
            if low <= xs[k] < high and low <= ys[k] < high:
                i, j, value = cell(xs[k], low, scale), cell(ys[k], low, scale), vs[k]
                table[i, j, 0] += 1
                table[i, j, 1] += value
                table[i, j, 2] += value * value
                table[i, j, 3] = min(table[i, j, 3], value)
                table[i, j, 4] = max(table[i, j, 4], value)


def binned_statistics(side, x, y, values, low, high):
    """Each bin's count, sum, sum of squares, lowest and highest value."""
    tables = np.empty((get_num_threads(), side, side, 5))
    tables[...] = 0, 0, 0, np.inf, -np.inf
    gather_statistics(tables, x, y, values, low, high)
    sums = (tables[..., field].sum(0) for field in range(3))
    return *sums, tables[..., 3].min(0), tables[..., 4].max(0)


# Rows K and Q.


@serial
def sum_by_id(ids, values):
    """A dictionary of each id's place, in order of first appearance."""
    places = Dict.empty(types.int64, types.int64)
    keys, sums = np.empty_like(ids), np.empty_like(values)
    for k in range(len(ids)):
        place = places.get(ids[k], -1) + 0  # the sum makes it a plain integer for Numba
        if place < 0:
            place = len(places)
            places[ids[k]], keys[place], sums[place] = place, ids[k], 0.0
        sums[place] += values[k]
    return keys[: len(places)], sums[: len(places)]


@threaded
def medians(grouped, index, values, size, parts):
    """A counting sort into `grouped` on every core, then the groups in parallel."""
    cursors = np.zeros((parts, size), np.int64)
    for part in prange(parts):
        for k in range(part * len(index) // parts, (part + 1) * len(index) // parts):
            cursors[part, index[k]] += 1
    starts = prefix_sums(cursors)
    for part in prange(parts):
        for k in range(part * len(index) // parts, (part + 1) * len(index) // parts):
            grouped[cursors[part, index[k]]] = values[k]
            cursors[part, index[k]] += 1
    out = np.empty(size)
    for group in prange(size):
        out[group] = np.median(grouped[starts[group] : starts[group + 1]])
    return out


def parallel_medians(index, values, size):
    return medians(np.empty_like(values), index, values, size, get_num_threads())


@threaded
def monthly_quantiles(out, month, cube, q):
    for number in prange(len(out)):
        steps = cube[month == number]
        for row, column in np.ndindex(cube.shape[1:]):
            out[number, row, column] = np.nanquantile(steps[:, row, column], q)


@serial
def running_sum(out, index, values, size):
    totals = np.zeros(size)
    for k in range(len(index)):
        totals[index[k]] += values[k]
        out[k] = totals[index[k]]


@threaded
def means_skipping_nan(out, labels, series):
    for place in prange(len(series)):
        sums, counts = np.zeros(out.shape[1]), np.zeros(out.shape[1])
        for step in range(len(labels)):
            value = series[place, step]
            if not np.isnan(value):
                sums[labels[step]] += value
                counts[labels[step]] += 1
        out[place] = sums / counts


# Rows N: the edges were sorted by node beforehand.


@threaded
def largest_rows(out, starts, columns, features):
    for node in prange(len(out)):
        row = out[node]
        row[:] = -np.inf if starts[node] < starts[node + 1] else 0
        for edge in range(starts[node], starts[node + 1]):
            sent = features[columns[edge]]
            for column in range(len(row)):
                row[column] = max(row[column], sent[column])


@njit(**FAST)
def attend_nodes(out, starts, order, source, scores, features):
    """The loops that fetch at random do little else, so that their cache misses overlap."""
    base = starts[0]
    weights = np.empty((starts[-1] - base, HEADS), np.float32)
    peaks, totals = np.empty(HEADS, np.float32), np.empty(HEADS, np.float32)
    factors = np.empty(HEADS * WIDTH, np.float32)
    for k in range(len(weights)):
        edge = np.uint32(order[base + k])
        for head in range(HEADS):
            weights[k, head] = scores[edge, head]
    for node in range(len(out)):
        first, last = np.uint32(starts[node] - base), np.uint32(starts[node + 1] - base)
        peaks[:], totals[:] = -1e30, 1e-30
        for k in range(first, last):
            for head in range(HEADS):
                peaks[head] = max(peaks[head], weights[k, head])
        for k in range(first, last):
            for head in range(HEADS):
                weights[k, head] = np.exp(weights[k, head] - peaks[head])
                totals[head] += weights[k, head]
        sums = out[node]
        sums[:] = 0
        for k in range(first, last):
            row = features[np.uint32(source[base + k])]
            for head in range(HEADS):
                for column in range(WIDTH):
                    factors[head * WIDTH + column] = weights[k, head]
            for column in range(len(row)):
                sums[column] += factors[column] * row[column]
        for column in range(HEADS * WIDTH):
            sums[column] /= totals[column // WIDTH]


@njit(parallel=True, **FAST)
def attend(result, starts, order, source, scores, heads):
    out, features = result.reshape(len(result), -1), heads.reshape(len(heads), -1)
    for chunk in prange((len(out) + CHUNK - 1) // CHUNK):
        low, high = chunk * CHUNK, (chunk + 1) * CHUNK
        attend_nodes(out[low:high], starts[low : high + 1], order, source, scores, features)


@njit(parallel=True, **FAST)
def dots(out, a, i, b, j):
    for k in prange(len(i)):
        total = np.float32(0)
        for column in range(a.shape[1]):
            total += a[i[k], column] * b[j[k], column]
        out[k] = total


@njit(cache=True, parallel=True, error_model="numpy")
def area_means(labels, area, fields, size):
    means = np.empty((len(fields), size), np.float32)
    for t in prange(len(fields)):
        sums, field = np.zeros((size, 2)), fields[t]
        for k in range(len(labels)):
            if field[k] == field[k]:
                sums[labels[k], 0] += field[k] * area[k]
                sums[labels[k], 1] += area[k]
        means[t] = sums[:, 0] / sums[:, 1]
    return means


@njit(cache=True, parallel=True, error_model="numpy", fastmath={"reassoc", "nsz"})
def area_means_by_runs(labels, area, fields, size):
    """Sums each run of one region in registers, in any order and without a branch."""
    ends = np.append(np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels)).astype(np.uint64)
    means = np.empty((len(fields), size), np.float32)
    for t in prange(len(fields)):
        sums, field, start = np.zeros((size, 2)), fields[t], np.uint64(0)
        for end in ends:
            total = weight = 0.0
            for k in range(start, end):
                known = field[k] == field[k]
                total += np.fmax(field[k], -3e38) * (known * area[k])  # NaN times 0 would be NaN
                weight += known * area[k]
            sums[labels[start], 0] += total
            sums[labels[start], 1] += weight
            start = end
        means[t] = sums[:, 0] / sums[:, 1]
    return means
