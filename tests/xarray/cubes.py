"""Small labelled cubes, and xarray's own group-by as the oracle."""

import warnings

import numpy as np
import pytest

xr = pytest.importorskip("xarray")
pytest.importorskip("ctensor.xarray")

OPS = "sum prod mean var std min max count any all first last median quantile".split()  # noqa: SIM905


def cube(rng, dtype=np.float64, calendar="standard", steps=40):
    """(lat, time, lon), with a gap of months in time, descending latitudes and some NaN."""
    time = xr.date_range(
        "2000-11-20", periods=steps + 9, freq="11D", calendar=calendar,
        use_cftime=calendar != "standard",
    )  # fmt: skip
    time = time[np.r_[:10, 19 : steps + 9]]
    values = rng.uniform(0, 3, (4, steps, 3)).astype(dtype)
    if values.dtype.kind in "fc":
        values[rng.random(values.shape) < 0.2] = np.nan
        values[0, :, 0] = np.nan
    coords = {
        "time": ("time", time, {"axis": "T"}),
        "lat": ("lat", [60.0, 20, -20, -60], {"units": "degrees_north"}),
        "lon": [0, 120, 240],
        "height": 2.0,
        "sensor": ("time", rng.choice(["b", "a", "c"], steps)),
        "region": (("lon", "lat"), [[7, 7, 3, np.nan], [3, 5, 5, 7], [np.nan, 3, 7, 5]], {"a": 1}),
    }
    return xr.DataArray(values, coords, ("lat", "time", "lon"), "sst", {"units": "K"})


def dataset(rng, calendar="standard"):
    """As a model writes it: with bounds, a fixed field, a scalar and some text."""
    sst = cube(rng, calendar=calendar)
    time = sst.time.values
    return xr.Dataset(
        {
            "sst": sst,
            "rain": cube(rng, np.int16, calendar).variable.isel(lon=0).T,
            "depth": (("lat", "lon"), rng.random((4, 3)), {"units": "m"}),
            "time_bnds": (("time", "ends"), np.stack([time, time + (time[1] - time[0])], 1)),
            "note": ("time", rng.choice(["x", "y"], len(time))),
            "crs": 4326,
        },
        attrs={"title": "test"},
    )


def plainly(compute, use_flox=False):
    with (
        xr.set_options(use_flox=use_flox, use_numbagg=False, use_bottleneck=False),
        warnings.catch_warnings(action="ignore"),
    ):
        return compute()


def assert_same(found, expected, tolerance=1e-12):
    """Close values, and the same dimensions, dtypes, coordinates, names and attributes."""
    assert type(found) is type(expected)
    if isinstance(expected, xr.Dataset):
        assert (set(found), found.attrs) == (set(expected), expected.attrs)
        xr.testing.assert_identical(found.coords.to_dataset(), expected.coords.to_dataset())
        for name in expected:
            assert_same(found[name], expected[name], tolerance)
        return
    assert (found.dims, found.dtype) == (expected.dims, expected.dtype), expected.name
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(found.values, expected.values, tolerance, tolerance)
        found = found.copy(data=expected.values)
    xr.testing.assert_identical(found, expected)


def check(data, group, op, *arguments, use_flox=False, **options):
    """`group` takes the data or its accessor, and returns groups.

    `use_flox` is for calls on which xarray alone fails.
    """
    if op == "quantile" and not arguments:
        arguments = ([0.25, 0.9],)
    found = getattr(group(data.ct), op)(*arguments, **options)
    loaded = data.compute()
    expected = plainly(lambda: getattr(group(loaded), op)(*arguments, **options), use_flox)
    if op == "quantile":  # without flox, xarray drops scalars, and its dtype follows the NaNs
        expected = expected.assign_coords(height=data.height).astype(float)
    if op in ("any", "all"):  # beside NaN, xarray gives floats for one key and objects for several
        sample = expected["sst"] if isinstance(expected, xr.Dataset) else expected
        expected = expected.astype(float) if sample.dtype == object else expected
    assert_same(found.compute(), expected, 1e-5 if getattr(data, "dtype", None) == "f4" else 1e-12)
    return found
