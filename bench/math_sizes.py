"""Math from 10^3 to 10^7 elements, and the smallest calls: NumPy's time divided by ctensor's."""

import argparse
import sys
import timeit
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import scaled
from bench.measure import alternate, check
from bench.options import report_tables, timing_parser
from bench.report import markdown_table, show_progress

SIZES = [10**3, 10**4, 10**5, 3 * 10**5, 10**6, 3 * 10**6, 10**7]
ELEMENTS_TIMED = 10**7  # smaller calls are repeated until they have handled as many
# `m` is `a` as a matrix of 100 columns, `points` as one of 4, and `mask` is half true at random.
EXPRESSIONS = [
    "a + b", "a * 2", "a * b + c", "xp.add(a, b, out=c)", "a ** 2", "xp.exp(a)", "a < b",
    "mask & mask", "xp.where(mask, a, b)", "m - m[0]", "points * points[:, :1]", "a * mask",
    "a.sum()", "a.max()", "a.var()", "mask.sum()", "m.max(axis=0)", "m.mean(axis=1)",
    "points.sum(axis=0)", "points.sum(axis=1)", "a @ b",
]  # fmt: skip
SMALL_CALLS = ["t[3] += 1", "t[3]", "t + t", "t * 2", "t += t", "xp.sqrt(t)", "t.sum()"]


def ratio(statement: str, arrays: dict[str, Any], calls: int, options: argparse.Namespace) -> str:
    tensors = {name: ct.from_numpy(array) for name, array in arrays.items()}
    ours, theirs = {"xp": ct, **tensors}, {"xp": np, **arrays}
    if statement in EXPRESSIONS:
        check(np.array(eval(statement, ours)), eval(statement, theirs), 1e-4, statement)
    setup = "; ".join(f"{name} = globals()[{name!r}]" for name in ours)
    loops = {
        name: partial(timeit.Timer(statement, setup, globals=names).timeit, calls)
        for name, names in (("ctensor", ours), ("numpy", theirs))
    }
    times = alternate(loops, options.repeat, options.pause, show_progress)
    return f"{times['numpy'] / times['ctensor']:.2f}"


def sweep(options: argparse.Namespace) -> str:
    rng, lines = np.random.default_rng(0), [[f"`{text}`"] for text in options.expressions]
    sizes = [100 * scaled(size // 100, options.scale) for size in options.sizes]
    for size in sizes:
        a, b, c = (rng.random(size, options.dtype) for _ in range(3))
        arrays = {"a": a, "b": b, "c": c, "m": a.reshape(-1, 100), "points": a.reshape(-1, 4)}
        arrays["mask"] = a < b
        calls = min(1000, max(1, scaled(ELEMENTS_TIMED, options.scale) // size))
        for line, text in zip(lines, options.expressions, strict=True):
            line.append(ratio(text, arrays, calls, options))
    return markdown_table([options.dtype, *(f"{size:.0e}" for size in sizes)], lines)


def small_calls(options: argparse.Namespace) -> str:
    calls = scaled(10_000, options.scale)
    lines = [
        [f"`{text}`", ratio(text, {"t": np.zeros(16)}, calls, options)] for text in SMALL_CALLS
    ]
    return markdown_table(["On 16 elements", "Ratio"], lines)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.math_sizes", __doc__, repeat=5)
    parser.add_argument("expressions", nargs="*", default=EXPRESSIONS, help="default: all")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    options = parser.parse_args(arguments)
    report_tables(options, sweep(options), small_calls(options))
    return 0


if __name__ == "__main__":
    sys.exit(main())
