"""Times the benchmark's rows on a GPU, beside PyTorch and CuPy.

Each time is the median wall-clock time of one call, from an idle device until it is idle again.
"""

import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import torch

import ctensor as ct
from bench.gpu_rows import ROWS, GpuCase
from bench.measure import Disagreement
from bench.options import timing_parser, write_markdown
from bench.report import duration, markdown_table

COLUMNS = ("Row", "Method", "ctensor", "Peer", "Its time", "Ratio", "Target")
# By method: whether the peer is PyTorch's deterministic mode, and the ratio to reach.
TARGETS = {
    "fastest": (False, 1),
    "gather": (False, 1),
    "edges": (False, 1),
    "counts": (False, 1),
    "reproducible": (True, 2),
    "plan": (True, 5),
}
DETERMINISTIC = "deterministic torch"
# A peer this many times slower than ctensor on its first timed call is not called again.
HOPELESS = 30
SLOW = 0.1  # seconds; so long a call needs no warming up


def seconds(call: Callable[[], Any], deterministic: bool) -> float:
    torch.use_deterministic_algorithms(deterministic)
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def checked_calls(row: str, case: GpuCase) -> dict[str, Callable[[], Any]]:
    """Every contender's call, each run once on the same data and compared with the first."""
    libraries = [("", ct, case.ours), ("torch", torch, case.torch), ("cupy", cupy, case.cupy)]
    if case.target is not None:
        # cuSPARSE does not follow PyTorch's deterministic switch.
        dense = {name: call for name, call in case.torch.items() if "CSR" not in name}
        libraries.append((DETERMINISTIC, torch, dense))
    calls, expected = {}, None
    for prefix, library, spellings in libraries:
        for spelling, call in spellings.items():
            name = f"{prefix} {spelling}".strip()
            torch.use_deterministic_algorithms(prefix == DETERMINISTIC)
            if case.target is None:
                result = torch.from_dlpack(call())
            else:
                result = case.target.clone()
                call = partial(call, library.from_dlpack(result))
                call()
            of_sums = 1e-4 if result.itemsize == 4 else 1e-9
            tolerance = case.tolerance if case.target is None else of_sums
            expected = result.clone() if expected is None else expected
            if torch.allclose(result, expected, rtol=tolerance, atol=0):
                calls[name] = call
            elif library is cupy:
                error = float((result - expected).abs().max())
                print(
                    f"{row}: {name} is left out, being {error:.1e} off the others", file=sys.stderr
                )
            else:
                raise Disagreement(f"{row}, {name}: the values differ from ctensor's")
    return calls


def medians(calls: dict[str, Callable[[], Any]], ours: list[str], repeat: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    running = list(calls)
    for _ in range(repeat):
        for name in running:
            # The first call of each pair pays for what the previous contender left in the caches.
            timed = partial(seconds, calls[name], name.startswith(DETERMINISTIC))
            times[name].append(first if (first := timed()) > SLOW else timed())
        limit = HOPELESS * max(min(times[name]) for name in ours)
        running = [name for name in running if min(times[name]) < limit]
    return {name: statistics.median(each) for name, each in times.items()}


def lines_of(row: str, ours: list[str], times: dict[str, float]) -> list[list[str]]:
    lines = []
    for method in ours:
        deterministic, target = TARGETS[method]
        peers = [n for n in times if n not in ours and n.startswith(DETERMINISTIC) == deterministic]
        peer = min(peers, key=times.__getitem__)
        figures = [duration(times[method]), peer, duration(times[peer])]
        lines.append([row, method, *figures, f"{times[peer] / times[method]:.2f}", str(target)])
    return lines


def main() -> None:
    parser = timing_parser("python -m bench.gpu", __doc__, repeat=9)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every contender")
    parser.set_defaults(scale=10.0)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such rows: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    torch.utils.deterministic.fill_uninitialized_memory = False  # a debugging aid that costs time
    setting = (
        f"{ct.cuda.get_device_name()}. Scale {options.scale:g}, median of {options.repeat}. "
        f"Peers: torch {torch.__version__}, cupy {cupy.__version__}."
    )
    lines = []
    for row in options.rows or ROWS:
        torch.manual_seed(0)
        case = ROWS[row](options.scale)
        times = medians(checked_calls(row, case), list(case.ours), options.repeat)
        lines += lines_of(row, list(case.ours), times)
        shown = times if options.verbose else case.ours
        print(row, *[f"{name} {duration(times[name])};" for name in shown], file=sys.stderr)
        del case
        torch.use_deterministic_algorithms(False)
        torch.cuda.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()
        ct.cuda.empty_cache()
    report = f"{setting}\n\n{markdown_table(COLUMNS, lines)}\n"
    print(report)
    write_markdown(options, report)


if __name__ == "__main__":
    main()
