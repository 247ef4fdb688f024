"""`summation="exact"`, against rational arithmetic."""

import itertools
import math
import pickle
import sys
import tracemalloc
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import ctensor as ct
from ctensor._indexed.aggregate import aggregation_of, fold, states_for
from ctensor._indexed.request import parse
from tests.scatter.exact_oracle import (
    BIG,
    KINDS,
    hard_values,
    rounded,
    true_sum,
    true_sums,
    true_variance,
)
from tests.support import assert_same

aggregate = partial(ct.aggregate, summation="exact")
scatter_into = partial(ct.scatter_into, summation="exact")
each_kind = pytest.mark.parametrize("kind", KINDS)
each_state_of_sums = pytest.mark.usefixtures("each_state")
MOMENTS = ("sum", "mean", "var", "std")


@pytest.fixture(autouse=True)
def overflow_raises():
    with np.errstate(over="raise"):
        yield


@pytest.fixture(params=["usual", "compact"])
def each_state(request, monkeypatch):
    """Gives small tables the states of large ones too."""
    if request.param == "compact":
        for module in "aggregate", "scatter":
            monkeypatch.setattr(
                sys.modules[f"ctensor._indexed.{module}"], "FEWEST_COMPACT_CELLS", 0
            )


def assert_bits(found, wanted):
    assert_same(np.asarray(found), np.asarray(wanted), as_is=True, bits=True)


def in_one_bin(values, op="sum", **options):
    return aggregate(np.zeros(len(values), int), values, op, size=1, **options).item()


@each_kind
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "c16", "c8"])
@each_state_of_sums
def test_a_sum_is_rounded_once(rng, kind, dtype):
    labels, values = rng.integers(0, 150, 900), hard_values(rng, kind, 900)
    if dtype[0] == "c":
        values = values + 1j * hard_values(rng, kind, 900)
    wanted = true_sums(labels, values, 151, dtype)
    with np.errstate(over="ignore"):
        assert_bits(aggregate(labels, values, size=151, dtype=dtype), wanted)
        assert_bits(scatter_into(np.zeros(151, dtype), labels, values), wanted)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "every size", "subnormal"])
@each_state_of_sums
def test_it_is_fsum_and_a_mean_divides_it(rng, kind):
    values = hard_values(rng, kind, 20_000)
    assert in_one_bin(values) == math.fsum(values)
    assert in_one_bin(values, "mean") == math.fsum(values) / len(values)
    weights = rng.random(len(values)) - 0.2
    assert in_one_bin(values, weights=weights) == math.fsum(values * weights)
    mean = math.fsum(values * weights) / math.fsum(weights)
    assert in_one_bin(values, "mean", weights=weights) == mean


@each_kind
@each_state_of_sums
def test_every_method_gives_the_same_bits(rng, threads, force, kind):
    labels = np.where(rng.random(3001) < 0.5, 7, rng.integers(0, 300, 3001))
    values, old = hard_values(rng, kind, 3001), hard_values(rng, kind, 300)
    sums = true_sums(np.r_[labels, :300], np.r_[values, old], 300)
    methods = itertools.product(("slices", "owners", "neighbours", "buckets"), (0, 3), (0, 1))
    with np.errstate(over="ignore"):
        first = aggregate(labels, values, MOMENTS, size=300)
        for (division, lanes, crowded), count in zip(methods, itertools.cycle((1, 2, 7))):
            force(division, lanes, crowded)
            threads(count)
            order = rng.permutation(len(labels))
            assert_bits(scatter_into(old.copy(), labels[order], values[order]), sums)
            assert_bits(aggregate(labels[order], values[order], MOMENTS, size=300), first)
            assert_bits(aggregate(np.sort(labels), values[np.argsort(labels)], size=300), first.sum)
        force("segments")
        plan = ct.Plan(labels, 300)
        assert_bits(scatter_into(old.copy(), plan, values), sums)
        assert_bits(aggregate(plan, values, MOMENTS), first)


