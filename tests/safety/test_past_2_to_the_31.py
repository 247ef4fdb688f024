"""Tables, indices and results with more elements than an int32 counts. Needs about 7 GB."""

import numpy as np
import pytest

import ctensor as ct

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

# A prime period, so that an offset which wrapped at a power of two finds another value.
PERIOD = 251
REPEATS = 2**31 // PERIOD + 1000
LENGTH = PERIOD * REPEATS
CYCLE = np.arange(PERIOD, dtype=np.uint8)


@pytest.fixture
def cycles():
    return ct.from_numpy(np.tile(CYCLE, REPEATS))


def assert_repeats(tensor, row):
    assert tensor.numel() == LENGTH
    for rows in np.array_split(tensor.numpy().reshape(-1, PERIOD), 100):
        assert (rows == row).all()


def test_copies(cycles):
    assert_repeats(cycles.clone(), CYCLE)
    assert_repeats(cycles[::-1].contiguous(), CYCLE[::-1])
    columns = cycles.view(REPEATS, PERIOD).T.contiguous().numpy()
    assert (columns.min(1) == CYCLE).all()
    assert (columns.max(1) == CYCLE).all()


def test_a_long_table(rng, cycles):
    index = np.append(rng.integers(0, LENGTH, 10**6), rng.integers(2**31, LENGTH, 10**6))
    assert (ct.take(cycles, index).numpy() == index % PERIOD).all()
    expected = cycles.numpy().copy()
    for given in (index, ct.Plan.from_keys(index).keys.numpy()):
        ct.scatter_into(cycles, given, 1)
        np.add.at(expected, given, np.uint8(1))
    cycles[index[::7]] = expected[index[::7]] = 255
    assert np.array_equal(cycles.numpy(), expected)


def test_a_long_index_gathers(cycles):
    assert_repeats(ct.take(CYCLE[::-1], cycles), CYCLE[::-1])


def test_a_long_index_scatters(cycles):
    assert ct.scatter_into(np.zeros(PERIOD, np.int64), cycles, 1).tolist() == [REPEATS] * PERIOD
    cycles[-1] = 255
    found = ct.aggregate(ct.tensor([0]), cycles, ("count", "argmax"))
    assert (found.count.item(), found.argmax.item()) == (LENGTH, LENGTH - 1)
    target = ct.zeros(PERIOD)
    with pytest.raises(IndexError, match=f"index 255 at position {LENGTH - 1} "):
        ct.scatter_into(target, cycles, 1.0)
    assert not target.any()


def test_a_long_mask(cycles):
    mask = cycles == 7
    assert (ct.nonzero(mask)[0].numpy() == np.arange(7, LENGTH, PERIOD)).all()
    cycles[mask] = cycles[mask] + 1
    assert_repeats(cycles, CYCLE + (CYCLE == 7))
