"""Subscripts of every kind, against NumPy."""

import numpy as np
import pytest

import ctensor as ct
from tests.indexing.layouts import Layout, on, random_values
from tests.support import DTYPES, assert_same, values_of

BOUNDS = [None, None, None, 0, 1, 2, -1, -2, 7, -7, 2**70, -(2**70), np.int8(1)]
STEPS = [None, None, None, 1, 2, -1, -3, 2**70]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_index(rng, extent, index_shape):
    shape = [pick(rng, [n, n, 1]) for n in index_shape[rng.integers(len(index_shape) + 1) // 2 :]]
    spill = int(rng.random() < 0.05)
    index = rng.integers(-extent - spill, max(extent + spill, 1), shape)
    form = pick(rng, ["i8", "i8", "i4", "i1", "u1", "u8", ">i2", "list"])
    if form == "list":
        return index.tolist()
    return np.array(index % max(extent, 1) if "u" in form else index, form)


def random_key(rng, shape, kinds):
    """A key that is usually valid for `shape`."""
    index_shape = pick(rng, [(1,), (2,), (3,), (2, 3), (0,), (2, 1, 2)])
    terms, axis = [], 0
    count = rng.integers(len(shape) + 3)
    while len(terms) < count and (axis < len(shape) or rng.random() < 0.15):
        extent = shape[axis] if axis < len(shape) else 2
        kind = pick(rng, kinds)
        if kind == "int":
            terms.append(pick(rng, [int, np.int16])(rng.integers(-extent, extent + 1)))
        elif kind == "slice":
            terms.append(slice(pick(rng, BOUNDS), pick(rng, BOUNDS), pick(rng, STEPS)))
        elif kind == "0-d":
            terms.append(np.array(rng.integers(-extent, max(extent, 1))))
        elif kind == "index":
            terms.append(random_index(rng, extent, index_shape))
        elif kind == "mask":
            extents = [n + (rng.random() < 0.03) for n in shape[axis : axis + rng.integers(1, 4)]]
            mask = np.asarray(rng.random(extents) < 0.5)
            terms.append(pick(rng, [mask, mask.tolist(), np.array(mask, order="F")]))
            axis += mask.ndim - 1
        elif kind == "bool":
            terms.append(pick(rng, [bool, np.bool_, np.array])(rng.random() < 0.8))
        elif kind == "ellipsis":
            terms.append(...)
            axis += rng.integers(max(len(shape) - axis, 0) + 1)
        else:
            terms.append(None)
        axis += kind not in ("bool", "ellipsis", "none")
    return terms[0] if len(terms) == 1 and rng.random() < 0.5 else tuple(terms)


BASIC = ["int", "slice", "slice", "slice", "none", "ellipsis"]
ADVANCED = [*BASIC, "index", "index", "index", "index", "mask", "mask", "bool", "0-d"]


def random_cases(rng, device, kinds, count):
    for _ in range(count):
        shape = rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]).tolist()
        key = random_key(rng, shape, kinds)
        tensor_key = key
        if isinstance(key, tuple) and rng.random() < 0.5:
            tensor_key = tuple(on(device, k) if isinstance(k, np.ndarray) else k for k in key)
        yield Layout(rng, shape, pick(rng, DTYPES), device), key, tensor_key


def selected_by_numpy(array, key):
    """What NumPy reads, or None where it refuses."""
    try:
        return array[key]
    except (IndexError, DeprecationWarning):  # a bad index in an empty result warned before 2.3
        return None


