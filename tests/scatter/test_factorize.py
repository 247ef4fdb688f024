import pickle
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same

LIMITS = np.iinfo(np.int64)


def missing_in(column):
    return np.isnan(column) if column.dtype.kind in "fmM" else np.zeros(len(column), bool)


def check(*columns, sort):
    """Compare with ranks that NumPy finds column by column, where NaN and NaT come last."""
    complete = ~np.any([missing_in(column) for column in columns], axis=0)
    check_rows(columns, np.arange(len(complete)), sort=sort)
    if not complete.all():
        check_rows(columns, np.flatnonzero(complete), sort=sort, dropna=True)


def check_rows(columns, rows, *, sort, **options):
    codes, keys = ct.factorize(*columns, sort=sort, **options)
    keys = keys if len(columns) > 1 else (keys,)
    ranks = np.zeros(len(rows), np.int64)
    for column in columns:
        distinct, inverse = np.unique(column[rows], return_inverse=True)
        ranks = ranks * len(distinct) + inverse
        _, firsts, ranks = np.unique(ranks, return_index=True, return_inverse=True)
    if not sort:
        ranks, firsts = np.argsort(np.argsort(firsts))[ranks], np.sort(firsts)
    expected = np.full(len(columns[0]), -1, np.int32)
    expected[rows] = ranks
    assert_same(codes, expected)
    for found, column in zip(keys, columns, strict=True):
        wanted = column[rows[firsts]].astype(column.dtype.newbyteorder("="))
        assert_same(found, wanted, as_is=column.dtype.kind not in "biuf")


def texts(rng, count, width):
    letters = rng.choice(np.array([0, 97, 98, 200, 255], np.uint8), (count, width))
    return letters.view(f"S{width}")[:, 0]


def draw(rng, pool, count=70_000):
    return pool[rng.integers(0, len(pool), count)]


KEYS = {
    "few ids": lambda r: [draw(r, r.integers(LIMITS.min, LIMITS.max, 100))],
    "many ids": lambda r: [draw(r, r.integers(0, 2**64, 40_000, np.uint64))],
    "all distinct": lambda r: [r.permutation(70_000) * 2**40],
    "all equal": lambda r: [np.full(70_000, LIMITS.min)],
    "a long tail": lambda r: [r.zipf(1.3, 300_000) * 2**20],
    "more than a sample shows": lambda r: [
        np.where(r.random(300_000) < 0.05, r.random(300_000), draw(r, r.random(3000), 300_000))
    ],
    "many, with gaps": lambda r: [np.where(r.random(70_000) < 0.2, np.nan, r.random(70_000))],
    "a table that fills": lambda r: [
        np.where(r.random(400_000) < 0.012, r.random(400_000), draw(r, r.random(500), 400_000))
    ],
    "extremes": lambda r: [draw(r, np.array([LIMITS.min, -1, 0, 1, LIMITS.max]))],
    "narrow": lambda r: [r.integers(-9000, 9000, 70_000) + LIMITS.max - 9000],
    "thin": lambda r: [r.integers(0, 2_000_000, 70_000)],
    "wide only late": lambda r: [np.append(r.integers(0, 9, 70_000), 2**50)],
    "floats": lambda r: [
        draw(r, np.append(r.normal(size=30_000), [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]))
    ],
    "no key at all": lambda r: [np.full(2000, np.nan), np.arange(2000)],
    "days": lambda r: [draw(r, np.array(["1969-12-30", "2024-02-29", "NaT"], "M8[D]"))],
    "only NaT": lambda r: [np.full(2000, "NaT", "M8[s]")],
    "durations": lambda r: [np.append(r.integers(-(2**60), 2**60, 99), LIMITS.min).view("m8[ns]")],
    "bytes": lambda r: [texts(r, 20_000, 3)],
    "long bytes": lambda r: [draw(r, texts(r, 20_000, 19), 30_000)],
    "text": lambda r: [draw(r, np.array(["", "a", "ab", "é", "abcde", "\U0001f600", "b"]), 999)],
    "one prefix": lambda r: [np.char.add("customer-", r.integers(0, 10**5, 20_000).astype("U"))],
    "nested prefixes": lambda r: [r.permutation(np.array(["a" * k for k in range(300)]))],
    "a grid": lambda r: [r.integers(-3, 4, 70_000).astype(t) for t in ("i1", "?", "u2", "i8")],
    "unlike columns": lambda r: [
        draw(r, np.array([1.5, np.nan, -2])), draw(r, texts(r, 30, 9)), r.integers(0, 900, 70_000)
    ],
    "strided and swapped": lambda r: [
        r.integers(0, 2**40, 4000).astype(">i8")[::-2], np.array(["b", "ä"] * 1000, ">U3")
    ],
    "empty": lambda r: [np.zeros(0, "M8[D]"), np.zeros(0, np.int8)],
}  # fmt: skip


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("name", KEYS)
def test_codes_match_numpy(rng, threads, name, sort):
    threads(5)
    check(*KEYS[name](rng), sort=sort)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind != "c"], ids=str)
