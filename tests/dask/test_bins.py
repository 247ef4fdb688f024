"""Against `ct.Bins` on the whole sample, and against NumPy."""

import numpy as np
import pytest

import ctensor as ct
from tests.dask.test_aggregate import OPS, chunked, compute, da, filtered
from tests.support import assert_same, values_of

BINS, RANGE = (4, [-1, -0.3, 0.1, 2]), [(-1, 1), None]


@pytest.mark.parametrize("as_columns", [False, True])
def test_every_op_in_any_chunks(as_columns, rng):
    points, values = rng.standard_normal((300, 2)).round(1), 1 + rng.random((300, 3))
    points[::17, 1] = np.nan
    sample = [chunked(rng, x) for x in points.T] if as_columns else chunked(rng, points)
    lazy, whole = ct.dask.Bins(sample, BINS, RANGE), ct.Bins(points, BINS, RANGE)
    assert lazy.size == (4, 3)
    assert_same(lazy.edges, whole.edges)
    found = compute(ct.dask.aggregate(lazy, chunked(rng, values), OPS))
    expected = tuple(map(values_of, ct.aggregate(whole, values, OPS)))
    assert_same(found, expected, as_is=True, rtol=1e-9)


def test_a_vector_gets_numpys_histogram(rng, device):
    x = rng.random(500).round(2).astype(np.float32)
    tensors = da.from_array(x, 70).map_blocks(ct.tensor, device=device, meta=ct.tensor(x[:0]))
    index = ct.dask.Bins(tensors, 30, (0.1, 0.7))
    counts, edges = np.histogram(x, 30, (0.1, 0.7))
    assert_same(compute([ct.dask.aggregate(index, size=30)])[0], counts, as_is=True)
    assert_same(index.edges, [edges])


def test_a_filtered_catalogue(rng):
    points = rng.random((200, 2))
    index = ct.dask.Bins(filtered(points, points[:, 0] > 0.5, 30), 3, [(0, 1)] * 2)
    expected, _ = np.histogramdd(points[points[:, 0] > 0.5], 3, [(0, 1)] * 2)
    assert_same(compute([ct.dask.aggregate(index, 1.0)])[0], expected, as_is=True)


def test_masked_points_are_skipped():
    x = da.from_array(np.ma.array([0, 1, 1, 1], mask=[0, 1, 0, 0]), 2)
    lazy = ct.dask.aggregate(ct.dask.Bins(x, 2, (0, 2)), np.ma.masked_equal([1, 2, 4, 8], 8))
    assert compute([lazy])[0].tolist() == [1, 4]


def unreadable(*shape):
    return da.zeros(shape, chunks=2).map_blocks(lambda _: 1 / 0, meta=np.empty((0,) * len(shape)))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: ct.dask.Bins(unreadable(4), 3), ValueError, "axis 0 needs a range.*range="),
        (lambda: ct.dask.Bins(unreadable(4, 2), 3, RANGE), ValueError, "axis 1 needs a range"),
        (lambda: ct.dask.Bins(unreadable(4), "auto", (0, 1)), ValueError, "estimator"),
        (lambda: ct.dask.Bins(unreadable(4), [1, 2, 0]), ValueError, "monotonic"),
        (lambda: ct.dask.Bins(unreadable(4, 2, 2), 3), ValueError, r"\(n, d\)"),
        (lambda: ct.dask.Bins((unreadable(4), unreadable(5)), BINS), ValueError, "one length"),
        (lambda: ct.dask.Bins(unreadable(4) * 1j, [0, 1]), TypeError, "real"),
        (
            lambda: ct.aggregate(ct.dask.Bins(unreadable(4), [0, 1])),
            TypeError,
            "dask.aggregate only",
        ),
    ],
)
def test_bad_arguments_raise_without_reading(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize("options", [{"size": 2}, {"mode": "clip"}])
def test_the_bins_decide_size_and_mode(options):
    with pytest.raises(ValueError, match="conflicts"):
        ct.dask.aggregate(ct.dask.Bins(unreadable(4), [0, 1]), **options)
