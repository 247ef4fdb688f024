"""The CPU loops that stand in for a reducer's own must give its bits."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same


@pytest.mark.parametrize(("cells", "given"), [("f4", "f4"), ("f8", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("width", [2, 3, 5, 8, 31, 64, 127, 128, 257])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("in_order", [False, True])
def test_row_sums_of_every_width(rng, cells, given, width, weighted, in_order):
    index = rng.integers(0, 40, 2500) ** 2 // 30  # runs of many lengths, and empty bins
    source, weights = rng.integers(-50, 50, 2500), rng.standard_normal(2500).astype(cells)
    table = rng.standard_normal((50, width + 1)).astype(given)[::-1, 1:]
    labels = np.sort(index) if in_order else index
    factors = weights if weighted else None
    start = rng.standard_normal((52, width + 2)).astype(cells)
    expected = start.copy()
    scale = 1 if factors is None else factors[:, None]
    np.add.at(expected[::-1, 1:-1], labels, table[source] * scale)
    for places, values, options in (
        (labels, table[source], {}),
        (labels - 52, table, {"source": source}),
        (ct.Plan(labels, 52), table[source], {}),
        (ct.Plan(labels, 52, source=source), table, {}),
    ):
        target = start.copy()
        options |= {"weights": factors, "summation": "serial"}
        ct.scatter_into(target[::-1, 1:-1], places, values, **options)
        assert_same(target, expected, as_is=True, bits=True)


@pytest.mark.parametrize("spread", [5, 200_000])
def test_many_weights_are_put_in_the_plans_order(rng, threads, spread):
    threads(3)
    index, source = rng.integers(-1, spread, 300_000), rng.integers(0, 99, 300_000)
    weights, table = rng.integers(-9, 9, 600_000, np.int8)[::-2], rng.random((99, 6))
    kept = index >= 0
    expected = np.zeros((spread, 6))
    np.add.at(expected, index[kept], table[source[kept]] * weights[kept, None])
    plan = ct.Plan(index, spread, source=source, mode="drop")
    assert_same(ct.aggregate(plan, table, weights=weights, summation="serial"), expected)


@pytest.mark.parametrize("dtype", ["f8", "i8", "u1"])
@pytest.mark.parametrize("trend", [-1, 0, 1])
@pytest.mark.parametrize("op", ["argmin", "argmax"])
def test_sifted_extremes_keep_the_first_winner(rng, threads, dtype, trend, op):
    threads(3)
    index = rng.integers(0, 300, 100_003)
    drift = trend * np.arange(index.size) // 999
    values = (rng.integers(100, 150, index.size) + drift).astype(dtype)
    if dtype == "f8":
        values[rng.integers(0, index.size, 200)] = np.nan
    members = [np.flatnonzero(index == label) for label in range(300)]
    index[rng.random(index.size) < 0.001] += 300  # these interrupt a block
    expected = [group[getattr(np, op)(values[group])] for group in members]
    assert_same(ct.aggregate(index, values, op, size=300, mode="wrap"), np.array(expected))


def test_fused_statistics_equal_separate_ones(rng):
    index, values = rng.integers(0, 60, 5000), 1e9 + rng.standard_normal(5000)
    values[rng.integers(0, 5000, 40)] = rng.choice([np.nan, np.inf, -np.inf], 40)
    values[index == 0] = np.resize([0.0, -0.0], np.sum(index == 0))
    ops = ("var", "mean", "min", "max")
    fused = ct.aggregate(index, values, ops)
    for op, found in zip(ops, fused, strict=True):
        assert_same(found, ct.aggregate(index, values, op))
        with np.errstate(invalid="ignore"):
            expected = [getattr(np, op)(values[index == label]) for label in range(60)]
        assert_same(found, np.array(expected), rtol=1e-5)
    assert not np.signbit([fused.min[0].item(), fused.max[0].item()]).any()
