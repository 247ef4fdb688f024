"""Element-wise math, reductions and the other NumPy functions, against NumPy."""

import numpy as np
import pytest

import ctensor as ct
from tests.cuda.support import GPU, assert_close, assert_same_bits, back, gpu, sample
from tests.support import DTYPES

pytestmark = pytest.mark.gpu

ANY_DTYPE = [
    "positive", "negative", "conjugate", "add", "subtract", "multiply", "square", "minimum",
    "maximum", "fmin", "fmax", "equal", "not_equal", "less", "less_equal", "greater",
    "greater_equal", "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf",
    "isfinite", "absolute", "sign", "divide", "rint", "sqrt", "exp", "log", "sin", "cos", "power",
    "float_power",
]  # fmt: skip
REAL_ONLY = [
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift",
    "floor_divide", "remainder", "fmod", "floor", "ceil", "trunc", "cbrt", "exp2", "expm1", "log2",
    "log10", "log1p", "logaddexp", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh",
    "tanh", "arcsinh", "arccosh", "arctanh", "hypot", "copysign", "signbit", "deg2rad", "rad2deg",
    "fabs",
]  # fmt: skip


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edge_cases(rng, dtype):
    if dtype.kind == "f":
        edges = [0.0, -0.0, 1, -1, 2, 0.5, -2.5, 7, np.inf, -np.inf, np.nan]
    elif dtype.kind in "iu":
        edges = [0, 1, 2, 7, 64, np.iinfo(dtype).max, np.iinfo(dtype).min] + [-1, -7] * (
            dtype.kind == "i"
        )
    else:
        edges = [1, -2, 1j, 3 - 4j] if dtype.kind == "c" else []
    return np.concatenate([np.array(edges, dtype), sample(rng, 5, dtype)])


@pytest.mark.parametrize("name", ANY_DTYPE + REAL_ONLY)
def test_ufuncs(rng, name):
    ufunc, compared = getattr(np, name), 0
    for dtype in DTYPES if name in ANY_DTYPE else DTYPES[:-2]:
        values = edge_cases(rng, dtype)
        others = values[values >= 0] if name == "power" and dtype.kind == "i" else values
        operands = [values[:, None], others][: ufunc.nin]
        try:
            expected = ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                ufunc(*map(gpu, operands))
            continue
        assert_close(ufunc(*map(gpu, operands)), expected, ulps=16)
        compared += 1
    assert compared


@pytest.mark.parametrize("ufunc", [np.add, np.less, np.equal, np.maximum, np.divide])
@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_mixed_dtypes(rng, ufunc, left):
    for right in DTYPES:
        a, b = sample(rng, (3, 1), left), sample(rng, 4, right)
        assert_close(ufunc(gpu(a), gpu(b)), ufunc(a, b))


@pytest.mark.parametrize("compare", [np.less, np.equal, np.greater_equal, np.not_equal])
@pytest.mark.parametrize("number", [-1, 200, 256, 2**70])
def test_integers_compare_exactly(compare, number):
    small = np.array([0, 200], "u1")
    signed, unsigned = np.array([-1, 2**62 + 1]), np.array([2**64 - 1, 2**62], "u8")
    assert_same_bits(compare(gpu(small), number), compare(small, number))
    assert_same_bits(compare(number, gpu(small)), compare(number, small))
    assert_same_bits(compare(gpu(signed), gpu(unsigned)), compare(signed, unsigned))


def test_python_numbers_are_weak():
    small, signed = np.array([0, 200], "u1"), np.array([-1, 2**62 + 1])
    assert_same_bits(gpu(small) + 100, small + 100)
    assert_same_bits(2.5 * gpu(small.astype("f2")), 2.5 * small.astype("f2"))
    assert_same_bits(gpu(small) + np.int32(100), small + np.int32(100))
    with pytest.raises(OverflowError):
        gpu(small) + 256
    with pytest.raises(ValueError, match="negative integer powers"):
        gpu(signed) ** gpu(signed)


