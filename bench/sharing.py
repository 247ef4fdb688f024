"""Time loops that share their cores with BLAS or another process, against ctensor on one thread.

Each loop runs without a pause, in a fresh process, without PyTorch and with it imported first.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ctensor as ct
from bench import machine, peers
from bench.case import scaled
from bench.options import positive, timing_parser, write_markdown
from bench.report import markdown_table
from bench.worker import OUR_BUILD, Worker, reply

Step = Callable[[], object]
TURN = 0.4  # seconds for which a loop runs at one thread count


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


class Loop(NamedTuple):
    work: str
    floor: float
    make_step: Callable[[float], Step]
    processes: int = 1


LOOPS = {
    "T1": Loop("a 400 x 400 NumPy matmul, then 10^5 updates", 0.8, beside_matmul),
    "T2": Loop("conjugate gradients, 160,000 unknowns, NumPy's dot", 0.8, conjugate_gradients),
    "T3": Loop("two processes that each loop over 10^5 updates", 0.8, updates, processes=2),
    "T4": Loop("10^5 updates in a loop, alone", 1.1, updates),
}


def serve(name: str, scale: float, seconds: float) -> None:
    """Answer each line of input, a thread count or 0 for the default, with the steps per second."""
    step = LOOPS[name].make_step(scale)
    step()
    reply("ready")
    for line in sys.stdin:
        ct.set_num_threads(int(line) or None)
        start, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - start < seconds:
            step()
            steps += 1
        reply(steps / (time.perf_counter() - start))


def speeds(
    name: str, builds: Sequence[Path], first: str, scale: float, seconds: float, repeat: int
) -> list[list[tuple[float, float]]]:
    """For each build and round, the steps per second with the default threads and with one."""

    def speed(workers: list[Worker], threads: int) -> float:
        for worker in workers:
            worker.send(threads)
        return sum(worker.receive() for worker in workers)

    with contextlib.ExitStack() as stack:
        task = "bench.sharing", name, scale, seconds
        copies = range(LOOPS[name].processes)
        teams = [
            [stack.enter_context(Worker(build, *task, first=first)) for _ in copies]
            for build in builds
        ]
        for team in teams:
            for worker in team:
                worker.receive()
        found: list[list[tuple[float, float]]] = [[] for _ in builds]
        for _ in range(repeat):
            for team, rounds in zip(teams, found, strict=True):
                if len(teams) > 1:
                    time.sleep(seconds / 2)  # until the other build's BLAS threads stop spinning
                rounds.append((speed(team, 0), speed(team, 1)))
        return found


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.sharing", __doc__, repeat=5, pause=False)
    parser.add_argument("rows", nargs="*", help=f"some of {' '.join(LOOPS)} (default: all)")
    parser.add_argument("--seconds", type=positive(float), default=TURN, help="of each turn")
    parser.add_argument("--no-torch", action="store_true", help="leave out the runs with PyTorch")
    options = parser.parse_args(arguments)
    if unknown := set(options.rows) - set(LOOPS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}")
    firsts = ["numpy", "torch"] if peers.version("torch") and not options.no_torch else ["numpy"]
    header = ["Loop", "Without PyTorch", "With PyTorch"][: len(firsts) + 1]
    print(machine.describe(), " | ".join(header), sep="\n")
    table = []
    for name in options.rows or LOOPS:
        table.append([LOOPS[name].work])
        for first in firsts:
            timing = options.scale, options.seconds, options.repeat
            (rounds,) = speeds(name, [OUR_BUILD], first, *timing)
            table[-1].append(f"{statistics.median(many / one for many, one in rounds):.2f}")
        print(f"{name}  {table[-1][0]:<52}", *table[-1][1:], flush=True)
    text = f"{machine.describe()}.\n\n{markdown_table(header, table)}\n"
    write_markdown(options, text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
