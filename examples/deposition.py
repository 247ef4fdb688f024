"""Cloud-in-cell deposition: spread particles' masses over a periodic grid."""

import argparse
import itertools
import time

import numpy as np

import ctensor as ct


def corners(positions: np.ndarray, masses: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat index of the 8 cells around each particle, and the mass that each one gets."""
    cell = np.floor(positions).astype(np.int64)
    fraction = positions - cell
    index, share = [], []
    for step in itertools.product((0, 1), repeat=3):
        index.append(np.ravel_multi_index(tuple((cell + step).T), (side,) * 3, mode="wrap"))
        share.append(masses * np.where(step, fraction, 1 - fraction).prod(axis=1))
    return np.concatenate(index), np.concatenate(share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=1_500_000)
    parser.add_argument("--side", type=int, default=96, help="cells along each axis")
    options = parser.parse_args()
    if min(options.particles, options.side) < 1:
        parser.error("--particles and --side must be positive")

    rng = np.random.default_rng(0)
    masses = rng.uniform(0.5, 1.5, options.particles)
    index, share = corners(rng.random((options.particles, 3)) * options.side, masses, options.side)

    # The two take the same arguments, and both write into an ordinary ndarray.
    scatters = {"np.add.at": np.add.at, "ct.scatter_into": ct.scatter_into}
    grids, best = {}, dict.fromkeys(scatters, np.inf)
    for _, (name, scatter) in itertools.product(range(3), scatters.items()):
        grids[name] = np.zeros(options.side**3)
        start = time.perf_counter()
        scatter(grids[name], index, share)
        best[name] = min(best[name], time.perf_counter() - start)

    expected, grid = grids.values()
    np.testing.assert_allclose(grid, expected, rtol=1e-10)
    print(f"{options.particles:,} particles, {len(index):,} updates, {options.side}^3 cells")
    print(f"mass on the grid: {grid.sum():.6f} of {masses.sum():.6f}")
    print(f"agrees with NumPy: largest difference {np.abs(grid - expected).max():.1e}")
    for name, seconds in best.items():
        print(f"{name:<16}{seconds * 1e3:8.1f} ms")
    speed = best["np.add.at"] / best["ct.scatter_into"]
    print(f"{speed:.1f} times NumPy's speed (best of 3; threads: {ct.get_num_threads()})")


if __name__ == "__main__":
    main()
