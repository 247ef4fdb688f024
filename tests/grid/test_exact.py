"""`deposit(summation="exact")` against sums of fractions."""

from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest

import ctensor as ct
from tests.grid import oracle
from tests.grid.test_transfer import METHODS, STAGED_GRIDS, each_order, peak_bytes
from tests.support import assert_same


def exactly(grid, positions, values=1, **place):
    return ct.deposit(grid, positions, values, summation="exact", **place)


def true_sums(grid, positions, values, **place):
    """For real values, and positions whose weights have so few digits that only a term rounds."""
    sums = defaultdict(Fraction)
    for nodes, weights in oracle.updates(grid.shape, positions, **place):
        terms = (weights * values).tolist()
        for *node, term in zip(*(axis.tolist() for axis in nodes), terms, strict=True):
            sums[tuple(node)] += Fraction(term)
    result = grid.astype(float)
    for node, total in sums.items():
        result[node] = total + Fraction(result[node])
    return result


def wide(rng, shape, digits):
    return rng.standard_normal(shape) * 10.0 ** rng.integers(-digits, digits + 1, shape)


@pytest.mark.parametrize("digits", [0, 300])
@pytest.mark.parametrize("method", [name for name in METHODS if "pieces" not in name])
def test_the_true_sum_is_rounded_once(rng, method, digits):
    sizes, count, reach = METHODS[method]
    count, reach = (count // 4, reach // 4) if method == "buffered tiles" else (count, reach)
    positions = rng.integers(-6, 2 * reach, (count, 2)) / 2
    grid, values = wide(rng, sizes, min(digits, 9)), wide(rng, count, digits)
    positions[: count // 4], values[: count // 4] = positions[-count // 4 :], -values[-count // 4 :]
    expected = true_sums(grid, positions, values, mode=("wrap", "drop"))
    assert exactly(grid, positions, values, mode=("wrap", "drop")) is grid
    assert_same(grid, expected, as_is=True, bits=True)


@each_order
@pytest.mark.parametrize("method", METHODS)
def test_the_bits_depend_on_the_points_alone(rng, threads, order, method):
    """Points that add 0 change the method, and a larger grid the tiles, but neither a sum."""
    sizes, count, reach = METHODS[method]
    positions, values = rng.uniform(2, reach - 3, (count, 2)), wide(rng, count, 8)
    start = rng.random(sizes)
    threads(1)
    found = exactly(start.copy(), positions, values, order=order)
    expected = oracle.deposit(start, positions, values, order=order)
    assert_same(found, expected, as_is=True, atol=1e-13 * abs(values).max())
    threads(3)
    shuffled = rng.permutation(count + 20_000)
    more = np.r_[positions, rng.uniform(2, 27, (20_000, 2))][shuffled]
    padded = np.pad(start, ((0, 300), (0, 300)))
    exactly(padded, more, np.r_[values, np.zeros(20_000)][shuffled], order=order)
    assert_same(padded[: sizes[0], : sizes[1]], found, as_is=True, bits=True)


@each_order
@pytest.mark.parametrize("mode", ["wrap", "clip", "drop"])
@pytest.mark.parametrize(("sizes", "channels"), [((5,), 18), ((3, 2, 4), 3), ((40, 41, 42), 1)])
def test_opposite_points_cancel(rng, order, mode, sizes, channels):
    """Each pair meets only after much else, with 400 orders of magnitude between the terms."""
    positions, values = rng.uniform(-4, 9, (700, len(sizes))), wide(rng, (700, channels), 200)
    kept, place = rng.random((100, channels)), {"order": order, "mode": mode}
    expected = exactly(np.ones((*sizes, channels)), positions[:100], kept, **place)
    plain = oracle.deposit(np.ones_like(expected), positions[:100], kept, **place)
    assert_same(expected, plain, as_is=True, rtol=1e-13)
    everything = np.r_[positions, positions[:100], positions], np.r_[values, kept, -values]
    assert_same(exactly(np.ones_like(expected), *everything, **place), expected, as_is=True)


@pytest.mark.parametrize("copies", [1, 500])
@pytest.mark.parametrize("kind", [*STAGED_GRIDS, "f4", "c8", "c16"])
def test_a_narrow_node_is_rounded_once(kind, copies):
    """The sum is just above a tie, which rounding it to float64 first would make it."""
    grid = STAGED_GRIDS.get(kind, lambda shape: np.zeros(shape, kind))((9, 8))[::-1, 1:]
    grid[...] = 1
    epsilon = float(np.finfo(grid.dtype).eps)
    values = np.array([epsilon / 2, 1e-60, *[1e30, -1e30] * copies])
    values = values.reshape(-1, *(1,) * (grid.ndim - 2))
    expected = np.ones_like(grid)
    expected[2, 3] += epsilon
    assert (exactly(grid, [[2, 3]] * len(values), values) == expected).all()
    if grid.dtype.kind == "c":
        expected[4, 5] += 1j * epsilon / 2
        assert (exactly(grid, [[4, 5]] * len(values), values * 1j) == expected).all()


@pytest.mark.parametrize("copies", [1, 500])
def test_extreme_terms(copies):
    largest, tiny = np.finfo(float).max, 5e-324
    nodes = [0, 0, 0, 0, 1, 2, 3, 3, 4.5, 4.5]
    values = [largest, largest, -largest, -largest, tiny, np.inf, np.inf, -np.inf, 2, 2]
    grid = np.array([3, 0, 0, 0, 0, 0, -0.0])
    with np.errstate(over="raise", invalid="ignore"):
        exactly(grid, np.repeat(nodes, copies), np.repeat(values, copies))
    expected = [3, tiny * copies, np.inf, np.nan, 2 * copies, 2 * copies, -0.0]
    assert_same(grid, np.array(expected), as_is=True)
    assert np.signbit(grid[-1])
    with pytest.warns(RuntimeWarning, match="overflow encountered in deposit"):
        exactly(grid, [0, 0] * copies, largest)
    assert grid[0] == np.inf


def test_integer_values_keep_their_digits_on_a_float32_grid():
    assert exactly(np.zeros(1, np.float32), [0, 0], [2**24 + 1, -(2**24)]).tolist() == [1]


@pytest.mark.parametrize("count", [5, 5000])
def test_a_bad_point_changes_nothing_and_a_masked_one_is_skipped(rng, count):
    grid, positions = np.zeros((300, 300)), np.ma.array(rng.integers(0, 9, (count, 2)))
    positions[-2] = -1
    with pytest.raises(IndexError, match=f"point {count - 2},"):
        exactly(grid, positions)
    assert not grid.any()
    positions[-2] = np.ma.masked
    assert exactly(grid, positions).sum() == count - 1


@pytest.mark.parametrize(("shape", "count"), [((4, 3), 0), ((4, 0), 5), ((0, 3), 5), ((0,), 500)])
def test_nothing_to_do(shape, count):
    assert_same(exactly(ct.zeros(shape), np.ones(count), mode="drop"), np.zeros(shape))


def test_the_scratch_follows_the_points(rng):
    grid, positions = np.zeros((200,) * 3, np.float32), rng.uniform(1, 190, (50, 3))
    assert peak_bytes(lambda: exactly(grid, positions)) < 2**20


def test_a_gpu_refuses(device):
    grid = ct.zeros(3, device=device)
    if device == "cpu":
        assert exactly(grid, [0.5]).tolist() == [0.5, 0.5, 0]
        return
    with pytest.raises(NotImplementedError, match="exact"):
        exactly(grid, [0.5])