@pytest.mark.parametrize("sort", [True, False])
def test_every_real_dtype(rng, dtype, sort):
    check(rng.integers(-200, 200, 3000).astype(dtype), sort=sort)


@pytest.mark.parametrize("sort", [True, False])
def test_codes_do_not_depend_on_threads(rng, threads, sort):
    ids = draw(rng, rng.integers(0, 2**62, 90_000), 200_000)
    found = []
    for count in (1, 2, 7):
        threads(count)
        found.append(ct.factorize(ids, sort=sort))
    assert_same(found[1:], [found[0]] * 2)


@pytest.mark.parametrize(
    ("column", "codes", "keys"),
    [
        (["b", None, "a", float("nan"), "b"], [1, -1, 0, -1, 1], ["a", "b"]),
        ([2**53 + 1, None, 2**53], [1, -1, 0], [2**53, 2**53 + 1]),
        ([2**53 + 1, 2.0**53, 0.5], [2, 1, 0], [0.5, 2**53, 2**53 + 1]),
        ([2**63 + 1, -1, 2**63, 2**70], [2, 0, 1, 3], [-1, 2**63, 2**63 + 1, 2**70]),
        ([np.int64(2**53 + 1), np.nan, np.int64(2**53)], [1, -1, 0], [2**53, 2**53 + 1]),
        ([np.int64(2**53 + 1), np.uint64(2**53)], [1, 0], [2**53, 2**53 + 1]),
        ([b"a\0", b"a"], [1, 0], [b"a", b"a\0"]),
        (["a\0", "a"], [1, 0], ["a", "a\0"]),
        ([date(2020, 1, 2), None], [0, -1], [date(2020, 1, 2)]),
        (np.array(["b", None, "a"], np.dtypes.StringDType(na_object=None)), [1, -1, 0], ["a", "b"]),
        (np.ma.array([7, 10**15, 5], mask=[0, 1, 0]), [1, -1, 0], [5, 7]),
        (np.ma.array([7, 6, 5], mask=[0, 1, 0]), [1, -1, 0], [5, 7]),
        (np.ma.array(["x", "y"], mask=[1, 0]), [-1, 0], ["y"]),
        ([3, np.ma.masked, 1], [1, -1, 0], [1, 3]),
        (np.array([2, 1, 0], np.uint8).view(bool), [1, 1, 0], [False, True]),
        ([date(2021, 1, 2), date(2020, 3, 4)], [1, 0], [date(2020, 3, 4), date(2021, 1, 2)]),
        ([Decimal("2.50"), Decimal(1), Decimal("2.5")], [1, 0, 1], [Decimal(1), Decimal("2.5")]),
        ([UUID(int=9), UUID(int=3)], [1, 0], [UUID(int=3), UUID(int=9)]),
        (
            [("b", 1), ("a", None), ("a", 2), ("a", None)],
            [2, 1, 0, 1],
            [("a", 2), ("a", None), ("b", 1)],
        ),
        ([None, None], [-1, -1], []),
        (np.ma.array([True, False], mask=[1, 0]), [-1, 0], [False]),
        (np.ma.array([4, 5], mask=True), [-1, -1], []),
        (ct.tensor([0.5, -0.0, 0.0]), [1, 0, 0], [0.0, 0.5]),
    ],
)
def test_objects_and_masks(column, codes, keys):
    assert [found.tolist() for found in ct.factorize(column, dropna=True)] == [codes, keys]
    kept = [len(keys) if code < 0 else code for code in codes], [*keys, None][: len(set(codes))]
    assert tuple(found.tolist() for found in ct.factorize(column)) == kept


def test_a_row_without_a_key_has_a_group_of_its_own():
    codes, _ = ct.factorize(["a", None, "b"])
    assert ct.take(ct.aggregate(codes, [1, 100, 2], "mean"), codes).tolist() == [1, 100, 2]
    assert ct.scatter_into(ct.zeros(3), codes, [1, 100, 2]).tolist() == [1, 2, 100]


def test_masked_floats_join_nan():
    column = np.ma.array([np.nan, 2, 1, 2], mask=[0, 0, 0, 1])
    assert_same(ct.factorize(column), (np.int32([2, 1, 0, 2]), np.array([1, 2, np.nan])))


def test_equal_rows_that_hold_nan_are_one_key():
    rows = [(1, float("nan")), (1, 2.0), (1, float("nan"))]
    assert ct.factorize(rows)[0].tolist() == [1, 0, 1]


