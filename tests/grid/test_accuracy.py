"""The error of a float32 or float16 deposit does not grow with the points."""

import numpy as np
import pytest

import ctensor as ct
from ctensor._core.grid import GridCall, needs_float64
from ctensor._core.storage import backend_for
from tests.grid import oracle
from tests.grid.test_not_finite import each_summation
from tests.grid.test_transfer import METHODS, each_order
from tests.support import values_of


def assert_within_bound(found, start, positions, values, **place):
    start, values = start.astype(float), np.asarray(values, float)
    truth = oracle.deposit(start, positions, values, **place)
    bound = 1e-5 * oracle.deposit(abs(start), positions, abs(values), **place)
    assert (abs(values_of(found) - truth) <= bound + 1e-15).all()


@each_summation
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("count", [100, 1000])
@pytest.mark.parametrize("shape", [(4,), (30_000,), (2**21,), (90, 90, 90)], ids=str)
def test_points_on_a_large_node_all_count(device, summation, order, count, shape):
    grid, node = ct.zeros(shape, dtype=np.float32, device=device), (1,) * len(shape)
    grid[node] = 2**24
    ct.deposit(grid, ct.ones((count, len(shape)), device=device), order=order, summation=summation)
    assert float(grid[node]) == 2**24 + count


@pytest.mark.parametrize("dtype", ["f4", ">f4"])
def test_a_crowded_node_in_a_huge_sparse_grid(rng, dtype):
    """There are fewer points than tiles. Most of the grid's pages are never touched."""
    grid = np.zeros(2**26, dtype)
    grid[5] = 2**24
    positions = np.where(np.arange(2000) % 2, 5, rng.integers(1, 200, 2000) << 18)
    ct.deposit(grid, positions, 0.004)
    assert grid[5] == 2**24 + 4


@pytest.mark.parametrize("size", [4, 2**20])
def test_a_float32_cell_counts_past_2_to_the_24(size):
    grid = ct.deposit(np.zeros(size, np.float32), np.broadcast_to(1.0, 2**24 + 2**20), order=0)
    assert grid[1] == 2**24 + 2**20


@pytest.mark.parametrize(("dtype", "value"), [("f4", 0.1), ("f2", 0.01), ("c8", 0.1 - 0.3j)])
@pytest.mark.parametrize("size", [4, 2**20])
def test_two_million_tenths(dtype, value, size):
    value = np.dtype(dtype).type(value)
    grid = ct.deposit(np.zeros(size, dtype), np.broadcast_to(1.0, 2 * 10**6), value)
    assert grid[1] == grid.dtype.type(2e6 * value.item())


@each_order
@pytest.mark.parametrize("method", METHODS)
def test_crowded_nodes_by_every_method(rng, device, order, method):
    sizes, count, reach = METHODS[method]
    positions = rng.uniform(0, reach, (count, 2))
    positions[::2], positions[1::4] = 7.3, rng.uniform(-2, 2, positions[1::4].shape)
    start, place = np.zeros(sizes, np.float32), {"order": order, "mode": "clip"}
    start[:9:7, :9:7] = 2**21
    for summation in ("reproducible", "fastest")[: 1 + (device != "cpu")]:
        grid, points = ct.tensor(start, device=device), ct.tensor(positions, device=device)
        ct.deposit(grid, points, 0.1, summation=summation, **place)
        assert_within_bound(grid, start, positions, 0.1, **place)


@pytest.mark.parametrize(
    ("sizes", "corner"), [((1, 1, 50), 0), ((1, 1, 1), 0), ((62, 62, 62), 61)], ids=str
)
def test_an_edge_node_that_many_places_reach(rng, device, sizes, corner):
    """Under "clip", up to 343 places of the tiles are one node. Each gets half its last digit."""
    near = np.indices((4, 4, 4)).reshape(3, -1).T + corner - 1.5
    positions = np.repeat(near, 30, axis=0) + rng.uniform(-0.3, 0.3, (64 * 30, 3))
    start = np.full(sizes, 2**24, np.float32)
    grid, place = ct.tensor(start, device=device), {"order": 3, "mode": "clip"}
    ct.deposit(grid, ct.tensor(positions, device=device), 0.03, **place)
    truth = oracle.deposit(start.astype(float), positions, 0.03, **place)
    assert abs(values_of(grid) - truth).max() <= (8 if device == "cpu" else 64)


@pytest.mark.parametrize("channels", [(), (17,)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "c8", ">f4"])
@pytest.mark.parametrize("size", [4, 2**17])
def test_values_too_large_for_float32_all_count(device, dtype, size, channels):
    """Each 256 of their shares are less than half the last digit of the node."""
    start = np.zeros((size, *channels), dtype)
    start[1] = 2.0**127
    positions = np.tile([0, 2.0**-35], 2**14)
    values = np.tile([-(2.0**129), 2.0**129], 2**14).reshape(-1, *(1,) * len(channels))
    grid = start.copy() if device == "cpu" else ct.tensor(start, device=device)
    ct.deposit(grid, ct.tensor(positions, device=device), ct.tensor(values, device=device))
    found = grid if device == "cpu" else values_of(grid)
    assert (found[1] == 2.0**127 + 2.0**108).all()
    assert np.isfinite(found).all()


def test_large_values_overflow_only_their_nodes():
    grid = np.full(2**20, -0.0, np.float32)
    with pytest.warns(RuntimeWarning, match="overflow encountered in deposit"):
        ct.deposit(grid, np.arange(20_000), np.where(np.arange(20_000) == 7, 1e300, 1))
    assert np.isinf(grid).nonzero()[0].tolist() == [7]
    assert np.signbit(grid[20_000:]).all()


@pytest.mark.parametrize("order", [0, 3])
def test_a_kernel_declines_points_that_would_round_a_node_too_often(device, order):
    """`deposit` then adds them in float64. So many would take too long to add here."""
    grid, one = ct.zeros((70, 70, 70, 1), dtype="f4", device=device), ct.ones((), device=device)
    geometry = order, [0] * 3, [1] * 3, ["wrap"] * 3
    call = GridCall(grid, (one.expand(10**10, 3),), geometry, one.expand(10**10, 1), None)
    assert needs_float64(backend_for(grid.device).deposit(call, True)[0])
    assert not values_of(grid).any()


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(
    ("sizes", "count"), [((40,), 9), ((40,), 900), ((9, 9, 9), 900), ((2**19,), 900)], ids=str
)
def test_a_small_weight_keeps_its_digits(device, order, sizes, count):
    """A float32 fraction just below 1 would be off by a fifth of this distance."""
    positions = np.full((count, len(sizes)), 4.25)
    positions[:, 0] = 4 + (order == 2) / 2 - 1.5e-7
    grid = ct.zeros(sizes, dtype=np.float32, device=device)
    ct.deposit(grid, ct.tensor(positions, device=device), order=order)
    found = values_of(grid)[(order + 1) // -2 + 4 + (order == 2)].sum()
    assert found == pytest.approx(count * 1.5e-7**order / [1, 2, 6][order - 1], rel=1e-5, abs=0)
