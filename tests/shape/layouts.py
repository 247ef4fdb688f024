"""Random layouts and keys, and what NumPy does with them."""

import numpy as np

import ctensor as ct
from tests.support import assert_same


def moving_strides(x):
    """The strides that matter: those of axes longer than 1, in a tensor that has elements."""
    return [step for step, n in zip(x.strides, x.shape, strict=True) if n > 1 and x.size]


def random_layout(rng, device, dtype=np.int64, broadcast=True):
    """A tensor and an ndarray with the same strides and distinct values, in separate memory."""
    shape = [int(n) for n in rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.04, *[0.24] * 4])]
    steps = [int(step) for step in rng.choice([1, 1, 1, 1, 2, -1], len(shape))]
    whole = [n * abs(step) for n, step in zip(shape, steps, strict=True)]
    array = np.arange(np.prod(whole, dtype=int)).astype(dtype).reshape(whole)
    tensor = ct.tensor(array, device=device)
    key = (*[slice(None, None, step) for step in steps], ...)
    order = tuple(rng.permutation(len(shape))) if rng.random() < 0.6 else tuple(range(len(shape)))
    tensor, array = tensor[key].permute(order), array[key].transpose(order)
    if broadcast and rng.random() < 0.2:
        wide = [3 if n == 1 else n for n in array.shape]
        return ct.broadcast_to(tensor, wide), np.broadcast_to(array, wide)
    return tensor, array


def random_shape_of(rng, count):
    """A shape with `count` elements."""
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(int(rng.choice([n for n in range(1, max(count, 3) + 1) if count % n == 0])))
        count //= shape[-1]
    return tuple(int(n) for n in rng.permutation([*shape, count]))


def random_basic_key(rng, shape):
    """Mostly a valid key."""

    def bound(extent):
        return None if rng.random() < 0.4 else int(rng.integers(-extent - 2, extent + 3))

    key = []
    for extent in (*shape, 1)[: rng.integers(len(shape) + 1) + (rng.random() < 0.1)]:
        if rng.random() < 0.35:
            key.append(int(rng.integers(-extent - (rng.random() < 0.1), max(extent, 1))))
        else:
            key.append(slice(bound(extent), bound(extent), [None, 1, 2, -1, -3][rng.integers(5)]))
    for extra in (None, None, ...):
        if rng.random() < 0.25:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


def outcome(function, *args, **kwargs):
    """The result, or the type of the error that bad arguments cause."""
    try:
        return function(*args, **kwargs)
    except (ValueError, IndexError, TypeError) as error:
        return type(error)


def assert_agrees(action, tensor, array, layout=True):
    """`action(library, x)` gives NumPy's error, or its values, sharing, strides and flags."""
    actual, expected = outcome(action, ct, tensor), outcome(action, np, array)
    context = f"shape {array.shape}, strides {array.strides}"
    if isinstance(expected, type):
        assert isinstance(actual, type), context
        assert issubclass(actual, expected), context
        return
    assert not isinstance(actual, type), context
    assert_same(actual, expected)
    if not isinstance(expected, list | tuple):
        actual, expected = [actual], [expected]
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.device == tensor.device
        if theirs.size and isinstance(theirs, np.ndarray):
            assert (ours.storage() is tensor.storage()) == np.shares_memory(theirs, array), context
            assert ours.flags.writeable == theirs.flags.writeable, context
        if layout:
            assert moving_strides(ours) == moving_strides(theirs), context
            assert ours.is_contiguous("C") == theirs.flags.c_contiguous, context
            assert ours.is_contiguous("F") == theirs.flags.f_contiguous, context
