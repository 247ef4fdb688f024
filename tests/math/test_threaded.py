"""Large element-wise calls run on our threads, and must be NumPy's in every way that shows."""

import operator
import warnings

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same, check_each

LARGE = 70_001
UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.signature is None},
    key=lambda ufunc: ufunc.__name__,
)
NUMBERS = [True, 0, 2, -1, 200, -200, 2**31, 2**53 + 1, 2**63, 0.5, 2.0, 1e-7, 1e300, np.nan, 1j]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 1e-40, 3e38]


@pytest.fixture(autouse=True)
def several_threads(threads):
    threads(3)


def sample(rng, shape, dtype=float):
    """Values of both signs, among which floats have a few special ones."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return rng.integers(
            0 if dtype.kind == "b" else -9, 2 if dtype.kind == "b" else 9, shape
        ).astype(dtype)
    parts = rng.uniform(-3, 3, (*np.atleast_1d(shape), 2 if dtype.kind == "c" else 1))
    few = parts.size // 50 + 1
    parts.flat[rng.integers(0, parts.size, few)] = rng.choice(SPECIAL, few)
    with np.errstate(all="ignore"):
        return (parts.view(complex) if dtype.kind == "c" else parts)[..., 0].astype(dtype)


def outcome(function, *operands):
    """The result or the type of the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*operands)
        except (TypeError, ValueError, OverflowError) as error:
            result = type(error)
    return result, sorted(str(each.message) for each in caught)


def shared(operand):
    return ct.from_numpy(operand) if isinstance(operand, np.ndarray) else operand


def long_strides(array):
    return [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]


def assert_as_numpy(function, *operands):
    expected, expected_warnings = outcome(function, *operands)
    found, found_warnings = outcome(function, *map(shared, operands))
    assert found_warnings == expected_warnings
    if isinstance(expected, type):
        assert found is expected
        return
    assert_same(found, expected, bits=True)
    if isinstance(expected, np.ndarray):
        assert long_strides(found) == long_strides(expected)


def test_every_ufunc_picks_numpys_loop(rng):
    def check(ufunc):
        for dtype in DTYPES:
            first = sample(rng, 5, dtype)
            assert_as_numpy(ufunc, *[first, sample(rng, 5, dtype)][: ufunc.nin])
            for number in rng.choice(len(NUMBERS), 3) if ufunc.nin == 2 else ():
                assert_as_numpy(ufunc, *[first, NUMBERS[number]][:: rng.choice([1, -1])])

    check_each(check, UFUNCS)


def test_every_ufunc_in_chunks(rng):
    def check(ufunc):
        for dtypes in (["f8", "f8"], rng.choice(DTYPES, 2)):
            assert_as_numpy(ufunc, *[sample(rng, LARGE, dtype) for dtype in dtypes[: ufunc.nin]])

    check_each(check, UFUNCS)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("function", [operator.add, operator.lt, operator.pow, operator.truediv])
def test_python_numbers_stay_weak(function, dtype, rng):
    array = sample(rng, 4, dtype)
    for number in NUMBERS:
        assert_as_numpy(function, array, number)
        assert_as_numpy(function, number, array)
        assert_as_numpy(function, array[0, ...], number)


