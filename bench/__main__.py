"""Time ctensor against its peers. A ratio is the fastest peer's time divided by ctensor's."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import chart, gains, machine, peers, report, rows
from bench.case import Row
from bench.measure import Disagreement, measure
from bench.options import output_path, timing_parser, write_markdown


def make_parser() -> argparse.ArgumentParser:
    parser = timing_parser("python -m bench", __doc__, repeat=7)
    parser.epilog = (
        "Also: bench.beside, .sweep, .cores, .sharing, .scaling, .math_sizes, .files, .gpu."
    )
    add = parser.add_argument
    add("rows", nargs="*", help="names or letters, such as S3 G (default: every row)")
    add("--peers", nargs="+", choices=peers.PEERS, default=peers.PEERS, help="default: all")
    add("--list", action="store_true", help="name the rows and stop")
    add("--verbose", "-v", action="store_true", help="print every peer's time")
    add("--strict", action="store_true", help="exit with 1 if a row is below its floor")
    add("--json", type=output_path, metavar="FILE", help="write every figure as JSON")
    add("--chart", type=output_path, metavar="FILE", help="draw the whole jobs (.svg or .png)")
    add("--gains", action="store_true", help="make --markdown write the README's table")
    add(
        "--load",
        type=Path,
        action="append",
        metavar="FILE",
        help="report on a --json file instead of timing; if repeated, each row's middle run counts",
    )
    return parser


def print_result(result: report.Result, verbose: bool) -> None:
    mark = "" if result.meets_floor else "  below"
    print(report.LINE.format(*report.cells(result)) + mark, flush=True)
    if verbose:
        times = result.peers | result.threaded
        for name in sorted(times.keys() - {result.fastest_peer}, key=times.__getitem__):
            print(f"{'':<16}{name:<28} {report.duration(times[name]):>9}")


def print_heading(run: report.Run) -> None:
    print(run.setting(), report.LINE.format(*report.COLUMNS), sep="\n", flush=True)


def time_rows(chosen: Sequence[Row], options: argparse.Namespace) -> report.Run:
    versions = {peer: peers.version(peer) for peer in options.peers}
    installed = [peer for peer in versions if versions[peer]]
    run = report.Run(machine.describe(), versions, options.scale, options.repeat)
    print_heading(run)
    for number, row in enumerate(chosen, 1):
        if not row.is_available:
            print(f"{row.name} is left out, since it needs {row.needs}")
            continue

        def progress(text: str, label: str = f"[{number}/{len(chosen)}] {row.name}") -> None:
            report.show_progress(f"{label}: {text}")

        result = measure(row, installed, options.scale, options.repeat, options.pause, progress)
        report.show_progress("")
        print_result(result, options.verbose)
        run.results.append(result)
        if options.json:  # after each row, so that an interrupted run keeps its figures
            run.save(options.json)
    return run


def reload_rows(chosen: Sequence[Row], options: argparse.Namespace) -> report.Run:
    run = report.middle([report.Run.load(path) for path in options.load])
    run.results = [each for each in run.results if each.name in {row.name for row in chosen}]
    if not run.results:
        raise ValueError("it holds none of the chosen rows")
    print_heading(run)
    for result in run.results:
        print_result(result, options.verbose)
    if options.json:
        run.save(options.json)
    return run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    try:
        chosen = rows.select(options.rows)
    except ValueError as error:
        parser.error(str(error))
    if options.chart and not peers.version("matplotlib"):
        parser.error("--chart needs matplotlib")
    if options.list:
        for row in chosen:
            print(f"{row.name:<4} floor {row.floor:<5g} {row.work}")
        return 0
    if options.load:
        try:
            run = reload_rows(chosen, options)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot load {', '.join(map(str, options.load))}: {error}")
    else:
        try:
            run = time_rows(chosen, options)
        except Disagreement as error:
            parser.exit(1, f"wrong result in {error}\n")
    print(*run.summary(), run.misses(), sep="\n")
    write_markdown(options, gains.table(run) if options.gains else run.markdown())
    if options.chart:
        chart.draw(run, options.chart)
    return int(options.strict and not all(each.meets_floor for each in run.results))


if __name__ == "__main__":
    sys.exit(main())
