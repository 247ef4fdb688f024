"""An Aggregator gives what `aggregate` gives for the concatenation of its batches."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import ctensor as ct
from tests.scatter.oracle import small_numbers
from tests.streams.support import OPS, SIZES, assert_results, contents, stream
from tests.support import assert_same

each_size = pytest.mark.parametrize("size", SIZES)
CUTS = [5, 5, 12]
UNITLESS_NAT = np.array([-(2**63)]).view("M8")  # NumPy 2.6 warns if it is made from "NaT"


def sample(rng, size, dtype, before=(), after=(), count=20):
    labels = rng.choice(rng.integers(0, size, 6), count)
    return labels, small_numbers(rng, (*before, count, *after), dtype)


def test_a_small_case_by_hand():
    totals = ct.Aggregator(3, ("count", "mean", "var", "argmax", "last"))
    totals.update([0, 2], [1.0, 5.0]).update([0, 0], [3.0, 2.0])
    expected = [3, 0, 1], [2, np.nan, 5], [2 / 3, np.nan, 0], [2, -1, 1], [2, np.nan, 5]
    assert_same(totals.result(), [np.array(each) for each in expected], rtol=1e-15)
    assert ct.Aggregator(2).update([1, 1]).result().tolist() == [0, 2]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(
    ("size", "before", "after"),
    [(9, (), ()), (9, (), (3,)), (9, (5,), ()), (20_000, (), ()), (3000, (2,), (3,))],
    ids=str,
)
def test_updates_merges_and_checkpoints(rng, size, before, after, dtype):
    labels, values = sample(rng, size, dtype, before, after)
    axis = len(before)
    expected = ct.aggregate(labels, values, OPS, size=size, axis=axis)
    updated, merged = ct.Aggregator(size, OPS), ct.Aggregator(size, OPS)
    for batch in zip(np.split(labels, CUTS), np.split(values, CUTS, axis), strict=True):
        updated = pickle.loads(pickle.dumps(updated)).update(*batch, axis=axis)
        merged.merge(ct.Aggregator(size, OPS).update(*batch, axis=axis))
    assert_results(updated.result(), expected)
    assert_results(merged.result(), expected)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4"])
@pytest.mark.parametrize("after", [(), (2,)], ids=len)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_pair_of_ops_with_the_options_of_result(rng, weighted, after, dtype):
    labels, values = sample(rng, 7, dtype, (), after)
    for ops in [*itertools.combinations(OPS, 1), *itertools.combinations(OPS, 2)]:
        if weighted and not {"sum", "mean", "var", "std"} & set(ops):
            continue
        weights = rng.integers(0, 3, 20) if weighted else np.full(20, None)
        totals = ct.Aggregator(7, ops)
        for part in np.s_[:9, 9:]:
            totals = copy.copy(totals)
            totals.update(labels[part], values[part], weights=weights[part] if weighted else None)
        for options in {}, {"fill_value": 1, "min_count": 3}, {"dtype": np.float64, "min_count": 1}:
            options_of_all = {"size": 7, "weights": weights if weighted else None, **options}
            expected = ct.aggregate(labels, values, ops, **options_of_all)
            assert_results(totals.result(**options), expected)


@each_size
@pytest.mark.parametrize("options", [{"skipna": True}, {"ddof": 1}, {"mode": "drop"}], ids=str)
def test_nan_and_options(rng, size, options):
    labels, values = sample(rng, size, "f8", count=40)
    values[::7] = np.nan
    if "mode" in options:
        labels[::5] = -1
    batches = zip(np.split(labels, CUTS), np.split(values, CUTS), strict=True)
    found = copy.deepcopy(stream(size, OPS, batches, **options)).result()
    assert_results(found, ct.aggregate(labels, values, OPS, size=size, **options))


@pytest.mark.parametrize("size", [(4, 5), (300, 200)], ids=str)
@pytest.mark.parametrize("kind", ["tuple", "plan", "bins", "plan of bins"])
def test_each_kind_of_index_with_source_where_and_weights(rng, size, kind):
    def index_of(rows, columns):
        if kind in ("tuple", "plan"):
            return (rows, columns) if kind == "tuple" else ct.Plan((rows, columns), size)
        bins = ct.Bins((rows + 0.5, columns + 0.5), size, [(0, n) for n in size])
        return bins if kind == "bins" else ct.Plan(bins)

    rows, columns, source = rng.integers(0, 4, (3, 30))
    values, weights = small_numbers(rng, (4, 2), "f8"), rng.integers(0, 3, (30, 2))
    where = rng.random((30, 2)) < 0.8
    totals = ct.Aggregator(size, OPS)
    for part in np.s_[:11, 11:]:
        options = {"source": source[part], "weights": weights[part], "where": where[part]}
        totals.update(index_of(rows[part], columns[part]), values, **options)
    options = {"source": source, "weights": weights, "where": where, "size": size}
    assert_results(totals.result(), ct.aggregate((rows, columns), values, OPS, **options))


def test_states_move_into_a_full_table_as_it_fills(rng):
    size = 40_000
    labels, values = rng.integers(0, size, (30, 4, 50)), rng.normal(size=(30, 4, 50))
    totals = stream(size, OPS, zip(labels, values, strict=True), summation="serial")
    expected = ct.aggregate(labels, values, OPS, size=size, summation="serial")
    assert_same(totals.result(), expected, bits=True)


@pytest.mark.parametrize("size", [50, 10**5, 25 * 10**5])
def test_bits_depend_neither_on_threads_nor_on_a_checkpoint(rng, threads, size):
    labels = np.minimum(rng.integers(0, 2 * size, (3, 150_000)), size - 1)
    values, ops, found = rng.normal(size=labels.shape), ("var", "argmin"), []
    for count in 1, 4:
        threads(count)
        totals = ct.Aggregator(size, ops)
        for batch in zip(labels, values, strict=True):
            totals = (totals if count == 1 else copy.copy(totals)).update(*batch)
        found.append(totals.result())
    assert_same(*found, bits=True)


def test_a_plan_gives_the_same_bits_after_a_checkpoint(rng):
    count, size = 2**18, 2**18 + 1
    # The copy does not know that the states were once so large that updates had to save them.
    totals = stream(size, "sum", [([20], np.full((1, 8), value)) for value in (1e100, -1e100)])
    plan, values = ct.Plan(np.sort(rng.integers(0, 12, count)), size), rng.normal(size=(count, 8))
    found = [each.update(plan, values).result() for each in (copy.copy(totals), totals)]
    assert_same(*found, bits=True)


@each_size
@pytest.mark.parametrize(
    ("first", "second"),
    list(itertools.permutations(["?", "u1", "i2", "i8", "u8", "f4", "f8", "c8"], 2)),
)
def test_a_later_dtype_promotes(rng, size, first, second):
    size = min(size, 20_000)
    labels = sample(rng, size, "?")[0]
    parts = small_numbers(rng, 10, first), small_numbers(rng, 10, second)
    batches = list(zip(np.split(labels, 2), parts, strict=True))
    expected = ct.aggregate(labels, np.concatenate(parts), OPS, size=size, skipna=True)
    assert_results(stream(size, OPS, batches, skipna=True).result(), expected)
    early, late = (stream(size, OPS, [batch], skipna=True) for batch in batches)
    assert_results(early.merge(late).result(), expected)


@pytest.mark.parametrize("op", ["sum", "mean", "var", "max", "first"])
def test_no_integer_is_rounded(op):
    large, real = ([0], [2**53 + 1]), ([1], [0.5])
    for first, second in (large, real), (real, large), (large, ([1], np.ones(1, np.uint64))):
        totals = stream(2, op, [first])
        before = contents(totals)
        with pytest.raises(ValueError, match="would round 9007199254740993"):
            totals.update(*second)
        with pytest.raises(ValueError, match="would round"):
            totals.merge(stream(2, op, [second]))
        assert contents(totals) == before


def test_float_weights_round_no_later_integer():
    totals = ct.Aggregator(1).update([0], [1], weights=[0.5])
    with pytest.raises(ValueError, match="would round 9007199254740993"):
        totals.update([0], [2**53 + 1])


@pytest.mark.parametrize("dtype", ["i4", "u4"])
def test_a_large_sum_of_narrow_integers_stays_exact(dtype):
    value, totals = np.iinfo(dtype).max, ct.Aggregator(1, ("sum", "mean"))
    for doublings in range(1, 33):
        totals.merge(totals).update([0], np.array([value], dtype))
        total, mean = copy.copy(totals).update([0], np.int64([1])).result()
        assert total.item() % 2**64 == (2**doublings - 1) * value + 1
        assert mean.item() == pytest.approx(((2**doublings - 1) * value + 1) / 2**doublings, 1e-15)


@pytest.mark.parametrize("summation", ["reproducible", "exact"])
def test_floats_may_follow_a_large_sum_of_integers_that_fit_them(summation):
    totals = stream(1, ("sum", "mean"), [([0] * 5, [2**52 + 1] * 5)], summation=summation)
    total, mean = totals.update([0], [-(2.0**54)]).result()
    assert total.item() == pytest.approx(2**52 + 5, abs=0 if summation == "exact" else 1)
    assert mean.item() == total.item() / 6


@pytest.mark.parametrize("summation", ["reproducible", "exact"])
@pytest.mark.parametrize("value", [-(2**63), -3, 2**63 - 1, np.uint64(2**64 - 1)])
def test_a_sum_of_integers_is_rounded_once_as_a_float(value, summation):
    totals = stream(1, "sum", [([0] * 1000, value)] * 3, summation=summation)
    assert totals.result(dtype=float).item() == float(3000 * int(value))


def test_a_sum_or_product_that_wrapped_is_right_as_floats():
    totals = stream(1, ("sum", "prod"), [([0, 0], [2**62, 2**62])] * 2)
    assert [each.item() for each in totals.result()] == [0, 0]
    assert [each.item() for each in totals.result(dtype=float)] == [2.0**64, 2.0**248]
    totals.update([0], [0.5])
    assert [each.item() for each in totals.result()] == [2.0**64, 2.0**247]


def test_an_empty_batch_has_no_say_in_the_dtype():
    totals = stream(2, "max", [([], []), ([1], [2**53 + 1]), ([], [])])
    assert totals.result().tolist() == [0, 2**53 + 1]


@each_size
@pytest.mark.parametrize(("dtype", "of_weights"), [("i8", "i8"), ("i2", "f8"), ("f4", "f4")])
@pytest.mark.parametrize("weighted", [0, 1])
def test_a_batch_without_weights_has_weights_of_one(rng, size, weighted, dtype, of_weights):
    labels, values = (np.reshape(each, (2, 10)) for each in sample(rng, size, dtype))
    weights = np.ones((2, 10), of_weights)
    weights[weighted] = rng.integers(0, 4, 10)
    totals = ct.Aggregator(size, OPS)
    for k in range(2):
        totals.update(labels[k], values[k], weights=weights[k] if k == weighted else None)
    assert_results(totals.result(), ct.aggregate(labels, values, OPS, size=size, weights=weights))


def test_a_product_does_not_overflow_between_batches():
    batches = [([0, 0], pair) for pair in ([1e-200, 1e-100], [1e200, 1e200], [1e-100, 1])]
    totals = ct.Aggregator(1, "prod")
    for batch in batches:
        totals.merge(stream(1, "prod", [batch]))
    assert totals.result().item() == pytest.approx(1, rel=1e-15)


def test_many_float32_batches_lose_nothing():
    totals = stream(1, "sum", [([0], np.float32([2**24]))] + [([0], np.ones(1, np.float32))] * 100)
    assert_same(totals.result(), np.float32([2**24 + 100]))


@pytest.mark.parametrize("size", [0, 3, (2, 0), (2, 3)], ids=str)
def test_before_any_update(size):
    labels = (np.empty(0, int),) * np.size(size)
    expected = ct.aggregate(labels, np.empty(0), OPS, size=size)
    assert_results(copy.copy(ct.Aggregator(size, OPS)).result(), expected)
    assert_results(ct.Aggregator(size, OPS).update(labels, np.empty(0)).result(), expected)


@each_size
def test_results_and_copies_are_independent(size):
    ops = "sum", "count", "argmax"
    totals = stream(size, ops, [([1, 2], [[1.0], [2.0]])])
    before = contents(totals)
    for result in totals.result():
        result.fill_(7)
    for other in copy.copy(totals), copy.deepcopy(totals), ct.Aggregator(size, ops):
        other.merge(totals).update([1], [[5.0]])
    assert contents(totals) == before
    assert totals.merge(totals).result().sum[:3].tolist() == [[0], [2], [4]]


@each_size
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[s]"])
def test_dates_and_durations(rng, size, dtype, skipna):
    ops = ("min", "max", "mean", "first", "count", "argmax", *["sum"] * (dtype[0] == "m"))
    labels = sample(rng, size, "?")[0]
    values = (rng.integers(0, 1000, 20) + 10**17).astype(dtype)
    values[3] = "NaT"
    first, last = (
        stream(size, ops, [(labels[k], values[k])], skipna=skipna) for k in np.s_[:8, 8:]
    )
    found = copy.copy(first).merge(last).result()
    expected = ct.aggregate(labels, values, ops, size=size, skipna=skipna)
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(result), np.asarray(wanted), strict=True)
    with pytest.raises(TypeError, match="cannot add values of int64"):
        first.update([0], [1])


@each_size
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize(
    ("first", "second"), [("M8[D]", "M8[ns]"), ("m8[Y]", "m8[M]"), ("m8[h]", "m8[ms]")]
)
def test_a_finer_unit_promotes(rng, size, first, second, skipna):
    ops = ("mean", "max", "last", "argmin", *["sum"] * (first[0] == "m"))
    labels = sample(rng, size, "?", count=40)[0]
    parts = [rng.integers(-90_000, 90_000, 20).astype(dtype) for dtype in (first, second)]
    parts[0][3] = "NaT"

    def assert_gives(totals, labels, values, **options):
        expected = ct.aggregate(labels, values, ops, size=size, skipna=skipna, **options)
        for result, wanted in zip(totals.result(**options), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(result), np.asarray(wanted), strict=True)

    for values in parts, parts[::-1]:
        batches = list(zip(np.split(labels, 2), values, strict=True))
        early, late = (stream(size, ops, [batch], skipna=skipna) for batch in batches)
        assert_gives(early, *batches[0], dtype=second)
        for totals in early.merge(late), stream(size, ops, batches, skipna=skipna):
            assert_gives(totals, labels, np.concatenate(values))


def test_a_unit_that_cannot_hold_the_dates_is_refused():
    months, moment = np.array(["2020-01", "3000-02"], "M8[M]"), np.zeros(1, "M8[ns]")
    for op, dates, error in [
        ("max", months, OverflowError),
        ("mean", months.astype("M8[D]"), OverflowError),
        ("mean", months[:1], TypeError),
    ]:
        totals = stream(1, op, [(np.zeros(len(dates), int), dates)], skipna=True)
        before = contents(totals)
        with pytest.raises(error, match=r"ns"):
            totals.update([0], moment)
        assert contents(totals) == before
    assert stream(1, "min", [([0], months[:1]), ([0], moment)]).result() == moment


@pytest.mark.parametrize("first", [np.empty(0, "M8[Y]"), UNITLESS_NAT], ids=len)
def test_a_first_batch_without_dates_fixes_no_unit(first):
    hour = np.array(["2020-01-01T05"], "M8[h]")
    totals = stream(1, "mean", [(np.zeros(len(first), int), first), ([0], hour)], skipna=True)
    np.testing.assert_array_equal(totals.result(), hour, strict=True)


@pytest.mark.parametrize("size", [7, 50_000, 10**7])
@pytest.mark.parametrize("kind", ["labels", "plan", "rows"])
def test_positions_run_on_through_large_batches(rng, threads, size, kind):
    threads(4)
    labels, values = rng.integers(0, min(size, 50_000), (2, 150_000)), rng.random((2, 150_000))
    values = values[..., None] if kind == "rows" else values
    totals = ct.Aggregator(size, "argmax")
    for index, batch in zip(labels, values, strict=True):
        totals.update(ct.Plan(index, size) if kind == "plan" else index, batch)
    order, expected = np.lexsort((values.ravel(), labels.ravel())), np.full(min(size, 50_000), -1)
    last = order[np.flatnonzero(np.diff(labels.ravel()[order], append=-1))]
    expected[labels.ravel()[last]] = last
    np.testing.assert_array_equal(totals.result().numpy().ravel()[:50_000], expected)


def test_repr():
    totals = ct.Aggregator((2, 3), ("mean", "var"), mode="drop", ddof=1)
    head = "<Aggregator(size=(2, 3), op=('mean', 'var'), mode='drop', ddof=1.0): "
    assert repr(totals) == head + "no updates>"
    totals.update((np.zeros(1200, int), 0), np.float32(1))
    assert repr(copy.copy(totals)) == head + "1,200 updates of float32>"
