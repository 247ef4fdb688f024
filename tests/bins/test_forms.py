"""Bins beyond NumPy's: closed on the right, descending, over fields or dates, and pickled."""

import copy
import datetime
import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest

import ctensor as ct
from tests.bins.samples import EDGES, awkward_points, bins_of
from tests.release.samples import FIXTURES
from tests.release.test_pickles import paths_in
from tests.support import assert_same

FORMS = list(itertools.product(["left", "right"], [False, True]))


def by_definition(points, rising, closed, descends=False):
    """Each point's bin, or -1. Objects compare exactly."""
    x, edges = np.asarray(points)[:, None], np.asarray(rising)
    passed = (x > edges[1:-1] if closed == "right" else x >= edges[1:-1]).sum(axis=1)
    inside = ((x >= edges[0]) & (x <= edges[-1]))[:, 0]
    return np.where(inside, len(edges) - 2 - passed if descends else passed, -1)


@pytest.mark.parametrize(("closed", "descends"), FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EDGES)
def test_points_on_and_beside_edges(rng, device, name, dtype, closed, descends):
    edges = EDGES[name]
    descends &= bool(edges[0] < edges[-1])
    x, given = awkward_points(edges, rng, dtype), edges[::-1] if descends else edges
    index = ct.Bins(ct.tensor(x, device=device), given, closed=closed)
    expected = by_definition(x.astype(float), edges.astype(float), closed, descends)
    assert_same(bins_of(index), expected)
    assert_same(index.edges[0], given)
    many = ct.Bins(ct.tensor(np.tile(x, 9), device=device), given, closed=closed)
    counts = np.bincount(expected[expected >= 0], minlength=len(edges) - 1)
    assert_same(ct.aggregate(many), 9 * counts)


@pytest.mark.parametrize(("closed", "descends"), FORMS)
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_huge_integers(device, dtype, closed, descends):
    base, top = 2**62, int(np.iinfo(dtype).max)
    points = np.array([0, 1, *range(base - 3, base + 14), top - 1, top], object)
    x = ct.tensor(points.astype(dtype), device=device)
    for edges in (
        np.array([base, base, base + 3, base + 4, base + 4], dtype),
        np.array([-5, -1, 0, base + 1, base + 5]),
        np.array([base + 1, top - 1, top], dtype),
        [-np.inf, -np.inf, 0.5, base + 1, np.inf],
        np.array([-1e30, -1e20, 2.0**62, 1e30]),
    ):
        exact = np.array(edges if isinstance(edges, list) else edges.tolist(), object)
        index = ct.Bins(x, edges[::-1] if descends else edges, closed=closed)
        assert_same(bins_of(index), by_definition(points, exact, closed, descends))
    for count in 4, 5, 25:
        exact = [base + Fraction(10 * k, count) for k in range(count + 1)]
        index = ct.Bins((x,), count, [(base, base + 10)], closed=closed)
        assert_same(bins_of(index), by_definition(points, exact, closed))


def test_a_count_closed_on_the_right(device):
    x = ct.tensor([0, 0.25, 0.3, 1, 1.1], device=device)
    assert bins_of(ct.Bins(x, 4, (0, 1), closed="right")).tolist() == [0, 0, 1, 3, -1]


def swath(rng):
    lat, lon = rng.uniform(-100, 100, (30, 40)), rng.uniform(0, 360, (40, 30)).T
    edges = np.linspace(90, -90, 7), np.linspace(0, 360, 5)
    values = rng.integers(0, 9, (2, 30, 40)).astype(float)
    rising = edges[0][::-1], edges[1]
    sums = [np.histogram2d(lat.ravel(), lon.ravel(), rising, weights=v.ravel())[0] for v in values]
    return (lat, lon), edges, values, np.stack(sums)[:, ::-1]


