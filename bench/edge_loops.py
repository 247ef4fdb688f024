"""The Numba peer of the N rows: loops on every core, over edges sorted beforehand by node."""

import numpy as np
from numba import njit, prange

from bench.graphs import HEADS, WIDTH

OPTIONS = {"cache": True, "fastmath": True, "error_model": "numpy"}
loop = njit(parallel=True, **OPTIONS)

CHUNK = 256  # nodes that share one set of buffers


@njit(**OPTIONS)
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


@loop
def attend(result, starts, order, source, scores, heads):
    out, features = result.reshape(len(result), -1), heads.reshape(len(heads), -1)
    for chunk in prange((len(out) + CHUNK - 1) // CHUNK):
        low, high = chunk * CHUNK, (chunk + 1) * CHUNK
        attend_nodes(out[low:high], starts[low : high + 1], order, source, scores, features)


@loop
def dots(out, a, i, b, j):
    for k in prange(len(i)):
        total = np.float32(0)
        for column in range(a.shape[1]):
            total += a[i[k], column] * b[j[k], column]
        out[k] = total
