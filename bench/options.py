"""Command-line options that the benchmark programs share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from bench import machine
from bench.measure import PAUSE
from bench.report import show_progress


def positive(kind: type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be a positive number, not {text}")
        return value

    return number


def output_path(text: str) -> Path:
    """A path that is checked now, so that a long run is not lost at its end."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file name in an existing folder")
    return path


def timing_parser(
    program: str, description: str | None, repeat: int, pause: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    add = parser.add_argument
    add("--scale", type=positive(float), default=1.0, help="multiply the sizes, as in 0.8 or 1.2")
    add("--repeat", type=positive(int), default=repeat, help="timed rounds (default %(default)s)")
    if pause:
        add("--pause", type=positive(float), default=PAUSE, help="seconds before each timed call")
    add("--markdown", type=output_path, metavar="FILE", help="write the results as Markdown")
    add("--section", help="replace only what follows <!-- SECTION --> in that file")
    return parser


def write_markdown(options: argparse.Namespace, text: str) -> None:
    """A section runs from its comment to the next `<!-- end -->`."""
    if options.markdown and options.section:
        mark = f"<!-- {options.section} -->\n"
        before, found, rest = options.markdown.read_text("utf-8").partition(mark)
        if not found or "<!-- end -->" not in rest:
            raise SystemExit(f"{options.markdown} has no section {options.section!r}")
        text = f"{before}{mark}\n{text}\n{rest[rest.index('<!-- end -->') :]}"
    if options.markdown:
        options.markdown.write_text(text, encoding="utf-8")


def report_tables(options: argparse.Namespace, *tables: str, peer: str = "") -> None:
    """Print them under a line that says how they were timed, and write them if that was asked."""
    setting = ", ".join(filter(None, [machine.describe(), peer]))
    heading = f"{setting}. Scale {options.scale:g}, median of {options.repeat}."
    text = "\n\n".join([heading, *tables]) + "\n"
    show_progress("")
    print(text)
    write_markdown(options, text)
