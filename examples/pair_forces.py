"""A network of springs over many time steps: the same pairs each step, so they are planned once."""

import argparse
import time
from collections.abc import Callable

import numpy as np

import ctensor as ct

TIME_STEP = 0.01


def simulate(
    start: np.ndarray,
    pairs: np.ndarray,
    steps: int,
    take: Callable[..., np.ndarray],
    add: Callable[[np.ndarray, int, np.ndarray], object],
) -> tuple[np.ndarray, np.ndarray]:
    """Unit masses on unit springs. `add(force, end, pull)` sums the pulls on one end of each."""
    position, velocity = start.copy(), np.zeros_like(start)
    for _ in range(steps):
        first, second = np.asarray(take(position, pairs, axis=0))
        apart = second - first
        length = np.sqrt(np.einsum("ij,ij->i", apart, apart))
        pull = apart * (1 - 1 / length)[:, None]
        force = np.zeros_like(position)
        add(force, 0, pull)
        add(force, 1, -pull)
        velocity += TIME_STEP * force
        position += TIME_STEP * velocity
    return position, velocity


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    if options.particles < 2 or options.steps < 1:
        parser.error("it takes at least 2 particles and 1 step")

    rng, count = np.random.default_rng(0), options.particles
    start = rng.normal(size=(count, 3))
    first = rng.integers(0, count, 10 * count)
    pairs = np.stack([first, (first + rng.integers(1, count, len(first))) % count])

    began = time.perf_counter()
    ends = [ct.Plan(end, count) for end in pairs]
    position, velocity = simulate(
        start, pairs, options.steps, ct.take, lambda f, end, p: ct.scatter_into(f, ends[end], p)
    )
    halfway = time.perf_counter()
    expected, _ = simulate(
        start, pairs, options.steps, np.take, lambda f, end, p: np.add.at(f, pairs[end], p)
    )
    ended = time.perf_counter()

    np.testing.assert_allclose(position, expected, rtol=0, atol=1e-8)
    print(f"{count:,} particles, {len(first):,} pairs, {options.steps:,} steps")
    print(f"total momentum {np.abs(velocity.sum(axis=0)).max():.1e}")
    print(f"agrees with NumPy: largest difference {np.abs(position - expected).max():.1e}")
    print(f"ctensor {halfway - began:.2f} s, NumPy {ended - halfway:.2f} s")


if __name__ == "__main__":
    main()
