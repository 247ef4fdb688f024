"""A null is missing in every encoding of pandas, Arrow, Polars and xarray."""

import datetime
import io
import zoneinfo

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

pytestmark = pytest.mark.peers
ODD = 2**53 + 1


class Library:
    """Imported by the first test that uses it, and so not by runs that leave these tests out."""

    def __init__(self, name):
        self.name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest inspects every global
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self.name), attribute)


pd, pa, pl = map(Library, ("pandas", "pyarrow", "polars"))
compute, parquet = map(Library, ("pyarrow.compute", "pyarrow.parquet"))


def through_parquet(values):
    stream = io.BytesIO()
    parquet.write_table(pa.table({"a": pa.array(values).dictionary_encode()}), stream)
    return parquet.read_table(stream, read_dictionary=["a"])["a"]


def in_chunks(values, encode=lambda chunk: chunk):
    whole = pa.array(values)
    return pa.chunked_array([encode(whole[:1]), encode(whole[1:1]), encode(whole[1:])])


def nullable(values):
    return pd.Series(pd.array(values))


ENCODINGS = [
    lambda x: pa.array(x),
    in_chunks,
    through_parquet,
    lambda x: pa.array([x[0], *x])[1:],
    lambda x: pa.array(x).dictionary_encode(),
    lambda x: pa.array(x).dictionary_encode("encode"),
    lambda x: in_chunks(x, compute.dictionary_encode),
    lambda x: in_chunks(x, lambda chunk: chunk.dictionary_encode("encode")),
    lambda x: compute.run_end_encode(pa.array(x)),
    lambda x: in_chunks(x, compute.run_end_encode),
    nullable,
    lambda x: nullable(x).array,
    lambda x: pd.Index(nullable(x)),
    lambda x: nullable(x).astype("category"),
    lambda x: pd.Series(pd.arrays.ArrowExtensionArray(in_chunks(x))),
    lambda x: pd.Series(pd.arrays.ArrowExtensionArray(in_chunks(x, compute.dictionary_encode))),
    lambda x: nullable(x).to_frame("a").to_xarray().a,
    lambda x: pl.Series(x),
]
FRAMES = [
    lambda x: pa.table({"a": in_chunks(x, compute.dictionary_encode), "b": [7] * len(x)}),
    lambda x: pa.record_batch({"a": pa.array(x).dictionary_encode(), "b": [7] * len(x)}),
    lambda x: pd.DataFrame({"a": nullable(x), "b": 7}),
    lambda x: pl.DataFrame({"a": x, "b": 7}),
]


@pytest.mark.parametrize("column", ENCODINGS)
@pytest.mark.parametrize(
    ("low", "high"), [("a", "a\0"), (ODD - 1, ODD), (False, True), (1.5, 2.5)], ids=repr
)
def test_as_a_key(column, low, high):
    if low == "a" and isinstance(getattr(column([high, low]), "dtype", None), pd.CategoricalDtype):
        high = "b"  # pandas itself may merge the two
    codes, keys = ct.factorize(column([high, None, low, high]))
    assert (codes.tolist(), keys.tolist()[:2]) == ([1, 2, 0, 1], [low, high])
    assert pd.isna(keys.tolist()[2])
    assert ct.factorize(column([high, None, low]), dropna=True)[0].tolist() == [1, -1, 0]
    assert ct.factorize(column([high, low]))[0].tolist() == [1, 0]


@pytest.mark.parametrize("column", ENCODINGS)
def test_as_a_label_or_a_condition(column):
    labels, values = column([0, None, 1]), np.array([1.0, 100, 2])
    for index in labels, ct.Plan(labels):
        assert ct.aggregate(index, values).tolist() == [1, 2]
        assert ct.scatter_into(ct.zeros(2), index, values).tolist() == [1, 2]
    assert ct.bincount(labels).tolist() == [1, 1]
    assert ct.index_add(ct.zeros(2), 0, labels, values).tolist() == [1, 2]
    assert ct.accumulate(labels, values).tolist() == [1, 0, 2]
    assert ct.group_softmax(labels, values).tolist() == [1, 0, 1]
    assert ct.dask.aggregate(labels, values, size=2).compute().tolist() == [1, 2]
    assert ct.aggregate([0, 0, 0], values, where=column([True, None, False])).tolist() == [1]
    with pytest.raises(TypeError, match="integers"):
        ct.take(values, labels)


