"""Unusual memory as an operand, and the hard indices of scatter given to `aggregate` and `Plan`."""

import contextlib

import numpy as np
import pytest

import ctensor as ct
from tests.indexing.spellings import READERS, each
from tests.indexing.test_faults import rewritten_index
from tests.support import assert_same


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "negative strides": lambda array: np.flip(np.flip(array).copy()),
    "unaligned": unaligned,
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
COUNTERS = {
    "aggregate": lambda index, size: ct.aggregate(index, size=size),
    "plan": lambda index, size: ct.aggregate(ct.Plan(index, size)),
    "counts": lambda index, size: ct.Plan(index, size).counts,
}
each_layout, each_counter = each("layout", LAYOUTS), each("count", COUNTERS)


@each_layout
@pytest.mark.parametrize("length", [0, 9])
@pytest.mark.parametrize("planned", [False, True])
def test_every_operand_of_a_scatter(rng, layout, length, planned):
    index, source = rng.integers(0, 4, (2, length))
    values, weights = rng.integers(0, 9, (4, 2)) * (1 + 2j), rng.integers(1, 5, length) / 2
    expected = np.zeros((4, 2), complex)
    np.add.at(expected, index, values[source] * weights[:, None])
    index, source, values, weights = map(layout, (index, source, values, weights))
    given = ct.Plan(index, 4) if planned else index
    options = {"source": source, "weights": weights}
    target = layout(np.zeros((4, 2), complex))
    assert_same(ct.scatter_into(target, given, values, **options), layout(expected), as_is=True)
    assert_same(ct.aggregate(given, values, size=4, **options), expected)


@each_layout
@each("read", READERS)
def test_the_table_and_the_index_of_a_gather(rng, layout, read):
    table, index = rng.random((5, 2)) + 1j, rng.integers(0, 5, 9)
    assert_same(read(ct.asarray(layout(table)), layout(index)), table[index])


@each_layout
def test_0d_operands(layout):
    index, value = (np.asarray(layout(np.array(number))) for number in (2, 1 + 2j))
    assert ct.tensor(value).item() == ct.take(value, index - 2).item() == 1 + 2j
    assert ct.aggregate(index, value).tolist() == [0, 0, 1 + 2j]
    assert ct.scatter_into(ct.ones(3, dtype=complex), index, value).tolist() == [1, 1, 2 + 2j]


@each_counter
def test_labels_of_any_integer_type(count):
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        count(np.array([0, 2**64 - 1], np.uint64), 4)
    with pytest.raises(IndexError, match="-1"):
        count(np.array([-1], np.int8), 300)
    assert np.flatnonzero(count(np.array([1, 255], np.uint8), 300).numpy()).tolist() == [1, 255]


@each_counter
def test_labels_rewritten_meanwhile_are_counted_once_or_refused(count):
    with rewritten_index(100_000) as index:
        for _ in range(20):
            with contextlib.suppress(IndexError):
                assert count(index, 8).sum() == len(index)


def test_labels_rewritten_meanwhile_beside_a_mask_are_not_dropped():
    with rewritten_index(100_000) as index:
        wanted = np.arange(len(index)) > 0
        source = np.ma.array(np.zeros_like(index), mask=~wanted)
        for _ in range(20):
            with contextlib.suppress(IndexError):
                assert ct.Plan(index, 8, source=source).counts.sum() == wanted.sum()


def test_keys_rewritten_meanwhile_each_get_one_bin():
    with rewritten_index(100_000) as keys:
        for _ in range(20):
            assert ct.Plan.from_keys(keys).counts.sum() == len(keys)
