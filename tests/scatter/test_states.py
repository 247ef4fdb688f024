"""Tables of reducer states outlive a call: they take more updates, merge, and are pickled."""

import pickle

import numpy as np
import pytest

import ctensor as ct
from ctensor._indexed.aggregate import aggregation_of, fold, relabelled, states_for
from ctensor._indexed.casting import op_of_reducer
from ctensor._indexed.ops import OPS
from ctensor._indexed.request import Request, implied_size, parse
from ctensor._indexed.scatter import excerpt_for
from ctensor._indexed.states import States, empty_states
from tests.scatter.oracle import small_numbers
from tests.support import assert_same

BINS = 7
# Positions count within one request, so they do not carry over to the next.
UNNUMBERED = tuple(op for op in OPS if op not in ("argmin", "argmax"))
ROUNDED = ("var", "std", "logsumexp")


def request_for(device, labels, values):
    return parse(ct.tensor(labels, device=device), ct.tensor(values, device=device), size=BINS)


def filled(request, ops, rows=False, fill_value=None, min_count=0):
    aggregation = aggregation_of(request, ops, None, fill_value, False, 0, min_count, None)
    aggregation = aggregation.for_rows(1, 3 if rows else 1, False)
    return fold(request, states_for(request, aggregation))


def assert_results(ops, found, expected):
    for op, result, wanted in zip(ops, found, expected, strict=True):
        if op in ROUNDED:
            close = result.cpu().numpy(), wanted.cpu().numpy()
            np.testing.assert_allclose(*close, 1e-6, 1e-12, err_msg=op, strict=True)
        else:
            assert_same(result, wanted)


@pytest.mark.parametrize("dtype", ["?", "i2", "i8", "u8", "f4", "f8", "c16"])
@pytest.mark.parametrize("ops", [UNNUMBERED, ("max", "count"), ("mean", "sum")], ids=len)
@pytest.mark.parametrize("rows", [False, True])
def test_parts_give_the_results_of_the_whole(rng, device, rows, ops, dtype):
    labels = rng.integers(0, BINS - 1, 16)
    values = small_numbers(rng, (16, 3) if rows else (16,), np.dtype(dtype))
    whole = ct.aggregate(labels, ct.tensor(values, device=device), ops, size=BINS, min_count=2)
    first, empty, last = (
        request_for(device, labels[part], values[part]) for part in np.s_[:9, :0, 9:]
    )

    continued = filled(first, ops, rows, min_count=2)
    continued.finalize(keep=True)
    assert_results(ops, fold(last, continued).finalize(), whole)

    merged = filled(empty, ops, rows, min_count=2)
    for request in first, empty, last:
        merged.merge(filled(request, ops, rows, min_count=2))
    assert_results(ops, merged.finalize(), whole)


def test_states_come_back_from_a_pickle(rng, device):
    request = request_for(device, rng.integers(0, BINS, 20), rng.random(20))
    states = filled(request, tuple(OPS))
    copy = pickle.loads(pickle.dumps(states.to_host()))
    assert_results(OPS, copy.finalize(), [result.cpu() for result in states.finalize()])


@pytest.mark.parametrize("dtype", ["i1", "i8", "f4", "c16"])
@pytest.mark.parametrize("ops", [UNNUMBERED, ("max", "count"), ("mean", "min")], ids=len)
@pytest.mark.parametrize(("before", "after"), [((), ()), ((2,), (3,)), ((5,), ())], ids=str)
def test_parts_that_hold_some_bins_merge_at_them(rng, before, after, ops, dtype):
    labels = rng.integers(0, 3, 16), rng.integers(0, 3, 16) * 2
    values = small_numbers(rng, (*before, 16, *after), np.dtype(dtype))
    axis, options = len(before), {"size": (4, 5), "axis": len(before)}
    whole = parse(labels, values, **options)
    aggregation = aggregation_of(whole, ops, None, None, False, 0, 0, None).for_parts()
    aggregation = aggregation.for_rows(whole.extents[0], whole.extents[2], False)
    totals = empty_states(aggregation, before, (4, 5), after)
    for rows in np.split(np.arange(16), [7, 7]):
        request = parse(tuple(each[rows] for each in labels), values.take(rows, axis), **options)
        bins, codes = np.unique(request.labels(), return_inverse=True)
        request = relabelled(request, codes, len(bins))
        part = pickle.loads(pickle.dumps(fold(request, states_for(request, aggregation))))
        totals.merge(part, bins)
    occupied = totals.occupied()
    assert occupied.tolist() == sorted(set(labels[0] * 5 + labels[1]))
    part = totals.take(occupied[::-1])
    assert part.nbytes * 20 == totals.nbytes * len(occupied)
    totals = empty_states(aggregation, before, (4, 5), after)
    totals.put(occupied[::-1], part)
    assert_results(ops, totals.finalize(), ct.aggregate(labels, values, ops, **options))
    with pytest.raises(IndexError, match="bin 20"):
        part.take([20])


