"""Dates and durations as values, against arithmetic on Python's integers."""

import datetime
import math
from fractions import Fraction

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

NAT, TOP = -(2**63), 2**63 - 1
OPS = ("min", "max", "first", "last", "count", "mean", "median", "quantile", "argmin", "argmax")
POOLS = {
    "today": lambda r, n: 1_700_000_000_000_000_001 + r.integers(0, 10**16, n),
    "around zero": lambda r, n: r.integers(-9, 9, n),
    "anywhere": lambda r, n: r.integers(NAT + 1, TOP, n),
    "the ends": lambda r, n: r.choice([NAT + 1, TOP, TOP - 1], n),
}


def whole(value, kind):
    return math.floor(value) if kind == "M" else math.trunc(value)


def quantile(ticks, q, kind):
    ticks, place = sorted(ticks), (len(ticks) - 1) * Fraction(q)
    low, high = ticks[math.floor(place)], ticks[math.ceil(place)]
    value = low + (high - low) * (place % 1)
    return whole(value, kind) if value.denominator == 2 else round(value)


def reduced(op, members, kind):
    """`members` holds the position and the ticks of each."""
    ticks = [value for _, value in members]
    if op == "count":
        return len(ticks)
    if op.startswith("arg"):
        wanted = reduced(op[3:], members, kind)
        return next((at for at, value in members if value == wanted), -1)
    if not ticks or (NAT in ticks and op not in ("first", "last")):
        return NAT
    return {
        "min": min(ticks), "max": max(ticks), "first": ticks[0], "last": ticks[-1],
        "mean": whole(Fraction(sum(ticks), len(ticks)), kind),
        "median": quantile(ticks, 0.5, kind), "quantile": quantile(ticks, 0.375, kind),
    }[op]  # fmt: skip


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]", "M8[D]", ">m8[5s]"])
@pytest.mark.parametrize("pool", POOLS)
def test_every_op_is_exact(rng, pool, dtype, skipna):
    labels, ticks = rng.integers(0, 40, 150), POOLS[pool](rng, (150, 2))
    ticks[rng.random(ticks.shape) < 0.1] = NAT
    native = np.dtype(dtype).newbyteorder("=")
    values = ticks.view(native).astype(dtype)
    for op in OPS:
        expected = np.empty((42, 2), np.int64)
        for bin, column in np.ndindex(expected.shape):
            members = [(at, int(ticks[at, column])) for at in np.flatnonzero(labels == bin)]
            members = [pair for pair in members if not (skipna and pair[1] == NAT)]
            expected[bin, column] = reduced(op, members, native.kind)
        is_time = op not in ("count", "argmin", "argmax")
        expected = expected.view(native) if is_time else expected
        options = {"size": 42, "skipna": skipna, "q": 0.375 if op == "quantile" else None}
        for index in labels, ct.Plan(labels, 42):
            assert_same(ct.aggregate(index, values, op, **options), expected, as_is=is_time)
        assert_same(
            ct.aggregate(labels, values[:, 0], op, **options), expected[:, 0], as_is=is_time
        )
        together = ct.aggregate(labels, values.T, OPS, axis=1, **options | {"q": 0.375})
        assert_same(getattr(together, op), expected.T, as_is=is_time)


def days(*numbers):
    return np.array(numbers, "m8[D]")


def test_sums_of_durations():
    values = days(1, 2, "NaT", 4)
    assert ct.aggregate([0, 0, 1, 1], values, size=3).tolist() == days(3, "NaT", 0).tolist()
    found = ct.aggregate([0, 0, 1, 1], values, size=3, skipna=True, min_count=2)
    assert found.tolist() == days(3, "NaT", "NaT").tolist()
    assert ct.aggregate([0, 0, 0], days(TOP, TOP, -TOP)).view("i8").tolist() == [TOP]
    assert np.isnat(ct.aggregate([0, 0, 0], days(TOP, TOP, "NaT"))).all()
    for ticks in (TOP, 1), (-TOP, -1), (TOP, TOP, 2), (2**62,) * 8:
        for weights in None, 1, 1.0:
            with pytest.raises(OverflowError, match="coarser unit"):
                ct.aggregate([0] * len(ticks), days(*ticks), weights=weights)


def test_a_decimal_fraction_gives_the_round_time():
    values = np.array(["2024-01-01", "2024-01-11"], "M8[ns]")
    found = ct.aggregate([0, 0], values, "quantile", q=[0.3, 0.7, 1], size=2)
    expected = [["2024-01-04", "NaT"], ["2024-01-08", "NaT"], ["2024-01-11", "NaT"]]
    assert_same(found, np.array(expected, "M8[ns]"), as_is=True)


