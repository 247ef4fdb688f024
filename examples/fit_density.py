"""Moves particles by gradient descent until their density matches a target, and draws the result.

The density comes from `ctensor.torch.deposit`, which has a derivative by the positions.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import matplotlib.image
import torch
from matplotlib.figure import Figure

from ctensor.torch import deposit

Density = Callable[[torch.Tensor, torch.Size], torch.Tensor]


def with_ctensor(positions: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return deposit(shape, positions, mode="wrap")


def with_pytorch(positions: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Cloud-in-cell: each of the four nodes around a particle gets a share."""
    corner = positions.detach().floor()
    shares = 1 - (positions - corner), positions - corner
    grid = positions.new_zeros(shape.numel())
    for i, j in itertools.product((0, 1), repeat=2):
        rows, columns = (corner[:, 0].long() + i) % shape[0], (corner[:, 1].long() + j) % shape[1]
        grid = grid.index_add(0, rows * shape[1] + columns, shares[i][:, 0] * shares[j][:, 1])
    return grid.view(shape)


def mismatch(density: Density, positions: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The energy of the excess density as a charge, which also pulls on distant particles."""
    excess = density(positions, target.shape) / len(positions) - target
    rows, columns = (torch.fft.fftfreq(side, dtype=target.dtype) for side in target.shape)
    squares = rows[:, None] ** 2 + columns**2
    squares[0, 0] = torch.inf
    return (torch.view_as_real(torch.fft.fft2(excess)).square().sum(-1) / squares).sum()


def fit(positions: torch.Tensor, target: torch.Tensor, steps: int) -> list[float]:
    """Moves the positions in place, and returns the loss before each step."""
    optimizer = torch.optim.Adam([positions], lr=max(target.shape) / 50)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = mismatch(with_ctensor, positions, target)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def spiral(side: int) -> torch.Tensor:
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, side, dtype=torch.float64)] * 2, indexing="ij")
    radius = x.hypot(y)
    arms = (y.atan2(x) - 3 * (radius + 0.1).log()).cos() ** 6
    return (arms + 3 * (-60 * radius**2).exp()) * (-4 * radius**4).exp()


def read_image(path: Path) -> torch.Tensor:
    """Dark pixels are dense."""
    pixels = torch.tensor(matplotlib.image.imread(path)).double()
    brightness = pixels if pixels.ndim == 2 else pixels[..., :3].mean(-1)
    if brightness.min() == brightness.max():
        raise ValueError("the image is blank")
    return brightness.max() - brightness


def draw(path: Path, target: torch.Tensor, start: torch.Tensor, end: torch.Tensor) -> None:
    figure = Figure(figsize=(12, 4.3), layout="constrained")
    first, *others = figure.subplots(1, 3, sharex=True, sharey=True)
    first.imshow(target.numpy(), cmap="gray_r")
    first.set(title="target density", xticks=[], yticks=[])
    for axes, positions, title in zip(others, (start, end), ("before", "after"), strict=True):
        rows, columns = ((positions.detach() + 0.5) % torch.tensor(target.shape) - 0.5).T.numpy()
        axes.scatter(columns, rows, 1, "black", linewidths=0)
        axes.set(title=f"particles {title}", aspect="equal")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, nargs="?", help="the target; by default, a spiral")
    parser.add_argument("--particles", type=int, default=20_000)
    parser.add_argument("--side", type=int, default=128, help="of the spiral's grid")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--picture", type=Path, default=Path("particles.png"))
    options = parser.parse_args()
    if min(options.particles, options.steps) < 1 or options.side < 2:
        parser.error("--particles and --steps must be positive, and --side at least 2")
    if not options.picture.parent.is_dir():
        parser.error(f"there is no folder {options.picture.parent}")
    try:
        target = read_image(options.image) if options.image else spiral(options.side)
    except (OSError, SyntaxError, ValueError) as error:
        parser.error(f"{options.image}: {error}")
    target /= target.sum()

    generator = torch.Generator().manual_seed(0)
    start = torch.rand(options.particles, 2, generator=generator, dtype=torch.float64)
    start *= torch.tensor(target.shape)
    positions = start.clone().requires_grad_()
    found, expected = (
        torch.autograd.grad(mismatch(density, positions, target), positions)[0]
        for density in (with_ctensor, with_pytorch)
    )
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9 * expected.abs().max().item())
    began = time.perf_counter()
    losses = fit(positions, target, options.steps)
    seconds = time.perf_counter() - began
    draw(options.picture, target, start, positions)

    print(f"{options.particles:,} particles on {target.size(0)} x {target.size(1)} nodes")
    print(f"loss falls from {losses[0]:.3g} to {losses[-1]:.3g} in {seconds:.1f} s")
    print(f"the first gradient agrees with PyTorch; saved {options.picture}")


if __name__ == "__main__":
    main()
