"""The accessor on chunked data."""

import numpy as np
import pytest

from tests.xarray.cubes import OPS, assert_same, check, cube, dataset, xr
from tests.xarray.test_answers import GROUPS, MORE_GROUPS, each_group

pytestmark = pytest.mark.peers
dask = pytest.importorskip("dask")
CHUNKS = {"time": 15, "lat": 3}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(data):
    """The values in chunks, and the keys in memory."""
    return data.chunk(CHUNKS).assign_coords(data.coords)


@each_group
def test_every_reduction(rng, group):
    data = chunked(cube(rng, np.float32))
    for op in OPS:
        assert check(data, group, op).chunks


@pytest.mark.parametrize("name", ["overlapping", "keys apart"])
def test_codes_that_broadcast(rng, name):
    check(chunked(cube(rng)), MORE_GROUPS[name], "mean")
    check(chunked(cube(rng)), MORE_GROUPS[name], "median")
    check(chunked(cube(rng)), GROUPS["month"], "std", ...)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_dataset(rng, calendar):
    data = chunked(dataset(rng, calendar).drop_vars("note"))
    assert check(data, GROUPS["gaps"], "max").time_bnds.chunks


def test_nothing_is_computed_until_asked(rng):
    data = cube(rng)
    area = np.cos(np.deg2rad(data.lat)) * xr.ones_like(data.lon)
    bins = xr.groupers.BinGrouper([0, 4, 6, 8, 9])

    def statistics(data, area):
        return [
            data.ct.groupby(region=bins, weights=area).agg(["mean", "std", "count"]),
            data.ct.resample(time="YS").agg(["median", "min"]),
        ]

    with dask.config.set(scheduler=lambda *graph, **options: pytest.fail("it computed")):
        lazy = statistics(data.chunk(CHUNKS), area.chunk(lon=2))
    for found, expected in zip(lazy, statistics(data, area), strict=True):
        assert_same(found.compute(), expected)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_weighted_dataset_with_bounds_of_time(rng, calendar):
    data = dataset(rng, calendar)
    days = data.time.dt.days_in_month
    found = chunked(data).ct.groupby("time.season", weights=days).mean()
    assert found.time_bnds.chunks
    assert_same(found.compute(), data.ct.groupby("time.season", weights=days).mean())


def test_missing_weights_raise_when_computed(rng):
    data = cube(rng)
    lazy = data.ct.groupby("time.month", weights=data.region.chunk()).mean(...)
    with pytest.raises(ValueError, match="fillna"):
        lazy.compute()
