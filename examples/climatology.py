"""A monthly climatology and regional anomalies, from a netCDF file to a plot. It needs xarray."""

import argparse
import calendar
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ctensor.xarray  # noqa: F401 (it adds .ct)

BANDS = {"south": -90, "tropics": -23.5, "north": 23.5}  # the lowest latitude of each


def write_sample(path: Path, years: int) -> None:
    """Daily temperatures with seasons, a trend and gaps, laid out as in a reanalysis file."""
    rng = np.random.default_rng(0)
    time = xr.date_range("1991", str(1991 + years), freq="D", inclusive="left")
    lat, lon = np.linspace(87.5, -87.5, 36), np.arange(2.5, 360, 5)
    year, sine = np.arange(len(time))[:, None, None] / 365.25, np.sin(np.deg2rad(lat))[:, None]
    usual = 27 - 40 * sine**2 - 15 * sine * np.cos(2 * np.pi * (year - 0.04)) + 0.05 * year
    values = rng.normal(usual, 3, (len(time), len(lat), len(lon))).astype(np.float32)
    values[rng.random(values.shape, np.float32) < 0.1] = np.nan
    coords = {"time": time, "lat": lat, "lon": lon}
    xr.DataArray(values, coords, name="t2m", attrs={"units": "degC"}).to_netcdf(path)


def read(path: Path, name: str) -> xr.DataArray:
    with xr.open_dataset(path) as file:
        if name not in file:
            raise ValueError(f"it has no {name!r}: pass one of {list(file)} as --variable")
        field = file[name].squeeze(drop=True)
        usual = {"valid_time": "time", "latitude": "lat", "longitude": "lon"}
        field = field.rename({old: new for old, new in usual.items() if old in field.dims})
        if set(field.dims) != {"time", "lat", "lon"}:
            raise ValueError(f"{name} has the dimensions {field.dims}, not time, lat and lon")
        return field.load()


def draw(climate: xr.DataArray, anomalies: xr.DataArray, path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    climate.sel(statistic="mean").isel(month=0).plot(ax=left, x="lon")
    for band in anomalies.band.values:
        series = anomalies.sel(band=band)
        right.plot(series.time.dt.year + (series.time.dt.month - 0.5) / 12, series, label=band)
    right.set(title="monthly anomaly, weighted by area", ylabel=climate.attrs.get("units"))
    right.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="by default, a generated one")
    parser.add_argument("--variable", default="t2m")
    parser.add_argument("--years", type=int, default=10, help="of the generated file")
    parser.add_argument("--picture", type=Path, default=Path("climatology.png"))
    options = parser.parse_args()
    if options.years < 1:
        parser.error("--years must be positive")
    with tempfile.TemporaryDirectory() as folder:
        path = options.file or Path(folder, "sample.nc")
        if options.file is None:
            write_sample(path, options.years)
        try:
            field = read(path, options.variable)
        except (OSError, ValueError) as error:
            parser.error(f"{path}: {error}")

    # Four statistics of each calendar month, in one pass.
    climate = field.ct.groupby("time.month").agg(["mean", "std", "min", "max"])

    # The mean of each band of latitude, by area, and then of each month of each year.
    area = np.cos(np.deg2rad(field.lat))
    bands = field.ct.groupby_bins(
        "lat", [*BANDS.values(), 90], labels=list(BANDS), include_lowest=True, weights=area
    )
    daily = bands.mean(["lat", "lon"]).rename(lat_bins="band")
    monthly = daily.ct.resample(time="MS").mean()
    usual = daily.ct.groupby("time.month").mean()
    every_month = usual.reindex(month=range(1, 13))  # a file may hold only some seasons
    draw(climate, monthly - every_month.sel(month=monthly.time.dt.month), options.picture)

    print(f"{field.size:,} readings, {int(field.isnull().sum()):,} missing; the usual means:")
    print("   ", *(f"{band:>8}" for band in BANDS))
    for month in usual.month.values:
        print(
            calendar.month_abbr[month], *(f"{mean:8.1f}" for mean in usual.sel(month=month).values)
        )
    print(f"drew {options.picture}")

    first = field.sel(time=field.time.dt.month == climate.month[0]).astype(float)
    expected = [getattr(first, op)("time") for op in climate.statistic.values]
    np.testing.assert_allclose(climate.isel(month=0), expected, rtol=1e-5, atol=1e-5)
    print("the first month agrees with NumPy")


if __name__ == "__main__":
    main()
