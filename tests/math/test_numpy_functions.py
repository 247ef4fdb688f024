import collections
import inspect
import pickle

import numpy as np
import pytest

import ctensor as ct
from ctensor import fft, linalg
from ctensor.lib import stride_tricks
from tests.support import assert_same, check_each, supply

PYTORCH_NAMES = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "eq": "equal",
    "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "fix": "trunc",
}  # fmt: skip
REDUCTIONS = ["sum", "mean", "min", "max", "any", "all"]
MORE_REDUCTIONS = [
    "prod", "argmax", "argmin", "amax", "amin", "ptp", "count_nonzero", "std", "var", "median",
    "nansum", "nanprod", "nanmean", "nanmax", "nanmin", "nanargmax", "nanargmin", "nanstd",
    "nanvar", "nanmedian", "average",
]  # fmt: skip


def test_each_ufunc_is_numpys(rng):
    def check(name):
        reference = getattr(np, PYTORCH_NAMES.get(name, name))
        operands = rng.integers(-4, 9, (reference.nin, 3, 3))
        if "d" * reference.nin + "->" in " ".join(reference.types):
            operands = operands / 4
        with np.errstate(all="ignore"):
            assert_same(
                getattr(ct, name)(*map(ct.tensor, operands)), reference(*operands), rtol=1e-12
            )

    check_each(check, [name for name in ct.__all__ if type(getattr(ct, name)) is type(ct.add)])


def check_reduction(name, rng, device):
    a = rng.normal(size=(2, 3, 4))
    t = ct.tensor(a, device=device)
    function, reference = getattr(ct, name), getattr(np, name)
    assert_same(function(t), reference(a), rtol=1e-12)
    assert_same(function(t.T, 1), reference(a.T, 1), rtol=1e-12)
    assert_same(
        function(t, axis=-1, keepdims=True), reference(a, axis=-1, keepdims=True), rtol=1e-12
    )
    assert_same(
        function(t, axis=0, keep_dims=True), reference(a, axis=0, keepdims=True), rtol=1e-12
    )
    assert_same(reference(t, 0), reference(a, 0), rtol=1e-12)
    if hasattr(a, name):
        assert_same(getattr(t, name)(1), getattr(a, name)(1), rtol=1e-12)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_of_every_device(name, rng, device):
    check_reduction(name, rng, device)


@pytest.mark.parametrize("name", MORE_REDUCTIONS)
def test_other_reductions(name, rng):
    check_reduction(name, rng, "cpu")


CALLS = [
    lambda xp, m: xp.cumsum(m),
    lambda m: m.cumprod(1),
    lambda xp, m: xp.diff(m, 1, 0),
    lambda xp, m: xp.gradient(m),
    lambda xp, v: xp.trapezoid(v),
    lambda xp, m: xp.quantile(m, [0.1, 0.5], axis=0),
    lambda xp, m: xp.histogram(m, 3),
    lambda xp, v: xp.interp([0.2], xp.sort(v), v),
    lambda xp, v: xp.convolve(v, v),
    lambda xp, m: xp.cov(m),
    lambda xp, v: xp.polyval(xp.polyfit(v, v * v, 2), v),
    lambda m: m.round(1),
    lambda m: m.clip(0),
    lambda m: m.clip(max=0.1),
    lambda xp, m, v: xp.clip(m, a_min=-1, a_max=v),
    lambda xp, m: xp.where(m > 0, m, 0),
    lambda xp, m, v: xp.isclose(m, v),
    lambda xp, m: xp.nan_to_num(m * xp.inf),
    lambda xp, m: xp.select([m > 0], [m], 7),
    lambda m, v: m.dot(v),
    lambda xp, v: xp.outer(v, v),
    lambda xp, m, v: xp.kron(v, m),
    lambda m: m.trace(1),
    lambda xp, m, v: xp.einsum("ij,j->i", m, v),
    lambda xp, m: xp.tensordot(m, m, axes=([0], [1])),
    lambda xp, m, v: xp.cross(m[0, :3], v[:3]),
    lambda xp, m: xp.sort(m, None),
    lambda m: m.argsort(0),
    lambda xp, v: xp.lexsort((v, v > 0)),
    lambda xp, v: xp.partition(v, 2)[2],
    lambda xp, m: xp.isin(m, m[0]),
    lambda xp, m, v: xp.searchsorted(xp.sort(v), m, "right"),
    lambda xp, m: xp.unique(m > 0, return_counts=True),
    lambda xp, m: xp.unique_all(m.round()),
    lambda xp, m, v: xp.union1d(v, m),
    lambda xp, m: xp.add.reduce(m, 1),
    lambda xp, v: xp.add.outer(v, v),
    lambda xp, m: xp.maximum.accumulate(m),
    lambda xp, v: xp.add.reduceat(v, [0, 2]),
    lambda m: (m * 1j).conj(),
    lambda m: (m > 0).conj(),
    lambda xp, m: xp.linalg.inv(m),
    lambda xp, m, v: xp.linalg.solve(m, v),
    lambda xp, m: xp.linalg.svd(m),
    lambda xp, m: xp.linalg.qr(m),
    lambda xp, m: xp.linalg.eigh(m @ m.T),
    lambda xp, m: xp.linalg.norm(m, 1, axis=0),
    lambda xp, m: xp.linalg.slogdet(m),
    lambda xp, m: xp.linalg.diagonal(m, offset=1),
    lambda xp, m: xp.linalg.matrix_transpose(m),
    lambda xp, m, v: xp.linalg.multi_dot([m, m, v]),
    lambda xp, m, v: xp.linalg.lstsq(m, v)[0],
    lambda xp, m: xp.fft.ifft(xp.fft.fft(m, axis=0)),
    lambda xp, m: xp.fft.rfftn(m),
    lambda xp, m: xp.fft.fftshift(m),
    lambda xp: xp.fft.fftfreq(5, 0.1),
    lambda xp: xp.fft.rfftfreq(6),
]


