"""`deposit` and `interpolate` against NumPy and SciPy, by every method of each device."""

import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.scratch import release_scratch
from tests.grid import oracle
from tests.support import assert_same, values_of

each_order = pytest.mark.parametrize("order", range(4))


def noise(rng, shape, dtype):
    real = rng.random(shape, np.float32 if np.dtype(dtype).char in "efF" else np.float64)
    return np.asarray(real + 1j * rng.random(shape) if np.dtype(dtype).kind == "c" else real, dtype)


def scattered(rng, count, sizes, order, mode):
    """Past the edges too, wherever the mode allows that."""
    modes = np.broadcast_to(mode, len(sizes))
    margin = np.where(modes == "raise", (order - 1) / 2 + 1e-3, -3)
    return rng.uniform(margin, np.array(sizes) - 1 - margin, (count, len(sizes)))


def check(grid, positions, values, device="cpu", summation="reproducible", **placement):
    error = (
        3 * np.finfo(grid.dtype).eps if grid.dtype == np.float16 else 300 * np.finfo(grid.dtype).eps
    )
    target, points = ct.tensor(grid, device=device), ct.tensor(positions, device=device)
    found = ct.interpolate(target, points, **placement)
    expected = oracle.interpolate(grid, positions, **placement)
    assert_same(found, expected, device=device, rtol=error, atol=error)
    given = values if np.isscalar(values) else ct.tensor(values, device=device)
    assert ct.deposit(target, points, given, summation=summation, **placement) is target
    assert_same(target, oracle.deposit(grid, positions, values, **placement), rtol=error)


@pytest.mark.parametrize(
    ("order", "position", "weights"),
    [
        (0, 2.7, [0, 0, 0, 1, 0]),
        (0, 2.5, [0, 0, 0, 1, 0]),
        (0, -0.5, [1, 0, 0, 0, 0]),
        (0, 0.49999999999999994, [1, 0, 0, 0, 0]),
        (1, 2.7, [0, 0, 0.3, 0.7, 0]),
        (1, 4, [0, 0, 0, 0, 1]),
        (2, 2.7, [0, 0, 0.32, 0.66, 0.02]),
        (2, 3.5, [0, 0, 0, 0.5, 0.5]),
        (3, 2.7, [0, 0.0045, 0.348167, 0.590167, 0.057167]),
        (3, 3, [0, 0, 1 / 6, 2 / 3, 1 / 6]),
    ],
)
def test_the_weights_of_one_point(device, order, position, weights):
    grid = ct.deposit(ct.zeros(5, device=device), [position], order=order)
    assert_same(grid, np.array(weights, float), atol=1e-6)
    found = ct.interpolate(ct.eye(5, device=device), [position], order=order)
    assert_same(found, np.array([weights], float), atol=1e-6)


@each_order
@pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "drop"])
@pytest.mark.parametrize("sizes", [(9,), (6, 11), (5, 7, 6)], ids=str)
@pytest.mark.parametrize("count", [40, 1100])
def test_small_grids(rng, device, order, mode, sizes, count):
    dtype, channels = rng.choice(["f4", "f8"]), [(), (3,)][rng.integers(2)]
    origin, spacing = rng.normal(size=len(sizes)), rng.uniform(0.5, 2, len(sizes))
    positions = origin + spacing * scattered(rng, count, sizes, order, mode)
    grid, values = noise(rng, sizes + channels, dtype), noise(rng, (count, *channels), dtype)
    check(grid, positions, values, device, order=order, mode=mode, origin=origin, spacing=spacing)


@each_order
@pytest.mark.parametrize("mode", ["wrap", "clip", "drop"])
@pytest.mark.parametrize("summation", ["reproducible", "fastest"])
def test_axes_shorter_than_the_window(rng, device, order, mode, summation):
    for count in (9, 300):
        positions = rng.uniform(-4, 6, (count, 3))
        check(
            noise(rng, (2, 1, 3), "f8"), positions, 2.5, device, summation, order=order, mode=mode
        )


