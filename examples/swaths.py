"""Satellite swaths in netCDF files, binned to a global grid on two processes, with a checkpoint."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import ctensor as ct

STATISTICS = ("count", "mean", "std", "max")
GLOBE = [(-90, 90), (-180, 180)]
PIXELS = 200  # across the track
PROCESSES = 2
SAVE_EVERY = 8  # files


def write_swath(path: Path, number: int, scans: int) -> None:
    """Half an orbit of sea surface temperatures, packed in 16 bits, with gaps for clouds."""
    rng = np.random.default_rng(number)
    angle = np.pi * (number - 0.5 + np.linspace(0, 1, scans)[:, None])  # along the orbit
    aside, tilt = np.linspace(-0.18, 0.18, PIXELS), np.deg2rad(98.7)
    x, ahead, up = np.cos(aside) * np.cos(angle), np.cos(aside) * np.sin(angle), np.sin(aside)
    y, z = ahead * np.cos(tilt) - up * np.sin(tilt), ahead * np.sin(tilt) + up * np.cos(tilt)
    lat, lon = np.arcsin(z), np.arctan2(y, x) - 0.0704 * angle  # the Earth turns beneath it
    sst = rng.normal(272 + 30 * np.cos(lat + 0.05 * np.sin(5 * lon)) ** 2, 0.5)
    is_cloudy = np.sin(9 * lat + rng.uniform(0, 7)) * np.sin(7 * lon + rng.uniform(0, 7)) > 0.15
    with netCDF4.Dataset(path, "w") as file:
        axes = [file.createDimension(*axis) for axis in (("scan", scans), ("pixel", PIXELS))]
        file.createVariable("lat", "f4", axes)[:] = np.rad2deg(lat)
        file.createVariable("lon", "f4", axes)[:] = (np.rad2deg(lon) + 180) % 360 - 180
        packed = file.createVariable("sst", "i2", axes, fill_value=-32768)
        packed.setncatts({"units": "K", "scale_factor": 0.01, "add_offset": 273.15})
        packed[:] = np.ma.array(sst, mask=is_cloudy)


def read_swath(path: Path) -> list[np.ma.MaskedArray]:
    with netCDF4.Dataset(path) as file:
        return [file[name][:].ravel() for name in ("lat", "lon", "sst")]


def new_totals(size: tuple[int, int]) -> ct.Aggregator:
    # Exact sums do not depend on the order in which the processes happen to finish.
    return ct.Aggregator(size, STATISTICS, summation="exact")


def bin_swath(size: tuple[int, int], path: Path) -> ct.Aggregator:
    """One file's totals. Masked pixels are skipped, and only the occupied bins are sent back."""
    lat, lon, sst = read_swath(path)
    return new_totals(size).update(ct.Bins((lat, lon), size, GLOBE), sst)


def bin_files(
    paths: list[Path], size: tuple[int, int], checkpoint: Path, stop_after: int | None = None
) -> ct.Aggregator:
    """Go on from the checkpoint, if there is one. It holds the totals and the files in them."""
    state = ct.load(checkpoint) if checkpoint.exists() else {"totals": new_totals(size), "done": []}
    totals, done = state["totals"], state["done"]
    waiting = [path for path in paths if path.name not in done][:stop_after]
    print(f"{len(done)} files are in the checkpoint; binning {len(waiting)} more")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(PROCESSES, context, ct.set_num_threads, (1,)) as pool:
        names = {pool.submit(bin_swath, size, path): path.name for path in waiting}
        for task in tqdm(as_completed(names), total=len(paths), initial=len(done), unit="file"):
            totals.merge(task.result())
            done.append(names.pop(task))
            if len(done) % SAVE_EVERY == 0 or not names:
                ct.save(state, checkpoint)  # the old file is replaced only by a complete one
    return totals


def check_with_numpy(paths: list[Path], size: tuple[int, int], grids: list[np.ndarray]) -> None:
    lat, lon, sst = map(np.ma.concatenate, zip(*map(read_swath, paths), strict=True))
    lat, lon, sst = (column.data[~sst.mask] for column in (lat, lon, sst))
    histogram = partial(np.histogram2d, lat, lon, size, GLOBE)
    counts, sums, squares = (histogram(weights=(sst - 285) ** power)[0] for power in range(3))
    (count, mean, std, highest), seen = grids, counts > 0
    offsets = sums[seen] / counts[seen]
    np.testing.assert_array_equal(count, counts)
    np.testing.assert_allclose(mean[seen], 285 + offsets, rtol=1e-12)
    np.testing.assert_allclose(std[seen] ** 2, squares[seen] / counts[seen] - offsets**2, atol=1e-9)
    np.testing.assert_equal(np.nanmax(highest), sst.max())


def draw(count: np.ndarray, mean: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(9, 8), layout="constrained")
    maps = {"mean sea surface temperature (K)": mean, "clear pixels": count}
    for axes, (title, grid) in zip(figure.subplots(2), maps.items(), strict=True):
        figure.colorbar(axes.imshow(grid, origin="lower", extent=(*GLOBE[1], *GLOBE[0])))
        axes.set(title=title, xlabel="longitude", ylabel="latitude")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swaths", type=int, default=28, help="a day has 28")
    parser.add_argument("--scans", type=int, default=1500, help=f"of {PIXELS} pixels, in a swath")
    parser.add_argument("--rows", type=int, default=360, help="of the grid, from pole to pole")
    parser.add_argument("--picture", type=Path, default=Path("swaths.png"))
    options = parser.parse_args()
    if min(options.swaths, options.scans, options.rows) < 2:
        parser.error("--swaths, --scans and --rows must be at least 2")
    size = options.rows, 2 * options.rows

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"swath-{number:03}.nc") for number in range(options.swaths)]
        for number, path in enumerate(paths):
            write_swath(path, number, options.scans)

        checkpoint = Path(folder, "checkpoint.pth")
        bin_files(paths, size, checkpoint, stop_after=len(paths) // 2)  # as if its time had run out
        totals = bin_files(paths, size, checkpoint)
        grids = [grid.numpy() for grid in totals.result()]
        print(totals)

        backwards = new_totals(size)
        for lat, lon, sst in map(read_swath, reversed(paths)):
            backwards.update(ct.Bins((lat, lon), size, GLOBE), sst)
        for grid, other in zip(grids, backwards.result(), strict=True):
            np.testing.assert_array_equal(grid.view(np.int64), other.numpy().view(np.int64))
        print("one process, reading the files backwards, gives the same bits")
        check_with_numpy(paths, size, grids)

    count, mean = grids[:2]
    print(f"{count.sum():,} clear pixels in {np.mean(count > 0):.0%} of the bins")
    print(f"mean at the equator: {np.nanmean(mean[options.rows // 2]):.2f} K")
    draw(count, mean, options.picture)
    print(f"saved {options.picture}\nagrees with NumPy")


if __name__ == "__main__":
    main()
