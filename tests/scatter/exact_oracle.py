"""Exact sums in rational arithmetic, and data on which floating-point sums go wrong."""

import math
from fractions import Fraction

import numpy as np

BIG = np.finfo(np.float64).max
KINDS = ("normal", "lognormal", "every size", "cancelling", "subnormal", "huge", "ties")


def hard_values(rng, kind, count):
    signs = rng.choice([-1.0, 1.0], count)
    if kind == "normal":
        return rng.standard_normal(count)
    if kind == "lognormal":
        return signs * rng.lognormal(0, 12, count)
    if kind == "every size":
        return signs * np.ldexp(rng.random(count), rng.integers(-1074, 1010, count))
    if kind == "cancelling":  # a bin's few large values often cancel
        large = rng.choice([1e300, 3e150, 7e30], count)
        return signs * np.where(rng.random(count) < 0.3, large, rng.random(count) * 1e-290)
    if kind == "subnormal":
        return signs * np.ldexp(rng.random(count), rng.integers(-1080, -1015, count))
    if kind == "huge":
        return signs * rng.choice([BIG, BIG / 2, 2.0**970, 1.0], count)
    return signs * np.ldexp(1.0, rng.choice([0, -11, -24, -53, -54, -106, -107, -400], count))


def rounded(number, dtype=np.float64):
    """A Fraction as the nearest number of a float dtype; of two, the even one."""
    info = np.finfo(dtype)
    exponent = abs(number.numerator).bit_length() - number.denominator.bit_length()
    exponent -= abs(number) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(number / unit) * unit
    if abs(nearest) > Fraction(float(info.max)):
        return math.inf if number > 0 else -math.inf
    return math.copysign(float(nearest), -1 if number < 0 else 1)


def true_sum(terms):
    return sum(map(Fraction, np.asarray(terms).tolist()), Fraction())


def true_sums(labels, terms, size, dtype=np.float64):
    """Each bin's sum along the first axis, rounded once. Complex numbers go by parts."""
    terms, dtype = np.asarray(terms), np.dtype(dtype)
    sums = np.zeros((size, *terms.shape[1:]), dtype)
    for at in np.ndindex(sums.shape):
        group = terms[(labels == at[0], *at[1:])]
        sums.real[at] = rounded(true_sum(group.real), dtype)
        if dtype.kind == "c":
            sums.imag[at] = rounded(true_sum(group.imag), dtype)
    return sums


def true_variance(values, weights=None, ddof=0):
    weights = [Fraction(w) for w in (np.ones(len(values)) if weights is None else weights).tolist()]
    spread = Fraction()
    for part in values.real, values.imag:
        pairs = list(zip(weights, map(Fraction, part.tolist()), strict=True))
        mean = sum(w * x for w, x in pairs) / sum(weights)
        spread += sum(w * (x - mean) ** 2 for w, x in pairs)
    return spread / (sum(weights) - Fraction(ddof))
