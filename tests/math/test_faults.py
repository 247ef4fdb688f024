"""Calls that crashed NumPy, or that the libraries answer and that ended in an internal error."""

import itertools

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same, check_each

COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]


@pytest.mark.parametrize("xp", [ct, np], ids=["ctensor", "numpy"])
def test_a_masked_comparison_with_any_integer(xp):
    def check(case):
        name, dtype, number, order = case
        values, mask = [0, 1, np.iinfo(dtype).max], [True, False, True]
        out = ct.zeros(3, dtype=bool)
        getattr(xp, name)(*(ct.tensor(values, dtype), number)[::order], where=mask, out=out)
        exact = getattr(np, name)(*(np.array(values, object), number)[::order])
        assert_same(out, exact & mask)

    dtypes, numbers = ["u1", "i1", "i8", "u8"], [1, 300, -300, 2**63, 2**70]
    check_each(check, itertools.product(COMPARISONS, dtypes, numbers, (1, -1)))


def test_other_comparisons_that_numpy_would_buffer():
    assert ct.less(ct.ones(3, dtype="u1"), 300, out=ct.zeros(3)).tolist() == [1, 1, 1]
    assert ct.less(ct.ones(3, dtype="u1"), 300, ct.zeros(3)).tolist() == [1, 1, 1]
    assert ct.less(3, 2**70, where=[True, False], out=ct.zeros(2, dtype=bool)).tolist() == [1, 0]
    assert ct.less([3, 4], 2**70, where=[True, False], out=ct.zeros(2, dtype=bool)).sum() == 1


@pytest.mark.parametrize(
    "scan",
    [
        lambda t, out: t.cumsum(out=out),
        lambda t, out: t.cumprod(0, None, out),
        lambda t, out: np.cumsum(t, out=out),
        lambda t, out: ct.nancumsum(t, out=out.numpy()),
        lambda t, out: ct.cumulative_sum(t, out=out),
        lambda t, out: ct.logcumsumexp(t, 0, out=out),
        lambda t, out: np.maximum.accumulate(t, out=out),
        lambda t, out: ct.add.reduceat(t, [0], out=out),
    ],
)
def test_a_scan_into_a_0_d_tensor(scan):
    out = ct.tensor(7.0)
    with pytest.raises(ValueError, match="0-d"):
        scan(ct.ones(3), out)
    assert out == 7


@pytest.mark.parametrize(
    "repeat",
    [
        lambda t: ct.repeat(t, 2**62),
        lambda t: np.repeat(t, repeats=2**62, axis=0),
        lambda t: t.repeat([2**62] * 4),
        lambda t: t.repeat_interleave(ct.tensor([2**63 - 1, 2**63 - 1, 2, 1]), dim=0),
        lambda t: ct.tile(t.view(4, 1), (1, 2**62)),
        lambda t: np.tile(t.view(4, 1), (1, 2**62)),
        lambda t: np.resize(t, 2**64),
        lambda t: ct.repeat(t.view(1, 4), 2**61, 0),
    ],
)
def test_too_many_repeats(repeat):
    with pytest.raises((ValueError, MemoryError, OverflowError)):
        repeat(ct.ones(4))


def test_the_reciprocal_method_is_pytorchs():
    integers = ct.tensor([2, 4])
    assert_same(integers.reciprocal(), np.array([0.5, 0.25]))
    assert_same(ct.reciprocal(integers), np.array([0, 0]))
    with pytest.raises(TypeError, match="cast"):
        integers.reciprocal_()
    assert integers.tolist() == [2, 4]
    assert ct.tensor([2.0]).reciprocal_().tolist() == [0.5]