def test_interleaved_parts_merge_by_position(rng):
    labels, values = rng.integers(0, BINS, 30), rng.integers(0, 3, 30)
    ops, parts = ("first", "last", "argmin", "argmax"), []
    for start in 2, 0, 1:
        parts.append(filled(request_for("cpu", labels[start::3], values[start::3]), ops))
        for positions in parts[-1].positions():
            positions[...] = np.where(positions < 0, -1, 3 * positions + start)
    before = pickle.dumps(parts[1:])
    for later in parts[1:]:
        parts[0].merge(later, by_position=True)
    assert pickle.dumps(parts[1:]) == before
    assert_results(ops, parts[0].finalize(), ct.aggregate(labels, values, ops, size=BINS))


@pytest.mark.parametrize("unit", [1.0, 1 + 0j])
@pytest.mark.parametrize(
    ("exponents", "product"),
    [
        ([-700, -300, 700, 700, -400, 0], 1.0),
        ([-1074, -1074, 1023, 1023, 102, 0], 1.0),
        ([-1000, -1000, 926, 0], 5e-324),
        ([1000, 1000, -977, 0], 2.0**1023),
        ([-1000, -1000, -1000, 0], 0.0),
        ([1000, 1000, 1000, 0], np.inf),
    ],
)
def test_a_product_overflows_only_in_its_result(exponents, product, unit):
    requests = [
        parse([0, 0], np.ldexp(1.0, pair) * unit) for pair in np.reshape(exponents, (-1, 2))
    ]
    aggregation = aggregation_of(requests[0], "prod", None, None, False, 0, 0, None).for_parts()
    totals = empty_states(aggregation, (), (1,), ())
    for request in requests:
        totals.merge(fold(request, states_for(request, aggregation)))
    assert not totals.overflowed
    assert totals.finalize()[0].item() == product
    assert totals.overflowed == np.isinf(product)


def test_states_come_to_the_host(rng, device):
    request = request_for(device, rng.integers(0, BINS, 20), rng.random((20, 3)))
    states = filled(request, ("mean", "first"), rows=True)
    copy = pickle.loads(pickle.dumps(states.to_host()))
    assert_same(copy.finalize(), [result.cpu() for result in states.finalize()], bits=True)


def test_unlike_or_finalized_states_are_refused():
    request = request_for("cpu", [0, 1], [1.0, 2.0])
    states = filled(request, ("sum",))
    for other in filled(request, ("mean",)), filled(parse([0], [1.0], size=2), ("sum",)):
        with pytest.raises(ValueError, match="cannot merge"):
            states.merge(other)
    states.finalize()
    with pytest.raises(ValueError, match="have been finalized"):
        fold(request, states)


def test_options_that_compare_equal_keep_their_own_meaning():
    for fill in (0.0, -0.0, 0, np.float32(-0.0)):
        assert np.signbit(ct.aggregate([1], [1.0], fill_value=fill)[0].item()) == np.signbit(fill)
    fills = [1, 2]
    assert ct.aggregate([1], [5], ("min", "max"), fill_value=fills).max[0] == 2
    fills[1] = 3
    assert ct.aggregate([1], [5], ("min", "max"), fill_value=fills).max[0] == 3
    ct.aggregate([0], min_count=1)
    with pytest.raises(TypeError, match="min_count"):
        ct.aggregate([0], min_count=1.0)


