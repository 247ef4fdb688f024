"""`interpolate(gradient=True)`, and the derivatives of both functions that autograd uses."""

import numpy as np
import pytest

import ctensor as ct
from ctensor._indexed.grid.transfer import deposit_derivative, interpolate_derivative
from tests.grid import oracle
from tests.grid.test_not_finite import on_a_lattice, spoiled
from tests.grid.test_transfer import each_order, noise, scattered
from tests.support import assert_same, values_of

each_mode = pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "drop"])
# A few points, one tile, sparse and buffered tiles, and several passes over the channels.
each_method = pytest.mark.parametrize(
    ("sizes", "channels", "count"),
    [((9,), (2,), 20), ((9, 8, 7), (), 600), ((600, 610), (3,), 3000), ((19, 18), (17,), 300)],
    ids=str,
)


def expected_gradient(grid, positions, **place):
    units = np.eye(positions.shape[1], dtype=int)
    return np.stack([oracle.interpolate(grid, positions, derivative=u, **place) for u in units], -1)


@each_order
@each_mode
@each_method
def test_derivatives_of_any_order(rng, device, order, mode, sizes, channels, count):
    dims, dtype = len(sizes), rng.choice(["f4", "f8", "c16"])
    origin, spacing = rng.normal(size=dims), rng.uniform(0.7, 2, dims) * rng.choice([-1, 1], dims)
    coordinates = scattered(rng, count, sizes, order, mode)
    coordinates[count // 9 :] = 1 + coordinates[count // 9 :] % min(min(sizes) - 3, 40)
    positions = origin + spacing * coordinates
    field, values = noise(rng, sizes + channels, dtype), noise(rng, (count, *channels), dtype)
    grid, points, given = (ct.tensor(x, device=device) for x in (field, positions, values))
    place = {"order": order, "mode": mode, "origin": origin, "spacing": spacing}
    error = {"atol": 2e-4, "rtol": 1e-5} if dtype == "f4" else {"atol": 1e-10, "rtol": 1e-10}
    found = ct.interpolate(grid, points, gradient=True, **place)
    assert_same(found, expected_gradient(field, positions, **place), device=device, **error)
    place["derivative"] = tuple(rng.integers(0, max(order, 1) + 1, dims).tolist())
    found = interpolate_derivative(grid, points, **place)
    assert_same(found, oracle.interpolate(field, positions, **place), **error)
    found = deposit_derivative(grid, points, given, **place)
    assert_same(found, oracle.deposit(field, positions, values, **place), **error)


@pytest.mark.parametrize("order", [1, 2, 3])
@each_mode
def test_the_gradient_is_the_slope_of_the_values(rng, order, mode):
    grid, spacing = rng.random((7, 8, 6)), np.array([0.5, -3, 1.1])
    positions = spacing * scattered(rng, 200, grid.shape, order, mode)
    place = {"order": order, "mode": mode, "spacing": spacing}
    slopes = [
        ct.interpolate(grid, positions + h, **place) - ct.interpolate(grid, positions - h, **place)
        for h in 1e-7 * np.eye(3)
    ]
    found = ct.interpolate(grid, positions, gradient=True, **place)
    assert_same(found, np.stack(slopes, -1) / 2e-7, atol=1e-7)


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize(
    ("mode", "slopes"),
    [
        ("raise", [1, 2, 4, 4]),
        ("wrap", [1, 2, 4, -7]),
        ("clip", [1, 2, 4, 0]),
        ("drop", [1, 2, 4, -8]),
    ],
)
def test_a_point_on_a_node_has_the_slope_of_the_next_cell(device, mode, slopes, copies):
    grid = ct.tensor([1.0, 2, 4, 8], device=device)
    found = ct.interpolate(grid, [0, 1, 2, 3] * copies, mode=mode, gradient=True)
    assert_same(found, np.array(slopes * copies, float)[:, None])


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_highest_derivative_holds_to_both_ends(device, order, copies):
    grid, place = ct.arange(7.0, device=device) ** order, {"order": order, "derivative": (order,)}
    ends = [(order - 1) / 2, 6 - (order - 1) / 2] * copies
    expected = np.full(2 * copies, [1.0, 2.0, 6.0][order - 1])
    assert_same(interpolate_derivative(grid, ends, **place), expected)
    spread = deposit_derivative(ct.zeros_like(grid), ends, 1, **place)
    assert float((spread * grid).sum()) == expected.sum()
    assert_same(interpolate_derivative(grid[1 : order + 1], ends[:1], **place), np.zeros(1))


@each_order
@pytest.mark.parametrize("mode", ["wrap", "drop"])
@each_method
def test_a_node_whose_weight_has_no_slope_is_left_alone(
    rng, device, order, mode, sizes, channels, count
):
    derivative = tuple(rng.permutation(len(sizes)) == 0)
    place = {"order": order, "mode": mode, "spacing": -1, "derivative": tuple(map(int, derivative))}
    positions = -on_a_lattice(rng, count, np.minimum(sizes, 60), order, mode)
    field = spoiled(rng, sizes + channels, "f8", 0.3 / (order + 1) ** len(sizes))
    values = spoiled(rng, (count, *channels), "f8", 3 / count)
    read, spread = np.zeros(values.shape), np.zeros(field.shape)
    with np.errstate(invalid="ignore"):
        for nodes, weights in oracle.updates(field.shape, positions, **place):
            read += np.where(weights == 0, 0, field[nodes] * weights)
            np.add.at(spread, nodes, np.where(weights == 0, 0, values * weights))
    grid, points, given = (ct.tensor(x, device=device) for x in (field, positions, values))
    assert_same(deposit_derivative(ct.zeros_like(grid), points, given, **place), spread, atol=1e-12)
    del place["derivative"]
    found = values_of(ct.interpolate(grid, points, gradient=True, **place))
    assert_same(found[..., derivative.index(True)], read, as_is=True, atol=1e-12)


@each_order
@pytest.mark.parametrize("shape", [(20, 20, 20), (60, 70, 90, 3)], ids=str)
def test_a_point_has_the_same_gradient_in_any_company(rng, device, order, shape):
    grid, positions = rng.random(shape, np.float32), rng.uniform(-2, 20, (30_000, 3))
    place = {"order": order, "mode": "drop", "spacing": 0.7, "gradient": True}
    among_many = ct.interpolate(grid, positions, **place).numpy()
    few = ct.tensor(grid, device=device), ct.tensor(positions[:200], device=device)
    assert_same(ct.interpolate(*few, **place), among_many[:200], bits=True)


@pytest.mark.parametrize("dtype", ["f8", ">f4", "c8", "i4"])
@pytest.mark.parametrize("count", [0, 4, 400])
def test_a_gradient_into_out(rng, dtype, count):
    grid = (50 * noise(rng, (30, 40, 2), "c8" if dtype == "c8" else "f8")).astype(dtype)
    positions = rng.uniform(0, 29, (count, 2))
    positions[:1], positions[1:2], positions[2:3] = (np.nan, 1), (-5, 1), (3, 39)
    expected = expected_gradient(grid.astype(np.result_type(grid, 1.0)), positions[3:])
    out = np.ones((2, 2, count), expected.dtype).T
    assert ct.interpolate(grid, positions, mode=("drop", "raise"), gradient=True, out=out) is out
    np.testing.assert_allclose(out[3:], expected, atol=1e-4)
    assert np.isnan(out[:1]).all()
    assert not out[1:2].any()
    if count:
        np.testing.assert_allclose(out[2, :, 1], grid[3, 39] - grid[3, 38], atol=1e-4)


@pytest.mark.parametrize("count", [1, 600])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_finite_slope_between_nodes_whose_difference_overflows(device, dtype, count):
    largest = np.finfo(dtype).max
    grid = ct.tensor(np.array([-largest, largest]), device=device)
    found = ct.interpolate(grid, [3.0] * count, spacing=8, gradient=True)
    assert_same(found, np.full((count, 1), largest / 4))