@pytest.mark.parametrize("column", ENCODINGS)
@pytest.mark.parametrize("present", [[3, 5], [3.0, 5.0], [False, True]], ids=repr)
def test_as_a_value(column, present):
    values, expected = (
        column([present[0], None, present[1]]),
        np.insert(present * np.ones(2), 1, np.nan),
    )
    for read in ct.asarray, ct.ravel, ct.positive, lambda x: ct.aggregate([0, 1, 2], x):
        assert_same(read(values), expected)
    assert ct.aggregate([0, 0, 0], values, "mean", skipna=True).item() == np.mean(present)
    assert_same(ct.aggregate([0, 1, 2], values, "max", skipna=True), expected)
    assert_same(ct.aggregate([0, 1, 2], values, skipna=True, min_count=1), expected)
    assert_same(ct.aggregate([0, 1, 2], values, skipna=True, fill_value=np.nan), expected)
    for refused in {"dtype": int}, {"copy": False}:
        with pytest.raises(ValueError, match="NaN"):
            ct.asarray(values, **refused)


STAMPS = [1_700_000_000_000_001 + 2 * k for k in range(11)]


@pytest.mark.parametrize("column", ENCODINGS)
def test_sums_of_integers_are_exact(column):
    values, groups, total = column([*STAMPS, None]), [0] * 11 + [1], sum(STAMPS)
    assert float(total) != total
    assert ct.aggregate(groups, values, skipna=True).tolist() == [total, 0]
    assert ct.dask.aggregate(groups, values, size=2, skipna=True).compute().tolist() == [total, 0]
    assert ct.accumulate(groups, values, skipna=True)[10].item() == total
    assert ct.nansum(values).item() == ct.nancumsum(values)[-1].item() == total
    found = ct.aggregate(groups, values, ("sum", "max", "median"), skipna=True)
    assert found.sum.tolist() == [total, 0]
    assert_same(found.max, np.array([STAMPS[-1], np.nan]))
    for rounds in ct.cumsum, lambda x: ct.aggregate(groups, x), lambda x: ct.accumulate(groups, x):
        with pytest.raises(ValueError, match="could round their sums"):
            rounds(values)


@pytest.mark.parametrize("frame", FRAMES)
def test_frames(frame):
    assert_same(ct.asarray(frame([1, None])), np.array([[1, 7], [np.nan, 7]]))
    assert ct.aggregate([0, 0], frame([ODD, None]), skipna=True).tolist() == [[ODD, 14]]


@pytest.mark.parametrize("column", ENCODINGS + FRAMES)
def test_a_conversion_rounds_no_integer(column):
    with pytest.raises(ValueError, match=f"cannot hold {ODD}"):
        ct.asarray(column([ODD, None]))
    assert ct.asarray(column([ODD, None]), float).ravel()[0] == ODD - 1
    assert ct.shape(column([ODD, None]))[0] == 2


@pytest.mark.parametrize("column", ENCODINGS)
def test_a_null_is_not_true(column):
    flags = column([False, None])
    for test in (
        ct.any,
        ct.nonzero,
        ct.where,
        ct.logical_not,
        ct.logical_or.reduce,
        lambda x: ct.where(x, 1, 2),
        lambda x: ct.putmask(ct.zeros(2), x, 1),
        lambda x: ct.piecewise(ct.zeros(2), [x], [1, 0]),
    ):
        with pytest.raises(ValueError, match="neither true nor false"):
            test(flags)
    with pytest.raises(ValueError, match="neither true nor false"):
        ct.aggregate([0, 0], flags, "any")
    assert ct.aggregate([0, 0], flags, "any", skipna=True).tolist() == [False]


@pytest.mark.parametrize("column", ENCODINGS)
@pytest.mark.parametrize("dtype", [np.int64, bool])
def test_a_null_is_not_stored_as_a_number(column, dtype):
    target, values = ct.zeros(2, dtype=dtype), column([1, None])
    for store in (
        lambda: target.copy_(values),
        lambda: target.__setitem__([0, 1], values),
        lambda: ct.put(target, [0, 1], values),
        lambda: ct.insert(target, 0, values),
        lambda: ct.full(2, values, dtype),
        lambda: ct.astype(values, dtype),
        lambda: ct.sum(values, dtype=dtype),
    ):
        with pytest.raises(ValueError, match="has no NaN"):
            store()
    assert not target.any()


