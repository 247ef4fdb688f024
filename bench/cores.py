"""Time ctensor on 1, 2, 4, ... of this machine's cores, and estimate its speed-up on 16.

Both estimates run 16 threads on whatever cores there are, and ignore memory bandwidth, so they are
upper bounds. The ceiling is 16 times the processor time on one thread, over that of all 16 threads.
It cannot see a serial stretch. The projection can: it adds up each parallel loop's processor time,
divided by the threads that the loop can keep busy, and the time outside the loops.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import ctensor as ct
from bench import families, machine, rows
from bench.case import scaled
from bench.measure import alternate
from bench.options import positive, timing_parser, write_markdown
from bench.report import duration, markdown_table
from bench.rows.scatter import UPDATES
from ctensor._core.threads import HAS_PROFILE, projected_seconds

Call = Callable[[], object]
MANY = 16
TOTALS = (1, 2, 4, 8, MANY, 64)  # the thread counts of --totals
KINDS = {
    "sum": families.scatter,
    "weighted sum": partial(families.scatter, weights=True),
    "serial sum": partial(families.scatter, summation="serial"),
    "mean": partial(families.grouped, ct.aggregate, op="mean"),
    "argmax": partial(families.grouped, ct.aggregate, op="argmax"),
    "rows of 3": lambda count, bins: families.scatter(count=3 * count, bins=bins, width=3),
    "crowded sum": partial(families.scatter, hot=0.9),
}
SIZES = (10**3, 10**5, 4 * 10**5, 10**6, 2 * 10**6, 10**7)
VARIANTS = [(kind, bins) for kind in KINDS for bins in SIZES]
NO_PROFILE = """The projection is left out, since this build does not time its tasks. To add it, run
    CTENSOR_PROFILE=1 make build
and afterwards build again without the variable, since that timing slows every other figure."""
SPINNING = "Set OMP_WAIT_POLICY=passive, or the processor times include threads that only spin."


def workloads(
    names: Sequence[str], kinds: Sequence[str], scale: float
) -> Iterator[tuple[str, str, Call]]:
    """Each one's name, description and call."""
    named = [name for name in names if name != "variants"]
    for row in rows.select(named) if named or not names else []:
        if row.is_available and (case := row.case(scale)).calls == 1:
            yield row.name, row.work, case.ours.run
    for kind, bins in VARIANTS if "variants" in names else []:
        if kind in kinds:
            call, _ = KINDS[kind](count=scaled(UPDATES, scale), bins=scaled(bins, scale))
            yield "", f"{kind}, 10^7 updates into {bins:,} bins", call


def processor_seconds(call: Call) -> float:
    """The time that all threads spend on `call()`."""
    start = time.process_time()
    call()
    return time.process_time() - start


def by_threads(timer: Callable[[], float], counts: Sequence[int], repeat: int) -> dict[int, float]:
    """The median of what `timer` gives at each thread count, after a round that warms up."""
    rounds = [[machine.on_threads(count, timer) for count in counts] for _ in range(repeat + 1)]
    medians = map(statistics.median, zip(*rounds[1:], strict=True))
    # On Windows, the clock may not tick during a call.
    return {count: max(each, 1e-9) for count, each in zip(counts, medians, strict=True)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.cores", __doc__, repeat=3)
    add = parser.add_argument
    add("rows", nargs="*", help="as for bench, or 'variants' of one large scatter")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS, help="of variants (default: all)")
    add("--threads", nargs="+", type=positive(int), help="default: powers of 2")
    add("--totals", action="store_true", help="give the processor time of all threads instead")
    options = parser.parse_args(arguments)
    try:
        rows.select([name for name in options.rows if name != "variants"])
    except ValueError as error:
        parser.error(str(error))
    if not HAS_PROFILE:
        print(NO_PROFILE, file=sys.stderr)
    if os.environ.get("OMP_WAIT_POLICY", "").lower() != "passive":
        print(SPINNING, file=sys.stderr)

    most = machine.core_count()
    usual = TOTALS if options.totals else [most, *(1 << k for k in range(most.bit_length()))]
    counts = sorted({1, *(options.threads or usual)})
    header = ["Work", "1 thread", *(f"{count} threads" for count in counts[1:])]
    header += [f"Ceiling on {MANY}", f"Projected on {MANY}"][: 1 + HAS_PROFILE]
    print(machine.describe(), " | ".join(header), sep="\n")
    table = []
    for name, work, call in workloads(options.rows, options.kinds, options.scale):
        totalled = sorted({*counts, MANY}) if options.totals else (1, MANY)
        totals = by_threads(partial(processor_seconds, call), totalled, options.repeat)
        if options.totals:
            cells = [duration(totals[count]) for count in counts]
        else:
            calls = {str(count): partial(machine.on_threads, count, call) for count in counts}
            alone, *others = alternate(calls, options.repeat, options.pause).values()
            cells = [duration(alone), *(f"{alone / each:.1f}x" for each in others)]
        cells.append(f"{MANY * totals[1] / totals[MANY]:.1f}x")
        if HAS_PROFILE:
            projected = by_threads(partial(projected_seconds, call), (1, MANY), options.repeat)
            cells.append(f"{projected[1] / projected[MANY]:.1f}x")
        table.append([work, *cells])
        print(f"{name:<4}{work:<56.55}", *(f"{cell:>8}" for cell in cells), flush=True)
    write_markdown(options, f"{machine.describe()}.\n\n{markdown_table(header, table)}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