LAYOUTS = [
    lambda a: (a, a.T.copy().T),
    lambda a: (a.T, a.T),
    lambda a: (a[::-1], a[:, ::-1]),
    lambda a: (a.ravel()[::-1], a.ravel()),
    lambda a: (a[1:, 2:], a[:-1, :-2]),
    lambda a: (a, a[0]),
    lambda a: (a[:, :1], a[:1]),
    lambda a: (a.reshape(-1, 3), a[0, :3]),
    lambda a: (a.reshape(-1, 3), a.reshape(-1, 3)[:, :1]),
    lambda a: (a.reshape(3, 101, -1).transpose(2, 0, 1), a[0, :101]),
    lambda a: (a, a[0].astype("f4")),
    lambda a: (a[:, ::2].astype("f4"), a[:, ::2]),
    lambda a: (a.astype("f4"), np.float64(0.5)),
    lambda a: (a, np.array(2, "i1")),
    lambda a: (a.reshape(3, -1), a.reshape(3, -1)[0].astype("f4")),
    lambda a: (a, a[:, 1:]),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", [operator.sub, operator.pow, divmod, np.arctan2])
def test_layouts_and_casts(function, layout, rng):
    assert_as_numpy(function, *layout(rng.random((303, 311)) + 0.5))


def random_view(rng, array):
    """The same values, with the axes in another order in memory, some reversed or with gaps."""
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 1, -1, 2], array.ndim)
    room = np.empty((np.array(array.shape) * abs(steps))[order], array.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def random_shape(rng):
    shape = rng.choice([1, 2, 3, 7, 20, 70, 300], rng.integers(0, 3)).tolist()
    shape.insert(rng.integers(len(shape) + 1), LARGE // int(np.prod(shape)) + rng.integers(1, 3))
    return shape


@pytest.mark.parametrize("trial", range(40))
def test_random_broadcasts(trial, rng):
    shape = random_shape(rng)
    first, second, out = (
        random_view(rng, (rng.random(extents) + 0.5).astype(rng.choice(["f4", "f8"])))
        for extents in (shape, np.where(rng.random(len(shape)) < 0.4, 1, shape), shape)
    )
    ufunc = rng.choice([np.subtract, np.less, np.hypot, np.divide])
    assert_as_numpy(ufunc, *(first, second)[:: rng.choice([1, -1])])
    expected = ufunc(first, second).astype(out.dtype)
    assert_same(ufunc(first, second, out=ct.from_numpy(out)), expected, bits=True)


@pytest.mark.parametrize(
    "expression",
    [
        lambda a, b: a**2,
        lambda a, b: a**2.0,
        lambda a, b: a**0.5,
        lambda a, b: a**-1,
        lambda a, b: a**b,
        lambda a, b: -a,
        lambda a, b: abs(a[::2]),
        lambda a, b: np.clip(a, -1, 1),
        lambda a, b: np.clip(a, b, 2),
        lambda a, b: a.clip(None, 1),
        lambda a, b: a.clip(-300, None),
        lambda a, b: np.where(a > b, a, b),
        lambda a, b: np.where(a, 0.5, b),
        lambda a, b: np.where(a > b, 1, 0),
    ],
)
@pytest.mark.parametrize("dtype", ["i1", "i8", "f4", "f8", "c8"])
def test_spellings_that_are_not_plain_ufuncs(expression, dtype, rng):
    assert_as_numpy(expression, sample(rng, 2 * LARGE, dtype), sample(rng, 2 * LARGE, dtype))


@pytest.mark.parametrize(
    "write",
    [
        lambda a: operator.iadd(a, a),
        lambda a: operator.ipow(a, 2),
        lambda a: operator.iadd(a[1:], a[:-1]),
        lambda a: operator.isub(a, a.T),
        lambda a: operator.imul(a, a[0]),
        lambda a: operator.imul(a, a[0, 0, ...]),
        lambda a: operator.iadd(a.ravel(), a.ravel()[::-1]),
        lambda a: operator.iadd(a[:, ::2], a[:, 1::2]),
        lambda a: operator.iadd(a, a.astype("f8") / 3),
        lambda a: operator.iadd(a, a * 1j),
        lambda a: np.exp(a[:200], out=a[200:]),
        lambda a: np.exp(a[0], out=a[1:]),
        lambda a: np.add(a, a, out=a[0]),
        lambda a: np.less(a, 0.5, out=a),
        lambda a: np.sqrt(a.view("i4"), out=a),
        lambda a: np.modf(a, out=(a, None)),
        lambda a: np.modf(a[:200], out=(a[200:], a[200:])),
    ],
)
def test_outputs_and_overlap(write, rng):
    array = rng.random((400, 400), np.float32)
    tensor = ct.tensor(array)
    expected, found = outcome(write, array)[0], outcome(write, tensor)[0]
    assert_same(tensor, array, bits=True)
    assert found is expected if isinstance(expected, type) else not isinstance(found, type)


def test_an_ndarray_as_out_comes_back_and_must_be_writable(rng):
    array, out = rng.random(LARGE), np.zeros(LARGE)
    assert ct.exp(array, out=out) is out
    assert_same(out, np.exp(array), as_is=True, bits=True)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ct.exp(array, out=out)


@pytest.mark.parametrize("position", [0, 200_000, -1])
@pytest.mark.parametrize("shape", [(400_000,), (200_000, 2)])
def test_a_fault_in_any_chunk_reaches_the_caller(position, shape):
    divisors = ct.ones(shape)
    divisors.view(-1)[position] = 0
    numerators = ct.ones(shape[1:])
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in divide") as caught:
        numerators / divisors
    assert [each.filename for each in caught] == [__file__]
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        numerators / divisors
    calls = []
    with np.errstate(divide="call", call=lambda *event: calls.append(event)):
        numerators / divisors
        numerators / (divisors + 1)  # the flag does not linger in any thread
    assert calls == [("divide by zero", 1)]
    with pytest.raises(ValueError, match="negative integer powers"):
        ct.ones(shape, dtype=int) ** (divisors.long() - 1)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_result_larger_than_the_caches(offset, rng):
    array = np.resize(rng.random(1013), 2**22 + 777)
    array[[5, -1]] = 1e308
    out = ct.zeros(len(array) + 2)
    with pytest.warns(RuntimeWarning, match="overflow"):
        ct.add(ct.from_numpy(array), ct.from_numpy(array), out=out[offset : offset - 2])
    with np.errstate(over="ignore"):
        assert_same(out, np.pad(array + array, (offset, 2 - offset)), bits=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_updating_one_element(dtype):
    tensor, array = ct.ones(5, dtype=dtype), np.ones(5, dtype)
    before = tensor[3]
    for each in (tensor, array):
        each[3] += True
        each[0] = each[3]
    assert_same(tensor, array)
    assert before == 1


@pytest.mark.parametrize("size", [500, LARGE])
@pytest.mark.parametrize("ufunc", [np.exp, np.cbrt, np.expm1])
def test_writing_backwards_rounds_as_in_numpy(rng, ufunc, size):
    source, expected, found = rng.random(size), np.empty(size), ct.empty(size)
    ufunc(source[::-1], out=expected[::-1])
    ufunc(shared(source)[::-1], out=found[::-1])
    assert found.numpy().tobytes() == expected.tobytes()