@pytest.mark.parametrize(
    ("sizes", "channels", "dtype", "order", "mode"),
    [
        ((600_001,), (), "f8", 3, "wrap"),
        ((70_000,), (), "c16", 0, "clip"),
        ((1025, 1030), (), "f4", 2, ("wrap", "drop")),
        ((129, 513), (3,), "f8", 1, ("raise", "wrap")),
        ((65, 66, 257), (), "f4", 1, "wrap"),
        ((49, 33, 129), (), "c16", 2, ("clip", "wrap", "drop")),
        ((33, 34, 65), (5,), "f8", 3, "wrap"),
        ((2, 3, 20_000), (2, 9), "f4", 0, ("wrap", "drop", "raise")),
        ((9000, 2, 5), (3,), "f8", 1, ("drop", "clip", "wrap")),
    ],
    ids=str,
)
def test_grids_of_many_tiles(rng, device, sizes, channels, dtype, order, mode):
    """The density falls steeply, so some tiles take a buffer and others have too few points."""
    count = 60_000 // (order + 1) ** len(sizes) + 1500
    positions = scattered(rng, count, sizes, order, mode)
    positions[count // 3 :] = abs(positions[count // 3 :]) * 0.1
    positions[: count // 10] = np.array(sizes) - 1 - positions[-(count // 10) :]
    grid, values = noise(rng, sizes + channels, dtype), noise(rng, (count, *channels), dtype)
    check(grid, positions, values, device, order=order, mode=mode)


@pytest.mark.parametrize("count", [30, 700])
@pytest.mark.parametrize(
    ("grid_dtype", "channels", "values_dtype", "values_shape", "positions_dtype"),
    [
        ("f2", (), "f2", (-1,), "f2"),
        ("f4", (), "f8", (-1,), "i4"),
        ("f8", (), "?", (-1,), "u1"),
        ("f8", (2,), "f4", (2,), "f4"),
        ("f4", (6,), "i8", (-1, 1), "f8"),
        ("f4", (35,), "f4", (-1, 35), "f4"),
        ("f8", (2, 3), "f8", (-1, 1, 3), "f8"),
        ("c8", (), "c16", (-1,), "f4"),
        ("c16", (3,), "f4", (-1, 3), "f8"),
        ("c16", (3,), "c8", (-1, 1), "f8"),
        ("c8", (2,), "c8", (), "f8"),
    ],
    ids=str,
)
def test_dtypes_and_channels(
    rng, device, count, grid_dtype, channels, values_dtype, values_shape, positions_dtype
):
    shape = tuple(count if extent < 0 else extent for extent in values_shape)
    values = (3 * noise(rng, shape, "c16" if "c" in values_dtype else "f8")).astype(values_dtype)
    positions = rng.uniform(0, 9, (count, 2)).astype(positions_dtype)
    grid = noise(rng, (8, 7, *channels), grid_dtype)
    check(grid, positions, np.asarray(values), device, order=2, mode="wrap")


@pytest.mark.parametrize(("side", "count"), [(6, 20), (6, 600), (45, 3000)])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1:-1, 1:-1, 1:-1, 0, 0],
        lambda a: a[::-1, :, ::-1, 1],
        lambda a: a.reshape(6, *a.shape[:3]).transpose(1, 2, 3, 0),
        lambda a: a.reshape(6, *a.shape[:3]).T,
        lambda a: a.swapaxes(3, 4),
        lambda a: a.view(">f8")[..., 0, 0],
    ],
)
def test_any_layout_of_an_ndarray(rng, side, count, view):
    whole = np.zeros((side, side + 1, side + 2, 2, 3))
    grid = view(whole)
    positions = np.asfortranarray(rng.uniform(-2, side + 2, (count, 3)))[::-1]
    values = rng.random((*grid.shape[3:], count)).transpose(-1, *range(grid.ndim - 3))
    expected = oracle.deposit(np.zeros(grid.shape), positions, values, mode="wrap")
    assert ct.deposit(grid, tuple(positions.T), values, mode="wrap") is grid
    np.testing.assert_allclose(grid, expected, rtol=1e-12)
    assert np.count_nonzero(whole) == np.count_nonzero(expected)
    out = np.zeros(values.shape[::-1]).T
    assert ct.interpolate(grid, positions, mode="wrap", out=out) is out
    np.testing.assert_allclose(
        out, oracle.interpolate(expected, positions, mode="wrap"), rtol=1e-12
    )


