"""`ctensor.torch` on graphs of several sizes: plain PyTorch's time divided by ctensor's.

Each call is a forward and a backward pass on float32 rows of 64, with ten edges for each node.
"""

import argparse
import sys
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import scaled
from bench.measure import OURS, alternate, check
from bench.options import report_tables, timing_parser
from bench.peers import load_torch
from bench.report import markdown_table, show_progress
from bench.rows.edges import FEATURES, with_gradients

SIZES = [300, 1000, 3000, 10_000, 30_000, 100_000]
EDGES_TIMED = 10**5  # smaller calls are repeated until they have handled as many

Steps = list[Callable[[], Any]]  # ours, and then each of plain PyTorch's spellings


def races(edges: int) -> dict[str, Steps]:
    import ctensor.torch as ctt

    rng, nodes = np.random.default_rng(0), edges // 10 + 1
    dst, src = rng.integers(0, nodes, (2, edges))
    shapes = (edges, FEATURES), (nodes, FEATURES), (nodes, FEATURES), edges
    values = [rng.standard_normal(shape, np.float32) for shape in shapes]
    torch, d, s, messages, features, pull, weights = load_torch(dst, src, *values)
    spread, ascending = d[:, None].expand_as(messages), d.sort()[0]
    indptr = torch.searchsorted(ascending, torch.arange(nodes + 1))
    plan = ct.Plan(dst, nodes, source=src)

    def steps(operand: Any, *functions: Callable[[Any], Any]) -> Steps:
        return [with_gradients(each, pull, operand.requires_grad_()) for each in functions]

    def zeros() -> Any:
        return torch.zeros(nodes, FEATURES)

    def sums(index: Any) -> list[Callable[[Any], Any]]:
        return [
            lambda x: zeros().index_add_(0, index, x),
            lambda x: zeros().scatter_add_(0, index[:, None].expand_as(x), x),
        ]

    stored = [lambda x, add=add: add(x.index_select(0, s) * weights[:, None]) for add in sums(d)]
    return {
        "`scatter_sum`, against `index_add_` or `scatter_add_`": steps(
            messages, lambda x: ctt.scatter_sum(x, d, 0, dim_size=nodes), *sums(d)
        ),
        "`segment_csr`, against those or `segment_reduce`": steps(
            messages,
            lambda x: ctt.segment_csr(x, indptr),
            lambda x: torch.segment_reduce(x, "sum", offsets=indptr),
            *sums(ascending),
        ),
        "`scatter` with `max`, against `scatter_reduce_`": steps(
            messages,
            lambda x: ctt.scatter(x, d, 0, dim_size=nodes, reduce="max"),
            lambda x: zeros().scatter_reduce_(0, spread, x, "amax", include_self=False),
        ),
        "`propagate` with fixed weights, against stored messages": steps(
            features, lambda x: ctt.propagate(plan, x, weights), *stored
        ),
        "the same, with a new Plan for every call": steps(
            features, lambda x: ctt.propagate(ct.Plan(d, nodes, source=s), x, weights), *stored
        ),
    }


def ratio(title: str, steps: Steps, calls: int, options: argparse.Namespace) -> str:
    """Only results are checked, since PyTorch shares a gradient between equal maxima."""
    ours, *theirs = steps
    for step in theirs:
        check(ours()[0], step()[0], 1e-5, title)
    named = {OURS: ours, **{f"torch {k + 1}": step for k, step in enumerate(theirs)}}
    loops = {name: partial(timeit.timeit, step, number=calls) for name, step in named.items()}
    times = alternate(loops, options.repeat, options.pause, show_progress)
    seconds = times.pop(OURS)
    return f"{min(times.values()) / seconds:.1f}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.torch_sizes", __doc__, repeat=7)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, help="numbers of edges")
    options = parser.parse_args(arguments)
    sizes, lines = [scaled(size, options.scale) for size in options.sizes], {}
    for edges in sizes:
        calls = max(1, scaled(EDGES_TIMED, options.scale) // edges)
        for title, steps in races(edges).items():
            lines.setdefault(title, [title]).append(ratio(title, steps, calls, options))
    (torch,) = load_torch()
    table = markdown_table(["Edges", *(f"{size:,}" for size in sizes)], list(lines.values()))
    report_tables(options, table, peer=f"PyTorch {torch.__version__}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
