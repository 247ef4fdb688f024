"""Dask picks one of its two kinds of array at import, so each needs a process of its own."""

import pytest

from tests.safety.processes import run_code, run_python

pytest.importorskip("dask.array._array_expr")

PROGRAM = """
    import os
    import dask, dask.array as da, numpy as np
    import ctensor as ct

    assert hasattr(da.ones(1), "expr") == (os.environ["DASK_ARRAY__QUERY_PLANNING"] == "True")
    rng = np.random.default_rng(0)
    index, values = rng.integers(0, 5, (20, 6)), rng.integers(0, 9, (20, 6, 3))
    ops = ("sum", "argmax", "last")
    lazy = ct.dask.aggregate(da.from_array(index, (3, 4)), da.from_array(values, 7), ops, size=5)
    for found, expected in zip(dask.compute(*lazy), ct.aggregate(index, values, ops)):
        assert found.tolist() == expected.tolist()
    assert (lazy.sum + 1)[2].compute().tolist() == (values[index == 2].sum(0) + 1).tolist()

    days = np.arange(20) // 3
    lazy = ct.dask.aggregate(days, da.from_array(values, (6, 4, 3)), ("median", "max"))
    assert lazy.median.chunks == lazy.max.chunks == ((2, 2, 2, 1), (4, 2), (3,))
    for found, expected in zip(dask.compute(*lazy), ct.aggregate(days, values, lazy._fields)):
        assert found.tolist() == expected.tolist()

    dates, weights = values.astype("M8[s]"), rng.integers(1, 4, 20)
    lazy = ct.dask.aggregate(days, da.from_array(dates, (6, 4, 3)), "mean", weights=weights)
    assert lazy.compute().tolist() == ct.aggregate(days, dates, "mean", weights=weights).tolist()

    points = rng.random((99, 2))
    bins = ct.dask.Bins(da.from_array(points, 10), 3, [(0, 1)] * 2)
    expected, _ = np.histogramdd(points, 3, [(0, 1)] * 2)
    assert ct.dask.aggregate(bins).compute().tolist() == expected.tolist()

    values = rng.random((99, 3))
    grid = ct.dask.deposit((2, 2, 3), da.from_array(points, 10), da.from_array(values, (7, 2)))
    assert np.allclose((grid + 1).compute(), ct.deposit(np.ones((2, 2, 3)), points, values))
"""


@pytest.mark.parametrize("planning", ["True", "False"])
def test_query_planning_on_and_off(planning):
    run_code(PROGRAM, DASK_ARRAY__QUERY_PLANNING=planning)


@pytest.mark.slow
def test_the_other_tests_under_query_planning(request):
    names = "aggregate", "bins", "deposit", "labels_in_memory", "exact", "cluster"
    paths = [request.path.with_name(f"test_{name}.py") for name in names]
    run_python("-m", "pytest", "-q", *paths, DASK_ARRAY__QUERY_PLANNING="True")
