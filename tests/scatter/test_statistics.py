"""Results that plain floating-point formulas get wrong, `min_count`, and aggregate's short ways."""

import itertools
import statistics
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import ctensor as ct
from ctensor._indexed.ops import OPS
from tests.scatter.oracle import small_numbers
from tests.support import DTYPES, assert_same


def of_one_bin(device, values, op, dtype=None, **options):
    values = ct.tensor(np.array(values, dtype), device=device)
    return ct.aggregate(np.zeros(len(values), int), values, op, **options)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("spoiler", [np.inf, np.nan])
def test_a_zero_weight_leaves_its_value_out_except_from_a_sum(device, spoiler, dtype):
    ops = ("sum", "mean", "var", "std")
    found = of_one_bin(device, [spoiler, 1, 3], ops, dtype, weights=[0, 1, 1])
    assert np.isnan(found.sum.item())
    assert [result.item() for result in found[1:]] == [2, 1, 1]


@pytest.mark.parametrize("op", ["var", "std"])
@pytest.mark.parametrize("count", [3, 100_000])
def test_a_negative_weight_is_refused_unless_it_is_skipped(device, op, count):
    weights, out = np.ones(count), ct.zeros(1, device=device)
    weights[1] = -0.5
    given = {"weights": ct.tensor(weights, device=device), "out": out}
    with pytest.raises(ValueError, match=f"weights of {op} cannot be negative"):
        of_one_bin(device, np.arange(count), op, **given)
    assert out.item() == 0
    of_one_bin(device, np.arange(count), op, where=weights > 0, **given)
    assert out.item() == pytest.approx(getattr(np, op)(np.arange(count)[weights > 0]))


@pytest.mark.parametrize("ops", [("var",), ("var", "mean", "min", "max")])
@pytest.mark.parametrize("values", [[1, np.inf], [-np.inf, 1], [np.inf], [0] * 70_000 + [np.inf]])
def test_an_infinity_has_no_variance(device, values, ops):
    assert np.isnan(of_one_bin(device, values, ops).var.item())
    assert np.isnan(of_one_bin(device, values, ops, weights=2).var.item())


def test_a_tiny_weight_costs_the_others_no_digits(device):
    for pairs in itertools.permutations([(1e16, 1e-60), (1, 1), (3, 1)]):
        values, weights = zip(*pairs, strict=True)
        assert of_one_bin(device, values, "var", weights=weights).item() == pytest.approx(1, 1e-14)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1_700_000_000_000_000_000, 1_700_000_000_000_000_100], "i8"),
        ([2**62 + 1, -(2**62)], "i8"),
        ([-(2**63), -(2**63), 2**63 - 1, 2**63 - 1, 1], "i8"),
        ([-(2**63), 2 - 2**63, 7 - 2**63], "i8"),
        ([2**64 - 1, 2**64 - 4, 2**64 - 10], "u8"),
        ([-1, -2], "i8"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 40_000])
def test_statistics_of_64_bit_integers_are_not_rounded_first(device, values, dtype, repeats):
    found = of_one_bin(device, np.repeat(np.array(values, dtype), repeats), ("mean", "std"))
    assert found.mean.item() == pytest.approx(float(Fraction(sum(values), len(values))), 1e-15)
    assert found.std.item() == pytest.approx(statistics.pstdev(values), 1e-9)


@pytest.mark.parametrize("op", ["and", "prod", "min"])
def test_any_byte_but_zero_is_true(device, op):
    target = ct.tensor(np.array([2, 2, 0], np.uint8), device=device).view(ct.bool)
    values = ct.tensor(np.array([4, 0, 1], np.uint8), device=device).view(ct.bool)
    assert ct.scatter_into(target, [0, 1, 2], values, op).tolist() == [True, False, False]


@pytest.mark.parametrize("dtype", ["i4", "f4"])
@pytest.mark.parametrize("width", [(), (2,)])
@pytest.mark.parametrize("op", OPS)
def test_min_count_empties_the_bins_with_fewer_values(device, op, width, dtype):
    index = [1, 2, 2, 3, 3, 3]
    values = ct.tensor(np.arange(1, 1 + 6 * np.prod(width), dtype=dtype), device=device)
    values = values.view(6, *width)
    expected = ct.aggregate(index, values, op).cpu().numpy()
    if op != "count":
        is_nan = op in ("sum", "prod") and dtype == "f4"
        expected[:2] = np.nan if is_nan else expected[0]
    assert_same(ct.aggregate(index, values, op, min_count=2), expected)


