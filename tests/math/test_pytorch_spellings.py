import numpy as np
import pytest
import scipy.special

import ctensor as ct
from tests.support import assert_same, supply

# m and n are 4 x 4 and v has 4 elements, all float64. k is 4 x 4 integers with ties and no zero.
# g is m with NaNs.
CALLS = [
    lambda m: m.sum(dim=1),
    lambda m: m.sum(1, True),
    lambda m: m.sum(dim=[0, 1], keepdim=True),
    lambda m: m.mean([0]),
    lambda m: m.sum(dim=[]),
    lambda xp, m: xp.sum(input=m, dim=0),
    lambda m: m.prod(1, keepdim=True),
    lambda m: (m > 0).any(dim=0),
    lambda m: (m > 0).all(1, True),
    lambda m: m.argmax(dim=1, keepdim=True),
    lambda m: m.amax(dim=(0, 1)),
    lambda m: m.aminmax(dim=0),
    lambda k: k.count_nonzero(dim=0),
    lambda g: g.nansum(dim=0),
    lambda g: g.nanmean(dim=1),
    lambda k: k.max(dim=1),
    lambda xp, k: xp.min(k, dim=0, keepdim=True),
    lambda m: m.max(1, keepdim=True),
    lambda m: m.min(1, True),
    lambda g: g.max(dim=0),
    lambda xp, m, n: xp.max(m, n),
    lambda m, v: m.min(v),
    lambda xp, m, v: xp.max(m, v[0]),
    lambda m, n: m.max(other=n),
    lambda m: m.std(dim=0),
    lambda m: m.var(1, False),
    lambda m: m.var(1, True, True),
    lambda m: m.std(unbiased=False),
    lambda m: m.std(True),
    lambda m: m.var(dim=1, correction=2),
    lambda m: m.std(0, keepdim=True),
    lambda m: m.median(),
    lambda m: m.median(1),
    lambda xp, m: xp.median(m, dim=0, keepdim=True),
    lambda g: g.median(dim=1).values,
    lambda g: g.nanmedian(1),
    lambda m: m.quantile(0.3, dim=1),
    lambda k: k.mode(1).values,
    lambda m: m.kthvalue(2, dim=0),
    lambda m: m.cumsum(dim=1),
    lambda m: m.cumprod_(0),
    lambda k: k.cummax(1),
    lambda g: g.cummin(dim=0),
    lambda m: m.logcumsumexp(1),
    lambda m: m.sort(dim=0),
    lambda xp, k: xp.sort(k, dim=1, descending=True, stable=True),
    lambda m: m.sort(1, True),
    lambda g: g.sort(dim=1, descending=True, stable=True),
    lambda m: m.argsort(dim=0, descending=True),
    lambda v: v[0].sort(dim=0),
    lambda m: m.topk(3),
    lambda m: m.flatten().topk(3),
    lambda m: m.topk(0),
    lambda g: g.flatten().topk(4)[0],
    lambda xp, m: xp.topk(m, 1, dim=0, largest=False),
    lambda k: k.unique(sorted=True, return_counts=True),
    lambda xp, k: xp.unique(k // 9, dim=0),
    lambda xp, m, v: xp.bucketize(m, v.sort(dim=0).values, right=True),
    lambda xp, k: xp.searchsorted(k[0].sort(dim=0)[0], k, right=True, out_int32=True),
    lambda m, n: m.add(n, alpha=2),
    lambda xp, m: xp.sub(m, 1, alpha=3),
    lambda k: k.add_(k, alpha=2),
    lambda m, n: m.mul(other=n),
    lambda k: k.div(2, rounding_mode="trunc"),
    lambda m, n: m.div(n, rounding_mode="trunc"),
    lambda k: k.fmod(2),
    lambda k: k % 2,
    lambda k: k.div_(-2, rounding_mode="floor"),
    lambda m: m.pow(exponent=2),
    lambda xp, m: xp.pow(2, m),
    lambda m: m.abs().rsqrt(),
    lambda m: m.clamp(min=0),
    lambda m: m.clamp_(-0.5, 0.5),
    lambda m: m.clamp_max(0),
    lambda m: m.frac(),
    lambda m: m.relu_(),
    lambda m: m.erf(),
    lambda m: m.sigmoid(),
    lambda m: m.sigmoid().logit(0.3),
    lambda m, n: m.lerp(n, 0.7),
    lambda m, n, v: m.lerp_(n, v),
    lambda m, n: m.addcmul(m, n, value=2),
    lambda m, n: m.addcdiv_(m, n),
    lambda m, n: m.where(m > 0, n),
    lambda g: g.nan_to_num(5.0),
    lambda m: m.eq(m.T),
    lambda xp, m: xp.lt(m, 0),
    lambda m: m.ge_(0),
    lambda m: m.neg_().exp_().log1p_(),
    lambda m, n: m.atan2(n),
    lambda m: m.round(decimals=1),
    lambda m: m.pinverse(),
    lambda m: m.sum().div_(2),
    lambda m: m.softmax(1),
    lambda xp, m: xp.log_softmax(m * 1e4, dim=0),
    lambda m: (m * 1e4).logsumexp(1),
    lambda m: m.logsumexp(dim=(0, 1), keepdim=True),
    lambda m: m.norm(),
    lambda m: m.norm(1),
    lambda m: m.norm(p="nuc"),
    lambda xp, m: xp.norm(m, dim=1, keepdim=True),
    lambda m: (m * 1j).norm(),
    lambda m: m.norm(float("inf"), [0]),
    lambda m, n: m.dist(n),
    lambda m, n: m.mm(n),
    lambda xp, m, n: xp.bmm(m[None], n[None]),
    lambda m, v: m.mv(v),
    lambda v: v.dot(v),
    lambda m, v: m.matmul(v),
    lambda m: m.trace(),
    lambda m: m.inverse(),
    lambda m: m.det(),
    lambda m, n, v: v.addmm(m, n, beta=2, alpha=3),
    lambda m, n, g: g.addmm_(m, n, beta=0),
    lambda m, v: v.addmv(m, v),
    lambda xp, m, n: xp.tensordot(m, n, dims=1),
    lambda m, n: m[:3].cross(n[:3], dim=0),
    lambda m: m.diff(dim=0),
    lambda xp, m: xp.linalg.norm(m, dim=1, keepdim=True),
    lambda xp, m: xp.fft.fft(m, dim=0),
    lambda xp, m: xp.fft.fftn(m, dim=(0,)),
    lambda xp, m: xp.std_mean(m),
    lambda xp, m: xp.var_mean(m, 1, False, True),
    lambda xp, m: xp.var_mean(m, False),
    lambda xp, m: xp.std_mean(m, dim=(0, 1), correction=2),
    lambda k: k.unique_consecutive(True, True),
    lambda xp, k: xp.unique_consecutive(k // 9, True, True, 1),
    lambda k: k[:0].unique_consecutive(True, True),
    lambda xp, m, n: xp.einsum("ij,kj->ik", [m, n]),
    lambda m: (m * 1j).mH + 0,
    lambda m: m.arcsinh_(),
    lambda m, n: m.arctan2(n),
    lambda m: m.fix(),
    lambda m, n: m.kron(n),
    lambda v: v.vdot(v),
    lambda m: m.slogdet(),
    lambda m, n: m.heaviside_(n),
    lambda m: m.apply_(lambda x: x * x),
    lambda m, v, k: m.T.put_(k[0], v, accumulate=True),
    lambda xp, m, v: m.put_(xp.tensor([[1, -2]]), v[:2]),
    lambda xp, m: xp.zeros_like(input=m),
    lambda xp, m: xp.full_like(input=m, fill_value=2),
    lambda xp, m: xp.clamp(input=m, min=0),
    lambda xp, m: xp.reshape(input=m, shape=(2, 8)),
    lambda xp, m: xp.transpose(input=m, dim0=0, dim1=1),
    lambda xp, m: xp.flip(input=m, dims=[0]),
    lambda xp, m, n: xp.stack(tensors=[m, n], dim=1),
    lambda xp, m: xp.sigmoid(input=m),
    lambda xp, m, n: xp.mm(input=m, mat2=n),
    lambda xp, m, n: xp.where(condition=m > 0, input=m, other=n),
    lambda m: m.broadcast_to((2, -1, 4)),
    lambda xp, m: xp.no_grad()(xp.neg)(m),
    lambda m: m.detach_(),
    lambda m: m.sinc_(),
]


@pytest.mark.peers
@pytest.mark.parametrize("call", CALLS)
def test_pytorch_code_gives_the_same(call, rng, torch):
    m, n = rng.normal(size=(2, 4, 4))
    k = rng.choice([-5, -2, 3, 7], (4, 4))
    g = np.where(np.eye(4, k=1), np.nan, m)
    data = {"m": m, "n": n, "k": k, "g": g, "v": rng.normal(size=4)}
    ours, theirs = ({name: xp.tensor(a) for name, a in data.items()} for xp in (ct, torch))
    actual, expected = supply(call, xp=ct, **ours), supply(call, xp=torch, **theirs)
    assert_same(actual, expected, rtol=1e-9)
    assert_same(list(ours.values()), [tensor.numpy() for tensor in theirs.values()], rtol=1e-9)


def test_the_form_of_the_call_picks_the_dialect():
    t = ct.tensor([[3.0, 1.0], [2.0, 4.0]])
    assert t.max(1).tolist() == t.max(axis=1).tolist() == [3, 4]
    assert t.max(dim=1).indices.tolist() == t.max(1, return_indices=True)[1].tolist() == [0, 1]
    assert ct.max(t, ct.tensor(1.0) + 1).tolist() == [[3, 2], [2, 4]]
    assert (t.var(1).tolist(), t.var(dim=1).tolist()) == ([1, 1], [2, 2])
    assert (ct.median(t).item(), t.median().item()) == (2.5, 2)
    assert ct.equal(t, t).shape == (2, 2)
    assert t.equal(t) is True
    assert t.equal(t[None]) is False
    assert t.sort(dim=1).values.tolist() == [[1, 3], [2, 4]] != t.tolist()
    assert t.sort() is None
    assert t.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.sum(axis=0, dim=0), TypeError, "mean the same"),
        (lambda t: t.sum(0, dim=0), TypeError, "multiple values"),
        (lambda t: t.sum(dim=2), IndexError, "out of bounds"),
        (lambda t: t.topk(4), ValueError, "k must be"),
        (lambda t: t.kthvalue(0), ValueError, "k must be"),
        (lambda t: t.mm(t[0]), ValueError, "2-D by a 2-D"),
        (lambda t: t.div(2, rounding_mode="up"), ValueError, "rounding_mode"),
        (lambda t: t.long().sigmoid_(), TypeError, "cannot cast"),
        (lambda t: t.long().add_(1, alpha=0.5), TypeError, "cast"),
        (lambda t: t[0, 0].add_(1), ValueError, r"t\[1, 2, \.\.\.\]"),
        (lambda t: t[:0].median(0), ValueError, "empty"),
        (lambda t: t.sort(None), TypeError, "integer"),
    ],
)
def test_bad_calls_say_why(call, error, message):
    with pytest.raises(error, match=message):
        call(ct.ones((2, 3)))


def test_a_pair_can_go_to_out():
    out = ct.zeros(2), ct.zeros(2, dtype=ct.int64)
    pair = ct.max(ct.tensor([[1.0, 5.0], [7.0, 2.0]]), dim=1, out=out)
    assert pair.values is out[0]
    assert [part.tolist() for part in out] == [[5, 7], [1, 0]]


def test_truncating_division_is_exact():
    assert ct.div([-(2**62) - 3], 2, rounding_mode="trunc").tolist() == [-(2**61) - 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_exponentials_neither_overflow_nor_warn(dtype, device):
    a = np.array([[-6e4, -12, 0, 6e4], [-np.inf, 1, 2, 3]], dtype)
    t, wide, rtol = ct.tensor(a, device=device), a.astype(float), 8 * np.finfo(dtype).eps
    assert_same(t.sigmoid(), scipy.special.expit(wide).astype(dtype), rtol=rtol)
    assert_same(t.softmax(1), scipy.special.softmax(wide, 1).astype(dtype), rtol=rtol)
    assert_same(t.logsumexp(1), scipy.special.logsumexp(wide, 1).astype(dtype), rtol=rtol)
    assert t[1, :1].logsumexp(0).item() == t[0, :0].logsumexp(0).item() == -np.inf