@pytest.mark.parametrize("pool", POOLS)
def test_weights(rng, pool):
    labels, ticks = np.arange(60) % 6, POOLS[pool](rng, 60)
    weights = rng.integers(1, 1000, 60)
    totals = [sum(ticks[k::6].astype(object) * weights[k::6].tolist()) for k in range(6)]
    means = [Fraction(totals[k], int(weights[k::6].sum())) for k in range(6)]
    found = ct.aggregate(labels, ticks.view("M8[ns]"), "mean", weights=weights, size=7)
    assert found.view("i8").tolist() == [*map(math.floor, means), NAT]
    found = ct.aggregate(labels, ticks.view("M8[ns]"), "mean", weights=weights / 8)
    allowed = 0.5 + (int(ticks.max()) - int(ticks.min())) * 2e-16
    assert max(abs(a - b) for a, b in zip(found.view("i8").tolist(), means, strict=True)) <= allowed


def test_huge_integer_weights_do_not_wrap_around():
    for weights in np.full(4, 2**62), np.full(4, 2**64 - 1, np.uint64):
        found = ct.aggregate([0] * 4, days(1, 2, 4, 9) + days(10**18), "mean", weights=weights)
        assert found.view("i8").tolist() == [10**18 + 4]
    with pytest.raises(OverflowError):
        ct.aggregate([0], days(1), weights=np.array([2**64 - 1], np.uint64))


def test_weights_beside_nat_masks_and_sources():
    values = np.stack([days(1, "NaT", 4), days(10, 20, 30)], 1)
    found = ct.aggregate([0, 0, 0], values, ("sum", "mean", "max"), weights=[2, 0, 1])
    assert_same(
        tuple(found), (days("NaT", 50)[None], days(2, 16)[None], days("NaT", 30)[None]), as_is=True
    )
    weights = np.ma.array([0.5, 9, 1.5], mask=[0, 1, 0])
    found = ct.aggregate([1, 1, 1], values, ("sum", "min"), weights=weights, source=[2, 1, -1])
    assert_same(found.sum, np.stack([days(0, 0), days(8, 60)]), as_is=True)
    assert_same(found.min[1], days(4, 30), as_is=True)


def test_fills_units_and_out():
    values = np.array(["2024-01-01", "2024-01-02"], "M8[D]")
    for fill in np.datetime64("2000"), datetime.date(2000, 1, 1), datetime.datetime(2000, 1, 1):
        found = ct.aggregate([0, 0], values, ("max", "count"), size=2, fill_value=fill)
        assert_same(found.max, np.array(["2024-01-02", "2000"], "M8[D]"), as_is=True)
        assert found.count.tolist() == [2, 0]
    noon = np.array(["2024-01-01T12", "NaT"], "M8[h]")
    assert_same(ct.aggregate([0, 0], values, "mean", size=2, dtype="M8[h]"), noon, as_is=True)
    outs = np.zeros(2, ">M8[h]"), ct.zeros(2, dtype=ct.int8), None
    found = ct.aggregate([0, 0], values, ("median", "argmax", "min"), out=outs)
    assert found.median is outs[0] and found.argmax is outs[1]
    assert (outs[0].tolist(), outs[1].tolist()) == (noon.tolist(), [1, -1])
    assert found.min.dtype == values.dtype


def test_masks_lists_and_objects():
    first, second = datetime.date(2024, 1, 1), datetime.date(2024, 1, 5)
    masked = np.ma.array(np.array([first, "NaT", second], "M8[D]"), mask=[0, 1, 0])
    assert ct.aggregate([0, 0, 0], masked, "mean").tolist() == [datetime.date(2024, 1, 3)]
    for values in [None, first, second], [np.nan, first, second], np.array([first, np.nan, second]):
        assert ct.aggregate([0, 0, 0], values, "max").tolist() == [None]
        assert ct.aggregate([0, 0, 0], values, "max", skipna=True).tolist() == [second]
    assert_same(ct.aggregate([0, 0, 1], np.timedelta64(2, "D")), days(4, 2), as_is=True)
    assert_same(ct.aggregate([], days(), "median"), days(), as_is=True)


