import sys
import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.scratch import release_scratch
from tests.support import DTYPES, assert_same

OPS = ("sum", "prod", "min", "max", "count", "last")
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def running(labels, values, op, *, where=True, skipna=False, reverse=False):
    """NumPy's accumulation of each group's wanted values, for a vector."""
    step = -1 if reverse else 1
    wanted = np.broadcast_to(where & ~(skipna & (values != values)), values.shape)
    wide = {"f": float, "c": complex, "u": np.uint64}.get(values.dtype.kind, np.int64)
    dtype = np.sum(values[:0]).dtype if op in ("sum", "prod") else values.dtype
    if op == "count":
        op, values, wide, dtype = "sum", np.ones(len(values), np.int64), np.int64, np.int64
    empty = {"sum": 0, "prod": 1}.get(op, np.nan if values.dtype.kind in "fc" else 0)
    expected = np.full(len(values), empty, dtype)
    order = np.argsort(labels, kind="stable")
    with np.errstate(all="ignore"):
        for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            if labels[members[0]] >= 0:
                members = members[::step]
                items = values[members[wanted[members]]].astype(wide)
                totals = items if op == "last" else UFUNCS[op].accumulate(items)
                expected[members] = np.append(wide(empty), totals)[wanted[members].cumsum()]
    return expected


@pytest.fixture
def force(monkeypatch):
    """Makes `accumulate` use a table or a sort, with or without splitting its bins."""
    module = sys.modules["ctensor._indexed.groups.accumulate"]
    return lambda *method: monkeypatch.setattr(module, "choose_method", lambda *_: method)


def sample(rng, shape, dtype=float):
    values = rng.integers(-4, 5, shape).astype(dtype)
    if values.dtype.kind == "c":
        values += 1j * rng.integers(0, 2, shape)
    if values.dtype.kind in "fc":
        values[rng.random(shape) < 0.04] = np.nan
    return values


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_every_dtype(rng, force, dtype, op):
    labels, values, where = rng.integers(-1, 9, 150), sample(rng, 150, dtype), rng.random(150) < 0.8
    for options in ({}, {"where": where, "reverse": True}, {"skipna": True}):
        expected = running(labels, values, op, **options)
        for size, uses_table in ((9, True), (9, False), (100_000, True), (100_000, False)):
            force(uses_table, False)
            with np.errstate(over="ignore" if np.isinf(expected).any() else "raise"):
                found = ct.accumulate(labels, values, op, size=size, mode="drop", **options)
            assert_same(found, expected)


LABELS = {
    "few": lambda r, n: (r.integers(-1, 7, n), 7),
    "ascending": lambda r, n: (np.sort(r.integers(0, 300, n)).astype(np.int32), 300),
    "scattered": lambda r, n: (r.integers(-1, 200, n) * 500, 10**5),
    "a long bin among many": lambda r, n: (
        np.where(r.random(n) < 0.9, 40, r.integers(0, 99, n)),
        n,
    ),
    "segments": lambda r, n: (np.sort(r.zipf(2, n) % 50), n),
}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("op", OPS)
def test_lanes_join_up(rng, threads, force, name, op):
    threads(3)
    (labels, size), values = LABELS[name](rng, 280_000), sample(rng, 280_000)
    values[20:90_000] = np.nan  # some lanes see nothing
    options = {"skipna": True, "reverse": op in ("max", "count")}
    if op == "prod":
        values = np.where(values < 0, -1, values / 1e9 + 1)
    expected = running(labels, values, op, **options)
    assert_same(ct.accumulate(labels, values, op, size=size, mode="drop", **options), expected)
    for uses_table in (True, False):
        force(uses_table, True)
        assert_same(ct.accumulate(labels, values, op, size=size, mode="drop", **options), expected)