@pytest.mark.parametrize("option", ["fill_value", "ddof", "min_count"])
def test_an_option_that_contains_itself_is_refused(option):
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match=option):
        ct.aggregate([0], **{option: endless})


@pytest.mark.parametrize("shape", [(2, 700, 1), (3, 50, 23), (1, 3, 40_000)], ids=str)
def test_each_cell_finds_the_count_of_its_bin_across_blocks(rng, device, shape):
    _, bins, _ = shape
    labels = rng.integers(0, bins - 1, bins)
    values = rng.integers(-9, 9, shape).astype(np.float32)
    counts = np.broadcast_to(np.bincount(labels, minlength=bins)[:, None], shape)
    sums = np.zeros(shape)
    np.add.at(sums, (slice(None), labels), values)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), -1).astype(np.float32)
    values = ct.tensor(values, device=device)
    found = ct.aggregate(labels, values, ("mean", "count"), axis=1, size=bins, fill_value=(-1, 0))
    assert_same(found, (means, counts))


# Every op of `scatter_into` has its cell as its state, so these tests borrow other reducers.
BORROWED = [
    ("mean", "f8", lambda members: sum(members) / len(members)),
    ("mean", "c16", lambda members: sum(members) / len(members)),
    ("argmax", "i8", max),
    ("last", "i8", lambda members: members[-1]),
]


def reduced_with_cells(start, labels, values, wanted, reduce):
    expected = start.copy()
    for label, column in np.ndindex(labels.max() + 1, start.shape[1]):
        members = values[(labels == label) & wanted[:, column], column]
        if len(members):
            expected[label, column] = reduce([start[label, column], *members])
    return expected


@pytest.mark.parametrize("bins", [BINS, 1000], ids=["whole table", "named slices"])
@pytest.mark.parametrize(("reducer", "dtype", "reduce"), BORROWED)
def test_a_scatter_starts_states_from_its_cells(rng, device, bins, reducer, dtype, reduce):
    labels, wanted = rng.integers(0, BINS - 1, 12), rng.random((12, 3)) < 0.7
    start, values = (rng.integers(-9, 9, (rows, 3)).astype(dtype) for rows in (bins, 12))
    start[BINS - 1] = -0.0  # a mean would make it 0.0, if cells without updates were written
    expected = reduced_with_cells(start, labels, values, wanted, reduce)
    values, op = ct.tensor(values, device=device), op_of_reducer(reducer)
    for index in labels, ct.Plan(labels, bins).to(device):
        targets = [ct.tensor(start, device=device), ct.tensor(start.T.copy(), device=device).T]
        if not values.is_cuda:
            targets.append(start.astype(start.dtype.newbyteorder()))
        for target in targets:
            ct.scatter_into(target, index, values, op, where=wanted)
            found = ct.asarray(target).cpu().numpy()
            np.testing.assert_allclose(found, expected, 1e-15)
            assert found[BINS - 1 :].tobytes() == start[BINS - 1 :].tobytes()


def test_a_scatter_through_states_is_refused_whole_and_reports_overflow():
    target, op = np.array([1e308, 2.0]), op_of_reducer("mean")
    with pytest.raises(IndexError):
        ct.scatter_into(target, [1, 2], 4.0, op)
    assert target.tolist() == [1e308, 2.0]
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ct.scatter_into(target, [0, 1], [1e308, 4.0], op)
    assert target.tolist() == [np.inf, 3.0]


def test_a_missing_or_blank_request_or_states_is_an_error():
    request = request_for("cpu", [0], [1.0])
    states = filled(request, ("sum",))
    for function, *arguments in [
        (aggregation_of, None, "sum", None, None, False, 0, 0, None),
        (states_for, None, states.aggregation),
        (states_for, request, None),
        (fold, None, states),
        (fold, request, None),
        (excerpt_for, np.zeros(1), None),
        (implied_size, None),
    ]:
        with pytest.raises(AttributeError, match="NoneType"):
            function(*arguments)
    for kind in Request, States:
        with pytest.raises(TypeError, match="from"):
            kind()
