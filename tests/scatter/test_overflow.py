"""Overflow follows `errstate`: it is neither missed nor made up, and the write is whole."""

import warnings

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

FLOATS = [np.float16, np.float32, np.float64, np.complex64, np.dtype(">f2"), np.dtype(">f4")]
INDEX = np.array([0, 0, 2])


def largest(dtype):
    return float(np.finfo(dtype).max)


def overflows(call):
    """The call's result, once it has warned exactly once."""
    with pytest.warns(RuntimeWarning, match="overflow") as caught:
        result = call()
    assert len(caught) == 1
    return result


def reports(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return any("overflow" in str(each.message) for each in caught)


WRITES = {
    "scatter_into": lambda t, v: ct.scatter_into(t, INDEX, v),
    "serial": lambda t, v: ct.scatter_into(t, INDEX, v, summation="serial"),
    "fastest": lambda t, v: ct.scatter_into(t, INDEX, v, summation="fastest"),
    "weights": lambda t, v: ct.scatter_into(t, INDEX, v / 2, weights=2.0),
    "serial weights": lambda t, v: ct.scatter_into(
        t, INDEX, v / 2, weights=np.array(2, v.dtype), summation="serial"
    ),
    "plan": lambda t, v: ct.scatter_into(t, ct.Plan(INDEX, len(t)), v),
    "source": lambda t, v: ct.scatter_into(t, INDEX, v, source=[1, 0, 2]),
    "at": lambda t, v: ct.add.at(t, INDEX, v),
    "subtract.at": lambda t, v: ct.subtract.at(t, (..., INDEX), -v),
    "index_add_": lambda t, v: ct.index_add_(t, 0, INDEX, v),
    "scatter_add_": lambda t, v: ct.scatter_add_(t, 0, INDEX, v),
    "index_put_": lambda t, v: ct.index_put_(t, (INDEX,), v, accumulate=True),
    "scatter_reduce_": lambda t, v: ct.scatter_reduce_(t, 0, INDEX, v, "sum", include_self=False),
    "index_reduce_": lambda t, v: ct.index_reduce_(t, 0, INDEX, v, "sum", include_self=False),
    "index_add out": lambda t, v: ct.index_add(t.copy(), 0, INDEX, v, out=t),
    "scatter_reduce out": lambda t, v: ct.scatter_reduce(t.copy(), 0, INDEX, v, "sum", out=t),
    "aggregate out": lambda t, v: ct.aggregate(INDEX, v, out=t),
}


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_completed_and_then_reported(name, dtype, size):
    values = np.array([largest(dtype), largest(dtype), 1], dtype)
    expected = np.zeros(size, dtype)
    expected[:3] = np.inf, 0, 1
    write, (warned, raised, ignored) = WRITES[name], np.zeros((3, size), dtype)
    overflows(lambda: write(warned, values))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        write(raised, values)
    with np.errstate(over="ignore"):
        write(ignored, values)
    for target in (warned, raised, ignored):
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", WRITES)
def test_infinite_inputs_and_earlier_overflow_are_not_reported(name, dtype):
    target, values = np.zeros(3, dtype), np.array([np.inf, 1, 1], dtype)
    with np.errstate(invalid="ignore"):
        assert largest(float) * len(values) == np.inf  # leaves the processor's flag set
        WRITES[name](target, values)
    assert target.real.tolist() == [np.inf, 0, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("width", [(), (3,), (700,)])
def test_a_value_that_does_not_fit_overflows_only_if_it_is_applied(dtype, width):
    values = np.stack([np.full(width, 1e300), np.full(width, 2.0)])
    mask = np.broadcast_to(values < 10, values.shape)

    def written(op, index=(0, 0), **options):
        return ct.scatter_into(np.ones((1, *width), dtype), list(index), values, op, **options)

    for op, kept in [("sum", 3), ("prod", 2), ("max", 2), ("set", 2)]:
        assert (written(op, where=mask) == kept).all()
        assert (written(op, where=[False, True]) == kept).all()
        assert (written(op, np.array([7, 0]), mode="drop") == kept).all()
        assert (written(op, where=mask, weights=values / 2) == kept).all()
    for op in ("sum", "prod", "max"):
        assert (overflows(lambda op=op: written(op)).real == np.inf).all()
    assert (written("min") == 1).all()
    assert (overflows(lambda: written("set", (9, 0), mode="drop", source=[1, 0])) == np.inf).all()


def test_integers_and_products_that_float16_cannot_hold():
    for values, weights in [(70000, None), (np.float16(300), np.float16(300))]:
        for op in ("set", "max", "sum"):
            target = np.zeros(1, np.float16)
            overflows(lambda: ct.scatter_into(target, [0], values, op, weights=weights))  # noqa: B023
            assert target[0] == np.inf


@pytest.mark.parametrize("op", ["sum", "set", "max"])
@pytest.mark.parametrize(
    ("dtype", "value", "weight", "product"),
    [
        (np.float32, 2e39, 1e-30, 2e9),
        (np.float32, 1e-30, 2e39, 2e9),
        (np.float32, 1e30, 1e-50, 1e-20),
        (np.float32, 3e-44, 1e30, 3e-14),
        (np.float32, 1e300, 0.0, 0),
        (np.float32, np.inf, 1e-50, np.inf),
        (np.complex64, 2e39 + 4e39j, 1e-30, 2e9 + 4e9j),
        (np.float16, 2e39, 1e-39, 2),
        (np.float16, 1e6, 1e-3, 1000),
        (np.float16, 5e4, 1e-8, 5e-4),
    ],
)
def test_a_value_is_weighted_before_it_is_rounded(device, op, dtype, value, weight, product):
    target = ct.zeros(2, dtype=dtype, device=device)
    ct.scatter_into(target, [0, 1], [value, 3.0], op, weights=[weight, 2.0])
    assert_same(target, np.array([product, 6], dtype), rtol=1e-6)


def test_a_cell_can_bring_a_factor_back_into_range(device):
    target = ct.tensor([1e-30, 1e30], dtype=ct.float32, device=device)
    ct.scatter_into(target, [0, 1], [2e39, 1e-50], "prod")
    assert_same(target, np.float32([2e9, 1e-20]), rtol=1e-6)


@pytest.mark.parametrize(
    ("row", "weight_shape"),
    [((), ()), ((3,), ()), ((64,), ()), ((1300,), ()), ((64,), (64,)), ((4, 16), (4, 1)),
     ((3, 200), (3, 1)), ((2, 700), (2, 1))],
)  # fmt: skip
@pytest.mark.parametrize("wide_values", [False, True])
def test_extreme_weights_on_every_path(rng, threads, row, weight_shape, wide_values):
    count, bins = 300_000 // max(np.prod(row, dtype=int), 2), 37
    index, source = rng.integers(0, bins, (2, count))
    values, weights = rng.random((bins, *row)) + 1, rng.random((count, *weight_shape)) + 1
    values[5] *= 1e60 if wide_values else 1e30
    weights[source == 5] *= 1e-60 if wide_values else 1e-46
    if not wide_values:  # the small products must not vanish beside the others
        values[np.arange(bins) != 5] *= 1e-16
        values = values.astype(np.float32)
    expected = np.zeros((bins, *row))
    lined = weights.reshape(count, *(weight_shape or [1] * len(row)))
    np.add.at(expected, index, values[source] * lined)
    for labels in (index, ct.Plan(index, bins, source=source)):
        found = []
        for team in (1, 4):
            threads(team)
            target = np.zeros((bins, *row), np.float32)
            found.append(ct.scatter_into(target, labels, values, source=source, weights=weights))
        assert_same(*found, as_is=True, bits=True)
        np.testing.assert_allclose(found[0], expected, rtol=1e-4)


def test_an_extreme_weight_leaves_the_bits_of_its_neighbours(rng):
    values, weights = rng.random((2, 900))
    expected = values.astype(np.float32) * weights.astype(np.float32)
    values[0], weights[0], expected[0] = 1e50, 1e-50, 1
    found = ct.scatter_into(np.zeros(900, np.float32), np.arange(900), values, weights=weights)
    assert_same(found, expected, as_is=True, bits=True)


@pytest.mark.parametrize(("op", "start", "value"), [("sum", 0, 3e38), ("prod", 1, 1e20)])
def test_updates_that_another_thread_owns_do_not_overflow(rng, threads, force, op, start, value):
    threads(2)
    force("owners")
    index = rng.permutation(36_000)[:2000]
    values = np.full(len(index), value, np.float32)
    target = ct.scatter_into(np.full(36_000, start, np.float32), index, values, op)
    assert np.isfinite(target).all()
    for place in index[[0, 1, 2, -1]]:
        overflows(lambda place=place: ct.scatter_into(target, [place], values[:1], op))
    overflows(lambda: ct.scatter_into(target, index, values, op))


@pytest.mark.parametrize("drops", [False, True])
def test_updates_beside_a_crowded_cell_do_not_overflow(rng, threads, force, drops):
    threads(16)
    force("buckets", crowded=True)
    count = 22_000
    is_crowded = rng.random(count) < 0.5
    index = np.where(is_crowded, 0, np.arange(count))
    values, weights = np.where(is_crowded, 0.5, 3e38).astype(np.float32), np.ones(count, np.float32)
    if drops:
        index[1::7], values[1::7], weights[1::7] = -1, 3e38, 3e38
    target = np.zeros(count, np.float32)
    ct.scatter_into(target, index, values, weights=weights, mode="drop")
    kept = index >= 0
    np.testing.assert_array_equal(
        target, np.bincount(index[kept], values[kept], count).astype(np.float32)
    )


@pytest.mark.parametrize("team", [1, 3, 16])
@pytest.mark.parametrize("bins", [10, 300_000, 5_000_000])
def test_one_overflow_is_found_whichever_thread_meets_it(rng, threads, team, bins):
    threads(team)
    index, values = rng.integers(0, bins, 600_000), np.ones(600_000, np.float32)
    for place, at in [(0, [0, 1]), (bins - 1, [-2, -1]), (bins // 2, [5, -5])]:
        spoiled, labels = values.copy(), index.copy()
        spoiled[at], labels[at] = 3e38, place
        target = np.zeros(bins, np.float32)
        assert reports(lambda: ct.scatter_into(target, labels, spoiled))  # noqa: B023
        assert np.flatnonzero(np.isinf(target)).tolist() == [place]


@pytest.mark.parametrize("count", [2, 20_000])
@pytest.mark.parametrize(
    ("op", "value", "options"),
    [
        ("sum", 1e308, {}),
        ("sum", np.float32(3e38), {}),
        ("sum", np.float16(6e4), {}),
        ("sum", np.complex64(3e38), {}),
        ("sum", 1e200, {"weights": 1e200}),
        ("sum", 6e4, {"dtype": np.float16}),
        ("prod", 1e200, {}),
        ("mean", 1e308, {}),
        ("mean", 1e300, {"dtype": np.float32}),
        ("max", 1e300, {"dtype": np.float32}),
        ("min", 70000, {"dtype": np.float16}),
        ("median", 1e300, {"dtype": np.float32}),
    ],
)
def test_aggregate_reports_an_infinite_result(op, value, options, count):
    index, values = np.zeros(count, int), np.full(count, value)
    assert np.isinf(overflows(lambda: ct.aggregate(index, values, op, **options)).item())


def test_a_variance_can_overflow():
    assert overflows(lambda: ct.aggregate([0, 0], [1e200, -1e200], "var")).item() == np.inf


def test_aggregate_is_silent_where_the_result_is_right():
    huge, limit = [1e308, 1e308], largest(float)
    assert ct.aggregate([0, 0], [limit, -limit], "logsumexp").item() == limit
    assert ct.aggregate([0, 0], huge, where=[True, False]).item() == 1e308
    assert ct.aggregate([0, 0], huge, "var").item() == 0
    assert ct.aggregate([0, 0], np.float32([3e38, 3e38]), "mean").item() == np.float32(3e38)
    assert_same(ct.aggregate([1], [5], "min", dtype=np.float16), np.float16([np.nan, 5]))
    found = ct.aggregate([0, 1, 1], [1e300, np.inf, 1], dtype=np.float32, min_count=2)
    assert_same(found, np.float32([np.nan, np.inf]))


@pytest.mark.parametrize("ops", [("sum", "count", "max"), ("median", "count", "max")])
def test_every_out_is_written_before_the_report(ops):
    outs = np.zeros(1, np.float32), np.zeros(1, int), np.zeros(1)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ct.aggregate([0, 0], [1e300, 1e300], ops, out=outs)
    assert [each.item() for each in outs] == [np.inf, 2, 1e300]


def test_every_out_of_other_functions_is_written_before_the_report():
    outs = ct.zeros(1, dtype=ct.float32), ct.zeros(1, dtype=ct.int64)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ct.topk(ct.tensor([1, 1e300]), 1, out=outs)
    assert [each.item() for each in outs] == [np.inf, 1]


@pytest.mark.parametrize("size", [1, 10**5])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_accumulate(op, dtype, size):
    index, values = np.zeros(40, int), np.full(40, largest(dtype), dtype)
    out = np.zeros(40, dtype)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ct.accumulate(index, values, op, size=size, out=out)
    assert out.tolist() == [largest(dtype)] + [np.inf] * 39
    found = ct.accumulate(index, values, op, size=size, where=np.arange(40) == 0)
    assert_same(found, values)


@pytest.mark.parametrize("count", [1, 5000])
def test_a_point_far_outside_the_bins_is_no_overflow(count):
    bins = ct.Bins(np.tile([1e308, 1e-4, -1e308], count), 2, (0, 1e-3))
    assert ct.aggregate(bins).tolist() == [count, 0]
    assert ct.scatter_into(np.zeros(2), bins, np.full(3 * count, 0.5)).tolist() == [count / 2, 0]
    assert reports(lambda: ct.scatter_into(np.full(2, 1e308), bins, 1e308))


def test_bincount():
    for count in (2, 20_000):
        assert reports(lambda count=count: ct.bincount(np.zeros(count, int), np.full(count, 1e308)))


def test_take_dot():
    assert overflows(lambda: ct.take_dot([[1e200]], [0], [[1e200]], [0])).item() == np.inf


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_sparse_sums_and_products(dtype):
    big, twos = np.full(2, largest(dtype), dtype), np.full(2, 2, dtype)
    repeated = ct.COOTensor([[0, 0], [0, 0]], big, (2, 2))
    diagonal = ct.COOTensor([[0, 0], [1, 1]], big, (2, 2)).to_csr()

    def add_in_place():
        dense = np.diag(big)
        dense += diagonal

    for call in [
        repeated.to_dense,
        repeated.coalesce,
        repeated.to_csr,
        lambda: repeated.sum(0),
        lambda: ct.SparsePattern([0, 0], [0, 0], (2, 2)).assemble(big),
        lambda: diagonal @ twos,
        lambda: twos @ diagonal,
        lambda: diagonal @ np.diag(twos),
        lambda: diagonal.to_coo() @ twos,
        lambda: diagonal @ diagonal,
        lambda: diagonal + diagonal,
        lambda: diagonal * diagonal,
        add_in_place,
    ]:
        assert reports(call)
    assert not reports(lambda: (diagonal @ (twos / 2), diagonal - diagonal, diagonal.to_dense()))


@pytest.mark.peers
@pytest.mark.parametrize("chunk", [1, 2])
@pytest.mark.parametrize("value", [1e308, np.float32(3e38)])
def test_dask(chunk, value):
    array = pytest.importorskip("dask.array")
    from ctensor.dask import aggregate

    lazy = aggregate(np.zeros(2, int), array.from_array(np.full(2, value), chunk), size=1)
    assert overflows(lambda: lazy.compute(scheduler="synchronous")).item() == np.inf


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e308])
@pytest.mark.parametrize("row", [(), (40,), (2, 8)])
def test_a_weight_of_zero_leaves_a_value_out_of_an_estimate(device, odd, row):
    values = np.stack([np.full(row, value) for value in (odd, 1.0, odd, 3.0)])
    for weights in (np.array([0.0, 1, 0, 1]), (values < 5).astype(float)):
        operands = [ct.tensor(each, device=device) for each in (values, weights)]
        found = ct.aggregate([0] * 4, operands[0], ("mean", "var"), weights=operands[1])
        assert_same(found.mean, np.full((1, *row), 2.0))
        assert_same(found.var, np.full((1, *row), 1.0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("columns", [(), (40,)])
def test_order_statistics_beside_infinities_and_limits(dtype, columns):
    big, inf = largest(dtype), np.inf
    for group, quartiles in [
        ([1, 2, inf], [1, 1.5, 2, inf, inf]),
        ([-inf, 2, 4], [-inf, -inf, 2, 3, 4]),
        ([inf, inf], [inf] * 5),
        ([-inf, -inf, 0], [-inf] * 4 + [0]),
        ([inf], [inf] * 5),
        ([-inf, inf], [-inf, np.nan, np.nan, np.nan, inf]),
        ([-big, big], [-big, -big / 2, 0, big / 2, big]),
        ([big, big], [big] * 5),
        ([big / 2, big], [big * share for share in (0.5, 0.625, 0.75, 0.875, 1)]),
    ]:
        values, index = np.multiply.outer(group, np.ones(columns)).astype(dtype), [0] * len(group)
        expected = np.multiply.outer(quartiles, np.ones((1, *columns))).astype(dtype)
        tolerance = 2 * np.finfo(dtype).eps
        assert_same(ct.aggregate(index, values, "median"), expected[2], rtol=tolerance)
        for q, wanted in zip([0.0, 0.25, 0.5, 0.75, 1.0], expected, strict=True):
            assert_same(ct.aggregate(index, values, "quantile", q=q), wanted, rtol=tolerance)