def test_min_count_counts_the_values_that_are_used():
    values = [[1.0, np.nan], [2.0, 5.0], [4.0, 6.0]]
    found = ct.aggregate(
        [0, 0, 0], values, ("sum", "max"), skipna=True, min_count=3, fill_value=(None, -1)
    )
    assert_same(found, (np.array([[7, np.nan]]), np.array([[4.0, -1]])))


@pytest.mark.parametrize(("given", "error"), [(-1, ValueError), (1.5, TypeError)])
def test_min_count_is_a_count(given, error):
    with pytest.raises(error, match="min_count"):
        ct.aggregate([0], min_count=given)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("planned", [False, True])
def test_rows_give_what_their_columns_give(rng, device, dtype, planned):
    index, where = rng.integers(0, 9, 30), rng.random(30) < 0.8
    values = small_numbers(rng, (2, 30, 3), dtype)
    if dtype.kind == "f":
        values[0, :, 0], values[1, :5, 1] = -np.inf, np.nan
    values = ct.tensor(values, device=device)
    index = ct.Plan(ct.tensor(index, device=device), 11) if planned else index
    for options in ({}, {"where": where, "fill_value": 1}):
        ops = ("count", "min", "max", "mean")
        whole = ct.aggregate(index, values, ops, axis=1, size=11, **options)
        for i, j in np.ndindex(2, 3):
            column = ct.aggregate(index, values[i, :, j], ops, size=11, **options)
            assert_same([result[i, :, j] for result in whole], column)