@each_order
@pytest.mark.parametrize(
    ("mode", "theirs"), [("wrap", "grid-wrap"), ("clip", "nearest"), ("drop", "grid-constant")]
)
def test_scipy_interpolates_the_same(rng, device, order, mode, theirs):
    ndimage = pytest.importorskip("scipy.ndimage")
    grid, positions = rng.random((7, 9, 8)), rng.uniform(-3, 11, (400, 3))
    expected = ndimage.map_coordinates(grid, positions.T, order=order, mode=theirs, prefilter=False)
    on_device = ct.tensor(grid, device=device), ct.tensor(positions, device=device)
    assert_same(ct.interpolate(*on_device, order=order, mode=mode), expected, atol=1e-13)


@each_order
@pytest.mark.parametrize("mode", ["wrap", "clip", "drop"])
def test_the_two_are_adjoint_and_mass_is_kept(rng, order, mode):
    field, values = rng.random((50, 41, 70)), rng.random(20_000)
    positions = rng.uniform(-5, 75, (len(values), 3))
    grid = ct.deposit(np.zeros_like(field), positions, values, order=order, mode=mode)
    read = ct.interpolate(field, positions, order=order, mode=mode).numpy()
    assert (grid * field).sum() == pytest.approx(values @ read, rel=1e-12)
    assert (grid.sum() == pytest.approx(values.sum(), rel=1e-12)) == (mode != "drop")