@pytest.mark.parametrize("uses_table", [True, False])
def test_without_splitting_the_bits_are_a_plain_loops(rng, threads, force, uses_table):
    threads(3)
    force(uses_table, False)
    (labels, size), values = LABELS["a long bin among many"](rng, 150_000), rng.normal(size=150_000)
    assert_same(ct.accumulate(labels, values, size=size), running(labels, values, "sum"), bits=True)


@pytest.mark.parametrize(("width", "dtype"), [(1, float), (2, float), (3, complex), (4, "f4")])
def test_the_threads_may_choose_the_method_but_not_the_bits(rng, threads, width, dtype):
    count = 140_000 // width
    labels, values = rng.integers(-1, 5000, count), rng.normal(size=(count, width)).astype(dtype)
    expected = np.stack([running(labels, column, "sum") for column in values.T], 1)
    for workers in (1, 2, 5, 64):
        threads(workers)
        assert_same(ct.accumulate(labels, values, size=5000, mode="drop"), expected, bits=True)


@pytest.mark.parametrize("width", [2, 3, 11, 12, 65, 513])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bool"])
@pytest.mark.parametrize("op", ["sum", "max"])
def test_rows_of_any_width_and_stride(rng, force, width, dtype, op):
    labels, values = rng.integers(-1, 5, 90), sample(rng, (90, 2 * width), dtype)
    for rows in (values[:, :width].copy(), values[:, :width], values[:, ::2]):
        expected = np.stack([running(labels, column, op) for column in rows.T], 1)
        for uses_table in (True, False):
            force(uses_table, False)
            assert_same(ct.accumulate(labels, rows, op, size=5, mode="drop"), expected)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("op", OPS)
def test_a_skipped_value_changes_nothing(rng, dtype, op):
    labels = np.repeat(rng.integers(0, 40, 60), rng.integers(1, 30, 60))
    values = rng.choice([-0.0, 0.5, -1, np.inf, np.nan], len(labels), p=[0.3, 0.3, 0.3, 0.05, 0.05])
    values, where = values.astype(dtype), rng.random(len(labels)) < 0.5
    firsts = np.unique(labels, return_index=True)[1]
    values[firsts], where[firsts] = 2, True  # a complex 1 times an infinity would be NaN
    values[~where] = 1e308
    for skipna in (False, True):
        with np.errstate(over="raise"):
            found = ct.accumulate(labels, values, op, where=where, skipna=skipna)
        assert_same(found, running(labels, values, op, where=where, skipna=skipna))


@pytest.mark.parametrize(("op", "sign"), [("max", 1), ("min", -1)])
def test_a_masked_extreme_keeps_the_first_of_equals_and_any_nan(op, sign):
    values = sign * np.array([9, -np.inf, 9, -0.0, 0.0, np.nan, 1, np.nan, 2])
    where = np.array([0, 1, 0, 1, 1, 0, 1, 1, 1], bool)
    expected = sign * np.array([np.nan, -np.inf, -np.inf, -0.0, -0.0, -0.0, 1, np.nan, np.nan])
    found = np.asarray(ct.accumulate(np.zeros(9, int), values, op, where=where))
    assert_same(found, expected, as_is=True)
    assert np.array_equal(np.signbit(found[3:6]), np.signbit(expected[3:6]))


@pytest.mark.parametrize("label", [2**60, 2**62 - 1])
def test_huge_labels(label):
    assert ct.accumulate([label, 0, label], [1, 2, 3]).tolist() == [1, 2, 4]


def test_a_long_sum_by_narrow_labels(rng):
    labels = (np.arange(2**22 + 13) % 3).astype(np.int32)
    labels[rng.integers(0, len(labels), 99)] = -1
    found = ct.accumulate(labels, labels + 1.0, size=3, mode="drop").numpy()
    for label in range(-1, 3):
        totals = found[labels == label]
        assert np.array_equal(totals, np.arange(1, len(totals) + 1) * (label + 1))


