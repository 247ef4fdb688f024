"""Edges that take each path of the binning rule, and points that try them hardest."""

import numpy as np

import ctensor as ct

HUGE = np.finfo(np.float64).max
EDGES = {
    "even": np.linspace(-1, 2, 301),
    "even in float32": np.linspace(0.1, 0.7, 61, dtype=np.float32),
    "nearly even": np.arange(50) + np.sin(np.arange(50)) / 9,
    "far from zero": np.linspace(1e15, 1e15 + 64, 41),
    "integers": np.arange(-20, 21, 4),
    "uneven": np.sin(np.linspace(-1.5, 1.5, 200)),
    "geometric": np.geomspace(1e-9, 1e9, 100),
    "geometric from zero": np.r_[-1, -0.0, np.geomspace(1e-9, 1e9, 100)],
    "crowded": np.r_[-5, np.linspace(1, 1 + 1e-9, 70), 7],
    "repeated": np.array([0, 0, 1, 1, 1, 2, 3, 3.0]),
    "all equal": np.array([2.0, 2.0, 2.0]),
    "infinite": np.array([-np.inf, -1, 0, 5, np.inf]),
    "widest": np.array([-HUGE, 0, HUGE]),
    "subnormal": np.arange(6) * 5e-324,
    "one bin": np.array([0.25, 0.5]),
}


def awkward_points(edges, rng, dtype=np.float64):
    """Every edge and its two neighbours, the extremes of the dtype, and points between edges."""
    with np.errstate(all="ignore"):
        on = edges.astype(dtype)
        pairs = rng.integers(0, len(edges) - 1, 1500)
        between = edges[pairs] + rng.random(1500) * np.diff(edges)[pairs]
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, HUGE, -HUGE, 1e300, -1e7, 1e7]
        near = [np.nextafter(on, dtype(side)) for side in (-np.inf, np.inf)]
        return np.concatenate([between, on, *near, special, between[:77]]).astype(dtype)


def bins_by_search(x, edges):
    """Each point's bin, or -1."""
    found = np.searchsorted(edges, x, side="right") - 1 - (x == edges[-1])
    return np.where(found < len(edges) - 1, found, -1)


def bins_of(index):
    """Each point's flat bin, or -1, as ctensor finds it."""
    plan = ct.Plan(index)
    numbers = ct.arange(int(np.prod(plan.size)), device=plan.device).reshape(plan.size)
    return plan.gather(numbers, fill_value=-1)