# Each method, by the sizes, the points, and the nodes along each axis that the points lie among.
METHODS = {
    "straight to the grid": ((700, 1600), 200, 700),
    "one tile": ((30, 40), 3000, 30),
    "one tile in pieces": ((30, 40), 70_000, 30),
    "sparse tiles": ((700, 1600), 2000, 700),
    "buffered tiles": ((700, 1600), 30_000, 300),
    "a tile in pieces": ((700, 1600), 70_000, 20),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_method_is_exact_where_nothing_rounds(rng, threads, method, dtype):
    sizes, count, reach = METHODS[method]
    positions = rng.integers(-8, 4 * reach, (count, 2)) / 4
    grid, values = rng.integers(0, 9, sizes).astype(dtype), rng.integers(-9, 9, count).astype(dtype)
    place = {"mode": ("wrap", "drop")}
    added = oracle.deposit(grid, positions, values, **place)
    read = oracle.interpolate(grid, positions, **place)
    for workers in (1, 5):
        threads(workers)
        assert_same(ct.deposit(grid.copy(), positions, values, **place), added, as_is=True)
        assert_same(ct.interpolate(grid, positions, **place), read)


@each_order
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "channels"), [("f4", ()), ("f8", ()), ("f4", (3,))], ids=str)
def test_a_node_that_gets_nothing_is_not_written(rng, device, method, order, dtype, channels):
    """Adding 0 would change -0.0 and a signalling NaN, and could undo another thread's write."""
    sizes, count, reach = METHODS[method]
    positions = rng.integers(0, reach // 5 + 1, (count, 2)) * 5.0
    place = {"order": order, "mode": "drop"}
    untouched = oracle.deposit(np.zeros(sizes), positions, np.ones(count), **place) == 0
    grid = np.full(sizes + channels, -0.0, dtype)
    grid[::2] = np.inf
    bits = grid.view(f"u{grid.itemsize}")
    bits[::2] += 1
    assert untouched.any()
    for summation in ("reproducible", "fastest")[: 1 + (device != "cpu")]:
        target, points = ct.tensor(grid, device=device), ct.tensor(positions, device=device)
        after = values_of(ct.deposit(target, points, summation=summation, **place)).view(bits.dtype)
        assert (after == bits)[untouched].all()
        assert (after != bits)[~untouched].all()


@pytest.mark.parametrize("sizes", [(30, 40), (70, 65, 130)], ids=str)
@pytest.mark.parametrize("crowded", [False, True])
def test_the_bits_do_not_depend_on_the_threads(rng, threads, sizes, crowded):
    positions = rng.uniform(0, sizes, (150_000, len(sizes))).astype(np.float32)
    if crowded:
        positions[::3] %= 1
        positions[1::3] %= 20
    values = rng.standard_normal(len(positions), np.float32)
    results = []
    for count in (1, 2, 7):
        threads(count)
        grid = ct.deposit(np.zeros(sizes, np.float32), positions, values, order=2, mode="wrap")
        results.append((grid, ct.interpolate(grid, positions, order=2, mode="wrap")))
    assert_same(results[1:], results[:1] * 2, as_is=True, bits=True)


@each_order
@pytest.mark.parametrize("shape", [(20, 20, 20), (110, 100, 100), (60, 70, 90, 3)], ids=str)
def test_a_point_reads_the_same_bits_in_any_company(rng, device, order, shape):
    grid, positions = rng.random(shape, np.float32), rng.uniform(-2, 70, (150_000, 3))
    among_many = ct.interpolate(grid, positions, order=order, mode="drop").numpy()
    few = ct.tensor(grid, device=device), ct.tensor(positions[:200], device=device)
    assert_same(ct.interpolate(*few, order=order, mode="drop"), among_many[:200], bits=True)


@pytest.mark.parametrize("sizes", [(4, 4), (700, 600)], ids=str)
def test_a_crowded_cell(rng, device, sizes):
    positions, values = rng.uniform(1, 2, (80_000, 2)), rng.random(80_000)
    positions[::1000] *= 1.4
    check(np.zeros(sizes), positions, values, device)
    on_device = ct.tensor(positions, device=device), ct.tensor(values, device=device)
    grids = [values_of(ct.deposit(ct.zeros(sizes, device=device), *on_device)) for _ in range(2)]
    assert_same(*grids, as_is=True, bits=True)


@pytest.mark.parametrize("count", [1, 600])
def test_an_infinite_value_stays_within_its_window(device, count):
    grid = ct.deposit(ct.zeros(9, device=device), [3.2] * count, np.inf, order=2)
    assert_same(grid, np.array([0, 0, np.inf, np.inf, np.inf, 0, 0, 0, 0]))
    assert_same(ct.interpolate(grid, [0.7, 6.2] * count, order=2)[1::2], np.zeros(count))


def test_operands_that_overlap_the_target_act_as_copies(rng, device):
    start = rng.uniform(0, 99, 100)
    grid = ct.tensor(start, device=device)
    assert_same(ct.deposit(grid, grid, grid), oracle.deposit(start, start, start), rtol=1e-13)
    grid = ct.tensor(start, device=device)
    assert_same(ct.interpolate(grid, grid, out=grid), oracle.interpolate(start, start), rtol=1e-13)


@pytest.mark.parametrize(("shape", "count"), [((4, 3), 0), ((4, 0), 5), ((0, 3), 5), ((0,), 500)])
def test_nothing_to_do(device, shape, count):
    grid, positions = ct.zeros(shape, device=device), ct.ones(count, device=device)
    assert_same(ct.deposit(grid, positions, mode="drop"), np.zeros(shape))
    assert_same(ct.interpolate(grid, positions, mode="drop"), np.zeros((count, *shape[1:])))


def test_a_grid_longer_than_2_to_the_31(rng):
    grid = np.broadcast_to(np.float32([1, 2]), (2**34, 2))
    positions = np.stack([rng.uniform(0, 2**34 - 1, 300), rng.random(300)], axis=1)
    assert_same(ct.interpolate(grid, positions), np.float32(1 + positions[:, 1]), rtol=1e-6)


def peak_bytes(call):
    call()  # the threads keep their workspaces
    release_scratch()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("side", "count", "limit"), [(200, 100, 0.1), (80, 300_000, 15), (20, 300_000, 1.35)]
)
def test_the_scratch_does_not_grow_with_the_window(rng, threads, side, count, limit):
    """Most of it is 6 MB of records and 34 buffers of 234 KB; or else 10 buffers of 95 KB."""
    threads(2)
    grid, positions = np.zeros((side,) * 3, np.float32), rng.uniform(0, side, (count, 3))
    assert peak_bytes(lambda: ct.deposit(grid, positions, order=3, mode="wrap")) < limit * 2**20


