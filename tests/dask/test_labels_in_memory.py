"""Results that are chunked along their bins, order statistics, Plans and sources."""

import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor.dask import _index, _layout, _partials
from tests.dask.test_aggregate import OPS, ORDERED, check, chunked, compare, compute, da, dask
from tests.support import assert_same

DAYS = np.arange(3 * 360)
LABELS = {
    "sorted": DAYS // 7,
    "descending": DAYS[::-1] // 7,
    "month": DAYS // 30 % 12,
    "day of year": DAYS % 360,
    "random": np.random.default_rng(0).integers(-1, 500, len(DAYS)),
    "with gaps": np.where(DAYS % 400 < 250, DAYS // 5, -1),
}


def recording(values, chunks):
    """`values` as a Dask array, and a list that takes the place of each chunk that is read."""
    reads = []

    def read(block, block_id):
        reads.append(block_id)
        return block

    return da.from_array(values, chunks).map_blocks(read, meta=values[:0]), reads


@pytest.mark.parametrize("op", ["mean", "median"])
@pytest.mark.parametrize("name", LABELS)
def test_a_result_chunk_reads_only_the_chunks_that_touch_it(rng, name, op):
    labels, values = LABELS[name], rng.random((len(DAYS), 2))
    lazy, reads = recording(values, (50, 2))
    result = ct.dask.aggregate(labels, lazy, op, size=500, mode="drop")
    expected = ct.aggregate(labels, values, op, size=500, mode="drop").numpy()
    assert len(result.chunks[0]) > 4 or name == "random"
    for end, width in zip(np.cumsum(result.chunks[0]).tolist(), result.chunks[0], strict=True):
        reads.clear()
        (found,) = compute([result[end - width : end]])
        assert_same(found, expected[end - width : end], as_is=True, rtol=1e-13)
        touching = np.unique(DAYS[(labels >= end - width) & (labels < end)] // 50)
        assert sorted(reads) == [(at, 0) for at in touching]


def test_the_chunks_of_the_result_follow_those_of_the_input():
    hours = da.zeros((24 * 59, 4), chunks=((24 * 31, 24 * 28), 2))
    assert ct.dask.aggregate(np.arange(24 * 59) // 24, hours).chunks == ((31, 28), (2, 2))
    years = da.zeros(len(DAYS), chunks=360)
    assert ct.dask.aggregate(LABELS["month"], years).chunks == ((12,),)


@pytest.mark.parametrize("op", ["sum", "median"])
@pytest.mark.parametrize("period", [1, 12, 365, 10**5, None])
def test_the_graph_grows_with_the_chunks(rng, op, period):
    chunks, count = 1000, 30_000
    labels = rng.integers(0, 10**4, count) if period is None else np.arange(count) % period
    result = ct.dask.aggregate(labels, da.zeros(count, chunks=count // chunks), op)
    assert len(result.__dask_graph__()) < 12 * chunks


@pytest.mark.parametrize("lazy_labels", [False, True])
def test_a_task_holds_only_the_bins_that_it_touches(lazy_labels):
    """A table of all the bins would take 16 MB."""
    labels = np.arange(2000) // 4 * 2000
    index = da.from_array(labels, 100) if lazy_labels else labels
    result = ct.dask.aggregate(index, da.ones(2000, chunks=100), "mean", size=10**6)
    sizes = []

    def measure(key, block, *_):
        if isinstance(block, _partials.Partial):
            sizes.append(dask.sizeof.sizeof(block))

    with (
        dask.callbacks.Callback(posttask=measure),
        dask.config.set({"optimization.fuse.active": False}),
    ):
        (found,) = compute([result])
    assert np.flatnonzero(found == 1).tolist() == labels[::4].tolist()
    assert len(sizes) >= 20
    assert 25 * 16 < min(sizes) <= max(sizes) < 10_000


@pytest.mark.parametrize("chunk", [31, 360])
def test_a_climatology_does_not_hold_its_input(monkeypatch, chunk):
    """Counts the bins that are held if tasks run in the order of Dask's priorities."""
    monkeypatch.setattr(_layout, "MOST_CELLS", 45)
    days = np.arange(200 * 360)
    result = ct.dask.aggregate(days % 360, da.ones(len(days), chunks=chunk), "mean")
    graph = dict(result.__dask_graph__())
    needs, readers = dask.core.get_deps(graph)
    priorities, held, most = dask.order.order(graph), set(), 0
    for key in sorted(graph, key=priorities.get):
        held |= {key} if key[0].startswith(("aggregate-chunk", "merge", "split")) else set()
        most = max(most, sum(45 if each[0].startswith("split") else chunk for each in held))
        for need in needs[key]:
            readers[need].discard(key)
            held -= set() if readers[need] else {need}
    assert len(result.chunks[0]) >= 8
    assert 0 < most < len(days) / 10


@pytest.mark.parametrize("chunk", [31, 100])
def test_ties_in_a_climatology_go_to_the_earlier_year(rng, chunk):
    labels, values = np.arange(6 * 120) % 120, rng.choice([0.0, -0.0], (6 * 120, 2))
    ops = ("first", "last", "min", "max", "argmin", "argmax")
    found = compute(ct.dask.aggregate(labels, da.from_array(values, (chunk, 2)), ops))
    expected = [each.numpy() for each in ct.aggregate(labels, values, ops)]
    assert_same(list(found), expected, as_is=True, bits=True)


def test_labels_that_broadcast_are_not_stretched():
    cube = da.zeros((400, 500, 500), chunks=(50, 500, 500))
    tracemalloc.start()
    try:
        ct.dask.aggregate(np.arange(400)[:, None, None] // 2, cube, ("mean", "median"))
        ct.dask.aggregate((np.arange(400)[:, None, None], np.eye(500, dtype=int)[None]), cube)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", LABELS)
def test_large_results_and_groups_are_cut_finer(rng, monkeypatch, name):
    monkeypatch.setattr(_layout, "MOST_CELLS", 400)
    labels, values = LABELS[name], rng.integers(0, 4, (3, len(DAYS), 4)) / 2
    options = {"axis": 1, "mode": "drop", "q": 0.3, "where": rng.random(values.shape) < 0.8}
    with dask.config.set({"array.chunk-size": "4 kB"}):
        compare(rng, labels, labels, values, ("sum", "argmin", "last", *ORDERED), **options)
        lazy = da.from_array(values, (3, 100, 4))
        sums, medians = ct.dask.aggregate(labels, lazy, ("sum", "median"), axis=1, mode="drop")
    assert max(sums.chunks[1]) * 12 <= 400
    assert medians.numblocks[0] * medians.numblocks[2] > 1


def test_regions_over_two_axes(rng):
    regions = np.add.outer(np.arange(12) // 4 * 4, np.arange(16) // 4)
    regions[rng.random(regions.shape) < 0.2] = -1
    values = np.where(rng.random((5, 12, 16)) < 0.1, np.nan, rng.integers(0, 3, (5, 12, 16)))
    for weights in rng.random((12, 1)), rng.random(values.shape):
        check(rng, regions, values, OPS, size=12, axis=1, mode="drop", weights=weights, skipna=True)


def test_a_grid_of_bins_is_cut_along_its_first_axis(rng, monkeypatch):
    index, values = (
        (np.arange(12)[:, None] // 2, rng.integers(0, 3, (1, 5))),
        rng.random((12, 5, 2)),
    )
    lazy = da.from_array(values, (4, 5, 1))
    assert ct.dask.aggregate(index, lazy, size=(7, 3)).chunks == ((2, 2, 3), (3,), (1, 1))
    check(rng, index, values, OPS, size=(7, 3))
    monkeypatch.setattr(_index, "MOST_GROWTH", 0)
    compare(rng, index, index, values, OPS)


def test_plans_and_bins(rng):
    points, values = np.sort(rng.standard_normal((90, 2)), 0), rng.random((2, 90))
    bins = ct.Bins(points, (4, 3), [(-1, 1)] * 2)
    for index in bins, ct.Plan(bins), ct.Plan.from_keys(rng.integers(0, 9, 90) * 1000):
        compare(rng, index, index, values, (*OPS, "median"), axis=1, weights=rng.random(90))
    compare(rng, ct.dask.Bins(points, (4, 3), [(-1, 1)] * 2), bins, values, ("median",), axis=1)


@pytest.mark.parametrize("shape", [(60,), (1,), (0,), (12, 5)], ids=str)
@pytest.mark.parametrize("as_plan", [False, True])
def test_a_source(rng, shape, as_plan):
    labels, source = rng.integers(-1, 8, shape), rng.integers(-20, 20, shape)
    values = rng.integers(0, 4, (2, 20, 3)) / 2
    options = {"size": 9, "mode": "drop", "source": source}
    index, options = (ct.Plan(labels, **options), {}) if as_plan else (labels, options)
    for more in (
        {},
        {"weights": rng.random(1), "where": np.array(True)},
        {"weights": rng.random(shape[-1]), "where": rng.random(shape) < 0.8},
        {"weights": rng.random((*shape, 3)), "where": rng.random((2, *shape, 1)) < 0.8},
    ):
        compare(rng, index, index, values, (*OPS, "median"), axis=1, **options, **more)
    if as_plan:
        compare(rng, index, index, 2, ("sum", "count"))


def test_a_source_reads_only_the_chunks_that_it_names():
    lazy, reads = recording(np.arange(8.0), 2)
    result = ct.dask.aggregate([0, 1, 0], lazy, source=[7, 0, 1], weights=[1, 2, 3])
    assert compute([result])[0].tolist() == [10, 0]
    assert sorted(reads) == [(0,), (3,)]


def test_masks(rng):
    values = np.ma.masked_less(rng.random((30, 2)), 0.2)
    labels = np.ma.masked_equal(rng.choice([0, 1, 2, 99], 30), 99)
    source = np.ma.masked_equal(rng.choice([*range(30), *[99] * 9], 30), 99)
    compare(rng, labels, labels, values, (*OPS, "median"))
    compare(rng, labels, labels, values, (*OPS, "median"), source=source)


def test_results_outlive_changes_to_the_labels(rng):
    labels, values, q = np.arange(6) // 2, np.arange(6.0), [0.0]
    lazy = ct.dask.aggregate(labels, chunked(rng, values), ("sum", "quantile"), q=q)
    labels[:], q[0] = 0, 1.0
    assert [found.tolist() for found in compute(lazy)] == [[1, 5, 9], [[0, 2, 4]]]


def test_results_can_be_persisted_and_aggregated_again():
    daily = ct.dask.aggregate(np.arange(48) // 4, da.arange(48.0, chunks=8), "mean")
    for given in daily, daily.persist(scheduler="synchronous"):
        found = compute(ct.dask.aggregate(np.arange(12) % 2, given, ("max", "median")))
        assert [each.tolist() for each in found] == [[41.5, 45.5], [21.5, 25.5]]
