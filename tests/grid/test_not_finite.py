"""NaN, infinities and overflow in `deposit` and `interpolate`."""

import numpy as np
import pytest

import ctensor as ct
from tests.grid import oracle
from tests.support import assert_same

each_summation = pytest.mark.parametrize("summation", ["reproducible", "fastest"])
# A few points, a grid that is one tile, many tiles, and several passes over the channels.
METHODS = [((9,), (), 20), ((9, 8, 7), (), 1500), ((1100, 1000), (), 9000), ((19, 18), (17,), 300)]


def on_a_lattice(rng, count, sizes, order, mode):
    """Quarters of a node, so that many weights are exactly 0."""
    margin = round(2 * (order - 1)) + (order == 0) if mode == "raise" else -10
    return rng.integers(margin, 4 * (np.array(sizes) - 1) - margin + 1, (count, len(sizes))) / 4


def spoiled(rng, shape, dtype, share):
    numbers = rng.random(shape).astype(dtype)
    chosen = rng.random(shape) < share
    numbers[chosen] = rng.choice([np.nan, np.inf, -np.inf], chosen.sum())
    return numbers


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "drop"])
@pytest.mark.parametrize(("sizes", "channels", "count"), METHODS, ids=str)
def test_a_node_of_weight_0_is_left_alone(rng, device, order, mode, sizes, channels, count):
    dtype, place = rng.choice(["f4", "f8"]), {"order": order, "mode": mode}
    positions = on_a_lattice(rng, count, sizes, order, mode)
    field = spoiled(rng, sizes + channels, dtype, 0.3 / (order + 1) ** len(sizes))
    values = spoiled(rng, (count, *channels), rng.choice(["f4", "f8"]), 3 / count)
    read, spread = np.zeros(values.shape), np.zeros(field.shape)
    with np.errstate(invalid="ignore"):
        for nodes, weights in oracle.updates(field.shape, positions, **place):
            read += np.where(weights == 0, 0, field[nodes] * weights)
            np.add.at(spread, nodes, np.where(weights == 0, 0, values * weights))
    grid, points, given = (ct.tensor(x, device=device) for x in (field, positions, values))
    assert_same(ct.interpolate(grid, points, **place), read.astype(dtype), rtol=1e-5)
    for summation in ("reproducible", "fastest"):
        found = ct.deposit(ct.zeros_like(grid), points, given, summation=summation, **place)
        assert_same(found, spread.astype(dtype), rtol=1e-5)


@pytest.mark.parametrize("count", [1, 600])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
def test_a_point_on_a_node_meets_no_neighbour(device, dtype, count):
    grid = ct.tensor(np.array([1, 2, np.nan, 4], dtype), device=device)
    out = ct.zeros(6 * count, dtype=dtype, device=device)[::-2]
    ct.interpolate(grid, [1.0, 1.5, 3] * count, out=out)
    assert_same(out, np.array([2, np.nan, 4] * count, dtype))
    found = ct.deposit(ct.ones_like(grid), [1.0] * count, np.inf)
    assert_same(found, np.array([1, np.inf, 1, 1], dtype))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_gives_a_neighbour_no_weight(device, dtype):
    lat = np.linspace(-90, 90, 1801)
    field = np.where(np.arange(1801) % 2, np.nan, lat)
    grid, points = ct.tensor(field, device=device), ct.tensor(lat.astype(dtype), device=device)
    place = {"origin": lat[0], "spacing": lat[1] - lat[0]}
    assert_same(ct.interpolate(grid, points, **place), field)
    assert_same(ct.deposit(ct.zeros_like(grid), points, grid, **place), field, atol=0.1)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_largest_float_interpolates_to_itself(rng, device, order):
    lowest = np.finfo(np.float32).min
    grid = ct.full((5, 5), lowest, dtype=np.float32, device=device)
    found = ct.interpolate(grid, ct.tensor(rng.uniform(1, 3, (900, 2)), device=device), order=order)
    assert_same(found, np.full(900, lowest), rtol=1e-6)