def test_bfloat16_keys():
    column = np.array([2.5, np.nan, 1], pytest.importorskip("ml_dtypes").bfloat16)
    assert_same(ct.factorize(column), (np.int32([1, 2, 0]), np.float32([1, 2.5, np.nan])))


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ((), TypeError, "at least one"),
        (([1, 2], [1]), ValueError, r"lengths \[2, 1\]"),
        ((np.zeros((2, 2)),), ValueError, "own argument"),
        ((5,), ValueError, "vector"),
        (([1, 2], False), ValueError, "is False; .* options by keyword"),
        (([1j],), TypeError, "complex128; .* two columns"),
        ((np.zeros(2, "i4,i4"),), TypeError, "each field"),
        ((["a", 1],), TypeError, "sort=False"),
        (([{1}, {2}],), TypeError, "hashable"),
    ],
)
def test_bad_columns_are_named(columns, error, message):
    with pytest.raises(error, match=message):
        ct.factorize(*columns)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda r: r.integers(0, 2**60, (50, 200)) >> 50 << 50, {}),
        (lambda r: r.integers(0, 50, (200, 50)).astype(np.int8).T, {}),
        (lambda r: draw(r, np.array([1, np.nan, -3], np.float32), 5000), {}),
        (lambda r: draw(r, np.array([1, np.nan, -3]), 5000), {"equal_nan": False}),
        (lambda r: r.integers(0, 9, (3000, 3)) * 2**40, {"axis": 0}),
        (lambda r: r.integers(0, 9, (3000, 3)), {"axis": 0}),
    ],
)
def test_unique_matches_numpy(rng, make, options):
    data = make(rng)
    for flags in ((True, True, True), (False, True, False), (False, False, True)):
        expected = np.unique(data, *flags, **options)
        if np.__version__ == "2.0.0" and "axis" in options:  # it alone gave a column as the inverse
            expected = (expected[0], *(part.ravel() for part in expected[1:]))
        assert_same(ct.unique(data, *flags, **options), expected)


def test_from_keys_refuses_a_tuple_of_arrays():
    with pytest.raises(TypeError, match=r"stack\(keys\).*stack\(keys, axis=1\).*factorize"):
        ct.Plan.from_keys((np.array([1, 2, 3]), np.array([1, 2, 3])))
    assert ct.Plan.from_keys(((1, 2), (1, 2))).keys.tolist() == [[1, 2]]


LABELS = {
    "few bins": lambda r: (r.integers(-1, 50, 200_000), 50),
    "many bins": lambda r: (r.integers(-1, 90_000, 200_000), 90_001),
    "crowded": lambda r: (np.minimum(r.zipf(1.4, 400_000) + 700, 10**5), 10**5),
    "crowded at the end": lambda r: (5000 - r.zipf(2, 200_000), 5000),
    "ascending": lambda r: (np.sort(r.integers(3, 10**6, 200_000)), 10**6 + 5),
    "nearly ascending": lambda r: (np.append(np.arange(200_000) // 7, 0), 30_000),
    "none": lambda r: (np.zeros(0, int), 3),
}


@pytest.mark.parametrize("name", LABELS)
def test_a_plan_lists_its_members(rng, device, threads, name):
    threads(6)
    labels, bins = LABELS[name](rng)
    plan = ct.Plan(ct.tensor(labels, device=device), bins, mode="drop")
    kept = np.flatnonzero((labels >= 0) & (labels < bins))
    assert_same(plan.order.long(), kept[np.argsort(labels[kept], kind="stable")], device=device)
    assert_same(plan.offsets, np.append(0, np.bincount(labels[kept], minlength=bins).cumsum()))


@pytest.mark.parametrize("name", ["keys", "order", "offsets"])
@pytest.mark.parametrize("keys", [[9, 4, 9], [4, 9, 9]])
@pytest.mark.parametrize("pickled", [False, True])
def test_nothing_that_a_plan_shows_can_be_written(device, name, keys, pickled):
    plan = ct.Plan.from_keys(ct.tensor(keys, device=device))
    plan = pickle.loads(pickle.dumps(plan)) if pickled else plan
    shown = getattr(plan, name)
    before = shown.tolist()
    writes = [
        lambda: shown.fill_(99),
        lambda: shown.storage().__setitem__(0, 99),
        lambda: shown.new_empty(0).set_(shown.storage()).fill_(99),
    ]
    if device == "cpu":
        writes.append(lambda: shown.numpy().setflags(write=True))
    for write in writes:
        with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
            write()
    shown.set_(shown.new_zeros(1))
    assert getattr(plan, name).tolist() == before
    assert ct.aggregate(plan, op="count").tolist() == [1, 2]
