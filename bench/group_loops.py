"""Numba's loops for grouping by keys, for medians and for running totals."""

import numpy as np
from numba import get_num_threads, njit, prange, types
from numba.typed import Dict

from bench.loops import loop


@loop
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


@njit(cache=True, parallel=True)
def medians(grouped, index, values, size, parts):
    """A counting sort into `grouped` on every core, then the groups in parallel."""
    cursors = np.zeros((parts, size), np.int64)
    for part in prange(parts):
        for k in range(part * len(index) // parts, (part + 1) * len(index) // parts):
            cursors[part, index[k]] += 1
    starts, total = np.zeros(size + 1, np.int64), 0
    for group in range(size):
        for lane in range(parts):
            cursors[lane, group], total = total, total + cursors[lane, group]
        starts[group + 1] = total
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


@njit(cache=True, parallel=True)
def monthly_quantiles(out, month, cube, q):
    for number in prange(len(out)):
        steps = cube[month == number]
        for row, column in np.ndindex(cube.shape[1:]):
            out[number, row, column] = np.nanquantile(steps[:, row, column], q)


@loop
def running_sum(out, index, values, size):
    totals = np.zeros(size)
    for k in range(len(index)):
        totals[index[k]] += values[k]
        out[k] = totals[index[k]]
