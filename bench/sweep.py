"""Vary one input at a time, and list the jumps in the time per update between neighbours.

A size climbs a ladder. A step that looks steep is halved until its ends are 3% apart, so a
threshold keeps its jump, while a gradual change, such as outgrowing a cache, loses it. Any other
input is compared with one that does the same work, or less. A jump is listed only if it survives
being timed twice more, on new arrays and in alternation. It is a "cliff", unless the second input
has that much "more work" to do, or spreads its "overhead" over that many more updates, within
a margin of 25%. Each jump is also timed on one thread: if it is gone there, it comes from a change
in the use of threads. A special case at a single size is found only if a step lands on it.
"""

import argparse
import itertools
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ctensor as ct
from bench import machine
from bench.case import scaled
from bench.families import FAMILIES, Family, Kind, Sweep, Work
from bench.options import positive, timing_parser, write_markdown
from bench.report import markdown_table, show_progress

JUMP = 1.5
SUSPECT = 1.25  # lower than JUMP, since a slope or noise may hide part of one
CLOSE = 1.03  # sizes this near each other are neighbours
TURN = 0.002  # seconds for which a call is repeated
SCALED = ("count", "bins")
COLUMNS = ("Verdict", "Family", "Input", "From", "To", "ns per update", "Jump", "On 1 thread")


