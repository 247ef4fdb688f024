"""A monthly climatology of daily temperatures with gaps: grouping by dates, with a median."""

import argparse
import calendar
from typing import Final

import numpy as np

import ctensor as ct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=30)
    parser.add_argument("--stations", type=int, default=1000)
    options = parser.parse_args()
    if min(options.years, options.stations) < 1:
        parser.error("--years and --stations must be positive")

    # Generated readings, as (day, station): a yearly cycle and noise, with a tenth missing.
    rng = np.random.default_rng(0)
    days = np.arange("1991", str(1991 + options.years), dtype="datetime64[D]")
    season = 10 - 12 * np.cos(2 * np.pi * (np.arange(len(days)) - 15) / 365.25)
    readings = rng.normal(season[:, None], 3, (len(days), options.stations)).astype(np.float32)
    readings[rng.random(readings.shape) < 0.1] = np.nan

    # Group by date for a series of monthly means, each resting on at least 20 readings.
    codes, periods = ct.factorize(days.astype("datetime64[M]"))
    series = np.asarray(ct.aggregate(codes, readings, "mean", skipna=True, min_count=20))
    warmest = np.nanargmax(series[:, 0])

    # Group by calendar month for the climatology. Each result is (month, station).
    month = ct.take(np.asarray(periods).astype(np.int64) % 12, codes)
    ops: Final = ("median", "mean", "std", "min", "max")
    found = np.stack(ct.aggregate(month, readings, ops, skipna=True, ddof=1), axis=1)

    months = [readings[np.asarray(month) == number].astype(np.float64) for number in range(12)]
    expected = [
        (
            np.nanmedian(m, 0),
            np.nanmean(m, 0),
            np.nanstd(m, 0, ddof=1),
            np.nanmin(m, 0),
            np.nanmax(m, 0),
        )
        for m in months
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6, equal_nan=False)

    print(f"{readings.size:,} readings, {np.isnan(readings).sum():,} missing; the first station:")
    print("   ", *(f"{op:>6}" for op in ops))
    for name, figures in zip(calendar.month_abbr[1:], found[:, :, 0], strict=True):
        print(name, *(f"{figure:6.1f}" for figure in figures))
    print(f"its warmest month was {periods[warmest]}, at {series[warmest, 0]:.1f}")
    print(f"agrees with NumPy: largest difference {np.abs(found - expected).max():.1e}")


if __name__ == "__main__":
    main()