def test_fields_of_latitude_and_longitude(rng, device):
    sample, edges, values, expected = swath(rng)
    index = ct.Bins(tuple(ct.tensor(x, device=device) for x in sample), edges)
    for each in index, ct.Plan(index):
        assert_same(ct.aggregate(each, ct.tensor(values, device=device), axis=1), expected)
    assert bins_of(index).shape == (30, 40)
    masked = ct.Bins((np.ma.masked_greater(sample[0], 0), sample[1]), 3)
    assert ct.aggregate(masked).sum() == (sample[0] <= 0).sum() and masked.edges[0][-1] <= 0


@pytest.mark.parametrize(("closed", "descends"), FORMS)
@pytest.mark.parametrize("unit", ["M", "W", "D", "7s", "ns"])
@pytest.mark.parametrize("edge_unit", ["M", "D", "5s", "ns"])
def test_dates_in_any_units(rng, unit, edge_unit, closed, descends):
    start = np.datetime64("1969-03-01", "ns")
    edges = np.sort(start + rng.integers(0, 10**17, 9).astype("m8[ns]")).astype(f"M8[{edge_unit}]")
    near = edges.astype(f"M8[{unit}]")[:, None] + np.arange(-2, 3).astype(f"m8[{unit}]")
    points = np.append(near, np.array("NaT", near.dtype))
    index = ct.Bins(points, edges[::-1] if descends else edges, closed=closed)
    expected = by_definition(points.astype("M8[ns]"), edges.astype("M8[ns]"), closed, descends)
    assert_same(bins_of(index), expected)
    assert_same(index.edges[0], edges[::-1] if descends else edges, as_is=True)


@pytest.mark.parametrize("closed", ["left", "right"])
@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]", ">M8[s]"])
def test_a_count_of_dates(dtype, closed):
    base = 1_700_000_000 * (10**9 if "ns" in dtype else 1)
    ticks = base + np.arange(11)
    points = np.append(ticks, -(2**63)).view(dtype.lstrip(">")).astype(dtype)
    exact = [base + Fraction(10 * k, 4) for k in range(5)]
    expected = np.append(by_definition(ticks.astype(object), exact, closed), -1)
    for span in None, (points[0], points[10]), [points[[0, 10]]]:
        index = ct.Bins(points, 4, span, closed=closed)
        assert_same(bins_of(index), expected)
        assert_same(bins_of(ct.Bins(points, index.edges[0], closed=closed)), expected)


DAYS = np.array(["2024-01-01", "2024-01-02", "2024-01-03", "NaT"], "M8[D]")
AGES = np.array(["2000", "9999"], "M8[Y]")


