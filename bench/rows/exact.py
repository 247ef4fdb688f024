"""Rows E1 to E4: exact sums, against NumPy's rounded ones."""

from functools import partial

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, resident_zeros, scaled
from bench.peers import updating


def exact_sums(rng: np.random.Generator, scale: float, bins: int, sigma: float = 0) -> Case:
    bins, count = scaled(bins, scale), scaled(10**7, scale)
    index = rng.integers(0, bins, count)
    values = rng.lognormal(0, sigma, count) if sigma else rng.standard_normal(count)
    ours = Contender(partial(ct.aggregate, index, values, size=bins, summation="exact"))
    case = Case(ours, (index, values), bins * values.itemsize, tolerance=1e-12)
    case.peer("numpy", "add.at")(lambda: updating(resident_zeros(bins), np.add.at, index, values))
    return case


ROWS = [
    Row("E1", "exact sum of 10^7 normal values into 10^3", 1.0, partial(exact_sums, bins=10**3)),
    Row("E2", "exact sum of 10^7 normal values into 10^5", 1.0, partial(exact_sums, bins=10**5)),
    Row("E3", "exact sum of 10^7 normal values into 10^6", 1.5, partial(exact_sums, bins=10**6)),
    Row("E4", "E2 with lognormal values, sigma 8", 0.3, partial(exact_sums, bins=10**5, sigma=8)),
]
