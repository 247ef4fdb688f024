"""Bad and extreme input to `deposit` and `interpolate`."""

import threading

import numpy as np
import pytest

import ctensor as ct
from tests.grid import oracle
from tests.support import assert_same

# A few points, a grid that is one tile, many tiles, and several passes over the channels.
each_method = pytest.mark.parametrize(
    ("shape", "count"),
    [((9, 8), 5), ((9, 8), 2000), ((900, 600), 25_000), ((9, 8, 17), 300)],
    ids=str,
)


@each_method
@pytest.mark.parametrize(
    ("bad", "mode", "error", "message"),
    [
        (-1e-9, "raise", IndexError, "reaches outside the grid: .* axis 1 takes positions from 0"),
        (1e300, ("drop", "raise"), IndexError, "reaches outside"),
        (np.nan, "raise", ValueError, "is not finite"),
        (np.nan, "wrap", ValueError, "is not finite"),
        (np.inf, "wrap", ValueError, "is not finite"),
        (-np.inf, "clip", ValueError, "is not finite"),
    ],
)
def test_a_bad_point_is_named_and_nothing_changes(
    rng, device, shape, count, bad, mode, error, message
):
    positions = rng.uniform(0, 7, (count, 2))
    positions[-2:, 1] = bad
    grid, points = ct.zeros(shape, device=device), ct.tensor(positions, device=device)
    out = ct.ones((count, *shape[2:]), device=device)
    for call in (
        lambda: ct.deposit(grid, points, mode=mode),
        lambda: ct.deposit(grid, points, mode=mode, summation="fastest"),
        lambda: ct.interpolate(grid, points, mode=mode),
        lambda: ct.interpolate(grid, points, mode=mode, out=out),
    ):
        with pytest.raises(error, match=rf"point {count - 2}, at \(.*\), {message}"):
            call()
    assert not grid.any()
    assert (out == 1).all()


@each_method
def test_drop_skips_what_is_outside_or_not_finite(rng, device, shape, count):
    positions = rng.uniform(0, 7, (count, 2))
    positions[:4] = [[np.nan, 1], [1e300, 1], [-9, -np.inf], [1, -1]]
    grid, points = ct.zeros(shape, device=device), ct.tensor(positions, device=device)
    ct.deposit(grid, points, mode="drop")
    assert_same(grid, oracle.deposit(np.zeros(shape), positions[4:]), rtol=1e-12)
    found = ct.interpolate(ct.ones_like(grid), points, mode="drop").reshape(count, -1)
    assert_same(found[:5, -1], np.array([np.nan, 0, np.nan, 0, 1]), rtol=1e-15)