@pytest.mark.parametrize("call", CALLS)
def test_numpy_code_gives_the_same_on_tensors(call, rng):
    m, v = rng.normal(size=(4, 4)), rng.normal(size=4)
    tensors = {"m": ct.tensor(m), "v": ct.tensor(v)}
    expected = supply(call, xp=np, m=m, v=v)
    assert_same(supply(call, xp=ct, **tensors), expected, rtol=1e-12)
    if tensors.keys() & inspect.signature(call).parameters:
        assert_same(supply(call, xp=np, **tensors), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda t, out: ct.sqrt(t, out=out), [1, 2]),
        (lambda t, out: ct.add(t, 1, out), [2, 5]),
        (lambda t, out: np.negative(t, out=out), [-1, -4]),
        (lambda t, out: ct.clip(t, 2, 3, out), [2, 3]),
        (lambda t, out: ct.sum(t[None], axis=0, out=out), [1, 4]),
        (lambda t, out: ct.where(t > 2, t, 0, out=out), [0, 4]),
    ],
)
def test_out_is_filled_and_returned(device, compute, expected):
    t = ct.tensor([1.0, 4.0], device=device)
    out = ct.zeros(2, device=device)
    assert compute(t, out) is out
    assert out.tolist() == expected


def test_out_may_be_an_ndarray_or_partly_given():
    swapped = np.zeros(2, ">f8")
    assert ct.sigmoid([0, 0], out=swapped) is swapped
    assert swapped.tolist() == [0.5, 0.5]
    quotient = ct.zeros(1)
    given, made = ct.divmod([7.0], 2, quotient)
    assert (given is quotient, given.item(), made.item()) == (True, 3, 1)


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.zeros(3), ValueError),
        (np.zeros(2, int), TypeError),
        (np.broadcast_to(0.0, 2), ValueError),
    ],
)
@pytest.mark.parametrize("function", [ct.exp, ct.sigmoid])
def test_an_unfit_out_is_refused(function, out, error):
    with pytest.raises(error):
        function([1.0, 2.0], out=ct.from_numpy(out))
    assert not out.any()


def test_real_and_imag_are_views(device):
    z = ct.tensor([[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]], dtype=ct.complex64, device=device)
    part = z[::-1, 1]
    assert_same((part.real, part.imag), (np.float32([7, 3]), np.float32([8, 4])))
    part.imag = 0
    assert z.tolist() == [[1 + 2j, 3], [5 + 6j, 7]]
    assert z[:0].imag.shape == (0, 2)
    with pytest.raises(ValueError, match="read-only"):
        z.real.imag[0] = 1


def test_cumulative_functions_can_include_the_initial_value():
    a = np.int8([[1, 2], [3, 4]])
    assert_same(
        ct.cumulative_sum(a, axis=1, include_initial=True), np.array([[0, 1, 3], [0, 3, 7]])
    )
    assert_same(ct.cumulative_prod(a[1], include_initial=True), np.array([1, 3, 12]))
    with pytest.raises(ValueError, match="needs an axis"):
        ct.cumulative_sum(a)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_puts_nan_last(descending, rng):
    a = rng.choice([-0.0, 0.0, 1.0, -np.inf, np.nan], (300, 2))
    sign = -1 if descending else 1
    order = np.array(
        [sorted(range(300), key=lambda i: (c[i] != c[i], sign * c[i] if c[i] == c[i] else 0))
         for c in a.T]
    ).T  # fmt: skip
    assert_same(ct.argsort(a, axis=0, descending=descending), order)
    t = ct.tensor(a)
    assert t.sort(0, descending=descending) is None
    expected = np.take_along_axis(a, order, 0)
    assert_same(t, expected)
    assert_same(ct.signbit(t[t == t]), np.signbit(expected[expected == expected]))


def test_unique_functions_sort(rng):
    a = rng.permutation(100) % 40
    assert_same(ct.unique_values(a), np.arange(40))
    assert_same(ct.unique_counts(a).values, np.arange(40))
    assert_same(ct.unique_all(a).values, np.arange(40))
    assert ct.unique_values([np.nan, np.nan]).shape == (2,)


