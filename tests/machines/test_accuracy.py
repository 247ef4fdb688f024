"""Our own exponential and logarithm, against decimal arithmetic."""

from decimal import Decimal

import numpy as np

import ctensor as ct
from ctensor._indexed.groups.edges import log_of_totals
from tests.support import assert_same


def test_the_logarithm_is_within_an_ulp(rng):
    near_one = 1 + np.ldexp(rng.uniform(-0.5, 1, 500), rng.integers(-50, 1, 500))
    anywhere = np.ldexp(rng.uniform(1, 2, 500), rng.integers(-1022, 1024, 500))
    limits = [np.finfo(float).tiny, np.finfo(float).max, 0.5**0.5, 2**0.5]
    totals = np.concatenate([near_one, anywhere, limits])
    found = log_of_totals(ct.tensor(totals)).tolist()
    for total, logarithm in zip(totals.tolist(), found, strict=True):
        assert abs(Decimal(logarithm) - Decimal(total).ln()) < np.spacing(abs(logarithm))


def test_the_logarithm_of_special_totals():
    assert_same(log_of_totals(ct.tensor([0, 1, np.nan])), np.array([-np.inf, 0, np.nan]))
    assert_same(log_of_totals(ct.zeros(0, 3)), np.zeros((0, 3)))


def test_logsumexp_of_pairs(rng):
    gaps = np.concatenate([rng.uniform(-40, 40, 1000), [-707.9, -708.1, -746, 746, 1e300]])
    found = ct.aggregate([0, 0], np.stack([np.zeros_like(gaps), gaps]), "logsumexp")
    expected = [float(max(gap, 0) + (1 + (-abs(gap)).exp()).ln()) for gap in map(Decimal, gaps)]
    assert_same(found[0], np.array(expected), rtol=2**-52, atol=2**-52)