def apart(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def verdict(sweep: Sweep, first: Any, second: Any, ratio: float) -> str:
    """What a jump means. `ratio` is the second value's time per update over the first's."""
    if sweep.kind is Kind.SHARED and first / second / SUSPECT < ratio < 1:
        return "overhead"
    if sweep.kind is Kind.TABLE and 1 < ratio < SUSPECT * second / first:
        return "more work"
    if sweep.kind is Kind.MORE and 1 < ratio < SUSPECT * sweep.most:
        return "more work"
    return "cliff"


@dataclass(frozen=True)
class Jump:
    """Two neighbouring values of an input, and the seconds per update at each."""

    values: tuple[Any, Any]
    seconds: tuple[float, float]
    verdict: str
    on_one_thread: float  # the same ratio; near 1 if the jump comes from the use of threads

    def cells(self) -> list[str]:
        first, second = self.seconds
        times = f"{first * 1e9:.2f} to {second * 1e9:.2f}"
        ratios = (f"{ratio:.2f}" for ratio in (second / first, self.on_one_thread))
        return [*map(str, self.values), times, *ratios]


class Search:
    """The search for jumps along one sweep."""

    def __init__(self, family: Family, sweep: Sweep, options: argparse.Namespace) -> None:
        self.family, self.sweep, self.options, scale = family, sweep, options, options.scale
        self.turn = TURN * min(scale, 1)
        self.inputs = {"count": family.count, "bins": family.bins, **sweep.fixed}
        self.inputs.update({name: scaled(self.inputs[name], scale) for name in SCALED})
        self.values = sweep.values
        if sweep.input in SCALED:
            self.values = sorted({scaled(value, scale) for value in sweep.values})
        self.seconds: dict[Any, float] = {}  # per update, by the input's value

    def work(self, value: Any) -> Work:
        work = self.family.make(**{**self.inputs, self.sweep.input: value})
        work[0]()
        return work

    def per_update(self, work: Work) -> float:
        call, updates = work
        return machine.best_seconds(call, self.turn, least=2) / updates

    def change(self, first: Any, second: Any) -> float:
        """The factor between two values' times, from one quick timing of each."""
        for value in (first, second):
            if value not in self.seconds:
                self.seconds[value] = self.per_update(self.work(value))
        return apart(self.seconds[second] / self.seconds[first])

    def neighbours(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        """The steep pairs of neighbouring sizes from `low` to `high`."""
        if self.change(low, high) < SUSPECT:
            return
        if high <= max(low + 1, low * CLOSE):
            yield low, high
        else:
            middle = (low + high) // 2
            yield from self.neighbours(low, middle)
            yield from self.neighbours(middle, high)

    def suspects(self) -> Iterator[tuple[Any, Any]]:
        for before, value in itertools.pairwise(self.values):
            if self.sweep.kind in (Kind.SHARED, Kind.TABLE):
                yield from self.neighbours(before, value)
                continue
            first = self.values[0] if self.sweep.kind is Kind.ALIKE else before
            if self.change(first, value) > SUSPECT:
                yield first, value

    def retime(self, pair: Sequence[Work]) -> tuple[float, float] | None:
        """The best times of the two, if they differ by JUMP and so does the median round."""
        rounds = []
        for _ in range(self.options.repeat):
            rounds.append([self.per_update(work) for work in pair])
            first, second = map(min, zip(*rounds, strict=True))
            if len(rounds) > 1 and apart(second / first) < SUSPECT:
                return None
        ratios = second / first, statistics.median(b / a for a, b in rounds)
        return (first, second) if min(ratios) > JUMP or max(ratios) < 1 / JUMP else None

    def confirm(self, values: tuple[Any, Any]) -> Jump | None:
        """The arrays are made once in each order, since a table can be lucky with its pages."""
        if not (before := self.retime([self.work(value) for value in values[::-1]][::-1])):
            return None
        pair = [self.work(value) for value in values]
        if not (after := self.retime(pair)):
            return None
        first, second = map(min, before, after)
        if apart(second / first) <= JUMP:
            return None
        alone = [
            machine.on_threads(1, partial(self.per_update, work), self.options.threads)
            for work in pair
        ]
        meaning = verdict(self.sweep, *values, second / first)
        return Jump(values, (first, second), meaning, alone[1] / alone[0])

    def jumps(self) -> list[Jump]:
        return [jump for pair in self.suspects() if (jump := self.confirm(pair))]


def title(sweep: Sweep) -> str:
    fixed = ", ".join(f"{name}={value}" for name, value in sweep.fixed.items())
    return f"{sweep.input} ({fixed})" if fixed else sweep.input


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.sweep", __doc__, repeat=3, pause=False)
    add = parser.add_argument
    add("families", nargs="*", help=f"some of {' '.join(FAMILIES)} (default: all)")
    add("--vary", nargs="+", metavar="INPUT", help="only these inputs, such as count op series")
    add("--threads", type=positive(int), help="one thread is steadier on a busy machine")
    add("--verbose", "-v", action="store_true", help="print the time at every value")
    add("--strict", action="store_true", help="exit with 1 if there is a cliff")
    options = parser.parse_args(arguments)
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family is called {', '.join(sorted(unknown))}")
    sweeps = [
        (name, sweep)
        for name in options.families or FAMILIES
        for sweep in FAMILIES[name].sweeps
        if not options.vary or sweep.input in options.vary
    ]
    if unknown := set(options.vary or ()) - {sweep.input for _, sweep in sweeps}:
        parser.error(f"these families do not vary {', '.join(sorted(unknown))}")

    ct.set_num_threads(options.threads)
    setting = f"{machine.describe()}. Scale {options.scale:g}."
    print(setting, flush=True)
    table = []
    for name, sweep in sweeps:
        show_progress(f"{name}: {title(sweep)}")
        search = Search(FAMILIES[name], sweep, options)
        lines = [[jump.verdict, name, title(sweep), *jump.cells()] for jump in search.jumps()]
        show_progress("")
        if options.verbose:
            times = (f"{value}: {search.seconds[value] * 1e9:.2f}" for value in search.values)
            print(f"{name}, ns per update by {title(sweep)}:", "; ".join(times))
        for line in lines:
            print(
                "{:<9}  {} by {}: {} -> {}: {} ns, {}x ({}x on 1 thread)".format(*line), flush=True
            )
        table += lines
    ct.set_num_threads(None)
    cliffs = [line for line in table if line[0] == "cliff"]
    summary = f"{len(sweeps)} sweeps: {len(cliffs)} cliffs, {len(table) - len(cliffs)} other jumps."
    print(summary)
    table.sort(key=lambda line: line[0])
    write_markdown(options, f"{setting} {summary}\n\n{markdown_table(COLUMNS, table)}\n")
    return int(options.strict and bool(cliffs))


if __name__ == "__main__":
    sys.exit(main())
