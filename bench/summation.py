"""What each `summation` costs: the table of docs/summation.md."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import resident_zeros, scaled
from bench.measure import alternate, check
from bench.options import report_tables, timing_parser
from bench.report import markdown_table, show_progress

SUMMATIONS = ("reproducible", "fastest", "serial", "exact")


def calls(scale: float) -> Iterator[tuple[str, Callable[..., Any]]]:
    rng, count = np.random.default_rng(0), 16 * scaled(10**7 // 16, scale)
    normal, weights = rng.standard_normal(count), rng.random(count)
    sizes = {power: scaled(10**power, scale) for power in (3, 5, 6)}
    labels = {power: rng.integers(0, size, count) for power, size in sizes.items()}

    def grouped(power: int, values: np.ndarray, op: str = "sum", **options: Any) -> Any:
        index = labels[power][: len(values)]
        return partial(ct.aggregate, index, values, op, size=sizes[power], **options)

    def added(power: int, values: np.ndarray) -> Callable[..., Any]:
        target = resident_zeros(sizes[power], values.dtype)

        def run(summation: Any) -> Any:
            target[:] = 0
            return ct.scatter_into(target, labels[power], values, summation=summation)

        return run

    for power in sizes:
        yield f"sum, 10^{power} bins", grouped(power, normal)
    yield "`scatter_into`, 10^5 cells", added(5, normal)
    yield "the same in float32", added(5, normal.astype(np.float32))
    yield "sum of rows of 16, 10^3 bins", grouped(3, normal.reshape(-1, 16))
    yield "mean, 10^3 bins", grouped(3, normal, "mean")
    yield "var, 10^3 bins", grouped(3, normal, "var")
    yield "var with weights, 10^3 bins", grouped(3, normal, "var", weights=weights)
    yield "sum of lognormal values (sigma 8), 10^5 bins", grouped(5, np.exp(8 * normal))
    outliers = np.where(weights < 1e-3, 1e36, normal)
    yield "sum with one value in 1,000 at 10^36, 10^3 bins", grouped(3, outliers)
    spread = normal * 10 ** (600 * weights - 300)
    yield "sum over 600 orders of magnitude, 10^5 bins", grouped(5, spread)


def cost_table(options: argparse.Namespace) -> str:
    lines = []
    for work, call in calls(options.scale):
        runs = {name: partial(call, summation=name) for name in SUMMATIONS}
        check(np.array(runs["exact"]()), np.array(runs["reproducible"]()), 1e-5, work)
        times = alternate(runs, options.repeat, options.pause, show_progress)
        usual = times["reproducible"]
        ratios = [f"{times[name] / usual:.1f}x" for name in SUMMATIONS[1:]]
        lines.append([work, f"{1e3 * usual:.1f} ms", *ratios])
    return markdown_table(["10^7 values", *(f"`{name}`" for name in SUMMATIONS)], lines)


def main(arguments: Sequence[str] | None = None) -> int:
    options = timing_parser("python -m bench.summation", __doc__, repeat=7).parse_args(arguments)
    report_tables(options, cost_table(options))
    return 0


if __name__ == "__main__":
    sys.exit(main())