@pytest.mark.parametrize("kinds", [BASIC, ADVANCED], ids=["basic", "advanced"])
def test_reads_match_numpy(rng, device, kinds):
    refused = 0
    for case, key, tensor_key in random_cases(rng, device, kinds, 2000):
        expected = selected_by_numpy(case.array, key)
        if expected is None:
            refused += 1
            with pytest.raises(IndexError):
                case.tensor[tensor_key]
            continue
        result = case.tensor[tensor_key]
        assert_same(result, expected)
        if expected.size:
            is_view = np.shares_memory(expected, case.base_array)
            assert (result.storage() is case.tensor.storage()) == is_view, key
        if isinstance(expected, np.generic):
            with pytest.raises(ValueError, match="read-only"):
                result[...] = 1
        else:
            result[...] = expected[...] = 1
        case.assert_in_step()
    assert 100 < refused < 1000


def loop_over_selection(array, key, values, combine):
    """Apply `values` one by one, in the C order of what `array[key]` reads."""
    places = np.arange(array.size).reshape(array.shape)[key]
    for place, value in zip(
        np.ravel(places), np.broadcast_to(values, places.shape).flat, strict=True
    ):
        at = np.unravel_index(place, array.shape)
        array[at] = combine(array[at], value)


def values_for(rng, expected):
    shape = [
        pick(rng, [n, n, n, 1]) for n in expected.shape[rng.integers(expected.ndim + 1) // 2 :]
    ]
    return random_values(rng, shape, expected.dtype)


@pytest.mark.parametrize("kinds", [BASIC, ADVANCED], ids=["basic", "advanced"])
def test_writes_match_a_plain_loop(rng, device, kinds):
    for case, key, tensor_key in random_cases(rng, device, kinds, 1500):
        expected = selected_by_numpy(case.array, key)
        if expected is None:
            with pytest.raises(IndexError):
                case.tensor[tensor_key] = 1
        else:
            values = values_for(rng, expected)
            case.tensor[tensor_key] = on(device, values)
            loop_over_selection(case.array, key, values, lambda old, new: new)
        case.assert_in_step()


def test_at_takes_any_key(rng, device):
    for case, key, tensor_key in random_cases(rng, device, ADVANCED, 800):
        expected = selected_by_numpy(case.array, key)
        if expected is None:
            with pytest.raises(IndexError):
                ct.add.at(case.tensor, tensor_key, True)
        else:
            values = values_for(rng, expected)
            ct.add.at(case.tensor, tensor_key, on(device, values))
            loop_over_selection(case.array, key, values, np.add)
        case.assert_in_step()


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        (np.s_[0, :, [1, 2]], (2, 3, 7)),
        (np.s_[:, 0, [1, 2, 3, 4]], (2, 4, 7)),
        (np.s_[:, [0], ..., [1, 2, 3, 4], :], (4, 2, 7)),
        (np.s_[:, [0], None, [1, 2, 3, 4]], (4, 2, 1, 7)),
        (np.s_[:, True, [0, 1]], (2, 2, 5, 7)),
        (np.s_[..., []], (2, 3, 5, 0)),
        (np.s_[:, (0, 1), range(2)], (2, 2, 7)),
    ],
)
def test_the_index_shape_is_placed_as_numpy_places_it(device, key, shape):
    array = np.arange(210).reshape(2, 3, 5, 7)
    result = on(device, array)[key]
    assert result.shape == shape
    assert_same(result, array[key])


@pytest.mark.parametrize(
    "key",
    [
        np.s_[0, 0, [1, 9]],
        np.s_[None, None, :, :, [1, 9]],
        np.s_[True, ..., [1, 9]],
        np.s_[[0], 0, 9],
    ],
)
def test_an_index_error_names_the_callers_axis(device, key):
    tensor = on(device, np.zeros((2, 3, 5)))
    with pytest.raises(IndexError, match=r"9.*axis 2.*size 5"):
        tensor[key]
    with pytest.raises(IndexError, match=r"9.*axis 2.*size 5"):
        tensor[key] = 1