@pytest.mark.parametrize("width", [2, 5, 40])
@pytest.mark.parametrize("weights_shape", [None, "update", "element"])
@each_state_of_sums
def test_rows_and_series_with_gaps_and_weights(rng, width, weights_shape):
    labels, source = rng.integers(0, 4, 60), rng.integers(0, 30, 60)
    rows = hard_values(rng, "lognormal", 30 * width).reshape(30, width)
    shape = {None: (), "update": (60, 1), "element": (60, width)}[weights_shape]
    weights = rng.random(shape) if shape else None
    terms, wanted = (
        rows[source] * (1 if weights is None else weights),
        rng.random((60, width)) < 0.7,
    )
    whole, masked = true_sums(labels, terms, 4), true_sums(labels, terms * wanted, 4)

    assert_bits(aggregate(labels, rows, source=source, weights=weights), whole)
    assert_bits(aggregate(ct.Plan(labels, 4, source=source), rows, weights=weights), whole)
    target = np.zeros((4, 2 * width))[:, ::-2]
    assert_bits(scatter_into(target, labels, rows[source], weights=weights, where=wanted), masked)
    turned = None if weights is None else weights.T
    series = np.ascontiguousarray(rows[source].T)
    assert_bits(aggregate(labels, series, axis=1, weights=turned), whole.T)
    series[~wanted.T] = np.nan
    assert_bits(aggregate(labels, series, axis=1, weights=turned, skipna=True), masked.T)


def test_many_cells_of_hard_data(rng):
    """Enough digits to outgrow the caches, and enough cells for the compact states."""
    labels, values = rng.integers(0, 30_000, 300_000), hard_values(rng, "every size", 300_000)
    order = np.argsort(labels)
    groups = np.split(values[order], np.cumsum(np.bincount(labels, minlength=30_000))[:-1])
    sums = np.array([math.fsum(group) + 0.0 for group in groups])
    assert_bits(aggregate(labels, values, ("sum", "std"), size=30_000).sum, sums)
    assert_bits(aggregate(labels, values, size=30_000), sums)
    assert_bits(aggregate(labels * 10, values, size=300_000)[::10], sums)


@pytest.mark.parametrize("bins", [2, 5, 60])
@pytest.mark.parametrize("outlier", [1e36, -1e300, 1e-200])
@each_state_of_sums
def test_outliers_among_ordinary_values(rng, bins, outlier):
    labels, values = rng.integers(0, bins, 4000), rng.standard_normal(4000)
    values[rng.random(4000) < 0.02] = outlier
    labels = np.r_[labels, labels[values == outlier]]
    values = np.r_[values, -values[values == outlier]]  # so that every ordinary digit counts
    sums = [math.fsum(values[labels == k]) for k in range(bins)]
    assert_bits(aggregate(labels, values), sums)
    assert_bits(aggregate(labels, values / 4, weights=np.full(len(values), 4.0)), sums)
    assert_bits(aggregate(labels, values, ("sum", "std")).sum, sums)


def test_weights_that_heads_share(rng):
    labels, values = rng.integers(0, 3, 50), hard_values(rng, "lognormal", 750).reshape(50, 3, 5)
    weights = rng.random((50, 3, 1))
    assert_bits(aggregate(labels, values, weights=weights), true_sums(labels, values * weights, 3))


def test_bins_and_a_repeated_value(rng):
    points = rng.random(20_000)
    counts = np.histogram(points, 5, (0, 1))[0]
    sums = [rounded(count * Fraction(0.1)) for count in counts.tolist()]
    assert_bits(aggregate(ct.Bins(points, 5, (0, 1)), 0.1), sums)


def test_narrow_values_and_weights_are_multiplied_in_float64(rng):
    labels, (values, weights) = rng.integers(0, 50, 400), rng.random((2, 400), np.float32)
    wanted = true_sums(labels, values.astype(float) * weights, 50, "f4")
    assert_bits(aggregate(labels, values, size=50, weights=weights), wanted)
    assert_bits(scatter_into(np.zeros(50, "f4"), labels, values, weights=weights), wanted)


