"""Two worker processes on loopback."""

import contextlib
import logging
import signal
from pathlib import Path

import numpy as np
import pytest

import ctensor as ct
from tests.dask.test_aggregate import OPS, ORDERED, compute, da, dask
from tests.dask.test_exact import hard
from tests.safety.processes import run_python
from tests.support import assert_same

distributed = pytest.importorskip("distributed")
# A busy machine sets it off.
pytestmark = pytest.mark.filterwarnings("ignore:Creating scratch directories is taking")


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    # By default, a cluster gives up on a worker whose replacement takes 15 seconds to start.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client
        with contextlib.suppress(TimeoutError):  # so that no replacement is stopped half started
            client.wait_for_workers(2, timeout=60)


def test_a_cluster_gives_the_bits_of_one_process(rng, client):
    index, values = rng.integers(0, 50, 30_000), 1 + rng.standard_normal((30_000, 2)) / 100
    tensors = da.from_array(values, (1000, 1)).map_blocks(ct.tensor, meta=ct.zeros(0, 0))
    lazy = ct.dask.aggregate(da.from_array(index, 1000), tensors, OPS, size=51)
    points = rng.standard_normal((30_000, 2)).round(2)
    bins = ct.dask.Bins(da.from_array(points, (7000, 2)), 20, [(-2, 2)] * 2)
    mesh = {"order": 2, "origin": -2, "spacing": 0.25, "mode": "wrap"}
    grid = ct.dask.deposit((16, 16), da.from_array(points, 1500), values[:, 0], **mesh)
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


def test_exact_states_cross_between_workers(rng, client):
    index, values = rng.integers(0, 9, 900), hard(rng, 900, "f8")
    points, exact = rng.uniform(0, 7, 900), {"summation": "exact"}
    lazy = ct.dask.aggregate(index, da.from_array(values, 50), ("sum", "var"), **exact)
    grid = ct.dask.deposit(8, da.from_array(points, 50), values, **exact)
    expected = [each.numpy() for each in ct.aggregate(index, values, ("sum", "var"), **exact)]
    expected.append(ct.deposit(np.zeros(8), points, values, **exact))
    assert_same(client.compute([*lazy, grid], sync=True), expected, as_is=True, bits=True)


@pytest.mark.parametrize("method", ["tasks", "p2p"])
def test_order_statistics_with_either_rechunk(rng, client, method):
    days, values = np.arange(240) % 24, np.ma.masked_less(rng.random((240, 12)), 0.2)
    with (
        client.as_current(),
        dask.config.set({"array.chunk-size": 500, "array.rechunk.method": method}),
    ):
        lazy = ct.dask.aggregate(days, da.from_array(values, (40, 12)), ORDERED, q=[0.1, 0.7])
    expected = ct.aggregate(days, values, ORDERED, q=[0.1, 0.7])
    found = client.compute(list(lazy), sync=True)
    assert_same(found, [each.numpy() for each in expected], as_is=True, bits=True)


@pytest.mark.unsanitized
def test_a_killed_worker_changes_no_bit(rng, client, tmp_path):
    marker = tmp_path / "killed"

    def kill_once(block, block_id):
        if block_id[0] == 12 and not marker.exists():
            marker.touch()
            signal.raise_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        return block

    months, values = np.arange(2000) // 30 % 12, da.from_array(rng.random((2000, 6)), (100, 6))
    fatal, ops = values.map_blocks(kill_once, meta=np.empty((0, 0))), (*OPS, "median")
    found = client.compute(list(ct.dask.aggregate(months, fatal, ops)), sync=True)
    assert marker.exists()
    assert_same(found, list(compute(ct.dask.aggregate(months, values, ops))), as_is=True, bits=True)


@pytest.mark.unsanitized
def test_the_example_outgrows_its_workers_and_survives_losing_one():
    example = Path(__file__).parents[2] / "examples/out_of_core.py"
    output = run_python(example, "--chunks", "40", "--memory", "300")
    assert "640 MB of data; 2 workers with a limit of 600 MB" in output
    assert "100% Completed" in output
    assert "workers killed on the way: 1" in output
    assert "agrees with NumPy" in output