def test_ldexp_takes_any_exponent():
    values = ct.tensor([1.0, 3.0], "f4")
    assert_same(values.ldexp(ct.tensor([2.0, -1.0], "f4")), np.float32([4, 1.5]))
    assert_same(values.ldexp(other=[2, -1]), np.float32([4, 1.5]))
    assert_same((values * 1j).ldexp(1), np.complex64([2j, 6j]))
    assert_same(values.ldexp_(2.0), np.float32([4, 12]))


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "irfft2"])
def test_a_transform_of_one_axis(name, rng):
    array = rng.random((3, 4))
    ours, numpys = getattr(ct.fft, name), getattr(np.fft, name)
    assert_same(ours(array, dim=-1), numpys(array, axes=[-1]))
    assert_same(ours(array, 6, 0), numpys(array, [6], [0]))


def test_choices_as_separate_arguments():
    index = ct.tensor([1, 0])
    assert_same(index.choose([1, 2], [3, 4]), index.numpy().choose([1, 2], [3, 4]))
    assert index.choose(choices=[[1, 2], [3, 4]]).tolist() == [3, 2]
    assert (index + 2).choose([5, 6], None, "wrap").tolist() == [6, 5]


def test_none_for_an_absent_argument():
    assert ct.diff(ct.tensor([1, 4]), dim=0, prepend=None, append=[9]).tolist() == [3, 5]
    assert ct.linalg.tensorsolve(2 * ct.eye(2), ct.ones(2), dims=None).tolist() == [0.5, 0.5]


ZERO_D_CALLS = [
    *(
        pytest.param(lambda xp, t, d, name=name: getattr(xp, name)(t, dim=d), id=name)
        for name in [
            "sum", "mean", "prod", "nanmean", "amax", "max", "median", "nanmedian", "mode", "sort",
            "argsort", "cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "softmax",
        ]
    ),
    lambda xp, t, d: t.mean(d, True),
    lambda xp, t, d: t.sum(dim=[d]),
    lambda xp, t, d: t.var(dim=d, correction=0),
    lambda xp, t, d: xp.std_mean(t, d, False),
    lambda xp, t, d: t.median(d, True),
    lambda xp, t, d: t.topk(1, d),
    lambda xp, t, d: t.kthvalue(1, d),
    lambda xp, t, d: t.quantile(0.5, dim=d),
    lambda xp, t, d: t.norm(3, d),
    lambda xp, t, d: t.norm(2, [d]),
    lambda xp, t, d: xp.linalg.vector_norm(t, dim=d),
    lambda xp, t, d: t.transpose(d, 0),
    lambda xp, t, d: t.swapdims(0, d),
    lambda xp, t, d: t.flip(d),
    lambda xp, t, d: xp.flip(t, dims=[d]),
    lambda xp, t, d: t.cumsum_(dim=d),
]  # fmt: skip


@pytest.mark.peers
@pytest.mark.parametrize("call", ZERO_D_CALLS)
def test_dim_0_of_a_0_d_tensor(call, torch):
    for dim in (0, -1):
        expected = call(torch, torch.tensor(2.0, dtype=torch.float64), dim)
        parts = [x.numpy() for x in expected] if isinstance(expected, tuple) else expected.numpy()
        assert_same(call(ct, ct.tensor(2.0), dim), parts, rtol=1e-15)
    with pytest.raises(IndexError):
        call(ct, ct.tensor(2.0), 1)


def test_numpys_spelling_still_refuses_axis_0():
    with pytest.raises(np.exceptions.AxisError):
        ct.tensor(2.0).mean(axis=0)


def test_a_quantile_that_falls_on_a_value_ignores_an_infinite_neighbour():
    rows = ct.tensor([[1, 2, np.inf], [-np.inf, -np.inf, 3], [1, np.nan, 2]])
    middles = np.array([2, -np.inf, np.nan])
    assert_same(ct.quantile(rows, 0.5, axis=1), middles)
    assert_same(ct.percentile(rows, 50, 1, out=ct.zeros(3)), middles)
    assert_same(rows.quantile(0.5, dim=1), middles)
    assert ct.nanquantile(rows, [0.5, 0.75], axis=1).tolist() == [
        [2, -np.inf, 1.5],
        [np.inf, -np.inf, 1.75],
    ]
    assert ct.quantile([1, 2, np.inf], 0.5).item() == 2