def test_bfloat16_terms_need_not_fit_the_target():
    pytest.importorskip("ml_dtypes")
    values = ct.tensor([1e30, 1.0, -1e30], dtype=ct.bfloat16)
    assert scatter_into(np.zeros(1, "f2"), [0, 0, 0], values).tolist() == [1]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_long_integers_are_not_rounded_first(rng, dtype):
    limits, labels = np.iinfo(dtype), rng.integers(0, 40, 300)
    values = rng.integers(limits.min, limits.max, 300, dtype, endpoint=True)
    values[:2] = limits.min, limits.max
    sums = true_sums(labels, values, 40)
    assert_bits(aggregate(labels, values, dtype="f8"), sums)
    assert_bits(aggregate(labels, values, "mean"), sums / np.bincount(labels))
    for target in "f8", "f4", "c16":
        found = scatter_into(np.zeros(40, target), labels, values)
        assert_bits(found, true_sums(labels, values, 40, target))
    assert_bits(aggregate(labels, values), ct.aggregate(labels, values))  # it still wraps
    for group in values, values % 1000 + (limits.max - 1000):
        assert in_one_bin(group, "var") == pytest.approx(true_variance(group), rel=1e-15)


@pytest.mark.parametrize(
    "terms", [[BIG, BIG, -BIG], [BIG, 2.0**969, 5e-324], [BIG, BIG, -BIG, -BIG]]
)
@each_state_of_sums
def test_partial_sums_do_not_overflow(terms):
    for order in itertools.permutations(terms):
        assert in_one_bin(order) == rounded(true_sum(terms))
        assert scatter_into(np.array(order[:1]), [0], order[1:2], where=[False]) == order[0]
        found = scatter_into(np.array(order[:1]), [0] * (len(order) - 1), order[1:])
        assert found == rounded(true_sum(terms))
    assert in_one_bin([BIG] * 4, "mean") == BIG


@pytest.mark.parametrize(
    "call",
    [
        lambda: in_one_bin([BIG, 2.0**970]),
        lambda: in_one_bin([1e200, 1.0], weights=[1e200, 1.0]),
        lambda: in_one_bin([3e38, 3e38], dtype="f4"),
        lambda: in_one_bin([1e200, -1e200], "var"),
        lambda: scatter_into(np.array([BIG]), [0], BIG).item(),
        lambda: scatter_into(np.zeros(1), [0], 1e200, weights=1e200).item(),
        lambda: scatter_into(np.zeros(1, "f2"), [0, 0], 6e4).item(),
    ],
)
@each_state_of_sums
def test_a_true_overflow_is_reported(call):
    with np.errstate(over="warn"), pytest.warns(RuntimeWarning, match="overflow"):
        assert call() == math.inf


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ([math.inf, -BIG, -BIG, 1e-300], math.inf),
        ([-math.inf, BIG, BIG, -math.inf], -math.inf),
        ([math.inf, 1.0, -math.inf], math.nan),
        ([-math.nan, 1e300, 1.0, 1e-300], math.nan),
        ([-0.0, -0.0], 0.0),
        ([-0.0, 0.0], 0.0),
        ([-0.0, 1e-20, -1e-20], 0.0),
    ],
)
@pytest.mark.parametrize("lanes", [0, 2])
@each_state_of_sums
def test_infinities_nan_and_zeros(force, lanes, terms, total):
    force(lanes=lanes)
    for first, *rest in itertools.permutations(terms):
        assert_bits(in_one_bin([first, *rest]), total)
        assert_bits(in_one_bin([first, *rest], "mean"), total)
        assert_bits(in_one_bin([first, *rest], "var") * 0, 0.0 if total == 0 else math.nan)
        found = scatter_into(np.array([first, -0.0, -math.nan]), [0] * len(rest), rest)
        assert_bits(found, [total, -0.0, -math.nan])


