"""Adding `.ct` changes only the speed."""

import numpy as np
import pytest

from tests.xarray.cubes import OPS, assert_same, check, cube, dataset, plainly, xr

pytestmark = pytest.mark.peers
pd = pytest.importorskip("pandas")
groupers = xr.groupers

GROUPS = {
    "month": lambda x: x.groupby("time.month"),
    "text": lambda x: x.groupby("sensor"),
    "map": lambda x: x.groupby("region"),
    "gaps": lambda x: x.resample(time="2MS"),
    "two keys": lambda x: x.groupby(["time.year", "sensor"]),
    "bins": lambda x: x.groupby_bins("lat", [-90, -70, 0, 30]),
}
MORE_GROUPS = {
    "season": lambda x: x.groupby("time.season"),
    "mapping": lambda x: x.groupby({"region": groupers.UniqueGrouper(labels=[3, 5, 7])}),
    "keys apart": lambda x: x.groupby(lat=groupers.BinGrouper(2), sensor=groupers.UniqueGrouper()),
    "named bins": lambda x: x.groupby_bins("lat", [-60, 0, 60], labels=["s", "n"], right=False),
    "lowest": lambda x: x.groupby_bins("region", [3, 5, 9], include_lowest=True),
    "intervals": lambda x: x.groupby_bins(
        "lon", pd.IntervalIndex.from_breaks([-1, 130, 300]), labels=["e", "w"]
    ),
    "seasons": lambda x: x.groupby(time=groupers.SeasonGrouper(["JJAS", "DJF"])),
    "overlapping": lambda x: x.groupby(time=groupers.SeasonGrouper(["DJFM", "MAMJ", "JJAS"])),
    "sides": lambda x: x.resample({"time": "1056h"}, closed="right", label="right", offset="48h"),
    "resampler": lambda x: x.resample(time=groupers.TimeResampler("YS")),
}
each_group = pytest.mark.parametrize("group", GROUPS.values(), ids=GROUPS)


@each_group
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_every_reduction_of_an_array(rng, group, dtype):
    data = cube(rng, dtype)
    for op in OPS:
        check(data, group, op)


@each_group
def test_every_reduction_of_a_dataset(rng, group):
    data = dataset(rng).drop_vars("time_bnds")
    for op in OPS:
        if op in ("first", "last"):  # xarray fails on variables that do not lie along the key
            check(data[["sst", "rain"]], group, op)
        else:
            check(data if op in ("mean", "count") else data.drop_vars("note"), group, op)


@pytest.mark.parametrize("group", MORE_GROUPS.values(), ids=MORE_GROUPS)
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_other_groupers(rng, group, calendar):
    check(cube(rng, calendar=calendar), group, "mean")
    check(cube(rng, np.int32, calendar), group, "sum")


def test_seasons_of_each_year(rng):
    data = cube(rng).isel(time=slice(10, None))
    seasons = groupers.SeasonResampler(["DJF", "MAM", "JJA", "SON"])
    check(data, lambda x: x.resample(time=seasons), "max")


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("op", ["min", "last", "count"])
def test_bounds_of_time_are_reduced_too(rng, calendar, op):
    check(dataset(rng, calendar)[["sst", "time_bnds"]], GROUPS["gaps"], op)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_the_mean_of_dates(rng, calendar):
    data = dataset(rng, calendar).isel(time=slice(8))
    check(data, lambda x: x.resample(time="22D"), "mean")


def test_nat_is_skipped_where_xarray_skips_it():
    lags = np.array([1, "NaT", 3, "NaT", 5], "m8[s]")
    data = xr.DataArray(lags, {"key": ("row", [0, 0, 0, 1, 1])}, "row")
    for op in ("min", "max", "first", "last", "count", "sum"):
        check(data, lambda x: x.groupby("key"), op)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        *((op, {"skipna": False}) for op in ("sum", "mean", "var", "min", "median", "quantile")),
        ("std", {"ddof": 1}),
        ("sum", {"min_count": 3}),
        ("prod", {"min_count": 3, "skipna": True}),
        ("sum", {"min_count": 3, "skipna": False}),
        ("mean", {"keep_attrs": False}),
        ("mean", {"dim": ...}),
        ("sum", {"dim": ["lon", "time"]}),
        ("median", {"dim": ["time", "lat"]}),
        ("max", {"dim": "time"}),
    ],
    ids=str,
)
def test_options(rng, op, options):
    check(cube(rng), GROUPS["month"], op, **options)
    check(dataset(rng)[["sst", "rain", "depth"]], GROUPS["text"], op, **options)


@pytest.mark.parametrize("op", ["first", "last"])
def test_first_and_last_may_be_nan(rng, op):
    check(cube(rng), GROUPS["month"], op, skipna=False, use_flox=True)


def test_labels_that_are_given(rng):
    labels = groupers.UniqueGrouper(labels=[7, 4, 3])
    check(cube(rng), lambda x: x.groupby(region=labels), "mean", use_flox=True)