@pytest.mark.parametrize("name", LABELS)
def test_bits_depend_on_neither_threads_nor_a_plan(rng, threads, name):
    (labels, size), values = LABELS[name](rng, 280_000), rng.normal(size=280_000)
    threads(1)
    alone = ct.accumulate(labels, values, size=size, mode="drop")
    assert_same(alone, running(labels, values, "sum"), atol=1e-9)
    threads(5)
    assert_same(ct.accumulate(ct.Plan(labels, size, mode="drop"), values), alone, bits=True)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((3, 40, 2), 5),
        ((2, 70, 130), 5),
        ((2, 70, 130), 900),
        ((1, 600, 515), 2),
        ((1, 9000, 17), 2),
        ((2, 9000, 17), 900),
    ],
)
@pytest.mark.parametrize(("op", "reverse"), [("sum", False), ("last", True)])
def test_other_axes_and_a_mask_for_each_element(rng, threads, force, shape, size, op, reverse):
    threads(3)
    cube = sample(rng, shape[::-1], np.float32).T if reverse else sample(rng, shape, np.float32)
    labels, where = rng.integers(-1, 2, shape[1]), rng.random(shape) < 0.7
    options = {"skipna": True, "reverse": reverse}
    expected = np.empty(shape, np.float32)
    for outer, inner in np.ndindex(shape[0], shape[2]):
        line = outer, slice(None), inner
        expected[line] = running(labels, cube[line], op, where=where[line], **options)
    options |= {"size": size, "axis": 1, "where": where, "mode": "drop"}
    assert_same(ct.accumulate(labels, cube, op, **options), expected)
    for uses_table in (True, False):
        force(uses_table, True)
        assert_same(ct.accumulate(labels, cube, op, **options), expected)


