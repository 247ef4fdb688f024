"""Time this build of ctensor beside another one, on the same rows and inputs, without peers.

A ratio is the other build's time divided by ours, so above 1 we are faster. Each row gets a fresh
process for each build, and the two take turns. "Ratio" compares their best times, and "Median" is
the median of the rounds' ratios; where the two differ much, the machine was noisy. A row that
differs by over 10% gets more rounds, in new processes. Any folder that holds a built `ctensor`
package will do as the other build, such as one from `pip install --no-deps --target DIR WHEEL`.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench import machine, rows, sharing
from bench.case import Row
from bench.measure import Disagreement, as_arrays, check
from bench.options import timing_parser, write_markdown
from bench.report import MEANS, duration, markdown_table, show_progress
from bench.worker import OUR_BUILD, Worker, WorkerFailed, reply

ROW_LIMIT, MEAN_LIMIT = 1.25, 1.05  # how many times the other build's time we may take
# A process can be lucky with its pages, and noise can outlast a row. So after the first pass, the
# rows that differ by these factors, in either direction, get more rounds in fresh processes.
RETRIES = (1.1, ROW_LIMIT)
TURN = 0.05  # seconds for which a worker repeats its call
SAMPLES = 1000  # elements of each result that the builds must agree on
GROUPS = {**MEANS, "S and G": ("S", "G"), **{letter: (letter,) for letter in "ACMX"}}
COLUMNS = ("Row", "Ours", "Other", "Ratio", "Median", "Rounds", "Work")
LINE = "{:<4} {:>9} {:>9} {:>6} {:>6} {:>6}  {}"


def serve(name: str, scale: float) -> None:
    """Answer first with a sample of the row's result, and then with a time for each line."""
    case = rows.select([name])[0].case(scale)
    arrays = as_arrays(case.ours.read(case.ours.run()))
    samples = [each.flat[:: each.size // SAMPLES + 1].astype(float).tolist() for each in arrays]
    del arrays
    reply([samples, case.tolerance])
    for _ in sys.stdin:
        reply(machine.best_seconds(case.ours.run, TURN * min(scale, 1)) / case.calls)


@dataclass
class Comparison:
    """A row's seconds per call in each round, on our build and on the other."""

    row: Row
    ours: list[float] = field(default_factory=list)
    other: list[float] = field(default_factory=list)

    @property
    def ratio(self) -> float:
        return min(self.other) / min(self.ours)

    @property
    def median(self) -> float:
        return statistics.median(b / a for a, b in zip(self.ours, self.other, strict=True))

    def cells(self) -> list[str]:
        times = duration(min(self.ours)), duration(min(self.other))
        ratios = f"{self.ratio:.2f}", f"{self.median:.2f}"
        return [self.row.name, *times, *ratios, str(len(self.ours)), self.row.work]

    def add_rounds(self, options: argparse.Namespace) -> None:
        task = "bench.beside", self.row.name, options.scale
        with Worker(OUR_BUILD, *task) as ours, Worker(options.build, *task) as other:
            (expected, tolerance), (found, _) = ours.receive(), other.receive()
            check(tuple(expected), tuple(found), max(tolerance, 1e-12), str(options.build))
            turns = [(ours, self.ours), (other, self.other)]
            for _ in range(options.repeat):
                for worker, times in turns:
                    time.sleep(options.pause)
                    worker.send()
                    times.append(worker.receive())
                turns.reverse()


def compare_rows(chosen: Sequence[Row], options: argparse.Namespace) -> list[Comparison]:
    """A row that fails on either build is reported, and left out of the result."""
    done = [Comparison(row) for row in chosen]
    for factor in (None, *RETRIES):
        pending = [each for each in done if not factor or max(each.ratio, 1 / each.ratio) > factor]
        if pending:
            print(f"Again, where the builds differ by {factor}x" if factor else "First pass")
        for each in pending:
            show_progress(each.row.name)
            try:
                each.add_rounds(options)
            except (Disagreement, WorkerFailed) as error:
                print(f"{each.row.name} failed: {error}", flush=True)
                done.remove(each)
            else:
                print(LINE.format(*each.cells()), flush=True)
    return done


def means(done: Sequence[Comparison]) -> tuple[list[str], list[str]]:
    """A line for each group's geometric mean, and the groups that lose too much."""
    lines, losers = [], []
    for label, starts in {**GROUPS, "timed": ("",)}.items():
        group = [each for each in done if each.row.name.startswith(starts)]
        if len(group) > 1:
            mean = statistics.geometric_mean(each.ratio for each in group)
            median = statistics.geometric_mean(each.median for each in group)
            lines.append(
                f"Geometric mean of {len(group)} {label} rows: {mean:.2f} (medians: {median:.2f})"
            )
            if mean * MEAN_LIMIT < 1:
                losers.append(f"the mean of {label} rows")
    return lines, losers


def compare_loops(names: Sequence[str], options: argparse.Namespace) -> tuple[str, list[str]]:
    """The table of the T rows, and those in which our build is below its floor."""
    table, losers = [], []
    for name in names:
        show_progress(name)
        loop, builds = sharing.LOOPS[name], (OUR_BUILD, options.build)
        timing = options.scale, sharing.TURN * min(options.scale, 1), options.repeat
        speeds = np.array(sharing.speeds(name, builds, "numpy", *timing))
        ours, other = np.median(speeds[..., 0] / speeds[..., 1], axis=1)
        ratio = np.median(speeds[0, :, 0] / speeds[1, :, 0])
        table.append([name, *(f"{each:.2f}" for each in (ours, other, ratio)), loop.work])
        if ours < loop.floor:
            losers.append(name)
    header = ["Row", "Ours, over 1 thread", "Other, over 1 thread", "Ratio", "Loop"]
    return markdown_table(header, table), losers


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.beside", __doc__, repeat=4)
    add = parser.add_argument
    add("build", type=lambda text: Path(text).resolve(), help="the folder of the other `ctensor`")
    add("rows", nargs="*", help="names or letters, such as S3 G T (default: every row)")
    add("--strict", action="store_true", help="exit with 1 if a row or a mean loses too much")
    options = parser.parse_intermixed_args(arguments)
    if not (options.build / "ctensor" / "__init__.py").is_file():
        parser.error(f"{options.build} holds no ctensor package")
    names = {name.upper() for name in options.rows}
    loops = [name for name in sharing.LOOPS if not names or names & {name, "T"}]
    others = names - {"T", *sharing.LOOPS}
    try:
        chosen = rows.select(others) if others or not names else []
    except ValueError as error:
        parser.error(str(error))
    chosen = [row for row in chosen if row.is_available]

    setting = f"{machine.describe()}. Scale {options.scale:g}, beside {options.build}."
    print(setting, LINE.format(*COLUMNS), sep="\n", flush=True)
    done = compare_rows(chosen, options)
    lines, losers = means(done)
    losers += [each.row.name for each in done if each.ratio * ROW_LIMIT < 1]
    sections = [setting]
    if done:
        sections.append(markdown_table(COLUMNS, (each.cells() for each in done)))
    if lines:
        sections.append("\n".join(f"- {line}" for line in lines))
    show_progress("")
    print("", *sections[1:], sep="\n\n", flush=True)
    if loops:
        table, below = compare_loops(loops, options)
        show_progress("")
        print(f"\n{table}")
        sections.append(table)
        losers += below
    failed = [row.name for row in chosen if row not in [each.row for each in done]]
    print(f"\nToo slow: {', '.join(losers) or 'none'}. Failed: {', '.join(failed) or 'none'}.")
    write_markdown(options, "\n\n".join(sections) + "\n")
    return int(bool(failed or (options.strict and losers)))


if __name__ == "__main__":
    sys.exit(main())