def test_descending_sorts_reach_the_limits_of_integers():
    assert ct.sort(np.int8([0, -128, 127]), descending=True).tolist() == [127, 0, -128]
    assert ct.argsort(np.uint8([0, 255, 1]), descending=True).tolist() == [1, 2, 0]


def test_at_runs_on_tensors_and_ndarrays(device):
    t = ct.zeros(3, device=device)
    np.add.at(t, [0, 0, 2], 1.5)
    ct.maximum.at(t, [1, 2], 1.0)
    assert t.tolist() == [3, 1, 1.5]
    with pytest.raises(IndexError, match="9"):
        np.add.at(t, [0, 9], 1)
    assert t.tolist() == [3, 1, 1.5]
    a = np.ones(2)
    ct.subtract.at(a, [1, 1], 2)
    ct.negative.at(a, [0])
    assert a.tolist() == [-1, -3]


@pytest.mark.parametrize("ufunc", [ct.add, ct.power])
@pytest.mark.parametrize("convert", [np.asarray, ct.from_numpy])
def test_at_respects_read_only_memory(ufunc, convert):
    a = np.frombuffer(bytes([2, 2]), np.uint8)
    with pytest.raises(ValueError, match="read-only"):
        ufunc.at(convert(a), [0], np.uint8(3))
    assert a.tolist() == [2, 2]


@pytest.mark.parametrize(
    "function",
    [
        np.sin,
        np.ravel,
        np.transpose,
        np.zeros_like,
        lambda x: np.concatenate([x, x], axis=1),
        lambda x: np.reshape(x, (3, 2), order="F"),
        lambda x: np.take(x, [2, 0], axis=1),
        lambda x: np.asarray([1, 2], like=x),
    ],
)
def test_numpys_functions_return_tensors_on_the_same_device(device, function):
    a = np.arange(6.0).reshape(2, 3)
    t = ct.tensor(a, device=device)
    assert_same(function(t), function(a), rtol=1e-12)
    assert function(t).device == device


def test_numpys_questions_and_views(device):
    t = ct.zeros(2, 3, device=device)
    assert (np.shape(t), np.ndim(t), np.size(t, 1), np.iscomplexobj(t)) == ((2, 3), 2, 3, False)
    assert np.flip(t).storage() is t.storage()


def test_numpys_writes_keep_the_promises_of_the_kernels():
    t = ct.zeros(3)
    with pytest.raises(IndexError):
        np.put(t, [0, 9], 1)
    assert t.tolist() == [0, 0, 0]


def test_numpys_functions_keep_all_their_options():
    t = ct.tensor([1, 2])
    assert_same(np.take(a=t, indices=[1]), np.array([2]))
    assert_same(np.concatenate(collections.deque([t, t]), dtype="f4"), np.float32([1, 2, 1, 2]))
    assert np.compress(t > 1, ["a", "b"]).tolist() == ["b"]


def test_dtype_questions_accept_tensors(device):
    t = ct.zeros(1, dtype=ct.float32, device=device)
    assert ct.result_type(t, ct.int64) == np.float64
    assert ct.result_type(t, 1.0) == np.result_type(t, t) == np.float32
    assert ct.can_cast(t, ct.float64)
    assert not ct.can_cast(t, ct.int64)
    assert (type(ct.finfo(t).eps), ct.finfo(t).eps) == (float, 2.0**-23)
    assert ct.iinfo(t.short()).max == 32767
    assert ct.isdtype(t.dtype, ("bool", "real floating"))


def test_the_array_api_namespace(device):
    t = ct.zeros(1, device=device)
    assert t.__array_namespace__(api_version=ct.__array_api_version__) is ct
    with pytest.raises(ValueError, match=r"1999\.12"):
        t.__array_namespace__(api_version="1999.12")
    info = ct.__array_namespace_info__()
    assert info.devices() == ("cpu", *(f"cuda:{i}" for i in range(ct.cuda.device_count())))
    assert info.default_dtypes()["real floating"] == t.dtype
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]


@pytest.mark.parametrize("module", [ct, linalg, fft])
def test_functions_have_docstrings_and_pickle(module):
    for name in module.__all__:
        function = getattr(module, name)
        if callable(function) and function.__module__.startswith("ctensor"):
            assert function.__doc__, name
            assert pickle.loads(pickle.dumps(function)) is function


def test_methods_have_docstrings():
    public = [name for name in dir(ct.Tensor) if name[0] != "_" and name != "grad"]
    assert [name for name in public if not getattr(ct.Tensor, name).__doc__] == []


@pytest.mark.parametrize(
    "options", [{"shape": (4, 3), "strides": (8, 8)}, {"shape": (2, 2)}, {}], ids=str
)
def test_stride_tricks_count_bytes_and_stay_in_bounds(options):
    a = np.arange(6.0)
    expected = np.lib.stride_tricks.as_strided(a, **options)
    assert_same(stride_tricks.as_strided(ct.tensor(a), **options), expected)
    with pytest.raises(ValueError, match="needs 7 elements"):
        stride_tricks.as_strided(a, (5, 3), (8, 8))
    with pytest.raises(ValueError, match="multiples"):
        stride_tricks.as_strided(a, (2,), (4,))
