"""The Numba peer of row R1: Welford's update, with each bin's five numbers side by side."""

import numpy as np

from bench.loops import loop


@loop
def clear(state):
    for cell in range(len(state)):
        state[cell, 0] = state[cell, 1] = state[cell, 2] = 0
        state[cell, 3], state[cell, 4] = np.inf, -np.inf


@loop
def add_swath(state, lat, lon, values, rows, columns):
    for k in range(len(values)):
        value = values[k]
        row, column = (lat[k] + 90) * (rows / 180), (lon[k] + 180) * (columns / 360)
        if value == value and 0 <= row < rows and 0 <= column < columns:
            cell = np.uint64(int(row) * columns + int(column))
            count, distance = state[cell, 0] + 1, value - state[cell, 1]
            mean = state[cell, 1] + distance / count
            state[cell, 0], state[cell, 1] = count, mean
            state[cell, 2] += distance * (value - mean)
            state[cell, 3], state[cell, 4] = min(state[cell, 3], value), max(state[cell, 4], value)


@loop
def finish(state, counts, means, variances, lowest, highest):
    for cell in range(len(state)):
        counts[cell] = count = state[cell, 0]
        if count:
            means[cell], variances[cell] = state[cell, 1], state[cell, 2] / count
            lowest[cell], highest[cell] = state[cell, 3], state[cell, 4]
        else:
            means[cell] = variances[cell] = lowest[cell] = highest[cell] = 0
