"""Points that are meant to lie on an edge or a node, and integers that a double would round."""

import math
from fractions import Fraction

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

each_mode = pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "drop"])
START = 1_700_000_000_123_456_789
DAY = 86_400 * 10**9


def counted(device, size, positions, **placement):
    grid, points = ct.zeros(size, device=device), ct.tensor(positions, device=device)
    return ct.deposit(grid, points, order=0, **placement)


@each_mode
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_point_on_an_edge_is_in_the_upper_cell(rng, device, mode, dtype):
    spans = [(0, 100, 24), (-180, 180, 3600), (0, 3e24, 700), (0.7, 9.7, 9), (0, 1e-9, 33)]
    spans += [(low, low + 30 * rng.random() + 1, 77) for low in rng.normal(0, 50, 20)]
    for low, high, size in spans:
        h = (high - low) / size
        edges = (low + np.arange(size) * h).astype(dtype)
        place = {"origin": low + h / 2, "spacing": h, "mode": mode}
        assert_same(counted(device, size, edges, **place), np.ones(size))
        on = ct.arange(size, dtype=float, device=device), ct.tensor(edges, device=device)
        assert_same(ct.interpolate(*on, order=0, **place), np.arange(size, dtype=float))
        before = edges[1:] - dtype(h * (1e-8 if dtype is np.float64 else 1e-3))
        assert_same(counted(device, size, before, **place), np.r_[np.ones(size - 1), 0])


@each_mode
@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("count", [60, 900])
@pytest.mark.parametrize(
    ("dtype", "origin", "spacing"),
    [
        ("f8", -90.0, 0.1),
        ("f4", -179.95, 0.1),
        ("f4", np.float32(0.7), np.float32(1 / 3)),
        ("f8", 3, 0.25),
        ("i8", START, 10**9),
        ("i8", START, 2**55 + 2),
        ("i8", START, 2.5),
        ("i8", -7.5, 3),
    ],
)
def test_a_negative_spacing_is_the_mirror_image(
    rng, device, mode, order, count, dtype, origin, spacing
):
    """On nodes and edges too, and at both ends, where the allowances for rounding matter."""
    margin = max(order - 1, 0) if mode == "raise" else -5
    halves = rng.integers(margin, 41 - margin, count)
    if dtype == "i8":
        positions = math.floor(origin) + halves * int(spacing) // 2 + 2 * (halves < 10)
    else:
        positions = (origin + halves / 2 * spacing).astype(dtype)
    field, found = ct.tensor(rng.random(21), device=device), []
    for sign in (1, -1):
        place = {"order": order, "mode": mode, "origin": sign * origin, "spacing": sign * spacing}
        points = ct.tensor(sign * positions, device=device)
        slope = sign * ct.interpolate(field, points, gradient=True, **place)
        grid = ct.deposit(ct.zeros_like(field), points, **place)
        found.append((grid, ct.interpolate(field, points, **place), slope))
    for mirrored, plain in zip(*found, strict=True):
        assert_same(mirrored, plain.cpu().numpy())


