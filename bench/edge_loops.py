"""The Numba peer of the N rows: loops on every core, over edges sorted beforehand by node."""

import numpy as np
from numba import njit, prange

from bench.graphs import HEADS, WIDTH

loop = njit(cache=True, parallel=True, fastmath=True, error_model="numpy")

CHUNK = 256  # nodes that share one set of buffers


@loop
def attend(out, starts, order, source, scores, features):
    """The loops that fetch at random do little else, so that their cache misses overlap."""
    for chunk in prange((len(out) + CHUNK - 1) // CHUNK):
        low, high = chunk * CHUNK, min((chunk + 1) * CHUNK, len(out))
        base = starts[low]
        weights = np.empty((starts[high] - base, HEADS), np.float32)
        peaks, totals = np.empty(HEADS, np.float32), np.empty(HEADS, np.float32)
        sums = np.empty((HEADS, WIDTH), np.float32)
        for k in range(len(weights)):
            edge = np.uint32(order[base + k])
            for head in range(HEADS):
                weights[k, head] = scores[edge, head]
        for node in range(low, high):
            first, last = np.uint32(starts[node] - base), np.uint32(starts[node + 1] - base)
            for head in range(HEADS):
                peaks[head], totals[head] = -1e30, 1e-30
                for column in range(WIDTH):
                    sums[head, column] = 0
            for k in range(first, last):
                for head in range(HEADS):
                    peaks[head] = max(peaks[head], weights[k, head])
            for k in range(first, last):
                for head in range(HEADS):
                    weights[k, head] = np.exp(weights[k, head] - peaks[head])
                    totals[head] += weights[k, head]
            for k in range(first, last):
                sender = np.uint32(source[base + k])
                for head in range(HEADS):
                    weight = weights[k, head]
                    for column in range(WIDTH):
                        sums[head, column] += weight * features[sender, head, column]
            for head in range(HEADS):
                for column in range(WIDTH):
                    out[node, head, column] = sums[head, column] / totals[head]


@loop
def dots(out, a, i, b, j):
    for k in prange(len(i)):
        total = np.float32(0)
        for column in range(a.shape[1]):
            total += a[i[k], column] * b[j[k], column]
        out[k] = total