@pytest.mark.parametrize("offset", [0, 1e8, -1e15, 1e150, 3e-150, 1e165])
@pytest.mark.parametrize("weights_scale", [None, 1.0, 1e-250, 1e250])
@pytest.mark.parametrize("is_complex", [False, True])
def test_variance_at_any_offset(rng, offset, weights_scale, is_complex):
    values = offset + rng.standard_normal(60) * (abs(offset) * 1e-15 or 1)
    if offset == 3e-150:
        values = offset * (1 + rng.random(60) / 100)
    if is_complex:
        values = values + 1j * values[::-1]
    weights = weights_scale and rng.lognormal(0, 3, 60) * weights_scale
    ddof = 0 if weights_scale == 1e-250 else 1.5
    truth = true_variance(values, weights, ddof)
    options = {"weights": weights, "ddof": ddof}
    assert in_one_bin(values, "var", **options) == pytest.approx(truth, rel=1e-15, abs=0)
    assert in_one_bin(values, "std", **options) == pytest.approx(truth**0.5, rel=1e-15, abs=0)
    assert in_one_bin(np.full(60, values[0]), "var", **options) == 0


def test_std_where_the_variance_overflows_or_underflows():
    assert in_one_bin([1e300, -1e300], "std") == pytest.approx(1e300, rel=1e-15)
    assert in_one_bin([5e-324, -5e-324], "std") == 5e-324


@pytest.mark.parametrize("dtype", ["?", "i2", "i8", "f2", "f4", "f8", "c16"])
@pytest.mark.parametrize(
    "options",
    [{}, {"min_count": 3, "ddof": 1}, {"fill_value": 1, "ddof": 2}, {"weights": np.arange(12) % 3}],
    ids=str,
)
@pytest.mark.parametrize("shape", [(12,), (12, 3)], ids=str)
@each_state_of_sums
def test_easy_data_give_the_default_results(rng, dtype, options, shape):
    ops = (*MOMENTS, "count", "min", "max", "first", "last", "argmin", "argmax", "any", "all")
    labels, values = np.repeat([0, 2, 3, 4], [1, 2, 3, 6]), rng.integers(0, 9, shape).astype(dtype)
    wanted = ct.aggregate(labels, values, ops, **options)
    for op, found, usual in zip(
        ops, aggregate(labels, values, ops, **options), wanted, strict=True
    ):
        assert_same(found, usual.numpy(), rtol=1e-3 if dtype == "f2" else 1e-6)
        if op in MOMENTS:
            assert_bits(aggregate(labels, values, op, **options), found)


def test_weights_of_zero_below_zero_and_without_end():
    values = [1.0, math.inf, 3.0]
    assert math.isnan(in_one_bin(values, weights=[1, 0.0, 1]))
    assert in_one_bin(values, "mean", weights=[1, 0.0, 1]) == 2
    assert in_one_bin(values, "var", weights=[1, 0.0, 1]) == 1
    assert math.isnan(in_one_bin([1.0, 2.0], "var", weights=[1, math.inf]))
    for weights in itertools.permutations([math.inf, math.nan, -1e-300]):
        with pytest.raises(ValueError, match="cannot be negative"):
            in_one_bin([1.0, 2.0, 3.0], "var", weights=weights)


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_products_raise_and_other_ops_are_as_ever(dtype):
    target = np.ones(2, dtype)
    for op in "prod", "logsumexp", ("sum", "prod"), ("median", "prod"):
        with pytest.raises(ValueError, match="'exact' is for sum, mean, var and std"):
            aggregate([0], target[:1], op)
    with pytest.raises(ValueError, match="not for 'prod'"):
        scatter_into(target, [0], 2, "prod")
    assert scatter_into(target, [0, 0], [3, 2], "max").tolist() == [3, 1]
    assert scatter_into(target, [1, 1], [3, 2]).tolist() == [3, 6]
    assert scatter_into(target, [0, 0], [4, 5], "set").tolist() == [5, 6]


def test_a_bad_index_changes_nothing(rng):
    target, labels = np.ones(3), np.r_[rng.integers(0, 3, 100_000), 3]
    with pytest.raises(IndexError):
        scatter_into(target, labels, hard_values(rng, "every size", len(labels)))
    assert target.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", ["f8", ">f4"])
def test_few_updates_into_a_huge_target(dtype):
    target = np.zeros(20_000_000, dtype)
    tracemalloc.start()
    scatter_into(target, [5, -1, 5, 5], [1e30, 2.0, 1.0, -1e30])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (target[5], target[-1]) == (1, 2)
    assert peak < 1 << 20