@pytest.mark.parametrize(
    ("order", "least", "most"),
    [(0, -0.5, np.nextafter(5.5, 0)), (1, 0, 5), (2, 0.5, 4.5), (3, 1, 4)],
)
def test_raise_refuses_only_a_weight_outside(device, order, least, most):
    grid = ct.deposit(ct.zeros(6, device=device), [least, most], order=order)
    assert float(grid.sum()) == pytest.approx(2)
    for beyond in (np.nextafter(least, -9), np.nextafter(most, 9)):
        with pytest.raises(IndexError, match="point 0,"):
            ct.deposit(grid, [beyond], order=order)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_point_on_the_edge_node_is_inside_however_it_rounds(rng, dtype):
    for origin, spacing in rng.random((100, 2)):
        ends = (origin + np.array([0, 6]) * spacing).astype(dtype)
        found = ct.interpolate(np.arange(7.0), ends, origin=origin, spacing=spacing)
        assert_same(found, np.array([0.0, 6.0]), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_grid_that_spans_the_points_exactly_takes_them_all(rng, dtype):
    for size in range(2, 200):
        low, high = ends = np.sort(rng.standard_normal(2)).astype(dtype)
        span = {"origin": low, "spacing": (high - low) / (size - 1)}
        assert ct.deposit(np.zeros(size), ends, **span)[-1] == pytest.approx(1, abs=1e-3)
        with pytest.raises(IndexError):
            ct.deposit(np.zeros(size), [high + 1e-3 * (high - low)], **span)


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("mode", ["wrap", "clip"])
@pytest.mark.parametrize(("size", "copies"), [(49, 1), (49, 30), (600_011, 800)])
def test_extreme_positions_stay_in_bounds(device, order, mode, size, copies):
    edges = [size, np.nextafter(size, 0), -1e-300, -1e-17, size - 0.5, -size, 2.0**47 + 0.5]
    far = np.array([1e300, -1e300, 2.0**48, -(2.0**63), 2.0**53 + 2, np.finfo(float).max])
    nearby = np.fmod(far, size) if mode == "wrap" else far.clip(-9, size + 9)
    positions = ct.tensor(np.tile([*edges, *far], copies), device=device)
    whole = ct.zeros(size + 8, device=device)
    ct.deposit(whole[4:-4], positions, order=order, mode=mode)
    expected = oracle.deposit(np.zeros(size), [*edges, *nearby], copies, order=order, mode=mode)
    assert_same(whole, np.pad(expected, 4), atol=1e-9)
    overflowing = ct.interpolate(
        ct.ones_like(whole), positions, spacing=1e-300, order=order, mode=mode
    )
    assert_same(overflowing, np.ones(len(positions)), rtol=1e-14)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"grid": np.zeros(4)}, ValueError, r"2 coordinates do not fit a grid of shape \(4,\)"),
        ({"grid": np.zeros((4, 0)), "mode": "wrap"}, IndexError, "point 0, .* axis 1 has 0 nodes"),
        ({"grid": np.zeros((4, 2)), "order": 3}, IndexError, "2 nodes, too few for order 3"),
        ({"positions": np.ones((2, 9))}, ValueError, r"1 to 3 coordinates, .* \(2, 9\) give it 9"),
        ({"positions": np.ones((2, 2, 2))}, ValueError, r"not shape \(2, 2, 2\)"),
        ({"positions": (1.0, 2.0)}, ValueError, r"a tuple that holds shape \(\)"),
        ({"positions": [[1] * 5, [2] * 5]}, ValueError, r"or a tuple such as \(x, y\)"),
        ({"positions": 1.0}, ValueError, r"write one point as \[\[x, y\]\]"),
        ({"positions": (np.ones((2, 2)),) * 2}, ValueError, r"with ravel\(\)"),
        ({"positions": np.ones((3, 3, 2))}, ValueError, r"with reshape\(-1, d\)"),
        ({"origin": (0, 0, 0)}, ValueError, r"2 axes, not \(0, 0, 0\)"),
        ({"positions": ()}, ValueError, "1 to 3 coordinates"),
        ({"positions": ([1, 2], [1])}, ValueError, "differ in length: 2 and 1"),
        ({"positions": [1j]}, TypeError, "real numbers, not complex128"),
        ({"order": 4}, ValueError, r"order must be 0 \(NGP\)"),
        ({"order": "cic"}, TypeError, "order must be the integer"),
        ({"spacing": 0}, ValueError, "spacing must be finite and other than 0, not 0"),
        ({"spacing": (1, -0.0)}, ValueError, "spacing must be finite and other than 0"),
        ({"spacing": np.nan}, ValueError, "spacing must be finite"),
        ({"spacing": (1, 1, 1)}, ValueError, "each of the 2 axes"),
        ({"origin": np.inf}, ValueError, "origin must be finite"),
        ({"origin": None}, TypeError, "origin must be a real number"),
        ({"mode": "reflect"}, ValueError, "mode must be .* not 'reflect'"),
        ({"mode": ["wrap"]}, ValueError, "each of the 2 axes"),
    ],
)
@pytest.mark.parametrize("function", [ct.deposit, ct.interpolate])
def test_bad_arguments(function, change, error, message):
    with pytest.raises(error, match=message):
        function(**{"grid": np.zeros((4, 4)), "positions": np.ones((3, 2))} | change)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: ct.deposit(g, [1, 2], [1, 2, 3]), ValueError, r"\(3,\) do not .* for 2 points"),
        (lambda g: ct.deposit(g, [1], 1j), TypeError, "complex128 values on a grid of float64"),
        (lambda g: ct.deposit(g, [1], summation="serial"), ValueError, "summation must be"),
        (lambda g: ct.deposit(list(g), [1]), TypeError, "must be a Tensor or an ndarray"),
        (lambda g: ct.deposit(np.broadcast_to(g, 4), [1]), ValueError, "read-only"),
        (lambda g: ct.deposit(ct.asarray(g)[:1].expand(3), [1]), ValueError, "share one place"),
        (lambda g: ct.interpolate(g + 1, [1], out=g), ValueError, r"out has shape \(4,\)"),
        (lambda g: ct.interpolate(g + 1j, [1] * 4, out=g), TypeError, "cannot cast"),
        (lambda g: ct.deposit(g.view(np.int64), [1]), TypeError, "float or complex, not int64"),
        (lambda g: ct.interpolate(g, [1], gradient="yes"), TypeError, "gradient must be True"),
        (lambda g: ct.interpolate(g, [1] * 4, gradient=True, out=g), ValueError, r"\(4, 1\)"),
        (lambda g: ct.deposit(g, [1], spacing=-2), IndexError, "takes positions from -6 to 0"),
    ],
)
def test_bad_values_and_targets(call, error, message):
    grid = np.zeros(4)
    with pytest.raises(error, match=message):
        call(grid)
    assert not grid.any()


