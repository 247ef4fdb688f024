"""Poisson's equation by bilinear finite elements and conjugate gradients, on ctensor alone.

Solves -div(grad u) = f on the unit square, with u = 0 on its edge, on finer and finer meshes. The
exact solution is known, and halving the spacing should divide the error by four.
"""

import argparse
import math
from itertools import pairwise

import ctensor as ct

# Of a square element of any size, with its corners in counter-clockwise order.
STIFFNESS = ct.tensor([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6
# The same for the mass matrix, to be multiplied by the element's area.
MASS = ct.tensor([[4, 2, 1, 2], [2, 4, 2, 1], [1, 2, 4, 2], [2, 1, 2, 4]]) / 36


def exact_and_source(x: ct.Tensor, y: ct.Tensor) -> tuple[ct.Tensor, ct.Tensor]:
    """u = x (1 - x) exp(x) sin(pi y), and the f that gives it."""
    profile, wave = x * (1 - x) * ct.exp(x), ct.sin(math.pi * y)
    return profile * wave, (x * (x + 3) * ct.exp(x) + math.pi**2 * profile) * wave


def conjugate_gradients(matrix: ct.CSRTensor, load: ct.Tensor) -> tuple[ct.Tensor, int]:
    """The solution of `matrix @ u = load`, and the number of steps taken."""
    solution, residual, direction = ct.zeros_like(load), load.clone(), load.clone()
    image = ct.empty_like(load)
    square = initial = float(residual @ residual)
    for step in range(10 * len(load)):
        if square <= 1e-24 * initial:
            return solution, step
        matrix.matmul(direction, out=image)
        length = square / float(direction @ image)
        solution += length * direction
        residual -= length * image
        previous, square = square, float(residual @ residual)
        direction = residual + square / previous * direction
    raise RuntimeError("conjugate gradients did not converge")


def solve(side: int) -> tuple[float, int]:
    """The L2 error at the nodes of a mesh of `side` x `side` elements, and the solver's steps."""
    node = ct.arange((side + 1) ** 2)
    i, j = node % (side + 1), node // (side + 1)
    exact, source = exact_and_source(i / side, j / side)
    edge = (i == 0) | (i == side) | (j == 0) | (j == side)
    corners = node[(i < side) & (j < side)][:, None] + ct.tensor([0, 1, side + 2, side + 1])
    rows, cols = corners[:, :, None], corners[:, None, :]

    # One analysis serves both matrices.
    pattern = ct.SparsePattern(rows, cols, (len(node), len(node)))
    mass = pattern.assemble(MASS / side**2)
    # The equation of each node on the edge becomes u = 0.
    stiffness = pattern.assemble(STIFFNESS).zero_rows_columns(edge)
    load = mass @ source
    load[edge] = 0

    solution, steps = conjugate_gradients(stiffness, load)
    error = solution - exact
    return math.sqrt(float(error @ (mass @ error))), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--levels", type=int, default=5, choices=range(2, 9), help="how many meshes, from 8 x 8 up"
    )
    errors = []
    print(" mesh  steps   L2 error  order")
    for level in range(parser.parse_args().levels):
        error, steps = solve(8 << level)
        order = f"{math.log2(errors[-1] / error):7.2f}" if errors else ""
        print(f"{8 << level:5} {steps:6} {error:10.3e}{order}")
        errors.append(error)
    if not all(3.7 < coarse / fine < 4.3 for coarse, fine in pairwise(errors)):
        raise SystemExit("the error does not fall at second order")


if __name__ == "__main__":
    main()
