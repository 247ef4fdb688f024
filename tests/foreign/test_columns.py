"""Keys are read by their codes, and results go back into Polars' and Arrow's tables."""

import datetime
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest

import ctensor as ct
from tests.foreign.test_nulls import compute, pa, pd, pl
from tests.safety.processes import run_code
from tests.support import DTYPES

pytestmark = pytest.mark.peers
WORDS = ["pear", None, "fig", "é", "", "apple"]


def chunks(values, encode):
    parts = values[:1], values[1:1], values[1:9], values[9:]
    return pa.chunked_array([encode(pa.array(part, pa.string())) for part in parts])


def untidy(column):
    """A dictionary with entries that are null, unused or repeated, beside null indices."""
    entries = ["unused", *WORDS, *WORDS]
    rows = [entries.index(x) + len(WORDS) * (k % 2) for k, x in enumerate(column.to_pylist())]
    indices = pa.array(np.array(rows, np.uint8), mask=np.array(rows) == 2)
    return pa.DictionaryArray.from_arrays(indices, entries)


TEXTS = {
    "list": list,
    "objects": lambda x: np.array(x, object),
    "StringDType": lambda x: np.array(x, np.dtypes.StringDType(na_object=None)),
    "pandas objects": lambda x: pd.Series(x, dtype=object),
    "pandas python": lambda x: pd.Series(x, dtype="string[python]"),
    "pandas arrow": lambda x: pd.Series(x, dtype="string[pyarrow]"),
    "pandas ArrowDtype": lambda x: pd.Series(x, dtype=pd.ArrowDtype(pa.string())),
    "category": lambda x: pd.Series(x, dtype="category"),
    "unsorted categories": lambda x: pd.Categorical(x, ["unused", *filter(None, WORDS), ""]),
    "xarray": lambda x: pd.Series(x, dtype="category").to_frame("a").to_xarray().a,
    "arrow": lambda x: chunks(x, lambda part: part),
    "views": lambda x: pa.array(x, pa.string_view()),
    "runs": lambda x: compute.run_end_encode(pa.array(x, pa.string())),
    "dictionaries": lambda x: chunks(x, compute.dictionary_encode),
    "untidy": lambda x: chunks(x, untidy),
    "polars": lambda x: pl.Series(x, dtype=pl.String),
    "polars categories": lambda x: pl.Series(x, dtype=pl.Categorical),
    "enum": lambda x: pl.Series(x, dtype=pl.Enum(sorted(["unused", *filter(None, WORDS), ""]))),
}


def listed(keys):
    """A column of nothing but nulls shows its key as NaN."""
    return [key if key == key else None for key in keys.tolist()]


def by_definition(rows, sort, dropna):
    keys = [row for row in dict.fromkeys(rows) if not (dropna and None in row)]
    if sort:
        keys.sort(key=lambda row: [(part is None, part) for part in row])
    return [keys.index(row) if row in keys else -1 for row in rows], keys


@pytest.mark.parametrize("dropna", [False, True])
@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("name", TEXTS)
def test_texts(rng, name, sort, dropna):
    for words in rng.choice(WORDS, 40).tolist(), WORDS[2:], [None, None], []:
        column, other = TEXTS[name](words), rng.integers(0, 2, len(words)).tolist()
        codes, keys = ct.factorize(column, sort=sort, dropna=dropna)
        found = codes.tolist(), list(zip(listed(keys)))
        assert found == by_definition(list(zip(words)), sort, dropna)
        codes, (first, second) = ct.factorize(other, column, sort=sort, dropna=dropna)
        found = codes.tolist(), list(zip(first.tolist(), listed(second), strict=True))
        assert found == by_definition(list(zip(other, words, strict=True)), sort, dropna)


def hours(ticks):
    return pd.Series(pd.to_datetime(ticks, unit="h", utc=True)).dt.tz_convert("Asia/Tokyo")


