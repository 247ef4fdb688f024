"""Time loops that share their cores with BLAS or another process, against ctensor on one thread.

Each loop runs without a pause, in a fresh process, without PyTorch and with it imported first.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import ctensor as ct
from bench import machine, peers
from bench.case import scaled
from bench.options import positive, timing_parser, write_markdown
from bench.report import markdown_table

Step = Callable[[], object]


def updates(scale: float) -> Step:
    rng, count = np.random.default_rng(0), scaled(10**5, scale)
    table, index, values = np.zeros(1000), rng.integers(0, 1000, count), rng.random(count)
    return lambda: ct.scatter_into(table, index, values)


def beside_matmul(scale: float) -> Step:
    matrix, scatter = np.ones((scaled(400, scale, 2),) * 2), updates(scale)
    return lambda: (matrix @ matrix, scatter())


def conjugate_gradients(scale: float) -> Step:
    import scipy.sparse

    side = scaled(400, scale, 2)
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    matrix, load = ct.from_scipy(scipy.sparse.kronsum(line, line, "csr")), np.ones(side**2)

    def ten_iterations() -> None:
        x, residual, direction, norm = np.zeros_like(load), load.copy(), load.copy(), load @ load
        for _ in range(10):
            image = np.asarray(matrix @ direction)
            step = norm / (direction @ image)
            x += step * direction
            residual -= step * image
            norm, previous = residual @ residual, norm
            direction = residual + norm / previous * direction

    return ten_iterations


# The work, its step, and how many processes run it at once.
LOOPS: dict[str, tuple[str, Callable[[float], Step], int]] = {
    "T1": ("a 400 x 400 NumPy matmul, then 10^5 updates", beside_matmul, 1),
    "T2": ("conjugate gradients, 160,000 unknowns, NumPy's dot", conjugate_gradients, 1),
    "T3": ("two processes that each loop over 10^5 updates", updates, 2),
    "T4": ("10^5 updates in a loop, alone", updates, 1),
}


def serve(name: str, scale: float, seconds: float) -> None:
    """For each line of input, a thread count or 0 for the default, print the steps per second."""
    step = LOOPS[name][1](scale)
    step()
    print("ready", flush=True)
    for line in sys.stdin:
        ct.set_num_threads(int(line) or None)
        start, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - start < seconds:
            step()
            steps += 1
        print(steps / (time.perf_counter() - start), flush=True)


def relative_speed(name: str, first: str, scale: float, seconds: float, repeat: int) -> float:
    """The median speed with the default threads, over that with one."""
    code = f"import {first}, bench.sharing; bench.sharing.serve({name!r}, {scale}, {seconds})"
    command, pipe, root = [sys.executable, "-c", code], subprocess.PIPE, Path(__file__).parents[1]
    children = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=root)
        for _ in range(LOOPS[name][2])
    ]

    def speed(threads: int) -> float:
        for child in children:
            print(threads, file=child.stdin, flush=True)
        return sum(float(child.stdout.readline()) for child in children)

    try:
        for child in children:
            child.stdout.readline()
        return statistics.median(speed(0) / speed(1) for _ in range(repeat))
    finally:
        for child in children:
            child.communicate()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.sharing", __doc__, repeat=5)
    parser.add_argument("rows", nargs="*", help=f"some of {' '.join(LOOPS)} (default: all)")
    parser.add_argument("--seconds", type=positive(float), default=0.4, help="of each turn")
    parser.add_argument("--no-torch", action="store_true", help="leave out the runs with PyTorch")
    options = parser.parse_args(arguments)
    if unknown := set(options.rows) - set(LOOPS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}")
    firsts = ["numpy", "torch"] if peers.version("torch") and not options.no_torch else ["numpy"]
    header = ["Loop", "Without PyTorch", "With PyTorch"][: len(firsts) + 1]
    print(machine.describe(), " | ".join(header), sep="\n")
    table = []
    for name in options.rows or LOOPS:
        speeds = [
            relative_speed(name, first, options.scale, options.seconds, options.repeat)
            for first in firsts
        ]
        table.append([LOOPS[name][0], *(f"{each:.2f}" for each in speeds)])
        print(f"{name}  {table[-1][0]:<52}", *table[-1][1:], flush=True)
    text = f"{machine.describe()}.\n\n{markdown_table(header, table)}\n"
    write_markdown(options, text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
