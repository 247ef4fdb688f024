"""Against the NumPy oracle on the whole arrays."""

import numpy as np
import pytest

import ctensor as ct
from ctensor.dask._meshes import Patch
from tests.dask.test_aggregate import chunked, da, dask, filtered
from tests.grid import oracle
from tests.support import assert_same


def computed(lazy):
    grid = lazy.compute(scheduler="synchronous")
    assert (lazy.shape, lazy.dtype) == (grid.shape, grid.dtype)
    return grid


@pytest.mark.parametrize("as_tuple", [False, True])
@pytest.mark.parametrize(
    ("shape", "dims", "values_shape", "dtype"),
    [
        ((9,), 1, (200,), "f8"),
        ((6, 7), 2, (), "f8"),
        ((6, 7, 5), 3, (200,), "f4"),
        ((6, 7, 3), 2, (200, 3), "c16"),
        ((6, 3), 1, (3,), "f8"),
        ((6, 2, 3), 1, (200, 1, 3), "f8"),
        ((6, 2, 3), 1, (1, 2, 1), "f8"),
        ((6, 2), 1, (), "f8"),
        ((150, 150), 2, (200,), "f4"),
        ((150, 150, 2), 2, (200, 2), "c16"),
        ((40, 40), 2, (200,), "f8"),
    ],
    ids=str,
)
def test_any_chunks(rng, as_tuple, shape, dims, values_shape, dtype):
    positions, values = rng.uniform(-9, 9, (200, dims)), rng.random(values_shape).astype(dtype)
    placement = {"order": 2, "origin": 0.3, "spacing": [1.5] * dims, "mode": "wrap"}
    cut = tuple(chunked(rng, x) for x in positions.T) if as_tuple else chunked(rng, positions)
    lazy = ct.dask.deposit(
        shape, cut, chunked(rng, values) if values_shape else values, **placement
    )
    expected = oracle.deposit(np.zeros(shape, dtype), positions, values, **placement)
    assert_same(computed(lazy), expected, as_is=True, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("nodes", [4, 10**5])
@pytest.mark.parametrize("chunk", [5_000, 200_000])
def test_float32_nodes_do_not_drift(nodes, chunk):
    points = da.full(10**6, 1.5, chunks=chunk)
    grid = computed(ct.dask.deposit(nodes, points, np.float32(0.1)))
    assert_same(grid[:4], np.array([0, 5e4, 5e4, 0], np.float32), as_is=True, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("count", [100, 100_000])
def test_a_task_keeps_only_the_nodes_that_it_touches(rng, count, dtype):
    points, sizes = rng.uniform(0, 9, (count, 2)), []
    lazy = ct.dask.deposit((300, 300), da.from_array(points, (count // 10, 2)), dtype=dtype)

    def measure(key, block, *_):
        if isinstance(block, Patch):
            sizes.append(len(block.sums))

    with dask.callbacks.Callback(posttask=measure):
        grid = computed(lazy)
    assert_same(grid, oracle.deposit(np.zeros((300, 300), dtype), points), as_is=True, rtol=1e-4)
    assert 0 < max(sizes) <= 100


def test_masks_tensors_and_chunks_of_unknown_size(rng, device):
    x = rng.uniform(-4, 9, 300)
    expected = oracle.deposit(np.zeros(10), x[x >= 0])
    tensors = da.from_array(x[x >= 0], 50).map_blocks(ct.tensor, device=device, meta=ct.zeros(0))
    masked = da.from_array(np.ma.masked_less(x, 0), 17)
    for positions in (filtered(x, x >= 0, 17), masked, tensors, x[x >= 0]):
        assert_same(computed(ct.dask.deposit(10, positions)), expected, as_is=True, rtol=1e-13)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [(2, None, "f8"), (2j, None, "c16"), (np.ones(3, int), None, "f8"), (2, "f2", "f2")],
)
def test_the_dtype(values, dtype, expected):
    assert computed(ct.dask.deposit(4, da.arange(3), values, dtype=dtype)).dtype == expected


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"shape": 4}, ValueError, "2 coordinates do not fit"),
        ({"shape": (4, -1)}, ValueError, "negative"),
        ({"shape": np.zeros((4, 4))}, TypeError, r"array of shape \(4, 4\).*makes a new grid"),
        ({"dtype": int}, TypeError, "float or complex"),
        ({"values": 1j, "dtype": float}, TypeError, "cannot deposit complex128"),
        ({"values": np.ones(5)}, ValueError, r"\(5,\) do not broadcast to \(6,\)"),
        ({"positions": (np.ones(1), np.ones(6))}, ValueError, "differ in length"),
        ({"positions": np.ones((2, 6))}, ValueError, r"not shape \(2, 6\)"),
        ({"spacing": 0}, ValueError, "spacing must be"),
        ({"summation": "serial"}, ValueError, "summation must be"),
    ],
)
def test_bad_arguments_raise_at_the_call(change, error, message):
    with pytest.raises(error, match=message):
        ct.dask.deposit(**{"shape": (4, 4), "positions": da.ones((6, 2), chunks=2)} | change)


def test_a_bad_point_is_named_with_its_chunk():
    lazy = ct.dask.deposit(8, da.arange(9.0, chunks=3))
    with pytest.raises(IndexError, match=r"(?s)point 2, at 8.0,.*chunk that starts at 6"):
        computed(lazy)