@pytest.mark.parametrize(
    "key",
    [1.0, [0.5], np.zeros(0), "a", [0, None], [2**70], {}, [slice(None)], ([0, 1], [0, 1, 2])],
    ids=repr,
)
def test_keys_that_numpy_refuses(device, key):
    array = np.zeros((3, 3))
    with pytest.raises(IndexError):
        array[key]
    with pytest.raises(IndexError):
        on(device, array)[key]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ([0, 1], [1, 2]),
        ([0, 1], 300),
        ([0, 1], [[1, 2, 300]]),
        ([0, 1], float("nan")),
        ([0, 1], 1j),
        ((0, 1), 300),
        ((0, 1), float("nan")),
        (np.eye(3, dtype=bool), [1, 2]),
        (np.eye(3, dtype=bool), [[1, 2, 3]]),
        (np.eye(3, dtype=bool), 300),
    ],
    ids=repr,
)
def test_values_that_numpy_refuses_change_nothing(device, key, value):
    tensor = on(device, np.zeros((3, 3), np.int8))
    with pytest.raises((ValueError, TypeError, OverflowError)) as refusal:
        np.zeros((3, 3), np.int8)[key] = value
    with pytest.raises(refusal.type):
        tensor[key] = value
    assert not values_of(tensor).any()


@pytest.mark.parametrize("key", [1, slice(2), [2, 0], np.array([True, False, True])], ids=repr)
@pytest.mark.parametrize(
    ("value", "error"), [(1 << 40, OverflowError), (-7e10, OverflowError), (np.nan, ValueError)]
)
def test_a_scalar_tensor_that_does_not_fit_is_refused(device, key, value, error):
    tensor = on(device, np.zeros(3, np.int32))
    with pytest.raises(error):
        tensor[key] = on(device, np.array([value]))[0]
    assert not values_of(tensor).any()
    tensor[key] = on(device, np.array([-2.7]))[0]
    assert values_of(tensor).min() == -2


@pytest.mark.parametrize("key", [[2, 0], 1, np.array([True, False, True])], ids=repr)
def test_assignment_casts_as_numpy_does(device, key):
    tensor, array = on(device, np.zeros(3, np.int32)), np.zeros(3, np.int32)
    tensor[key] = array[key] = -2.7
    assert_same(tensor, array)


@pytest.mark.parametrize("key", [1, np.array(1)], ids=repr)
def test_an_element_takes_no_sequence(device, key):
    with pytest.raises(ValueError, match="sequence"):
        on(device, np.zeros(3))[key] = [1, 2]


def test_surplus_leading_ones_of_the_values_are_dropped(device):
    tensor = on(device, np.zeros(3))
    tensor[[2, 0]] = [[[5, 6]]]
    assert_same(tensor, np.array([6.0, 0.0, 5.0]))


def test_augmented_assignment_counts_a_duplicate_once(device):
    tensor = on(device, np.arange(4))
    tensor[[0, 0, 2]] += 10
    tensor[on(device, [False, True, False, True])] *= 2
    tensor[3] -= 1
    assert_same(tensor, np.array([10, 2, 12, 5]))


def test_elements_swap():
    tensor = ct.Tensor(np.arange(3))
    tensor[0], tensor[2] = tensor[2], tensor[0]
    assert_same(tensor, np.array([2, 1, 0]))


def test_plain_integers_name_the_element_that_numpy_does():
    array = np.arange(60.0).reshape(3, 4, 5)[::-1, 1:, ::2]
    tensor = ct.from_numpy(array)
    for key in np.ndindex(8, 8, 8):
        key = tuple(k - 4 for k in key)
        if all(-3 <= k < 3 for k in key):
            expected = array[key] + 1
            tensor[key] += 1
            assert tensor[key].item() == array[key] == expected
        else:
            with pytest.raises(IndexError, match="out of bounds"):
                tensor[key]
            with pytest.raises(IndexError, match="out of bounds"):
                tensor[key] = 1.0
    assert tensor[1, None, 2].shape == (1, 3)
    assert tensor[1, True, 2].shape == array[1, True, 2].shape
    with pytest.raises(IndexError):
        tensor[0, 0, 2**64]
