"""Time and memory up to 10^8 updates, and what a Plan gains and costs."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench import machine
from bench.case import resident_zeros, scaled
from bench.measure import alternate, check
from bench.options import timing_parser, write_markdown
from bench.report import duration, markdown_table, megabytes, show_progress
from bench.rows.scatter import UPDATES, ascending, uniform, zipf

Options = argparse.Namespace
Table = Iterator[Sequence[str]]  # the header, then the rows


def timed(options: Options, **calls: Callable[[], Any]) -> dict[str, float]:
    return alternate(calls, options.repeat, options.pause, show_progress)


def checked_sum(
    index: Any, values: np.ndarray, expected: np.ndarray
) -> tuple[Callable[[], Any], int | None]:
    """A scatter that was seen to give `expected`, and its peak extra memory."""
    call = partial(ct.scatter_into, resident_zeros(expected.shape), index, values)
    result, extra = machine.with_peak_memory(call)
    check(result, expected, 1e-9, "numpy")
    return call, extra


def nanoseconds(seconds: float, count: int) -> str:
    return f"{seconds / count * 1e9:.2f} ns"


def growth(rng: np.random.Generator, options: Options) -> Table:
    """Time and memory from 10^7 to 10^8 updates"""
    yield "Updates", "Bins", "Call", "Time", "Per update", "Extra memory"
    most = scaled(10 * UPDATES, options.scale)
    all_values = rng.random(most)
    for bins in (scaled(10**5, options.scale), scaled(10**7, options.scale)):
        all_labels = uniform(rng, bins, most)
        for count in (scaled(most, share) for share in (0.1, 1)):
            index, values = all_labels[:count], all_values[:count]
            sums = np.bincount(index, values, bins)
            means = partial(ct.aggregate, index, values, "mean", size=bins, fill_value=0)
            result, peak = machine.with_peak_memory(means)
            check(result, sums / np.bincount(index, minlength=bins).clip(1), 1e-9, "numpy")
            calls = {
                "sum": checked_sum(index, values, sums),
                "planned sum": checked_sum(ct.Plan(index, bins), values, sums),
                "aggregate mean": (means, peak and max(0, peak - sums.nbytes)),
            }
            times = timed(options, **{name: call for name, (call, _) in calls.items()})
            for name, seconds in times.items():
                figures = duration(seconds), nanoseconds(seconds, count), megabytes(calls[name][1])
                yield f"{count:.0e}", f"{bins:.0e}", name, *figures


def groups(rng: np.random.Generator, options: Options) -> Table:
    """Keys, medians and running totals from 10^7 to 10^8 rows"""
    yield "Rows", "Call", "Time", "Per row", "Memory per row, with the result"
    most, bins = scaled(10 * UPDATES, options.scale), scaled(10**5, options.scale)
    all_labels, all_values = uniform(rng, bins, most), rng.random(most)
    all_ids = rng.integers(0, 2**63, bins)[all_labels]
    for count in (scaled(most, share) for share in (0.1, 1)):
        index, ids, values = all_labels[:count], all_ids[:count], all_values[:count]
        members = np.flatnonzero(index == index[0])
        # Each call, what to read from its result, and what NumPy says that that is.
        cases: dict[str, tuple[Callable[[], Any], Callable[[Any], Any], Any]] = {
            "factorize ids": (partial(ct.factorize, ids), first_keys, ids[:99]),
            "factorize, all distinct": (partial(ct.factorize, values), first_keys, values[:99]),
            "median": (
                partial(ct.aggregate, index, values, "median", size=bins),
                partial(ct.take, indices=index[0]),
                np.median(values[members]),
            ),
            "running sum": (
                partial(ct.accumulate, index, values, size=bins),
                partial(ct.take, indices=members),
                values[members].cumsum(),
            ),
        }
        for name, (call, read, expected) in cases.items():
            result, peak = machine.with_peak_memory(call)
            check(read(result), expected, 1e-12, "numpy")
            del result
            seconds = timed(options, call=call)["call"]
            memory = "?" if peak is None else f"{peak / count:.1f} B"
            yield f"{count:.0e}", name, duration(seconds), nanoseconds(seconds, count), memory


def first_keys(factorized: tuple[Any, Any]) -> Any:
    codes, keys = factorized
    return keys[codes[:99]]


def plan(rng: np.random.Generator, options: Options) -> Table:
    """What a Plan gains over its index, and what it costs"""
    yield (
        *("Labels", "Updates", "Bins", "Sum", "Planned sum", "Speed-up"),
        *("Build, in sums", "Bytes per update and bin", "Limits exceeded"),
    )
    shapes = [(10**5, 10**4), *((UPDATES, 10**power) for power in (5, 6, 7))]
    for labels in (uniform, ascending, zipf):
        for shape in shapes:
            count, bins = (scaled(size, options.scale) for size in shape)
            index, values = labels(rng, bins, count), rng.random(count)
            sums, built = np.bincount(index, values, bins), ct.Plan(index, bins)
            # One short call, straight after a pause, would measure only cold caches.
            calls = max(1, scaled(10**6, options.scale) // count)
            times = timed(
                options,
                plain=repeatedly(checked_sum(index, values, sums)[0], calls),
                planned=repeatedly(checked_sum(built, values, sums)[0], calls),
                build=repeatedly(partial(ct.Plan, index, bins), calls),
            )
            plain, planned, build = (seconds / calls for seconds in times.values())
            size = built.nbytes / (count + bins)
            limits = {"speed": planned > plain, "build": build > 10 * plain, "size": size > 16}
            yield (
                *(labels.__name__, f"{count:.0e}", f"{bins:.0e}"),
                *(duration(plain), duration(planned), f"{plain / planned:.2f}"),
                *(f"{build / plain:.1f}", f"{size:.1f}"),
                ", ".join(name for name, exceeded in limits.items() if exceeded) or "none",
            )


def repeatedly(call: Callable[[], Any], calls: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(calls):
            call()

    return run


STUDIES = {study.__name__: study for study in (growth, groups, plan)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.scaling", __doc__, repeat=3)
    parser.add_argument("studies", nargs="*", help=f"of {', '.join(STUDIES)} (default: all)")
    options = parser.parse_args(arguments)
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"no study is called {', '.join(sorted(unknown))}")
    sections = [f"{machine.describe()}. Scale {options.scale:g}, median of {options.repeat}."]
    print(sections[0])
    for study in (STUDIES[name] for name in options.studies or STUDIES):
        print(f"\n{study.__doc__}")
        lines = []
        for line in study(np.random.default_rng(0), options):
            show_progress("")
            lines.append(line)
            widths = (max(len(title), 14) for title in lines[0])
            print(
                *(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), flush=True
            )
        table = markdown_table(lines[0], lines[1:], without=["Limits exceeded"])
        sections += [f"### {study.__doc__}", table]
    write_markdown(options, "\n\n".join(sections) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
