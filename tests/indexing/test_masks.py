import threading

import numpy as np
import pytest

import ctensor as ct
from tests.indexing.layouts import ONE_OF_EACH_SIZE, Layout, on, random_values
from tests.support import DTYPES, assert_same, values_of


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("density", [0, 0.01, 0.5, 0.995, 1])
@pytest.mark.parametrize("length", [0, 1, 15, 63, 64, 65, 89, 65536, 65537, 400_009])
def test_a_mask_reads_and_writes_across_words_and_chunks(rng, threads, dtype, density, length):
    threads(3)
    case, mask = Layout(rng, [length], dtype), rng.random(length) < density
    assert_same(case.tensor[mask], case.array[mask])
    for values in (random_values(rng, mask.sum(), dtype)[::-1], 7):
        case.tensor[mask] = case.array[mask] = values
        case.assert_in_step()


@pytest.mark.parametrize("shape", [(200_003,), (701, 331), (100_001, 2), (7, 1, 61, 509)], ids=str)
def test_coordinates_of_large_masks(rng, threads, device, shape):
    threads(3)
    mask = rng.random(shape) < 0.6
    assert_same(ct.argwhere(on(device, mask)), np.argwhere(mask))
    assert_same(ct.nonzero(on(device, mask)), mask.nonzero())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (9,), (3, 0), (4, 5), (2, 3, 4)], ids=str)
def test_non_zero_elements_of_any_layout(rng, device, dtype, shape):
    case = Layout(rng, shape, dtype, device)
    case.tensor[...] = on(device, case.array * (rng.random(shape) < 0.5))
    array = values_of(case.tensor).copy()
    assert_same(case.tensor.argwhere(), np.argwhere(array))
    assert_same(case.tensor.nonzero(as_tuple=False), np.argwhere(array))
    assert_same(ct.flatnonzero(case.tensor), np.flatnonzero(array))
    found = case.tensor.nonzero(as_tuple=True)
    assert [values_of(part).tolist() for part in found] == np.array(
        np.atleast_1d(array).nonzero()
    ).tolist()


def test_nan_and_imaginary_parts_are_non_zero_but_negative_zero_is_not(device):
    assert_same(ct.flatnonzero(on(device, [np.nan, -0.0, 1j, 0])), np.array([0, 2]))


def test_nonzero_refuses_a_0d_tensor():
    with pytest.raises(ValueError, match="atleast_1d"):
        ct.nonzero(1)


def test_any_non_zero_byte_is_true():
    raw = np.tile(np.array([0, 2, 128, 255, 0, 1, 127], np.uint8), 13)
    assert_same(ct.flatnonzero(raw.view(bool)), np.flatnonzero(raw))


def test_a_mask_or_values_that_overlap_the_target_are_read_first(device):
    flags = on(device, np.arange(200) % 2 == 0)
    flags[1:][flags[:-1]] = True
    assert values_of(flags).all()
    tensor = on(device, np.arange(200))
    tensor[np.arange(200) > 0] = tensor[:-1]
    assert_same(tensor, np.array([0, *range(199)]))


def test_a_mask_rewritten_by_another_thread_still_selects_elements_in_order():
    values = np.arange(1, 500_001)
    tensor, mask, done = ct.Tensor(values), np.zeros(len(values), bool), threading.Event()

    def rewrite():
        while not done.is_set():
            np.logical_not(mask, out=mask)

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(15):
            for picked in (values_of(tensor[mask]), values_of(ct.flatnonzero(mask)) + 1):
                assert (np.diff(picked, prepend=0, append=len(values) + 1) > 0).all()
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("condition", [[], [0, 2], [True, False, True], [1, 0, 0, 0, 0]], ids=str)
@pytest.mark.parametrize(
    "array",
    [np.arange(9.0).reshape(3, 3).T, np.arange(3).reshape(3, 1).repeat(4, 1)],
    ids=["transposed", "repeated"],
)
def test_compress(device, axis, condition, array):
    expected = np.compress(condition, array, axis)
    assert_same(ct.compress(condition, on(device, array), axis), expected)
    out = on(device, np.zeros_like(expected))
    assert on(device, array).compress(condition, axis, out) is out
    assert_same(out, expected)


def test_compress_refuses_a_bad_condition():
    assert_same(ct.compress([1, 0, 1], [4, 5, 6]), np.array([4, 6]))
    with pytest.raises(ValueError, match="1-D"):
        ct.compress([[True]], [1])
    with pytest.raises(IndexError):
        ct.compress([0, 0, 1], [1, 2])
