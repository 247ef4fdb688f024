"""Statistics per sensor of more readings than a Dask cluster can hold, while a worker dies."""

import argparse
import contextlib
import logging
import signal
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, progress

import ctensor as ct

SENSORS = 1000
CHUNK = 1_000_000
CHUNK_MEGABYTES = 16  # an int64 label and a float64 reading for each element
WORKERS = 2
SETTINGS = {
    # By default, a cluster gives up on a worker whose replacement takes 15 seconds to start.
    "distributed.deploy.lost-worker-timeout": "1h",
    # A worker that pauses near its memory limit never resumes if it has nothing to spill.
    "distributed.worker.memory.pause": False,
}


def sensors_of(block_id: tuple[int]) -> np.ndarray:
    return np.random.default_rng([0, *block_id]).integers(0, SENSORS, CHUNK)


def readings_of(block_id: tuple[int]) -> np.ndarray:
    return np.random.default_rng([1, *block_id]).random(CHUNK)


def crash_once(chunk: np.ndarray, at: int, marker: Path, block_id: tuple[int]) -> np.ndarray:
    """Kills the first worker that reaches chunk `at`, and with it the partial results it holds."""
    if block_id == (at,) and not marker.exists():
        marker.touch()
        signal.raise_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    return chunk


def check_with_numpy(chunks: int, count: np.ndarray, mean: np.ndarray, peak: np.ndarray) -> None:
    counts, sums, peaks = np.zeros((3, SENSORS))
    for block in range(chunks):
        sensors, readings = sensors_of((block,)), readings_of((block,))
        counts += np.bincount(sensors, minlength=SENSORS)
        sums += np.bincount(sensors, readings, SENSORS)
        np.maximum.at(peaks, sensors, readings)
    np.testing.assert_array_equal(count, counts)
    np.testing.assert_array_equal(peak, peaks)
    np.testing.assert_allclose(mean, sums / counts, rtol=1e-12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=250, help=f"of {CHUNK_MEGABYTES} MB each")
    parser.add_argument("--memory", type=int, default=400, help="each worker's limit, in MB")
    options = parser.parse_args()
    if options.chunks < 1 or options.memory < 250:
        parser.error("--chunks must be positive, and a worker needs a --memory of 250")
    print(
        f"{options.chunks * CHUNK_MEGABYTES:,} MB of data; "
        f"{WORKERS} workers with a limit of {WORKERS * options.memory:,} MB together"
    )

    chunks = ((CHUNK,) * options.chunks,)
    sensors = da.map_blocks(sensors_of, chunks=chunks, meta=np.empty(0, np.int64))
    readings = da.map_blocks(readings_of, chunks=chunks, meta=np.empty(0))
    dask.config.set(SETTINGS)
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=f"{options.memory} MB",
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster) as client:
        marker = Path(folder, "crashed")
        readings = readings.map_blocks(crash_once, options.chunks // 2, marker, meta=np.empty(0))

        lazy = ct.dask.aggregate(sensors, readings, ("count", "mean", "max"), size=SENSORS)
        futures = client.compute(list(lazy))
        progress(futures)
        count, mean, peak = client.gather(futures)

        print(f"\nworkers killed on the way: {int(marker.exists())}")
        with contextlib.suppress(TimeoutError):  # so that no replacement is stopped half started
            client.wait_for_workers(WORKERS, timeout=60)

    check_with_numpy(options.chunks, count, mean, peak)
    print(f"sensor 0: {count[0]:,} readings, mean {mean[0]:.5f}, highest {peak[0]:.7f}")
    print("agrees with NumPy")


if __name__ == "__main__":
    main()