@pytest.mark.parametrize(("op", "most"), [("max", 1.2), ("mean", 3.2)])
def test_rows_need_no_count_in_each_cell(op, most):
    index, values = np.arange(2000), np.ones((2000, 256), np.float32)
    ct.aggregate(index // 2, values, op)  # the threads' buffers are made once, and then kept
    tracemalloc.start()
    ct.aggregate(index, values, op)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < most * values.nbytes


@pytest.mark.parametrize("labels", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("op", ["sum", "count", "mean", "min", "max"])
def test_a_small_call_has_the_bits_of_any_other(rng, op, dtype, labels):
    for count, bins in ((1, 1), (50, 70), (8192, 3), (3000, 4096)):
        index = rng.integers(0, bins, count).astype(labels)
        values = (rng.standard_normal(2 * count) * 2.0**60).astype(dtype)[::-2]
        if dtype != "i8":
            values[rng.integers(0, count, 8)] = [np.nan, np.inf, -0.0, 0.0] * 2
        for size in (None, bins):
            expected = ct.aggregate(index, values, (op,), size=size)[0]
            assert_same(ct.aggregate(index, values, op, size=size), expected, bits=True)
        assert_same(ct.aggregate(ct.tensor(index)), np.bincount(index))
        assert_same(ct.bincount(index, values, 5), np.bincount(index, values, 5), bits=True)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_small_call_names_a_bad_label(label):
    with pytest.raises(IndexError, match=f"index {label} at position 1"):
        ct.aggregate(np.array([0, label]), np.ones(2), size=3)


@pytest.mark.parametrize("dtype", ["i4", "i8", "u2"])
def test_the_size_follows_the_largest_label_wherever_it_lies(dtype):
    for place in (0, 77_777, 200_002):
        index = np.zeros(200_003, dtype)
        index[place] = 9
        assert len(ct.aggregate(index)) == len(ct.bincount(index)) == 10


HARD_VALUES = {
    "far from zero": lambda noise: 1e9 + noise,
    "outlier first": lambda noise: np.r_[1e8, noise[1:]],
    "outliers first": lambda noise: np.r_[np.full(16, 1e8), noise[16:]],
    "outlier before equal values": lambda noise: np.r_[1e3, np.full(noise.size - 1, noise[0])],
    "outlier whose square just fits": lambda noise: np.r_[1e154, noise[1:]],
    "outlier last": lambda noise: np.r_[noise[1:], 1e8],
    "ascending": np.sort,
    "growing": lambda noise: np.geomspace(1, 1e30, noise.size),
    "shrinking": lambda noise: np.geomspace(1e30, 1, noise.size),
    "huge": lambda noise: 1e150 * noise,
    "huge and close": lambda noise: 1e155 + 1e150 * noise,
    "tiny": lambda noise: 1e-150 * noise,
    "constant": lambda noise: np.full(noise.size, 1e300 / 3),
}


@pytest.mark.parametrize("name", HARD_VALUES)
@pytest.mark.parametrize("count", [130, 256, 257, 5000])
def test_a_variance_beside_other_ops_cancels_at_most_four_bits(rng, force, name, count):
    values, index = HARD_VALUES[name](rng.standard_normal(count)), np.zeros(count, int)
    exact = float(statistics.pvariance(map(Fraction, values.tolist())))
    # Each value rounds the sum of squares once, and the sum of distances, which counts twice. The
    # squares start from a lane's first value, and come to at most 16 spreads; later, to two.
    distances = abs(values - values.mean()) / (exact**0.5 or np.inf)
    for lanes in (0, 2, 7):
        spreads = min(16, 1 + (distances[0] if lanes == 0 else distances.max()) ** 2)
        tolerance = 3 * 2.0**-53 * (spreads * min(count, 256) + 2 * max(count - 256, 0))
        # The centre is rounded too, as Welford's mean is. This term is an estimate, not a bound.
        tolerance += 2e-16 * abs(values.mean()) / (exact**0.5 or np.inf)
        force(lanes=lanes)
        found = ct.aggregate(index, values, ("var", "count", "min", "max"))
        assert found.var.item() == pytest.approx(exact, rel=tolerance, abs=0)
        assert [each.item() for each in found[1:]] == [count, values.min(), values.max()]


@pytest.mark.parametrize("before", [256, 4096, 30_000])
def test_rounding_errors_do_not_pile_up_after_a_step(force, before):
    force(lanes=0)
    low, high, count = 0.1, 1.7, 65_536
    values = np.where(np.arange(count) < before, low, high)
    exact = (Fraction(high) - Fraction(low)) ** 2 * before * (count - before) / count**2
    found = ct.aggregate(np.zeros(count, int), values, ("var", "mean"))
    assert found.var.item() == pytest.approx(float(exact), rel=1e-13, abs=0)


@pytest.mark.parametrize("ops", [("var", "max"), ("var", "max", "median")], ids=str)
@pytest.mark.parametrize("first", [[1e154], [np.inf, 1e200], [np.nan, 1e200]], ids=str)
def test_other_ops_make_a_variance_overflow_no_sooner(ops, first):
    index, values = np.zeros(300, int), np.r_[first, np.zeros(300 - len(first))]
    with np.errstate(over="raise"):
        found = ct.aggregate(index, values, ops)
    expected = [values[0] ** 2 / 300 * (299 / 300) if len(first) == 1 else np.nan, values[0]]
    np.testing.assert_allclose([found.var.item(), found.max.item()], expected, rtol=1e-13)


@pytest.mark.parametrize("spoilers", [[np.nan], [np.inf], [-np.inf], [np.inf, -np.inf]], ids=str)
@pytest.mark.parametrize("position", [0, 1, 15, 16, 150, 256, 298])
@pytest.mark.parametrize("lanes", [0, 2])
def test_many_statistics_of_values_that_are_not_finite(rng, force, spoilers, position, lanes):
    force(lanes=lanes)
    values, ops = rng.integers(0, 9, 300).astype(float), ("sum", "mean", "std", "min", "max")
    values[position : position + len(spoilers)] = spoilers
    with np.errstate(invalid="ignore"):
        expected = [np.array([getattr(np, op)(values), -1]) for op in ops]
    found = ct.aggregate(np.zeros(300, int), values, ops, size=2, fill_value=-1)
    assert_same(list(found), expected)


def test_a_variance_at_the_ends_of_the_range(rng):
    index, noise = np.zeros(300, int), rng.standard_normal(300)
    for scale in np.geomspace(1e-164, 1e-160, 30):
        assert 0 <= ct.aggregate(index, scale * noise, ("std", "mean")).std.item() < 9 * scale
    with pytest.warns(RuntimeWarning, match="overflow"):
        found = ct.aggregate(index, 1e200 * noise, ("var", "max"))
    assert (found.var.item(), found.max.item()) == (np.inf, 1e200 * noise.max())


def test_many_statistics_have_the_same_bits_by_any_division(rng, threads, force):
    index, values = rng.integers(0, 50, 20_000) ** 2 // 40, rng.lognormal(size=20_000)
    threads(1)
    force("slices", 2)
    expected = ct.aggregate(index, values, ("mean", "var"))
    threads(5)
    for division in ("owners", "neighbours", "buckets"):
        force(division, 2)
        assert_same(ct.aggregate(index, values, ("mean", "var")), expected, bits=True)


def test_a_result_is_not_read_by_its_name():
    found = ct.aggregate([0], [1.0], ("count", "mean"))
    with pytest.raises(TypeError, match=r"stats\.mean"):
        found["mean"]
    assert found[1] is found[-1] is found[1:][0] is found.mean