def test_a_dimension_as_the_key(rng):
    data = cube(rng).drop_vars("region")
    check(data, lambda x: x.groupby("lat"), "mean", ...)
    check(data.drop_vars("lon"), lambda x: x.groupby("lon"), "mean")
    check(data.isel(lat=[0, 1, 0, 2]), lambda x: x.groupby("lat"), "mean")


def test_one_quantile_is_a_scalar_coordinate(rng):
    check(cube(rng), GROUPS["month"], "quantile", 0.3)


def test_the_global_option_for_attributes(rng):
    with xr.set_options(keep_attrs=False):
        assert check(cube(rng), GROUPS["month"], "mean").attrs == {}


def test_groups_that_are_not_coordinates(rng):
    data = cube(rng)
    warm = (data > 1).rename(None)
    check(data, lambda x: x.groupby(warm), "mean")
    check(data, lambda x: x.groupby_bins(data, 3), "count")
    check(data.to_dataset().reset_coords("sensor"), GROUPS["text"], "mean")


def test_a_stacked_dimension_keeps_its_levels(rng):
    data = cube(rng).drop_vars("region").stack(point=["lat", "lon"])
    check(data, lambda x: x.groupby("point"), "sum")
    check(data, lambda x: x.groupby("lon"), "sum")


def test_a_result_shares_nothing_with_the_data(rng):
    data = dataset(rng)[["sst", "depth"]]
    before = data.copy(deep=True)
    found = data.ct.groupby("time.month").first()
    for array in found.values():
        array.values[...] = array.attrs["units"] = 0
    found.attrs.clear()
    xr.testing.assert_identical(data, before)


@each_group
@pytest.mark.parametrize("skipna", [None, False])
def test_agg_stacks_the_single_results(rng, group, skipna):
    data = cube(rng).drop_vars("height")
    found = group(data.ct).agg(["std", "count", "quantile", "max"], skipna=skipna, ddof=1, q=0.2)

    def expected():
        groups = group(data)
        results = [
            groups.std(skipna=skipna, ddof=1),
            groups.count(),
            groups.quantile(0.2, skipna=skipna).drop_vars("quantile"),
            groups.max(skipna=skipna),
        ]
        stacked = xr.concat(results, "statistic")
        return stacked.assign_coords(statistic=["std", "count", "quantile", "max"])

    assert_same(found, plainly(expected))


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std"])
@pytest.mark.parametrize("dims", [("lat",), ("lon", "lat"), ("time",), ("lon", "time", "lat")])
def test_weights_line_up_by_name(rng, op, dims):
    data = cube(rng)
    shape = [data.sizes[dim] for dim in dims]
    weights = xr.DataArray(rng.random(shape), {dim: data[dim].variable for dim in dims}, dims)
    found = getattr(data.ct.groupby("region", weights=weights), op)()
    for region in (3, 5, 7):
        inside = data.where(data.region == region).weighted(weights)
        expected = getattr(inside, op)(["lat", "lon"])
        np.testing.assert_allclose(found.sel(region=region), expected, atol=1e-12)


def test_weights_leave_the_extremes_alone(rng):
    data = cube(rng)
    groups = data.ct.groupby("region", weights=np.cos(np.deg2rad(data.lat)))
    assert_same(groups.max(), plainly(lambda: data.groupby("region").max()))
    both = groups.agg(["mean", "max"])
    np.testing.assert_array_equal(both, [groups.mean(), groups.max()])


def test_weights_give_a_variable_no_dimension(rng):
    data = dataset(rng).drop_vars("note")
    data["series"] = "time", rng.random(data.sizes["time"])
    area, days = np.cos(np.deg2rad(data.lat)), data.time.dt.days_in_month
    groups = GROUPS["month"](data)
    by_area = data.ct.groupby("time.month", weights=area)
    assert_same(by_area.max(), plainly(groups.max))
    for name in ("series", "time_bnds"):
        assert_same(by_area.mean()[name], plainly(groups.mean)[name])
    found = data.ct.groupby("time.month", weights=area * days).mean(["time", "lat"]).series
    expected = groups.map(lambda each: each.series.weighted(each.time.dt.days_in_month).mean())
    xr.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("op", ["mean", "std", "sum", "median"])
def test_text_and_dates_that_are_not_reduced_stay(rng, op):
    """Regional models describe their grid in the attributes of one character."""
    data = dataset(rng).assign(rotated_pole=((), np.array(b"", "S1"), {"latitude": 39.25}))
    data.time_bnds.encoding["chunksizes"] = (1, 2)
    found = getattr(data.ct.groupby("region"), op)().isel(region=0)
    assert data.time_bnds.encoding
    assert not found.time_bnds.encoding
    for name in ("rotated_pole", "time_bnds"):
        xr.testing.assert_identical(found[name].variable, data[name].variable)


def test_missing_dates_of_another_calendar(rng):
    bounds = dataset(rng, "noleap").time_bnds
    monthly = bounds.ct.resample(time="MS").min()
    assert monthly.isnull().any()
    found = monthly.ct.resample(time="YS").min(skipna=True)
    xr.testing.assert_identical(found, bounds.ct.resample(time="YS").min())
