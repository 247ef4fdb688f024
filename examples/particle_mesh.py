"""A particle-mesh N-body run in a periodic box, which saves a picture of its final density.

The box has side 1 and mass 1, and 4 pi G is 1. A rippled lattice collapses under its own gravity.
"""

import argparse
import struct
import zlib
from pathlib import Path

import numpy as np

import ctensor as ct

DURATION = 4.5


def wavenumbers(side: int) -> list[np.ndarray]:
    """Along each axis, shaped to broadcast over the result of `rfftn`."""
    whole, half = np.fft.fftfreq(side, 1 / side), np.fft.rfftfreq(side, 1 / side)
    return [2 * np.pi * k for k in np.ix_(whole, whole, half)]


def gravity(density: np.ndarray) -> np.ndarray:
    """The acceleration at each node, as three channels: Poisson's equation, then differences."""
    side = len(density)
    squared = sum(k**2 for k in wavenumbers(side))
    spectrum = -np.fft.rfftn(density) / np.where(squared > 0, squared, np.inf)
    potential = np.fft.irfftn(spectrum, density.shape, axes=(0, 1, 2))
    slopes = [np.roll(potential, 1, axis) - np.roll(potential, -1, axis) for axis in range(3)]
    return np.stack(slopes, axis=-1) * (side / 2)


def density_of(positions: ct.Tensor, side: int, order: int) -> np.ndarray:
    share = side**3 / len(positions)  # a particle's mass over a cell's volume
    grid = np.zeros((side,) * 3)
    return ct.deposit(grid, positions, share, order=order, spacing=1 / side, mode="wrap")


def accelerations(positions: ct.Tensor, side: int, order: int) -> ct.Tensor:
    # With the same window both ways, no particle pushes itself, and pairs pull each other equally.
    field = gravity(density_of(positions, side, order))
    return ct.interpolate(field, positions, order=order, spacing=1 / side, mode="wrap")


def rippled_lattice(rng: np.random.Generator, side: int) -> tuple[ct.Tensor, ct.Tensor]:
    """Positions and velocities in the growing mode of a smooth random field."""
    squared = sum(k**2 for k in wavenumbers(side))
    spectrum = np.fft.rfftn(rng.standard_normal((side,) * 3)) * np.exp(-squared / 60**2)
    contrast = np.fft.irfftn(spectrum, (side,) * 3, axes=(0, 1, 2))
    shifts = gravity(0.03 * contrast / contrast.std()).reshape(-1, 3)
    sites = (np.indices((side,) * 3).reshape(3, -1).T + 0.5) / side
    return ct.tensor(sites + shifts), ct.tensor(shifts)


def save_picture(path: Path, density: np.ndarray) -> None:
    """A greyscale PNG of a slab's column density, on a logarithmic scale."""
    shade = np.log1p(density[: max(len(density) // 4, 1)].mean(axis=0))
    zoom = max(512 // len(shade), 1)
    pixels = (255 * shade / shade.max()).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
    header = struct.pack(">IIBBBBB", len(pixels), len(pixels), 8, 0, 0, 0, 0)
    rows = zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes())  # each starts with filter 0
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND"):
            file.write(struct.pack(">I", len(chunk) - 4) + chunk)
            file.write(struct.pack(">I", zlib.crc32(chunk)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64, help="nodes and particles along each axis")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--order", type=int, default=2, choices=range(4))
    parser.add_argument("--picture", type=Path, default=Path("density.png"))
    options = parser.parse_args()
    if options.side < 4 or options.steps < 1:
        parser.error("--side must be at least 4, and --steps positive")
    if not options.picture.parent.is_dir():
        parser.error(f"there is no folder {options.picture.parent}")
    side, order, step = options.side, options.order, DURATION / options.steps

    positions, velocities = rippled_lattice(np.random.default_rng(0), side)
    momentum = velocities.mean(axis=0)
    for turn in range(options.steps):  # leapfrog: the velocities run half a step ahead
        velocities += accelerations(positions, side, order) * (step if turn else step / 2)
        positions += velocities * step

    drift = float(abs(velocities.mean(axis=0) - momentum).max() / abs(velocities).mean())
    if not drift < 1e-10:
        raise SystemExit(f"the momentum changed by {drift:.1e} of a particle's")
    density = density_of(positions, side, order)
    # Order 0 counts the particles in a cell around each node, as a histogram does.
    centred = (positions.numpy() * side + 0.5) % side
    counts, _ = np.histogramdd(centred, side, [(0, side)] * 3)
    np.testing.assert_array_equal(density_of(positions, side, 0), counts)
    save_picture(options.picture, density)
    print(f"{len(positions):,} particles, {options.steps} steps on {side}^3 nodes")
    print(f"mean density {density.mean():.6f}, highest {density.max():.1f}")
    print(f"momentum changed by {drift:.1e} of a particle's")
    print(f"the count in each cell agrees with NumPy; saved {options.picture}")


if __name__ == "__main__":
    main()