@pytest.mark.parametrize("axis", range(3))
def test_a_plane_of_the_largest_float_keeps_its_weight(rng, device, axis):
    largest = np.finfo(np.float32).max
    nodes, positions = np.zeros((5, 5, 5), np.float32), rng.uniform(1.6, 2.4, (900, 3))
    np.moveaxis(nodes, axis, 0)[2] = largest
    grid, points = ct.tensor(nodes, device=device), ct.tensor(positions, device=device)
    expected = largest * (0.75 - (positions[:, axis] - 2) ** 2)
    assert_same(ct.interpolate(grid, points, order=2), expected.astype(np.float32), rtol=1e-5)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("size", "count"), [(5, 200), (5, 9000), (104, 9000)])
def test_planes_that_overflow_both_ways_cancel(rng, device, axis, dtype, size, count):
    largest = np.finfo(dtype).max
    nodes, positions = np.zeros((size,) * 3, dtype), rng.uniform(1.5, 2.5, (count, 3))
    np.moveaxis(nodes, axis, 0)[1::2] = -largest
    np.moveaxis(nodes, axis, 0)[2] = largest
    grid, points = ct.tensor(nodes, device=device), ct.tensor(positions, device=device)
    expected = 0.5 - 2 * (positions[:, axis] - 2) ** 2
    found = ct.interpolate(grid, points, order=2) / largest
    assert_same(found, expected.astype(dtype), atol=1e-5)


@each_summation
@pytest.mark.parametrize(("size", "count"), [(3, 1), (3, 600), (400_000, 600)])
@pytest.mark.parametrize("shared", [False, True])
def test_a_value_is_weighted_before_it_is_rounded(device, summation, size, count, shared):
    grid = ct.zeros(size, dtype=np.float32, device=device)
    values = 2e39 if shared else ct.full((count,), 2e39, device=device)
    with np.errstate(over="ignore"):
        ct.deposit(grid, [1e-30] * count, values, summation=summation)
    assert_same(grid[:3], np.float32([np.inf, 2e9 * count, 0]), rtol=1e-4)


def test_a_value_too_large_for_the_grid_may_fit_once_spread(device):
    grid = ct.deposit(ct.zeros(2, dtype=np.complex64, device=device), [0.5], 6e38 + 2j)
    assert_same(grid, np.full(2, 3e38 + 1j, np.complex64))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(("size", "count"), [(4, 2), (4, 70_000), (400_000, 70_000)])
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "c8"])
def test_overflow_follows_errstate_once_all_is_written(threads, order, size, count, dtype):
    threads(2)
    positions, values = np.full(count + 1, 1.0), np.zeros(count + 1)
    positions[0], values[0], values[-2:] = 3, 5, np.finfo(dtype).max
    grids = np.zeros((3, size), dtype)
    with pytest.warns(RuntimeWarning, match="overflow encountered in deposit"):
        ct.deposit(grids[0], positions, values, order=order)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        ct.deposit(grids[1], positions, values, order=order)
    with np.errstate(over="ignore"):
        ct.deposit(grids[2], positions, values, order=order)
    assert grids[:, :4].tolist() == [[0, np.inf, 0, 5]] * 3


@pytest.mark.parametrize("count", [1, 600])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_nothing_else_is_reported_as_overflow(dtype, count):
    grid = np.zeros(3, dtype)
    with np.errstate(all="raise"):
        ct.deposit(grid, [1e308, 0] * count, [1e300, 1e-30] * count, spacing=0.1, mode="drop")
        ct.deposit(grid, [0, 1] * count, [np.inf, np.nan] * count)
        ct.deposit(grid, [0, 1] * count)
    assert_same(grid, np.array([np.inf, np.nan, 0], dtype), as_is=True)


def test_interpolating_into_a_narrower_out_warns():
    out = np.zeros(2, np.float32)
    with pytest.warns(RuntimeWarning, match="overflow"):
        ct.interpolate([1e300, 2], [0, 1], out=out)
    assert out.tolist() == [np.inf, 2]


def test_dask_reports_overflow_between_chunks():
    da = pytest.importorskip("dask.array")
    lazy = ct.dask.deposit(2, da.zeros(2, chunks=1), 3e38, dtype=np.float32)
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert lazy.compute(scheduler="sync").tolist() == [np.inf, 0]
