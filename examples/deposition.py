"""Cloud-in-cell deposition: spread particles' masses over a periodic grid, from their positions."""

import argparse
import itertools
import time

import numpy as np

import ctensor as ct


def with_numpy(grid: np.ndarray, positions: np.ndarray, masses: np.ndarray) -> None:
    """Work out the 8 nodes around each particle and their shares, and add those."""
    side = len(grid)
    axes = []
    for x in positions.T:
        cell = np.floor(x).astype(np.int64)
        fraction = x - cell
        axes.append([(cell % side, 1 - fraction), ((cell + 1) % side, fraction)])
    for (i, u), (j, v), (k, w) in itertools.product(*axes):
        np.add.at(grid.reshape(-1), (i * side + j) * side + k, masses * u * v * w)


def with_ctensor(grid: np.ndarray, positions: np.ndarray, masses: np.ndarray) -> None:
    ct.deposit(grid, positions, masses, mode="wrap")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=2_000_000)
    parser.add_argument("--side", type=int, default=128, help="nodes along each axis")
    options = parser.parse_args()
    if min(options.particles, options.side) < 1:
        parser.error("--particles and --side must be positive")

    rng = np.random.default_rng(0)
    positions = rng.random((options.particles, 3)) * options.side
    masses = rng.uniform(0.5, 1.5, options.particles)

    methods = {"NumPy": with_numpy, "ct.deposit": with_ctensor}
    grids, best = {}, dict.fromkeys(methods, np.inf)
    for _, (name, deposit) in itertools.product(range(3), methods.items()):
        grids[name] = np.zeros((options.side,) * 3)
        start = time.perf_counter()
        deposit(grids[name], positions, masses)
        best[name] = min(best[name], time.perf_counter() - start)

    expected, grid = grids.values()
    np.testing.assert_allclose(grid, expected, rtol=1e-10)
    print(f"{options.particles:,} particles on {options.side}^3 nodes")
    print(f"mass on the grid: {grid.sum():.6f} of {masses.sum():.6f}")
    print(f"agrees with NumPy: largest difference {np.abs(grid - expected).max():.1e}")
    for name, seconds in best.items():
        print(f"{name:<16}{seconds * 1e3:8.1f} ms")
    speed = best["NumPy"] / best["ct.deposit"]
    print(f"{speed:.1f} times NumPy's speed (best of 3; threads: {ct.get_num_threads()})")


if __name__ == "__main__":
    main()
