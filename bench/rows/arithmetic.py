"""Rows M and L1: the math between two scatters, against NumPy and SciPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled


def against_numpy(rng: np.random.Generator, scale: float, work: Callable[..., Any]) -> Case:
    arrays = rng.random((3, scaled(10**4, scale), 10**3))
    ours = Contender(partial(work, ct, *map(ct.from_numpy, arrays)))
    case = Case(ours, writes=work(np, *arrays).nbytes, tolerance=1e-14)
    case.peer("numpy", "ndarray")(lambda: partial(work, np, *arrays))
    return case


def conjugate_gradients(matrix: Any, load: Any, steps: int) -> Any:
    """The same program for tensors as for ndarrays and a SciPy matrix."""
    solution, residual, direction, square = 0 * load, load.copy(), load.copy(), load @ load
    for _ in range(steps):
        image = matrix @ direction
        length = square / (direction @ image)
        solution += length * direction
        residual -= length * image
        previous, square = square, residual @ residual
        direction *= square / previous
        direction += residual
    return solution


def solve(rng: np.random.Generator, scale: float) -> Case:
    import scipy.sparse.linalg

    side = scaled(400, scale, 2)
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    matrix, load, steps = scipy.sparse.kronsum(line, line, "csr"), rng.random(side**2), side // 4
    ours = partial(conjugate_gradients, ct.from_scipy(matrix), ct.from_numpy(load), steps)
    case = Case(Contender(ours), writes=load.nbytes, tolerance=1e-9)
    case.peer("scipy", "loop")(lambda: partial(conjugate_gradients, matrix, load, steps))
    solver = partial(scipy.sparse.linalg.cg, matrix, load, rtol=0, maxiter=steps)
    case.peer("scipy", "cg")(lambda: Contender(solver, lambda result: result[0]))
    return case


WORK: dict[str, Callable[..., Any]] = {
    "a + b": lambda xp, a, b, c: a + b,
    "exp(a)": lambda xp, a, b, c: xp.exp(a),
    "a < b": lambda xp, a, b, c: a < b,
    "a.sum()": lambda xp, a, b, c: a.sum(),
    "a.max(axis=0)": lambda xp, a, b, c: a.max(axis=0),
    "a.mean(axis=1)": lambda xp, a, b, c: a.mean(axis=1),
    "a * b + c": lambda xp, a, b, c: a * b + c,
}

ROWS = [
    Row(f"M{n}", f"`{text}` on 10^7, against NumPy alone", 1.3, partial(against_numpy, work=work))
    for n, (text, work) in enumerate(WORK.items(), 1)
]
ROWS.append(Row("L1", "100 steps of conjugate gradients, 160,000 unknowns", 1.3, solve))