STAGED_GRIDS = {
    "float16": lambda shape: np.zeros(shape, "f2"),
    "byte-swapped": lambda shape: np.zeros(shape, ">f4"),
    "byte-swapped complex": lambda shape: np.zeros(shape, ">c8"),
    "unaligned": lambda shape: np.zeros(shape, "u1,f4")["f1"],
    "channels apart": lambda shape: np.zeros((2, 2, *shape), "f4").T,
}


@pytest.mark.parametrize("kind", STAGED_GRIDS)
def test_a_few_points_do_not_copy_the_grid(rng, kind):
    grid, positions = STAGED_GRIDS[kind]((160,) * 3), rng.uniform(1, 150, (10, 3))
    assert peak_bytes(lambda: ct.deposit(grid, positions, order=3)) < grid.nbytes / 16
    assert peak_bytes(lambda: ct.interpolate(grid, positions, order=3)) < grid.nbytes / 16


@each_order
@pytest.mark.parametrize("kind", STAGED_GRIDS)
@pytest.mark.parametrize("count", [0, 1, 7, 300])
def test_a_staged_grid_gives_the_results_of_a_plain_one(rng, order, kind, count):
    """Up to 7 points copy only their stencils. Some coincide, or are masked or not finite."""
    grid = STAGED_GRIDS[kind]((24, 25, 26))
    grid[...] = noise(rng, grid.shape, grid.dtype)
    grid[0, 1] = np.nan
    plain = np.array(grid, np.promote_types(grid.dtype, "f4"), order="C")
    positions = np.ma.array(rng.integers(-6, 12, (count, 3)) / 4)
    positions[1:2], positions[2:3, 2], positions[3:4] = positions[:1], np.inf, np.ma.masked
    values = noise(rng, (count, *grid.shape[3:]), plain.dtype)
    values[4:5] = np.inf
    place = {"order": order, "mode": ("wrap", "clip", "drop")}
    native = grid.dtype.newbyteorder("=")
    expected = ct.interpolate(plain, positions, **place).numpy().astype(native)
    assert_same(ct.interpolate(grid, positions, **place), expected)
    assert ct.deposit(grid, positions, values, **place) is grid
    # A few points' shares are rounded once for each node, and not for each stencil.
    rounding = 2 * np.finfo(native).eps if count <= 7 else 0
    expected = ct.deposit(plain, positions, values, **place).astype(native)
    for part in (np.real, np.imag):
        assert_same(part(grid.astype(native)), part(expected), as_is=True, rtol=rounding)
    expected = grid.astype(native)
    with pytest.raises(IndexError, match="point 1,"):
        ct.deposit(grid, [[5, 5, 5], [5, 5, 99]], order=order)
    assert_same(grid.astype(native), expected, as_is=True)


@pytest.mark.parametrize("dtype", ["f2", ">f4"])
def test_a_few_points_report_overflow_and_respect_read_only(dtype):
    grid = np.full(999, np.finfo(dtype).max, dtype)
    with pytest.warns(RuntimeWarning, match="overflow encountered in deposit"):
        ct.deposit(grid, [3], grid[:1])
    assert np.isinf(grid).nonzero()[0].tolist() == [3]
    grid.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ct.deposit(grid, [3])