def test_a_large_id_is_picked_exactly_as_an_integer():
    found = ct.aggregate([0, 0], nullable([None, ODD]), "first", skipna=True, dtype=np.int64)
    assert found.tolist() == [ODD]


def test_polars_categories_through_arrow():
    column = pa.table(pl.DataFrame({"a": pl.Series(["b", None, "a"], dtype=pl.Categorical)}))["a"]
    assert [part.tolist() for part in ct.factorize(column)] == [[1, 2, 0], ["a", "b", None]]


SIZES = ["small", "medium", "large", "huge"]


def ordered(values):
    return pd.Series(pd.Categorical(values, SIZES, ordered=True))


@pytest.mark.parametrize(
    "column",
    [
        ordered,
        lambda x: ordered(x).array,
        lambda x: pd.CategoricalIndex(ordered(x)),
        lambda x: ordered(x).to_frame("a").to_xarray().a,
        lambda x: pa.array(ordered(x)),
        lambda x: pa.chunked_array([ordered(x[:2]), ordered(x[2:])]),
        lambda x: pl.Series(x, dtype=pl.Enum(SIZES)),
        lambda x: pl.Series(x, dtype=pl.Enum(SIZES)).to_frame("a").to_arrow()["a"],
    ],
)
def test_ordered_categories_keep_their_order(column):
    sizes = column(["large", None, "small", "medium", "large"])
    codes, keys = ct.factorize(sizes)
    assert (codes.tolist(), keys.tolist()) == ([2, 3, 0, 1, 2], [*SIZES[:3], None])
    assert ct.factorize(sizes, sort=False)[1].tolist() == ["large", None, "small", "medium"]


@pytest.mark.parametrize(
    "column", [list, lambda x: pd.Series(x), lambda x: pa.array(x), lambda x: pl.Series(x)]
)
def test_the_hour_that_repeats_in_autumn(column):
    berlin = zoneinfo.ZoneInfo("Europe/Berlin")
    clocks = [(15, 1), (15, 0), (45, 0), (15, 1)]
    times = [datetime.datetime(2024, 10, 27, 2, m, tzinfo=berlin, fold=f) for m, f in clocks]
    assert ct.factorize(column(times))[0].tolist() == [2, 0, 1, 2]


def test_times_of_day_lose_no_nanosecond():
    times = pa.array([1, 2], pa.time64("ns"))
    for column in times, pl.Series(times), pd.Series(pd.arrays.ArrowExtensionArray(times)):
        with pytest.raises(ValueError, match="nanoseconds"):
            ct.factorize(column)


@pytest.mark.parametrize("dropna", [False, True])
@pytest.mark.parametrize("sort", [True, False])
def test_a_group_by_matches_pandas(rng, sort, dropna):
    frame = pd.DataFrame(
        {
            "city": pd.array(rng.choice(["Oslo", "Lima", None], 500), "str"),
            "id": pd.array(rng.choice([ODD - 1, ODD, None], 500), "Int64"),
            "day": rng.choice(np.array(["2024-01-01", "1999-05-05", "NaT"], "M8[s]"), 500),
            "size": ordered(rng.choice([*SIZES[:2], None], 500)),
            "depth": rng.choice([0.5, -1, np.nan], 500),
        }
    )
    values = pd.Series(rng.normal(size=500))
    columns = [frame[name] for name in frame]
    codes, keys = ct.factorize(*columns, sort=sort, dropna=dropna)
    expected = values.groupby(columns, sort=sort, dropna=dropna, observed=True).median()
    assert_same(
        ct.aggregate(codes, values, "median", mode="drop", size=len(keys[0])), expected.to_numpy()
    )
    for level, found in enumerate(keys):
        pairs = zip(found.tolist(), expected.index.get_level_values(level), strict=True)
        assert all(pd.isna(a) if pd.isna(b) else a == b for a, b in pairs)


def test_dask_rounds_no_integer_beside_a_float_column():
    points = pd.DataFrame({"time": [ODD - 1, ODD], "x": [0.5, 0.5]})
    bins = ct.dask.Bins(points, [np.array([ODD - 1, ODD, ODD + 1]), np.array([0.0, 1])])
    assert ct.dask.aggregate(bins).compute().tolist() == [[1], [1]]
    grid = ct.dask.deposit((2, 1), points, order=0, origin=(ODD - 1, 0.5))
    assert grid.compute().tolist() == [[1], [1]]
