import numpy as np
import pytest

import ctensor as ct
from ctensor._array.convert import copy_of
from tests.indexing.layouts import ONE_OF_EACH_SIZE, Layout, random_values
from tests.support import assert_same

each_size = pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)


@each_size
def test_any_layout_copies_into_any_other(rng, dtype):
    for _ in range(150):
        shape = rng.choice([1, 2, 3, 5, 17, 33], rng.integers(0, 4)).tolist()
        source, target = Layout(rng, shape, dtype), Layout(rng, shape, dtype)
        target.tensor[...] = source.tensor
        target.array[...] = source.array
        target.assert_in_step()


@each_size
def test_broadcast_sources_fill_any_layout(rng, dtype):
    for _ in range(100):
        shape = rng.choice([1, 2, 3, 9, 40], rng.integers(1, 4)).tolist()
        source = Layout(rng, [rng.choice([1, extent]) for extent in shape], dtype)
        target = Layout(rng, shape, dtype)
        target.tensor[...] = source.tensor
        target.array[...] = source.array
        target.assert_in_step()


@each_size
@pytest.mark.parametrize(
    "shape",
    [(1031, 517), (512, 512), (3, 70001), (17, 9001), (5, 67, 31, 29), (300007,)],
    ids=str,
)
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: np.moveaxis(x, 0, -1),
        lambda x: x[::-1].T,
        lambda x: x.T[::-1],
        lambda x: x.T[::2],
    ],
)
def test_large_copies_cover_every_tile(rng, threads, dtype, shape, view):
    threads(3)
    values = random_values(rng, shape, dtype)
    array = view(values)
    assert_same(copy_of(ct.Tensor(array), order="C"), array)
    assert_same(copy_of(ct.Tensor(array), order="F"), array)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_elements_need_only_the_alignment_of_one_part(rng, dtype):
    values = random_values(rng, (40, 50), dtype)
    parts = np.zeros(2 * values.size + 1, values.real.dtype)
    target = parts[1:].view(dtype).reshape(50, 40)
    ct.Tensor(target)[...] = values.T
    assert_same(target, values.T, as_is=True)
    assert_same(copy_of(ct.Tensor(target), order="F"), values.T)


def test_the_most_axes_copy(rng):
    array = random_values(rng, (2,) * 12 + (1,) * 20, "i2").transpose(rng.permutation(32))
    assert_same(copy_of(ct.Tensor(array)), array)


def test_a_source_that_overlaps_itself_transposes(rng):
    windows = np.lib.stride_tricks.sliding_window_view(random_values(rng, 900, "f4"), 300)[::2].T
    assert_same(copy_of(ct.Tensor(windows)), windows)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
def test_a_value_fills_a_row_of_any_length(dtype):
    values = np.array([[1], [2]], dtype)
    for length in range(1, 70):
        target, expected = np.zeros((2, 2, length + 2), dtype)
        ct.Tensor(target)[:, 1:-1] = expected[:, 1:-1] = values
        assert_same(target, expected, as_is=True)
