"""What the accessor refuses, and what it must not spend."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tests.xarray.cubes import cube, dataset, xr

pytestmark = pytest.mark.peers


@pytest.mark.parametrize(
    ("call", "plain"),
    [
        (lambda x: x.ct.groupby("time.month").cumsum(), r"\.groupby\(\.\.\.\)\.cumsum"),
        (lambda x: x.ct.resample(time="D").ffill(), r"\.resample\(\.\.\.\)\.ffill"),
        (lambda x: x.ct.rolling(time=3), r"own \.rolling"),
        (lambda x: x.ct.groupby("sensor") - x, r"own \.groupby"),
        (lambda x: list(x.ct.groupby("sensor")), r"own \.groupby"),
        (lambda x: x.ct.groupby("sensor").mean("lat"), r"keep 'time'.*\.mean"),
        (lambda x: x.ct.groupby("sensor").mean(engine="flox"), r"engine=.*\.mean"),
        (lambda x: x.ct.groupby("sensor").quantile(0.5, method="lower"), r"lower.*\.quantile"),
        (lambda x: x[["note"]].ct.groupby("sensor").max(), r"max of 'note'.*\.max"),
        (lambda x: x.ct.groupby("sensor").std(), r"std of 'time_bnds'.*drop_vars.*\.std"),
        (lambda x: x.ct.groupby("region", weights=x.depth).median(), r"\.weighted"),
    ],
)
def test_a_refusal_names_the_plain_call(rng, call, plain):
    with pytest.raises((NotImplementedError, AttributeError), match=plain):
        call(dataset(rng))


def test_a_unit_is_not_lost(rng):
    data = cube(rng)
    data = data.copy(data=pytest.importorskip("pint").Quantity(data.values, "K"))
    with pytest.raises(NotImplementedError, match="Quantity"):
        data.ct.groupby("sensor").mean()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: x.ct.groupby(), ValueError, "either"),
        (lambda x: x.ct.groupby("nothing"), KeyError, "'nothing'; the data has .*sensor"),
        (lambda x: x.ct.groupby(x.sensor.values), TypeError, "DataArray"),
        (lambda x: x.ct.groupby(time="D"), TypeError, "Grouper"),
        (lambda x: x.ct.groupby("height"), ValueError, "shape"),
        (lambda x: x.ct.groupby(x.sensor[::-1]), ValueError, "coordinates of the group"),
        (lambda x: x.ct.groupby(x.region * np.nan), ValueError, "all NaN"),
        (lambda x: x.ct.groupby(x.sensor.rename("lon")).sum(), ValueError, "'lon'.*rename"),
        (lambda x: x.ct.groupby_bins("lat", [70, 80]), ValueError, "no value"),
        (lambda x: x.ct.resample(), ValueError, "one dimension"),
        (lambda x: x.ct.groupby("sensor").sum(["time", "level"]), ValueError, "level"),
        (lambda x: x.ct.groupby("sensor").agg(["mean", "argmax"]), ValueError, "argmax"),
        (lambda x: x.ct.groupby("sensor").agg(["quantile"]), ValueError, "`q`.*q=None"),
        (lambda x: x.ct.resample(time="D", lat="D"), ValueError, "not {'time': 'D', 'lat': 'D'}"),
        (lambda x: x.ct.groupby("region", weights=np.ones(4)), TypeError, "by name"),
        (lambda x: x.ct.groupby("region", weights=x.lat[::-1]), ValueError, "of the weights"),
        (lambda x: x.ct.groupby("region", weights=x.region), ValueError, "fillna"),
        (lambda x: x.ct.groupby("region", weights=x.time - x.time), TypeError, "timedelta64"),
        (lambda x: x.ct.groupby("region", weights=x.lat.rename(lat="y")), ValueError, "lacks"),
    ],
)
def test_bad_arguments(rng, call, error, cause):
    with pytest.raises(error, match=cause):
        call(cube(rng))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.ct.groupby("region", weights=x.lat).agg(["mean", "std"]),
        lambda x: x.transpose("lon", "time", "lat").ct.groupby("region").last(),
        lambda x: x.ct.groupby_bins("region", 3).max(),
        lambda x: x.ct.groupby(["region", "half"]).sum(),
    ],
)
def test_no_copy_of_the_cube_and_no_object_for_each_row(rng, call):
    side = 300
    coords = {
        "lat": np.arange(side),
        "half": ("time", np.arange(16) // 8),
        "region": (("lat", "lon"), rng.integers(0, 9, (side, side))),
    }
    data = xr.DataArray(np.ones((16, side, side), np.float32), coords, ("time", "lat", "lon"))
    call(data[:, :5])
    tracemalloc.start()
    try:
        call(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 32 * side**2  # a Python integer in a list takes 36 bytes, and the cube has 64


def test_only_this_module_imports_xarray():
    program = "import sys, ctensor; ctensor.aggregate([0]); assert 'xarray' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