def test_dates_beside_numbers_and_masks():
    depth = np.ma.array([1.0, 3, 3, 1], mask=[0, 0, 1, 0])
    span = datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 3)
    assert bins_of(ct.Bins((DAYS, depth), 2, [span, None])).tolist() == [0, 3, -1, -1]
    assert bins_of(ct.Bins((depth, DAYS), [[4, 2, 0], 2])).tolist() == [2, 1, -1, -1]
    assert bins_of(ct.Bins(np.ma.array(DAYS, mask=[1, 0, 0, 0]), 2)).tolist() == [-1, 0, 1, -1]
    assert bins_of(ct.Bins(DAYS.tolist(), 2)).tolist() == [0, 1, 1, -1]
    for points in DAYS[:0], DAYS[3:], DAYS[:1]:
        assert ct.aggregate(ct.Bins(points, 3)).sum() == (~np.isnat(points)).sum()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((DAYS, [1, 2]), TypeError, "sequence of dates"),
        ((DAYS, DAYS[:2] - DAYS[0]), TypeError, "sequence of dates"),
        ((DAYS, "auto"), TypeError, "an integer or edges"),
        ((DAYS, 2, (0, 1)), TypeError, "range must be"),
        ((DAYS, 2.5), TypeError, "integer"),
        ((DAYS, 0), ValueError, "positive"),
        ((DAYS, DAYS), ValueError, "NaT"),
        ((DAYS, DAYS[[0, 2, 1]]), ValueError, "monotonic"),
        ((DAYS, 2, DAYS[[1, 0]]), ValueError, "low and a high"),
        ((DAYS.astype("M8[ns]"), AGES), OverflowError, "9999|verflow"),
        (([1.0], DAYS[:2]), TypeError, "real numbers"),
        (((np.ones((2, 3)), np.ones((3, 2))),), ValueError, "one length or shape"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ct.Bins(*arguments)


@pytest.mark.peers
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_dates_of_other_libraries(zone):
    pd, pa, pl = map(pytest.importorskip, ("pandas", "pyarrow", "polars"))
    hours = pd.Series(pd.date_range("2024-10-26", "2024-10-29", freq="h", tz=zone))
    hours[5] = pd.NaT
    days = pd.date_range("2024-10-26", periods=3, tz=zone)
    expected = pd.cut(hours, days, labels=False, include_lowest=True).fillna(-1).tolist()
    for points, edges in (
        (hours, days),
        (pa.array(hours), list(days)),
        (pl.Series(hours), pa.array(days)),
        (pd.DataFrame({"t": hours, "x": 1.0}), [days, 1]),
    ):
        index = pickle.loads(pickle.dumps(ct.Bins(points, edges, closed="right")))
        assert bins_of(index).tolist() == expected
        assert list(index.edges[0]) == list(days)
    assert ct.aggregate(ct.Bins(hours, 1, (days[0], days[1]))).tolist() == [24]
    with pytest.raises(TypeError, match="time zone"):
        ct.Bins(hours, days.tz_localize(None if zone else "UTC"))


@pytest.mark.peers
def test_labelled_fields_must_line_up():
    field = pytest.importorskip("xarray").DataArray(np.ones((2, 2)), dims=("y", "x"))
    assert ct.aggregate(ct.Bins((field, field), 1), field).item() == 4
    with pytest.raises(ValueError, match="do not line up"):
        ct.aggregate(ct.Bins((field, field), 1), field.rename(y="z"))


def test_dask_follows(rng):
    da = pytest.importorskip("dask.array")
    sample, edges, values, expected = swath(rng)
    index = ct.dask.Bins(tuple(da.from_array(x, (7, 25)) for x in sample), edges)
    found = ct.dask.aggregate(index, da.from_array(values, 11), axis=1)
    assert_same(found.compute(), expected, as_is=True)
    assert_same(index.edges, edges)
    for points in DAYS, da.from_array(DAYS, 3):
        index = ct.dask.Bins(points, DAYS[2::-1], closed="right")
        assert ct.dask.aggregate(index).compute().tolist() == [1, 2]


def stored_forms():
    """The fixture holds a pickle of this list."""
    x = np.ma.array([0.0, 1, 2, 3], mask=[0, 0, 0, 1])
    return [
        ct.Bins(x, 2),
        ct.Bins(np.float32([0.1, 0.2, 0.7, 0.8]), 3, (0.1, 0.7), closed="right"),
        ct.Bins((2**62 + np.arange(4, dtype=np.uint64),), 2, [(2**62, 2**62 + 3)]),
        ct.Bins((DAYS.reshape(2, 2), x.data.reshape(2, 2)), [DAYS[:3], [3, 1, 0]], closed="right"),
    ]


STORED_BINS = [[0, 1, 1, -1], [0, 0, 2, -1], [0, 0, 1, 1], [[1, 1], [2, -1]]]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_and_pickles(device, clone):
    for index, expected in zip(stored_forms(), STORED_BINS, strict=True):
        assert bins_of(clone(index)).tolist() == expected
        assert_same(clone(index).edges, index.edges, as_is=True)
        assert paths_in(pickle.dumps(index)) == {"ctensor"}
    x = ct.tensor([0.5, 1.5], device=device)
    twin = clone(ct.Bins(x, [2, 1, 0]))
    x[0] = 9
    assert bins_of(twin).tolist() == [-1 if clone is copy.copy else 1, 0]


def test_a_stored_pickle_loads():
    stored = pickle.loads((FIXTURES / "bins-1.pickle").read_bytes())
    assert [bins_of(index).tolist() for index in stored] == STORED_BINS
    assert_same([x.edges for x in stored], [x.edges for x in stored_forms()], as_is=True)
    with pytest.raises(ValueError, match="newer ctensor"):
        ct.Bins._restore(2)