def test_a_gpu_gives_the_same_bits_or_says_that_it_cannot(device):
    values = ct.tensor([1e30, 1.0, -1e30], device=device)
    calls = [
        lambda: aggregate([0, 0, 0], values),
        lambda: scatter_into(ct.zeros(1, dtype=ct.float64, device=device), [0, 0, 0], values),
    ]
    for call in calls:
        if values.is_cuda:
            with pytest.raises(NotImplementedError, match="only on the CPU"):
                call()
        else:
            assert call().tolist() == [1]
    assert aggregate([0, 0], ct.tensor([1, 2], device=device)).tolist() == [3]


def states_of(labels, values, weights=None, into=None):
    request = parse(labels, values, size=20, weights=weights, summation="exact")
    aggregation = aggregation_of(request, (*MOMENTS, "max"), None, None, False, 0, 0, None)
    return fold(request, into or states_for(request, aggregation))


def stored(states):
    copy = states.take()
    copy.canonicalize()
    return [
        (array.view(np.int64)[..., words].tolist(), copy.digits(number, name).tolist())
        for number, array in enumerate(copy.arrays())
        for name, words in copy.sums(number).items()
    ]


@each_kind
@pytest.mark.parametrize("weighted", [False, True])
def test_states_outlive_what_they_were_made_from(rng, kind, weighted):
    columns = [rng.integers(0, 20, 600), hard_values(rng, kind, 600)]
    columns += [rng.random(600)] * weighted
    whole = states_of(*columns)
    parts = [[column[some] for column in columns] for some in np.split(rng.permutation(600), 4)]
    total = states_of(*parts[1], into=states_of(*parts[0]))
    total.merge(pickle.loads(pickle.dumps(states_of(*parts[2]))))
    last = states_of(*parts[3])
    for bins in np.split(rng.permutation(20), 2):
        total.merge(last.take(bins), bins)
    del last

    backup = total.take([3, 4])
    states_of(np.tile([3, 4], 75), *parts[0][1:], into=total)
    total.put([3, 4], backup, consume=True)
    del backup
    assert stored(total) == stored(whole)
    assert_bits(total.finalize(keep=True), whole.finalize(keep=True))

    total.merge(total)
    assert stored(total) == stored(states_of(*columns, into=whole))


def test_the_stored_form_is_the_true_sum(rng):
    labels, values = rng.integers(0, 20, 200), hard_values(rng, "every size", 200)
    states = states_of(labels, values)
    states.canonicalize()
    for name, power in ("real", 1), ("squares", 2):
        doubles = states.arrays()[0].view(float)[0, :, 0, states.sums(0)[name]]
        totals = [true_sum(row) for row in doubles]
        for cell, place, digit in states.digits(0, name).tolist():
            totals[cell] += digit * Fraction(2) ** (52 * place)
        for cell, total in enumerate(totals):
            assert total == sum(Fraction(x) ** power for x in values[labels == cell])
    for row in [20, 0, 1], [-1, 0, 1], [0, 62, 1], [0, -68, 1], [0, 0, 2**62]:
        with pytest.raises(ValueError, match="no digit of an exact sum"):
            states.add_digits(0, "real", [row])


def test_a_long_stream_of_hard_data_does_not_pile_up_digits(rng, force):
    force(lanes=32)
    labels, values = rng.integers(0, 20, 3000), hard_values(rng, "every size", 3000)
    states, sizes = None, []
    for _ in range(32):
        states = states_of(labels, values, into=states)
        sizes.append(states.nbytes)
    assert max(sizes) < 4 << 20
    assert_bits(states.finalize()[0], true_sums(labels, values, 20) * 32)


@pytest.mark.parametrize("bins", [1, 20])
def test_ordinary_data_hardly_spill(rng, bins):
    labels, values = rng.integers(0, bins, 200_000), rng.standard_normal(200_000) + 280
    assert states_of(labels, values).nbytes == states_of(labels[:1], values[:1]).nbytes
