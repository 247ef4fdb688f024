"""Time ctensor on 1, 2, 4, ... of this machine's cores, and project its speed-up on 16.

The projection runs 16 threads on whatever cores there are. It adds up each parallel loop's
processor time, divided by the threads that the loop can keep busy, and the time outside the loops.
It ignores memory bandwidth, so it is a ceiling.
"""

import statistics
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import ctensor as ct
from bench import machine, rows
from bench.case import resident_zeros, scaled
from bench.measure import alternate
from bench.options import positive, timing_parser, write_markdown
from bench.report import duration, markdown_table
from bench.rows.scatter import UPDATES
from ctensor._core.threads import projected_seconds

Call = Callable[[], object]
PROJECTED_CORES = 16
KINDS = ("sum", "weighted sum", "serial sum", "mean", "argmax", "rows of 3", "crowded sum")
VARIANTS = [(kind, bins) for kind in KINDS for bins in (10**3, 10**5, 10**6, 2 * 10**6, 10**7)]


def variant(rng: np.random.Generator, kind: str, bins: int, count: int) -> Call:
    index, values = rng.integers(0, bins, count), rng.random(count)
    if kind in ("mean", "argmax"):
        return partial(ct.aggregate, index, values, kind, size=bins)
    if kind == "rows of 3":
        return partial(ct.scatter_into, resident_zeros((bins, 3)), index, rng.random((count, 3)))
    if kind == "crowded sum":  # nine updates in ten go to four places
        index = np.where(rng.random(count) < 0.9, index[index % 4], index)
    weights = rng.random(count) if kind == "weighted sum" else None
    order = "serial" if kind == "serial sum" else "reproducible"
    table = resident_zeros(bins)
    return partial(ct.scatter_into, table, index, values, weights=weights, summation=order)


def workloads(names: Sequence[str], scale: float) -> Iterator[tuple[str, str, Call]]:
    """Each one's name, description and call."""
    named = [name for name in names if name != "variants"]
    for row in rows.select(named) if named or not names else []:
        case = row.build(np.random.default_rng(zlib.crc32(row.name.encode())), scale)
        if case.calls == 1:
            yield row.name, row.work, case.ours.run
    for kind, bins in VARIANTS if "variants" in names else []:
        call = variant(np.random.default_rng(0), kind, scaled(bins, scale), scaled(UPDATES, scale))
        yield "", f"{kind}, 10^7 updates into {bins:,} bins", call


def on_threads(count: int, call: Call) -> object:
    ct.set_num_threads(count)
    try:
        return call()
    finally:
        ct.set_num_threads(None)


def projection(call: Call, repeat: int) -> float:
    times: dict[int, list[float]] = {1: [], PROJECTED_CORES: []}
    for _ in range(repeat + 1):
        for count, taken in times.items():
            on_threads(count, lambda taken=taken: taken.append(projected_seconds(call)))
    alone, together = (statistics.median(taken[1:]) for taken in times.values())
    return alone / together


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.cores", __doc__, repeat=3)
    parser.add_argument("rows", nargs="*", help="as for bench, or 'variants' of one large scatter")
    parser.add_argument("--threads", nargs="+", type=positive(int), help="default: powers of 2")
    options = parser.parse_args(arguments)
    try:
        rows.select([name for name in options.rows if name != "variants"])
    except ValueError as error:
        parser.error(str(error))
    most = machine.core_count()
    counts = sorted({1, *(options.threads or [most, *(1 << k for k in range(most.bit_length()))])})
    header = ["Work", "1 thread", *(f"{count} threads" for count in counts[1:])]
    header.append(f"Projected on {PROJECTED_CORES}")
    print(machine.describe(), " | ".join(header), sep="\n")
    table = []
    for name, work, call in workloads(options.rows, options.scale):
        projected = projection(call, options.repeat)
        calls = {str(count): partial(on_threads, count, call) for count in counts}
        alone, *others = alternate(calls, options.repeat, options.pause).values()
        speedups = [*(alone / each for each in others), projected]
        table.append([work, duration(alone), *(f"{each:.1f}x" for each in speedups)])
        print(f"{name:<4}{work:<56.55}", *(f"{cell:>8}" for cell in table[-1][1:]), flush=True)
    text = f"{machine.describe()}.\n\n{markdown_table(header, table)}\n"
    write_markdown(options, text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