def test_mixed_units_never_wrap_around():
    late, fine = np.datetime64("9999"), np.datetime64(1, "ns")
    for values in [late, fine], [[late], [fine]], [datetime.timedelta.max, datetime.timedelta(1)]:
        with pytest.raises(OverflowError):
            ct.aggregate([0, 0], values, "max")
    rows = [np.ma.array(days(9, 1), mask=[1, 0]), days(2, 3).astype("m8[h]")]
    assert_same(ct.aggregate([0, 0], rows), days(2, 4).astype("m8[h]")[None], as_is=True)


@pytest.mark.peers
def test_frames_of_unlike_columns():
    pd, pl = map(pytest.importorskip, ("pandas", "polars"))
    late, fine = np.array(["2500"], "M8[ms]"), np.array([1], "M8[ns]")
    for frame in pd.DataFrame, pl.DataFrame:
        with pytest.raises(OverflowError):
            ct.aggregate([0], frame({"a": late, "b": fine}), "max")
        with pytest.raises(TypeError, match="cannot share an array"):
            ct.aggregate([0], frame({"a": late, "b": [1]}), "max")


DATES = np.array(["2024-01-01", "9999-01-02"], "M8[D]")


@pytest.mark.parametrize(
    ("op", "options", "error", "message"),
    [
        ("sum", {}, TypeError, "'sum' is not defined for datetime64"),
        (("min", "std"), {}, TypeError, "'std' is not defined"),
        ("min", {"weights": [1, 2]}, ValueError, "weights apply"),
        ("mean", {"weights": [1j, 2]}, TypeError, "must be real"),
        ("min", {"q": 0.5}, ValueError, "q applies"),
        ("quantile", {}, TypeError, "needs q"),
        ("min", {"fill_value": 0}, TypeError, "must be a date"),
        ("min", {"fill_value": np.datetime64("2000-01-01T12")}, ValueError, "does not fit"),
        ("min", {"dtype": float}, TypeError, "cannot give"),
        ("min", {"dtype": "M8[ns]"}, OverflowError, "9999|verflow"),
        ("min", {"out": np.zeros(1)}, TypeError, "ndarray of datetime64"),
        ("min", {"out": np.zeros(3, "M8[D]"), "size": 2}, ValueError, "shape"),
        ("min", {"size": 0}, IndexError, "out of bounds"),
    ],
)
def test_bad_options_are_named(op, options, error, message):
    with pytest.raises(error, match=message):
        ct.aggregate([0, 0], DATES, op, **options)


@pytest.mark.peers
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_columns_of_other_libraries(zone):
    pd, pa, pl = map(pytest.importorskip, ("pandas", "pyarrow", "polars"))
    stamps = ["2024-10-27 00:15:00.000000001", None, "2024-10-27 01:15:00.000000003"]
    series = pd.Series(pd.to_datetime(stamps, utc=True)).dt.tz_convert(zone)
    arrow = pa.array(series)
    for column in (
        series, series.array, pd.Index(series), series.astype("category"), series.astype(object),
        series.tolist(), arrow, pa.chunked_array([arrow[:1], arrow[1:]]), arrow.dictionary_encode(),
        pd.Series(pd.arrays.ArrowExtensionArray(arrow)), pl.Series(arrow), series.to_xarray(),
        series.to_frame("a"), pa.table({"a": arrow}), pl.DataFrame({"a": arrow}),
    ):  # fmt: skip
        found = ct.aggregate([0, 0, 0], column, ("mean", "count"), skipna=True, size=2)
        means = pd.Series(found.mean.ravel())
        assert means.dtype == series.dtype and found.count.ravel().tolist() == [2, 0]
        assert means[0] == series[0] + pd.Timedelta(minutes=30, nanoseconds=1) and pd.isna(means[1])
    spans = series - series[0]
    for column in spans, pa.array(spans), pl.Series(spans):
        assert ct.aggregate([0, 0, 0], column, skipna=True)[0] == spans.sum()
    dates = pa.array([datetime.date(2024, 1, 2), None])
    for column in dates, pa.chunked_array([dates]), pl.Series(dates), dates.to_pandas():
        assert ct.aggregate([0, 1], column, "min").tolist() == dates.to_pylist()
    with pytest.raises(ValueError, match="indexes differ"):
        ct.aggregate(pd.Series([0, 0, 1]), series[::-1], "min")
    if zone:
        for options in (
            {"out": np.zeros(1, "M8[ns]")}, {"fill_value": np.datetime64("2000")},
            {"dtype": "M8[D]"},
        ):  # fmt: skip
            with pytest.raises(TypeError, match="time zone"):
                ct.aggregate([0, 0, 0], series, "min", **options)