@each_method
def test_masked_points_and_values_are_skipped(rng, shape, count):
    positions = np.ma.array(rng.uniform(0, 7, (count, 2)))
    values = np.ma.array(rng.random((count, *shape[2:])))
    positions[:2], values[1:3] = -999, np.nan
    positions[0, 1] = values[1] = np.ma.masked
    values[2:3].reshape(-1)[0] = 0
    values = np.ma.masked_invalid(values)
    expected = oracle.deposit(np.zeros(shape), positions.data[2:], values.filled(0)[2:])
    for given in (positions, tuple(positions.T)):
        assert_same(ct.deposit(ct.zeros(shape), given, values), expected, rtol=1e-12)
    found = ct.interpolate(np.ones(shape), positions, mode="clip").reshape(count, -1)
    assert_same(found[:3, 0], np.array([np.nan, 1, 1]), rtol=1e-15)


@pytest.mark.peers
def test_units_must_agree():
    units = pytest.importorskip("astropy.units")
    positions = [1.0, 3.0] * units.m
    assert_same(ct.deposit(ct.zeros(3), positions, spacing=2 * units.m), np.array([0.5, 1, 0.5]))
    with pytest.raises(TypeError, match="units differ"):
        ct.deposit(np.zeros(3), positions, spacing=200 * units.cm)


@pytest.mark.parametrize("shape", [(9, 8), (900, 600)], ids=str)
def test_positions_that_change_during_the_call(rng, shape):
    good = rng.uniform(0, 7, (60_000, 2))
    positions, done = good.copy(), threading.Event()

    def rewrite():
        while not done.wait(0.0001):
            positions[:] = 1e9
            positions[:] = good

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(20):
            grid = np.zeros(shape)
            try:
                assert ct.deposit(grid, positions).sum() == pytest.approx(len(good))
            except (IndexError, RuntimeError):
                assert not grid.any()
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("dtype", ["f8", ">f4", "f2"])
def test_a_masked_grid_keeps_its_mask(dtype):
    grid = np.ma.array(np.zeros(3, dtype), mask=[0, 1, 0])
    assert ct.deposit(grid, [0.25, 2]) is grid
    assert grid.tolist() == [0.75, None, 1]


@pytest.mark.parametrize(
    ("arguments", "error", "hint"),
    [
        (((4, 4), [[1, 1]]), TypeError, r"not tuple; make one with np.zeros\(shape\)"),
        (([0.0, 0.0], [1]), TypeError, "not list; make one"),
        ((np.zeros(4), [1], 1j), TypeError, "use a complex grid"),
        ((np.zeros((4, 4)), [1, 2], [1, 2]), ValueError, "cover 1 of its axes, .* channels"),
    ],
)
def test_deposit_says_what_to_write_instead(arguments, error, hint):
    with pytest.raises(error, match=hint):
        ct.deposit(*arguments)
