"""The graph that the N rows share."""

import numpy as np

from bench.case import scaled

HEADS, WIDTH = 8, 8  # of the attention layer; as constants, they let Numba unroll its loops


def power_law_edges(rng: np.random.Generator, scale: float) -> tuple[np.ndarray, np.ndarray, int]:
    """Destinations, sources and the number of nodes, for 2 x 10^6 edges in no order.

    As with citations, sources are uniform and in-degrees follow a power law, of exponent 2.5. The
    busiest of the 10^5 nodes receives 2% of the edges.
    """
    nodes, edges = scaled(10**5, scale), scaled(2 * 10**6, scale)
    ranks = (nodes * rng.random(edges) ** 3).astype(np.int64)
    return rng.permutation(nodes)[ranks], rng.integers(0, nodes, edges), nodes