@pytest.mark.parametrize("size", [2000, 400_000, 10**9])  # in a table, ranked, and hashed
def test_labels_with_gaps(rng, size):
    labels, values = rng.integers(-1, 300, 2000) * (size // 300), sample(rng, 2000)
    found = ct.accumulate(labels, values, size=size, mode="drop", reverse=True)
    assert_same(found, running(labels, values, "sum", reverse=True))


@pytest.mark.unsanitized
@pytest.mark.parametrize("function", [ct.accumulate, ct.group_softmax])
@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("form", ["labels", "size", "tuple", "masked", "plan", "bins"])
def test_memory_follows_the_updates_not_the_bins(rng, function, width, form):
    dense, values = rng.integers(0, 10, 100), rng.normal(size=(100, width))
    index, size = {
        "labels": lambda: (dense * 5_000_000, None),
        "size": lambda: (dense, 2**50),
        "tuple": lambda: ((dense * 1000, dense * 1000), None),
        "masked": lambda: (np.ma.array(dense * 5_000_000, mask=False), None),
        "plan": lambda: (ct.Plan(dense * 100_000), None),
        "bins": lambda: (ct.Bins(np.stack([dense] * 3, 1), (500,) * 3, [(0, 10)] * 3), None),
    }[form]()
    expected = function(dense, values)
    release_scratch()
    tracemalloc.start()
    found = function(index, values, size=size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, expected, rtol=1e-14)
    assert peak < 500_000


@pytest.mark.parametrize(
    ("index", "values", "options", "expected"),
    [
        ([1, 0, 1, 1], 1, {}, [1, 1, 2, 3]),
        (([0, 1, 0], [2, 2, 2]), [1, 2, 4], {}, [1, 2, 5]),
        ([[0, 1], [1, 0]], [[1, 10]], {}, [[1, 10], [11, 11]]),
        ([3, -1, 5], [1, 2, 4], {"size": 2, "mode": "wrap"}, [1, 3, 7]),
        ([0, 9, 0], [1, 2, 4], {"size": 1, "where": [True, False, False]}, [1, 0, 1]),
        ([0, 0, 0], np.ma.array([1, 99, 4], mask=[0, 1, 0]), {}, [1, 1, 5]),
        (np.ma.array([0, 0, 0], mask=[0, 1, 0]), [1, 2, 4], {}, [1, 0, 5]),
        (ct.Plan([0, 0], 1, source=[2, 0]), [1, 2, 4], {}, [4, 5]),
        (ct.Plan.from_offsets([0, 2, 2, 3]), [1, 2, 4], {"reverse": True}, [3, 2, 4]),
        (ct.Bins(np.array([0.1, 5, 0.2]), 2, (0, 1)), [1, 2, 4], {}, [1, 0, 5]),
        ([0, 0], np.array([2**24, 1], np.float32), {"out": np.zeros(2)}, [2**24, 2**24]),
        ([0, 0], [100, 100], {"out": np.zeros(2, np.int8)}, [100, -56]),
        ([-1, -1], [1, 2], {"mode": "drop", "op": "prod"}, [1, 1]),
        ([], [], {}, []),
    ],
)
def test_examples(index, values, options, expected):
    assert ct.accumulate(index, values, **options).tolist() == expected


def test_out_may_be_the_values():
    values = np.array([1.0, 2.0, 4.0])
    assert ct.accumulate([0, 0, 0], values[::-1], out=values) is values
    assert values.tolist() == [4, 6, 7]


@pytest.mark.peers
def test_against_pandas(rng):
    pd = pytest.importorskip("pandas")
    labels, values = rng.integers(0, 40, 900), sample(rng, 900)
    groups = pd.Series(values).groupby(labels)
    for op, expected in (
        ("last", groups.ffill()),
        ("min", groups.cummin().groupby(labels).ffill()),
    ):
        assert_same(ct.accumulate(labels, values, op, skipna=True), expected.to_numpy())
    filled = ct.accumulate(labels, values, "last", skipna=True, reverse=True)
    assert_same(filled, groups.bfill().to_numpy())
    assert_same(ct.accumulate(labels, values), groups.cumsum(skipna=False).to_numpy())
    assert_same(ct.accumulate(labels, op="count") - 1, groups.cumcount().to_numpy())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"index": [0, 2], "size": 2}, IndexError, "index 2 at position 1"),
        ({"index": [0, -1], "size": 10**6}, ValueError, "negative"),
        ({"op": "median"}, ValueError, "expected one of sum"),
        ({"op": "mean"}, ValueError, "divide the running 'sum'"),
        ({"op": ("sum", "max")}, ValueError, "once for each"),
        ({"values": "count"}, TypeError, "write op='count'"),
        ({"op": "max", "values": [1, 300]}, OverflowError, "300"),
        ({"values": [1.5, 2]}, TypeError, "cannot give"),
        ({"index": [0, 1, 1], "values": 1}, ValueError, "out has shape"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(options, error, message):
    out = np.full(2, 9, np.int8)
    with pytest.raises(error, match=message):
        ct.accumulate(**{"index": [0, 1], "values": [1, 2], "out": out} | options)
    assert out.tolist() == [9, 9]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 1_100_000, 1), float), ((1, 530_000, 1), complex), ((2, 180_000, 3), np.float32)],
)
def test_chains_of_any_length_give_the_same_bits(rng, threads, shape, dtype):
    labels, values = rng.integers(-1, 20, shape[1]), rng.normal(size=shape).astype(dtype)
    values[rng.random(shape) < 0.001] = np.nan
    results = []
    for workers in (1, 2, 3, 5, 40):
        threads(workers)
        results.append(ct.accumulate(labels, values, size=20, axis=1, mode="drop", skipna=True))
        assert_same(results[-1], results[0], bits=True)
    expected = running(labels, values[-1, :, -1], "sum", skipna=True)
    assert_same(results[0][-1, :, -1], expected, atol=1e-4 if dtype is np.float32 else 1e-9)


def test_an_op_may_be_a_numpy_string():
    assert ct.accumulate([0, 1, 0], [3, 1, 2], np.str_("max")).tolist() == [3, 1, 3]
