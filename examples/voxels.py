"""Down-sample a point cloud to the centroid of each occupied voxel."""

import argparse

import numpy as np

import ctensor as ct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--voxel", type=float, default=0.02, help="the length of a voxel's edge")
    options = parser.parse_args()
    if options.points < 1 or not options.voxel >= 1e-12:
        parser.error("--points must be positive, and --voxel at least 1e-12")

    # A noisy scan of the unit sphere.
    rng = np.random.default_rng(0)
    points = rng.normal(size=(options.points, 3))
    points *= rng.normal(1, 0.005, (len(points), 1)) / np.linalg.norm(points, axis=1, keepdims=True)
    cells = np.floor(points / options.voxel).astype(np.int64)

    voxels = ct.Plan.from_keys(cells)
    centroids = np.asarray(ct.aggregate(voxels, points, "mean"))
    moved = np.linalg.norm(points - np.asarray(voxels.gather(centroids)), axis=1)

    keys, inverse, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(inverse.ravel(), column) for column in points.T], axis=1)
    expected = sums / counts[:, None]
    np.testing.assert_array_equal(np.asarray(voxels.keys), keys)
    np.testing.assert_allclose(centroids, expected, rtol=0, atol=1e-10)

    print(f"{len(points):,} points in {len(centroids):,} voxels, at most {counts.max():,} in one")
    print(f"a point is at most {moved.max():.4f} from its centroid")
    print(f"agrees with NumPy: largest difference {np.abs(centroids - expected).max():.1e}")


if __name__ == "__main__":
    main()
