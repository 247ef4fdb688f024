import numpy as np
import pytest

import ctensor as ct
from tests.indexing.layouts import Layout, on, random_values
from tests.support import DTYPES, assert_same


def lanes(rng, device):
    """Tables with an axis and indices that broadcast against their other axes."""
    for _ in range(150):
        shape = rng.integers(1, 5, rng.integers(1, 4)).tolist()
        axis = int(rng.integers(-len(shape), len(shape)))
        extents = [rng.choice([n, n, 1]) if n > 1 else rng.integers(3) for n in shape]
        extents[axis] = rng.integers(6)
        index = rng.integers(-shape[axis], shape[axis], extents)
        yield Layout(rng, shape, rng.choice(DTYPES), device), index, axis


def test_take_along_axis(rng, device):
    for case, index, axis in lanes(rng, device):
        expected = np.take_along_axis(case.array, index, axis)
        assert_same(ct.take_along_axis(case.tensor, on(device, index), axis), expected)
        flat = index.ravel()
        assert_same(case.tensor.take_along_axis(flat, None), case.array.ravel()[flat])


def test_put_along_axis(rng, device):
    for case, index, axis in lanes(rng, device):
        numbered = np.arange(case.array.size).reshape(case.array.shape)
        places = np.take_along_axis(numbered, index, axis)
        values = random_values(rng, places.shape, case.array.dtype)
        assert ct.put_along_axis(case.tensor, index, on(device, values), axis) is None
        for place, value in zip(places.flat, values.flat, strict=True):
            case.array.flat[place] = value
        case.assert_in_step()
        ct.put_along_axis(case.tensor, [-1], 1, None)
        case.array.flat[-1] = 1
        case.assert_in_step()


@pytest.mark.parametrize(
    ("index", "axis"),
    [([0], 0), ([[0.0]], 0), ([[True]], 0), ([[0]], 2), ([[0]], None), ([[0, 0]], 0), ([[3]], 1)],
    ids=str,
)
def test_the_along_axis_pair_refuses_what_numpy_refuses(index, axis):
    with pytest.raises((ValueError, IndexError)) as refusal:
        np.take_along_axis(np.zeros((2, 3)), np.array(index), axis)
    with pytest.raises(refusal.type):
        ct.take_along_axis(np.zeros((2, 3)), index, axis)
    with pytest.raises(refusal.type):
        ct.put_along_axis(np.zeros((2, 3)), index, 1, axis)


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
def test_put_and_the_take_method(rng, device, mode):
    for _ in range(100):
        case = Layout(rng, rng.integers(1, 4, rng.integers(4)).tolist(), "i4", device)
        reach = case.array.size * (1 if mode == "raise" else 3)
        index = rng.integers(-reach, reach, rng.integers(4, size=rng.integers(3)))
        values = random_values(rng, rng.integers(4, size=rng.integers(3)), "f8")
        assert_same(case.tensor.take(index, mode=mode), case.array.take(index, mode=mode))
        case.tensor.put(index, values.tolist(), mode)
        case.array.put(index, values.tolist(), mode)
        case.assert_in_step()


def test_put_writes_into_an_array_without_a_flat_view():
    array = np.zeros((3, 2), ">i4").T
    ct.put(array, [1, 5], [7, 8])
    assert array.tolist() == [[0, 7, 0], [0, 0, 8]]
    with pytest.raises(IndexError, match="index 6"):
        ct.put(array, [0, 6], 1)
    with pytest.raises(ValueError, match="mode"):
        ct.put(array, [0], 1, mode="drop")
    assert array.tolist() == [[0, 7, 0], [0, 0, 8]]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8"])
@pytest.mark.parametrize("minlength", [0, 200])
@pytest.mark.parametrize("length", [0, 1, 150_000])
def test_bincount_has_numpys_bits(rng, device, threads, dtype, minlength, length):
    threads(3)
    labels = random_values(rng, length, dtype)
    assert_same(
        on(device, labels).bincount(minlength=minlength), np.bincount(labels, None, minlength)
    )
    for weights in (rng.normal(size=length), rng.random(length, "f4"), labels):
        counted = ct.bincount(on(device, labels), on(device, weights), minlength)
        assert_same(counted, np.bincount(labels, weights, minlength))


@pytest.mark.parametrize(
    "arguments",
    [
        ([1, -1],),
        ([-3],),
        (np.array([0.5]),),
        ([[1]],),
        (3,),
        ([1], [1, 2]),
        ([1], np.array([1j])),
        ([1], None, -1),
        ([1], None, 1.5),
        (np.array([2**63], np.uint64),),
    ],
    ids=str,
)
def test_bincount_refuses_what_numpy_refuses(arguments):
    with pytest.raises((ValueError, TypeError)) as refusal:
        np.bincount(*arguments)
    is_uint64 = np.asarray(arguments[0]).dtype == np.uint64  # a TypeError before NumPy 2.2
    with pytest.raises(ValueError if is_uint64 else refusal.type):
        ct.bincount(*arguments)


UFUNCS = ["add", "subtract", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or"]


def at_operands(rng, target_dtype):
    """Values of every dtype, and Python scalars, that the target's kind accepts."""
    kinds = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}[target_dtype.kind]
    for dtype in map(np.dtype, DTYPES):
        if dtype.kind in kinds:
            values = random_values(rng, 40, dtype)
            yield (values / 61).astype(dtype) if dtype.kind in "fc" else values
    yield from (
        value for value in (True, 3, 1.1, 0.3 + 1j) if np.asarray(value).dtype.kind in kinds
    )


@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_at_has_numpys_bits(rng, device, name, dtype):
    for values in at_operands(rng, np.dtype(dtype)):
        array, index = random_values(rng, 9, dtype), rng.integers(-9, 9, 40)
        tensor = on(device, array)
        operand = on(device, values) if isinstance(values, np.ndarray) else values
        if array.dtype.kind in "iu" and np.result_type(array, np.asarray(values)).kind == "f":
            continue  # NumPy takes uint64 with a signed integer through float64; ctensor is exact
        is_weak = np.isscalar(values) and np.lib.NumpyVersion(np.__version__) >= "2.6.0"
        if array.dtype.kind == "c" and not is_weak:
            # On Windows, NumPy's product rounds otherwise if it must cast.
            values = np.asarray(values, np.promote_types(dtype, np.asarray(values).dtype))
        try:
            with np.errstate(all="ignore"):
                getattr(np, name).at(array, index, values)
        except TypeError:
            with pytest.raises(TypeError):
                getattr(ct, name).at(tensor, index, operand)
        else:
            with np.errstate(all="ignore"):
                getattr(ct, name).at(tensor, index, operand)
        assert_same(tensor, array)