@pytest.mark.parametrize("channels", [17, 25, 49])
@pytest.mark.parametrize("sizes", [(9, 8), (300, 310)], ids=str)
def test_passes_over_the_channels_may_differ_in_width(rng, sizes, channels):
    positions = rng.uniform(-2, 60, (1500, 2))
    grid, values = noise(rng, (*sizes, channels), "f4"), noise(rng, (1500, channels), "f4")
    check(grid, positions, values, mode="drop")


@pytest.mark.slow
def test_more_points_than_one_round_holds():
    count = 2**25 + 2**20
    positions = np.arange(count, dtype=np.float32) % 2**21
    grid = np.zeros(2**21, np.float32)
    assert peak_bytes(lambda: ct.deposit(grid, positions)) < 2**28
    assert_same(grid, np.float32(np.bincount(positions.astype(int))), as_is=True)
    assert_same(ct.interpolate(np.arange(2**21, dtype=np.float32), positions), positions)
    positions[-1] = -1
    with pytest.raises(IndexError, match=f"point {count - 1},"):
        ct.deposit(grid, positions)
    assert grid.sum(dtype=float) == count


@pytest.mark.parametrize("count", [3, 900])
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">i4", "i8"])
def test_an_integer_grid_gives_floats(rng, device, dtype, count):
    grid, positions = (
        rng.integers(0, 200, (40, 50, 2)).astype(dtype),
        rng.uniform(0, 39, (count, 2)),
    )
    given = grid if device == "cpu" else ct.tensor(grid, device=device)
    found = ct.interpolate(given, ct.tensor(positions, device=device))
    assert_same(found, oracle.interpolate(grid.astype(float), positions), rtol=1e-13)


@each_order
@pytest.mark.parametrize("dtype", ["i2", "f2"])
def test_a_few_points_read_a_grid_too_large_to_convert(rng, device, order, dtype):
    row = rng.integers(0, 200, (50, 2)).astype(dtype)
    grid = ct.tensor(row, device=device).expand(2**36, 50, 2)
    positions = np.stack([rng.uniform(0, 2**36, 20), rng.uniform(-3, 53, 20)], axis=1)
    place = {"order": order, "mode": ("wrap", "drop"), "gradient": True}
    found = ct.interpolate(grid, ct.tensor(positions, device=device), **place)
    expected = ct.interpolate(row[None], np.tile(positions, (9, 1)), **place).numpy()[:20]
    assert_same(found, expected, device=device)


@pytest.mark.parametrize("count", [5, 900])
@pytest.mark.parametrize("dtype", ["i2", "f2", "f4", ">f8", "c8"])
@pytest.mark.parametrize("gradient", [False, True])
def test_a_masked_node_reads_nan(rng, dtype, count, gradient):
    grid = np.ma.array(rng.integers(0, 99, (40, 50, 2)), dtype, mask=rng.random((40, 50, 2)) < 0.3)
    positions, before = rng.integers(0, 78, (count, 2)) / 2, grid.data.copy()
    filled = grid.astype(float if dtype == "i2" else dtype)
    filled = filled.filled(complex(np.nan, np.nan) if dtype == "c8" else np.nan)
    expected = ct.interpolate(filled, positions, gradient=gradient).numpy()
    assert 0 < np.isnan(expected).mean() < 1
    assert_same(ct.interpolate(grid, positions, gradient=gradient), expected)
    assert (grid.data == before).all()


@pytest.mark.parametrize("masked", [False, True])
def test_a_few_points_do_not_copy_an_integer_grid_or_a_mask(rng, masked):
    grid, positions = np.ones((160,) * 3, np.int16), rng.uniform(1, 150, (10, 3))
    grid = np.ma.array(grid, mask=grid > 0) if masked else grid
    assert peak_bytes(lambda: ct.interpolate(grid, positions, order=3)) < grid.nbytes / 16