OTHERS = {
    "zoned": hours,
    "zoned in Arrow": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(hours(x)))),
    "zoned arrow": lambda x: pa.array(hours(x)),
    "zoned dictionary": lambda x: pa.array(hours(x)).dictionary_encode(),
    "zoned polars": lambda x: pl.Series(hours(x)),
    "periods": lambda x: hours(x).dt.tz_convert(None).dt.to_period("h"),
    "intervals": lambda x: pd.Series(pd.cut(np.array(x, float), np.arange(-9.0, 9))),
    "decimals": lambda x: pa.array([k if k is None else Decimal(k) for k in x]),
    "polars decimals": lambda x: pl.Series([k if k is None else Decimal(k) for k in x]),
    "polars bytes": lambda x: pl.Series([k if k is None else bytes([k + 9]) for k in x]),
    "fixed bytes": lambda x: pa.array(
        [k if k is None else bytes([k + 9]) for k in x], pa.binary(1)
    ),
    "times": lambda x: pa.array([k if k is None else datetime.time(k + 9) for k in x]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_keys(name):
    column = OTHERS[name]([5, None, -3, 5, 0])
    values = column.to_pylist() if isinstance(column, pa.Array) else column.to_list()
    codes, keys = ct.factorize(column)
    assert codes.tolist() == [2, 3, 0, 2, 1]
    assert keys.tolist() == [values[2], values[4], values[0], None]
    assert ct.factorize(column, sort=False, dropna=True)[0].tolist() == [0, -1, 1, 0, 2]


@pytest.mark.parametrize("name", [*list(TEXTS)[3:], *OTHERS, "integers", "dates"])
def test_a_plan_from_a_column(name):
    others = OTHERS | {"integers": pa.array, "dates": lambda x: hours(x).dt.tz_convert(None)}
    column = TEXTS[name](WORDS[:3] * 2) if name in TEXTS else others[name]([5, None, -3] * 2)
    plan = ct.Plan.from_keys(column)
    for each in plan, pickle.loads(pickle.dumps(plan)):
        assert ct.aggregate(each, [1, 2, 4, 8, 16, 32]).tolist() == [36, 9]
        assert each.keys.tolist() == ct.factorize(column, dropna=True)[1].tolist()
        assert each.nbytes > 0


@pytest.mark.parametrize("name", [name for name in OTHERS if name.startswith("zoned")])
def test_keys_and_results_keep_their_zone(name):
    column = OTHERS[name]([None, 15])
    codes, keys = ct.factorize(column)
    for found in keys, ct.aggregate(codes, column, "max"):
        assert list(map(str, found)) == ["1970-01-02 00:00:00+09:00", "None"]
        assert pa.array(found).type.tz == pl.Series(found.tolist()).dtype.time_zone == "Asia/Tokyo"
    assert ct.factorize(column[:1], dropna=True)[1].tolist() == []


def test_keys_in_utc_stay_datetime64():
    column = pa.array([5, 3], pa.timestamp("ms", "UTC"))
    for each in column, column.dictionary_encode(), pl.Series(column):
        keys = ct.factorize(each)[1]
        assert keys.dtype == "M8[ms]" and keys.view("i8").tolist() == [3, 5]


def test_a_zone_needs_no_pandas():
    pytest.importorskip("polars")
    run_code("""
        import sys
        sys.modules["pandas"] = None
        import datetime, polars, ctensor, pytest
        column = polars.Series([1000, None, 1]).cast(polars.Datetime("ns", "Asia/Tokyo"))
        keys = ctensor.factorize(column[:2])[1]
        assert list(map(str, keys)) == ["1970-01-01 09:00:00.000001+09:00", "None"]
        with pytest.raises(ValueError, match="install pandas"):
            ctensor.factorize(column)
        noon = datetime.datetime.fromisoformat("2024-01-01 12:00:00-03:30")
        found = ctensor.Aggregator(1, "max").update([0], [noon]).result()
        assert str(found[0]) == str(ctensor.aggregate([0], [noon], "max")[0]) == str(noon)
    """)


def peak_of(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", [*TEXTS, *OTHERS])
def test_no_row_gets_an_object(name):
    count = 30_000
    pool = WORDS if name in TEXTS else [5, None, -3, 0, 1, 2]
    column = (TEXTS | OTHERS)[name](pool * (count // len(pool)))
    assert peak_of(lambda: ct.factorize(column)) < 24 * count


@pytest.mark.unsanitized
def test_one_long_string_widens_no_other():
    words = [*map(str, range(5000)), "x" * 5000]
    assert peak_of(lambda: ct.factorize(words)) < 400 * len(words)
    assert ct.factorize(words)[1].tolist() == sorted(words)
    assert ct.factorize(["b", "aa"])[1].dtype == "U2"


@pytest.mark.parametrize("dtype", [x for x in DTYPES if x.kind != "c" and x != "f2"], ids=str)
def test_a_vector_is_a_column(dtype):
    array = np.array([3, 1, 0, 1, 2, 5]).astype(dtype)
    for key in slice(None), slice(None, None, -2), slice(0):
        t, expected = ct.tensor(array)[key], array[key]
        assert pa.array(t).equals(pa.array(expected))
        assert pa.chunked_array(t).equals(pa.chunked_array([expected]))
        assert pa.table({"t": t}).equals(pa.table({"t": expected}))
        series = pl.Series("t", expected)
        assert pl.Series(t).equals(series, check_dtypes=True)
        assert pl.DataFrame({"t": t})["t"].equals(series, check_dtypes=True)
    assert pa.array(t, pa.float64()).type == pa.float64()


def test_a_group_by_goes_back_into_a_frame():
    frame = pl.DataFrame({"k": ["b", None, "a", "b"], "v": [1.0, 2, 3, 4]})
    codes, keys = ct.factorize(frame["k"])
    columns = {"k": keys, "v": ct.aggregate(codes, frame["v"])}
    expected = frame.group_by("k").sum().sort("k", nulls_last=True)
    assert pl.DataFrame(columns).equals(expected)
    assert pa.table(columns).to_pydict() == expected.to_dict(as_series=False)


def test_what_is_no_column():
    assert not hasattr(ct.ones((2, 2)), "__arrow_c_stream__")
    with pytest.raises(ValueError, match="must be a vector"):
        pa.array(ct.ones((2, 2)))
    for make in pa.array, pl.Series:
        with pytest.raises(TypeError, match="no type for complex"):
            make(ct.tensor([1j]))


def test_polars_needs_no_pyarrow():
    pytest.importorskip("polars")
    run_code("""
        import sys
        sys.modules["pyarrow"] = None
        import polars, ctensor
        assert polars.Series(ctensor.arange(3)).to_list() == [0, 1, 2]
    """)
