"""PageRank of an edge list: one link a line, as the names of its source and its target."""

import argparse
import csv
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ctensor as ct

DAMPING = 0.85
STEPS = 200  # the error shrinks by DAMPING at each step, so this leaves about 1e-14


def read_edges(path: Path, header: bool) -> np.ndarray:
    """An (n, 2) array of names, which may be parted by commas, semicolons or white space."""
    edges = []
    lines = (line.partition("#")[0].strip() for line in path.read_text("utf-8-sig").splitlines())
    for number, line in [(number, line) for number, line in enumerate(lines, 1) if line][header:]:
        mark = next((mark for mark in "\t;," if mark in line), " ")
        fields = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
        names = [field.strip() for field in fields if field.strip()]
        if len(names) == 2:
            edges.append(names)
        elif names:
            raise ValueError(f"line {number}: expected two names, not {line[:60]!r}")
    if not edges:
        raise ValueError("there are no links")
    numeric = np.strings.isdigit(edges)
    if len(edges) > 1 and numeric[1:].all() and not numeric[0].any():
        raise ValueError(f"{edges[0]} looks like a header; pass --header to skip it")
    if 0.9 < numeric.mean() < 1:
        odd = str(np.array(edges)[~numeric][0])
        print(f"warning: most names are whole numbers, but {odd!r} is not", file=sys.stderr)
    return np.array(edges)


def pagerank(spread: Callable[[np.ndarray], np.ndarray], size: int) -> np.ndarray:
    """Power iteration. What `spread` loses at nodes with no links is shared among all."""
    rank = np.full(size, 1 / size)
    for _ in range(STEPS):
        rank = DAMPING * np.asarray(spread(rank))
        rank += (1 - rank.sum()) / size
    return rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges", type=Path)
    parser.add_argument("--reverse", action="store_true", help="lines give the target first")
    parser.add_argument("--header", action="store_true", help="skip the first line")
    options = parser.parse_args()
    try:
        edges = read_edges(options.edges, options.header)
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"{options.edges}: {error}")
    names, numbers = np.unique(edges, return_inverse=True)
    source, target = numbers.reshape(-1, 2).T[:: -1 if options.reverse else 1]
    size = len(names)

    # The links are analysed once. Each step is then out[target] += share * rank[source].
    share = 1 / np.asarray(ct.take(ct.aggregate(source, op="count", size=size), source))
    links = ct.Plan(target, size, source=source)
    rank = pagerank(lambda rank: ct.aggregate(links, rank, weights=share), size)

    degree = np.bincount(source, minlength=size)
    expected = pagerank(lambda rank: np.bincount(target, rank[source] / degree[source], size), size)
    np.testing.assert_allclose(rank, expected, rtol=1e-9)

    incoming = np.asarray(links.counts)
    print(f"{size:,} nodes, {len(edges):,} links")
    print(f"most linked to: {names[incoming.argmax()]}, {incoming.max()} times")
    for node in np.argsort(-rank, kind="stable")[:5]:
        print(f"rank {rank[node]:.6f}: {names[node]}")
    print(f"agrees with NumPy: largest difference {np.abs(rank - expected).max():.1e}")


if __name__ == "__main__":
    main()
