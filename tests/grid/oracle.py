"""Deposits and interpolation in plain NumPy, from the B-splines as functions of distance."""

import itertools
import math

import numpy as np


def spline(order, distance):
    if order == 0:
        return ((distance >= -0.5) & (distance < 0.5)).astype(float)
    terms = (
        (-1) ** k
        * math.comb(order + 1, k)
        * np.maximum((order + 1) / 2 - abs(distance) - k, 0) ** order
        for k in range(2)
    )
    return sum(terms) / math.factorial(order)


def spline_derivative(order, distance, derivative):
    """From the truncated powers. Where it jumps, it has the value from the right."""
    total = np.zeros_like(distance)
    for k in range(order + 2 if derivative <= order else 0):
        past = distance + (order + 1) / 2 - k
        total += (-1) ** k * math.comb(order + 1, k) * (past >= 0) * past ** (order - derivative)
    return total / math.factorial(max(order - derivative, 0))


def updates(shape, positions, order=1, origin=0, spacing=1, mode="raise", derivative=(0, 0, 0)):
    """For each corner of the stencil, every point's node and weight."""
    positions = np.atleast_2d(np.asarray(positions, float).T).T
    coordinates = (positions - origin) / spacing
    modes = (mode,) * positions.shape[1] if isinstance(mode, str) else mode
    axes = []
    steps = np.broadcast_to(spacing, positions.shape[1]).astype(float)
    each_axis = zip(coordinates.T, shape, modes, steps, derivative, strict=False)
    for along, size, rule, step, times in each_axis:
        nodes = np.floor(along - (order - 1) / 2).astype(int) + np.arange(order + 1)[:, None]
        weights = spline(order, along - nodes)
        if times:
            weights = spline_derivative(order, along - nodes, times) / step**times
        if rule in ("drop", "raise"):
            weights *= (nodes >= 0) & (nodes < size)
        nodes = nodes % size if rule == "wrap" else nodes.clip(0, size - 1)
        axes.append(list(zip(nodes, weights, strict=True)))
    for corner in itertools.product(*axes):
        nodes, weights = zip(*corner, strict=True)
        yield nodes, math.prod(weights).reshape(-1, *(1,) * (len(shape) - len(nodes)))


def deposit(grid, positions, values=1, **placement):
    total = grid.astype(np.promote_types(grid.dtype, float))
    for nodes, weights in updates(grid.shape, positions, **placement):
        np.add.at(total, nodes, weights * values)
    return total.astype(grid.dtype)


def interpolate(grid, positions, **placement):
    found = updates(grid.shape, positions, **placement)
    return sum(grid[nodes] * weights for nodes, weights in found).astype(grid.dtype)
