"""A few points among very many bins cost little more than reading the edges."""

import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.bins.samples import EDGES, awkward_points, bins_by_search, bins_of
from tests.support import assert_same

START = 1_700_000_000 * 10**9
MANY = 400_000


def peak_bytes(call, *arguments):
    call(*arguments)  # threads keep their workspaces
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def many_edges(rng, kind):
    edges = np.cumsum(rng.integers(1, 999, MANY)) + (START if kind == "timestamps" else 0.0)
    return rng.choice(edges, 3000) + rng.integers(-1, 2, 3000), edges


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("kind", ["floats", "timestamps"])
def test_digitize_builds_no_table(rng, kind, step, right):
    points, edges = many_edges(rng, kind)
    arguments = points, edges[::step], right
    assert_same(ct.digitize(*arguments), np.digitize(*arguments))
    assert (
        peak_bytes(ct.digitize, *arguments) < peak_bytes(np.digitize, *arguments) + edges.nbytes / 4
    )


@pytest.mark.parametrize("kind", ["floats", "timestamps"])
def test_histograms_take_no_more_memory_than_numpys(rng, kind):
    points, edges = many_edges(rng, kind)
    limit = 1.05 * peak_bytes(np.histogram, points, edges)
    for count in (
        lambda: ct.histogram(points, edges)[0],
        lambda: ct.aggregate(ct.Bins(points, edges), op="count"),
    ):
        assert_same(count(), np.histogram(points, edges)[0])
        assert peak_bytes(count) < limit


@pytest.mark.parametrize("name", EDGES)
def test_a_coarse_table_finds_the_same_bins(rng, device, name):
    """Repeating the edges makes far more bins than there are points."""
    points = awkward_points(EDGES[name], rng)[1400:]
    edges = np.repeat(EDGES[name], 20_000 // len(EDGES[name]))
    index = ct.Bins(ct.tensor(points, device=device), edges)
    assert_same(bins_of(index), bins_by_search(points, edges))


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("dtype", ["f2", ">f4", ">i8"])
def test_a_table_is_not_copied(rng, dtype, op):
    table, index = np.zeros((128,) * 3, dtype), ct.Bins(rng.random((10, 3)), 128)
    assert peak_bytes(lambda: ct.scatter_into(table, index, 1, op)) < table.nbytes / 16
    assert np.count_nonzero(table) == 10
