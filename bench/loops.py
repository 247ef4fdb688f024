"""The Numba peer: the plain serial loops that a user would write, with no bounds checks."""

import numpy as np
from numba import njit

loop = njit(cache=True)


@loop
def add(target, index, values):
    for k in range(len(index)):
        target[index[k]] += values[k]


@loop
def maximum(target, index, values):
    for k in range(len(index)):
        target[index[k]] = max(target[index[k]], values[k])


@loop
def add_rows(target, index, values):
    for k in range(len(index)):
        row = index[k]
        for column in range(values.shape[1]):
            target[row, column] += values[k, column]


@loop
def add_pairs(target, i, j, values):
    for k in range(len(i)):
        target[i[k], j[k]] += values[k]


@loop
def add_messages(target, destination, source, weights, features):
    for k in range(len(destination)):
        row, other, weight = destination[k], source[k], weights[k]
        for column in range(features.shape[1]):
            target[row, column] += weight * features[other, column]


@loop
def take(out, table, index):
    for k in range(len(index)):
        out[k] = table[index[k]]


@loop
def take_rows(out, table, index):
    for k in range(len(index)):
        row = index[k]
        for column in range(table.shape[1]):
            out[k, column] = table[row, column]


@loop
def take_pairs(out, table, i, j):
    for k in range(len(i)):
        out[k] = table[i[k], j[k]]


@loop
def take_down_columns(out, table, index):
    for row in range(index.shape[0]):
        for column in range(index.shape[1]):
            out[row, column] = table[index[row, column], column]


@loop
def compress(out, values, mask):
    kept = 0
    for k in range(len(mask)):
        if mask[k]:
            out[kept] = values[k]
            kept += 1


@loop
def copy(out, source):
    for place in np.ndindex(out.shape):
        out[place] = source[place]


@loop
def statistics(index, values, size):
    """Mean, variance, minimum and maximum in one pass, by the cheap sum-of-squares formula."""
    state = np.zeros((size, 5))
    state[:, 3], state[:, 4] = np.inf, -np.inf
    for k in range(len(index)):
        group, value = index[k], values[k]
        state[group, 0] += 1
        state[group, 1] += value
        state[group, 2] += value * value
        state[group, 3] = min(state[group, 3], value)
        state[group, 4] = max(state[group, 4], value)
    mean = state[:, 1] / state[:, 0]
    return mean, state[:, 2] / state[:, 0] - mean * mean, state[:, 3], state[:, 4]


@loop
def argmax(index, values, size):
    best, place = np.full(size, -np.inf), np.full(size, -1)
    for k in range(len(index)):
        group = index[k]
        if values[k] > best[group]:
            best[group], place[group] = values[k], k
    return place