def test_latitudes_that_descend(device):
    lat = np.linspace(90, -90, 1801)
    place = {"origin": lat[0], "spacing": lat[1] - lat[0]}
    grid = ct.tensor(lat, device=device)
    assert_same(ct.interpolate(grid, grid, **place), lat, atol=1e-9)
    assert_same(ct.interpolate(grid, grid, gradient=True, **place), np.ones((1801, 1)), atol=1e-9)
    assert_same(counted(device, 1800, lat[:-1], origin=89.95, spacing=-0.1), np.ones(1800))
    top = 2**64 - 1
    times = np.array([top, top - DAY + 1, top - DAY, top - 3 * DAY + 1], np.uint64)
    found = counted(device, 3, times, origin=top - DAY // 2, spacing=-DAY)
    assert_same(found, np.array([2.0, 1, 1]))


def test_edges_in_other_spellings(device):
    edges = np.linspace(-180, 180, 3601)
    for points in (edges[:-1], edges[:-1].round(1)):
        for h in (0.1, edges[1] - edges[0]):
            assert_same(counted(device, 3600, points, origin=-179.95, spacing=h), np.ones(3600))
    h = np.float32(100 / 24)
    singles = np.arange(24, dtype=np.float32) * h
    assert_same(counted(device, 24, singles, origin=h / 2, spacing=h), np.ones(24))
    found = counted(device, 24, np.arange(100), origin=50 / 24, spacing=100 / 24)
    assert_same(found, np.bincount(np.arange(100) * 24 // 100).astype(float))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cells_count_as_a_histogram_does(rng, dtype):
    points = rng.uniform(0, 100, 400_000).astype(dtype)
    found = counted("cpu", 2400, points, origin=50 / 2400, spacing=100 / 2400)
    assert_same(found, np.histogram(points, 2400, (0, 100))[0].astype(float))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("span", [(-90, 90, 1801), (0.1, 0.8, 71), (40.05, 59.95, 200)])
def test_a_spacing_taken_from_two_neighbours_reaches_the_ends(device, dtype, span):
    lat = np.linspace(*span).astype(dtype)
    grid, step = ct.arange(len(lat), dtype=float, device=device), lat[1] - lat[0]
    ends = ct.tensor(lat[[0, -1]], device=device)
    for origin in (lat[0], lat[1] - step, np.nextafter(lat[0], 99, dtype=dtype)):
        found = ct.interpolate(grid, ends, origin=origin, spacing=step)
        error = 1e-9 if dtype is np.float64 else 0.1
        assert_same(found, np.array([0.0, len(lat) - 1]), atol=error)
    for beyond in (lat[0] - step / 5, lat[-1] + step / 5):
        with pytest.raises(IndexError, match="reaches outside"):
            ct.interpolate(grid, [float(beyond)], origin=lat[0], spacing=step)


@each_mode
@pytest.mark.parametrize(
    ("dtype", "low", "width"),
    [
        ("i8", START, 2),
        ("i8", START, 10**9),
        ("i8", START, DAY),
        ("i8", -(2**63) + 5, 2**55 + 2),
        ("u8", 2**63 + 11, DAY),
    ],
)
def test_integer_positions_are_exact(device, mode, dtype, low, width):
    size = 400
    starts = [low + k * width for k in range(size)]
    points = np.array(starts + [start + width - 1 for start in starts], dtype)
    found = counted(device, size, points, origin=low + width // 2, spacing=width, mode=mode)
    assert_same(found, np.full(size, 2.0))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("origin", "spacing"), [(0, 1000), (START, 7), (np.int64(START), 1e9), (3.5, 7), (0.25, DAY)]
)
def test_far_integers_wrap_exactly(rng, device, order, origin, spacing):
    points = rng.integers(-(2**63), 2**63, 300)
    start = Fraction(origin if isinstance(origin, float) else int(origin))
    expected = np.zeros(11)
    for x in points.tolist():
        coordinate = (x - start) / Fraction(spacing) + Fraction(1 - order, 2)
        node = math.floor(coordinate)
        expected[node % 11] += 1 - order * (coordinate - node)
        expected[(node + 1) % 11] += order * (coordinate - node)
    grid, on = ct.zeros(11, device=device), ct.tensor(points, device=device)
    ct.deposit(grid, on, order=order, origin=origin, spacing=spacing, mode="wrap")
    assert_same(grid, expected, rtol=1e-13)


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("count", [200, 3000])
@pytest.mark.parametrize("size", [1, 3, 64, 1001])
def test_far_floats_wrap_exactly(rng, device, order, count, size):
    powers = rng.integers(1, rng.choice([70, 1025], count))
    points = np.ldexp(rng.uniform(0.5, 1, count), powers) * rng.choice([-1, 1], count)
    points[:2] = np.finfo(float).max, np.finfo(float).min
    field, found = ct.tensor(rng.random(size), device=device), []
    for given in points, np.fmod(points, size):
        on, place = ct.tensor(given, device=device), {"order": order, "mode": "wrap"}
        grid = ct.deposit(ct.zeros_like(field), on, **place)
        found.append((grid, ct.interpolate(field, on, **place)))
    for far, near in zip(*found, strict=True):
        assert_same(far, near.cpu().numpy())


@pytest.mark.parametrize("size", [3, 2**31 + 11, 2**47 - 1])
def test_far_floats_on_a_long_axis(rng, size):
    points = np.ldexp(rng.uniform(-1, 1, 500), rng.integers(70, 1024, 500))
    nodes = np.broadcast_to(1.0, size)
    with np.errstate(all="raise"):
        assert_same(ct.interpolate(nodes, points, order=0, mode="wrap"), np.ones(500))


@pytest.mark.parametrize("spacing", [5e-324, -1e-310])
def test_a_gradient_refuses_a_spacing_that_has_no_inverse(spacing):
    grid, points = np.array([1.0, 1, 3]), np.array([0, spacing])
    assert_same(ct.interpolate(grid, points, spacing=spacing), np.ones(2))
    with pytest.raises(ValueError, match="too small"):
        ct.interpolate(grid, points, spacing=spacing, gradient=True)


def test_times_beside_a_float_axis(device):
    times = ct.tensor(START + np.array([0, 1, 5]), device=device)
    positions = times, ct.tensor([0.5, 1.5, 0.5], device=device)
    place = {"origin": (START, 0.5), "spacing": (2.5, 1)}
    grid = ct.deposit(ct.zeros((3, 2), device=device), positions, **place)
    assert_same(grid, np.array([[1, 0.6], [0, 0.4], [1, 0]]), atol=1e-15)
    with pytest.raises(IndexError, match=rf"point 0, at \({START}, 0.5\), .* axis 0"):
        ct.deposit(grid, positions, origin=(START + 1, 0.5), spacing=(2, 1))


def test_dask_keeps_integers_and_edges():
    da = pytest.importorskip("dask.array")
    times = da.from_array(START + np.arange(24), 7)
    lazy = ct.dask.deposit(12, times, order=0, origin=START + 1, spacing=2)
    assert lazy.compute(scheduler="sync").tolist() == [2] * 12
    h = 100 / 24
    lazy = ct.dask.deposit(24, da.arange(24, chunks=7) * h, order=0, origin=h / 2, spacing=h)
    assert lazy.compute(scheduler="sync").tolist() == [1] * 24
