"""Two worker processes on loopback."""

from pathlib import Path

import numpy as np
import pytest

import ctensor as ct
from tests.dask.test_aggregate import OPS, compute, da
from tests.safety.processes import run_python
from tests.support import assert_same

distributed = pytest.importorskip("distributed")


def test_a_cluster_gives_the_bits_of_one_process(rng):
    index, values = rng.integers(0, 50, 30_000), 1 + rng.standard_normal((30_000, 2)) / 100
    tensors = da.from_array(values, (1000, 1)).map_blocks(ct.tensor, meta=ct.zeros(0, 0))
    lazy = ct.dask.aggregate(da.from_array(index, 1000), tensors, OPS, size=51)
    points = rng.standard_normal((30_000, 2)).round(2)
    bins = ct.dask.Bins(da.from_array(points, (7000, 2)), 20, [(-2, 2)] * 2)
    mesh = {"order": 2, "origin": -2, "spacing": 0.25, "mode": "wrap"}
    grid = ct.dask.deposit((16, 16), da.from_array(points, 1500), values[:, 0], **mesh)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        found = client.compute(list(lazy), sync=True)
        counts = client.compute(ct.dask.aggregate(bins, 1.0), sync=True)
        deposited = client.compute(grid, sync=True)
        with pytest.raises(IndexError, match="index 50 "):
            client.compute(ct.dask.aggregate(da.arange(51, chunks=9), size=50), sync=True)
    assert_same(counts, np.histogramdd(points, 20, [(-2, 2)] * 2)[0], as_is=True)
    assert_same(deposited, *compute([grid]), as_is=True, bits=True)
    at_once = ct.deposit(np.zeros((16, 16)), points, values[:, 0], **mesh)
    assert_same(deposited, at_once, as_is=True, rtol=1e-12)
    expected = ct.aggregate(index, values, OPS, size=51)
    for remote, local, whole in zip(found, compute(lazy), expected, strict=True):
        assert_same(remote, local, as_is=True, bits=True)
        assert_same(remote, np.asarray(whole), as_is=True, rtol=1e-10)


@pytest.mark.unsanitized
def test_the_example_outgrows_its_workers_and_survives_losing_one():
    example = Path(__file__).parents[2] / "examples/out_of_core.py"
    output = run_python(example, "--chunks", "40", "--memory", "300")
    assert "640 MB of data; 2 workers with a limit of 600 MB" in output
    assert "100% Completed" in output
    assert "workers killed on the way: 1" in output
    assert "agrees with NumPy" in output