def test_out_where_and_overlap():
    array = np.arange(3000.0)
    tensor = gpu(array)
    for x in (array, tensor):
        x[1:] += x[:-1]
        assert np.multiply(x, x[::-1], out=x, where=x > 9) is x
    assert_same_bits(tensor, array)
    with pytest.raises(TypeError):
        np.add(tensor, 1.5, out=ct.zeros(3000, dtype=ct.int64, device=GPU))
    with pytest.raises(ValueError, match="shape"):
        np.add(tensor, 1, out=tensor[:1])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "name", ["sum", "mean", "min", "max", "any", "all", "argmin", "argmax", "var", "std", "cumsum"]
)
def test_reductions(rng, name, dtype):
    array, function = sample(rng, (3, 260, 2), dtype)[::-1], getattr(np, name)
    is_single = name in ("argmin", "argmax", "cumsum")
    scale = float(abs(array.astype("c16")).max()) * (40 if "sum" in name else 1)
    for axis in [None, 0, 1, -1] + [(0, 2)] * (not is_single):
        options = {"keepdims": True} if axis == 1 and name != "cumsum" else {}
        result = function(gpu(array[::-1])[::-1], axis, **options)
        assert_close(result, function(array, axis, **options), ulps=32, scale=scale)


CALLS = {
    "empty sum": lambda x: np.sum(x[:0], 0),
    "sum of no axes": lambda x: np.sum(x, ()),
    "sum of a scalar": lambda x: np.sum(x[0, 0, ...]),
    "sum as a dtype": lambda x: np.sum(x / 3, dtype="i2"),
    "masked sum": lambda x: np.sum(x, 1, where=x > 2, initial=5),
    "masked mean": lambda x: np.mean(x, where=x > 2),
    "masked max": lambda x: np.max(x, 0, where=x < 0, initial=-4),
    "var": lambda x: np.var(x + 1e9, 1, ddof=1),
    "prod": lambda x: np.prod(x[:2] + 0.5, 1),
    "count_nonzero": lambda x: np.count_nonzero(x, 0),
    "where": lambda x: np.where(x > 0, x, 0.5),
    "nonzero": lambda x: np.stack(np.nonzero(x.reshape(2, 3, 5) > 0)),
    "clip": lambda x: np.clip(x, -2, x[0]),
    "clip one side": lambda x: np.clip(x, None, 2.5),
    "round": lambda x: np.round(x / 7, 2),
    "isclose": lambda x: np.isclose(x, x.T.reshape(x.shape), atol=3),
    "concatenate": lambda x: np.concatenate([x, x[:2] / 2]),
    "divmod": lambda x: np.stack(divmod(x, -4)),
    "trace": lambda x: np.trace(x, 1),
    "diag": lambda x: np.diag(np.diag(x), -1),
    "diff": lambda x: np.diff(x, 2, 0, prepend=1),
    "searchsorted": lambda x: np.searchsorted(np.cumsum(abs(x[0])), x, "right"),
    "repeat": lambda x: np.repeat(x, abs(x[0]), 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_functions(rng, name):
    array = rng.integers(-9, 9, (6, 5))
    assert_close(CALLS[name](gpu(array)), CALLS[name](array), ulps=10**4)


def test_nan_propagates_and_the_first_extreme_wins():
    array = np.zeros(5000)
    array[[700, 4000]] = 3
    assert int(gpu(array).argmax()) == 700
    array[[900, 4500]] = np.nan
    assert int(gpu(array).argmin()) == 900
    assert np.isnan(back(gpu(array).max()))
    with pytest.raises(ValueError, match="empty"):
        gpu(array[:0]).max()


@pytest.mark.parametrize(
    "call",
    [ct.sort, ct.linalg.inv, ct.fft.fft, lambda x: x @ x, lambda x: np.tan(x + 1j), np.median],
)
def test_the_rest_suggests_the_cpu(call):
    with pytest.raises(NotImplementedError, match=r"\.cpu\(\).*DLPack"):
        call(gpu(np.eye(2)))


@pytest.mark.parametrize("host", [np.ones(2), ct.ones(2), [1.0, 1.0]], ids=type)
@pytest.mark.parametrize(
    "call", [np.add, lambda a, b: np.where(a > 0, a, b), lambda a, b: ct.concat([a, b])]
)
def test_nothing_crosses_devices_silently(host, call):
    with pytest.raises(ValueError, match="device"):
        call(gpu(np.ones(2)), host)
