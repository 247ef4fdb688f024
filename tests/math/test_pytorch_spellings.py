import numpy as np
import pytest
import scipy.special

import ctensor as ct
from tests.math.checks import same

# m and n are 4 x 4 and v has 4 elements, all float64. k is 4 x 4 integers with ties and no zero.
# g is m with NaNs.
CALLS = [
    "m.sum(dim=1)", "m.sum(1, True)", "m.sum(dim=[0, 1], keepdim=True)", "m.mean([0])",
    "m.sum(dim=[])", "xp.sum(input=m, dim=0)", "m.prod(1, keepdim=True)", "(m > 0).any(dim=0)",
    "(m > 0).all(1, True)", "m.argmax(dim=1, keepdim=True)", "m.amax(dim=(0, 1))",
    "m.aminmax(dim=0)", "k.count_nonzero(dim=0)", "g.nansum(dim=0)", "g.nanmean(dim=1)",
    "k.max(dim=1)", "xp.min(k, dim=0, keepdim=True)", "m.max(1, keepdim=True)", "m.min(1, True)",
    "g.max(dim=0)", "xp.max(m, n)", "m.min(v)", "xp.max(m, v[0])", "m.max(other=n)",
    "m.std(dim=0)", "m.var(1, False)", "m.var(1, True, True)", "m.std(unbiased=False)",
    "m.std(True)", "m.var(dim=1, correction=2)", "m.std(0, keepdim=True)",
    "m.median()", "m.median(1)", "xp.median(m, dim=0, keepdim=True)", "g.median(dim=1).values",
    "g.nanmedian(1)", "m.quantile(0.3, dim=1)", "k.mode(1).values", "m.kthvalue(2, dim=0)",
    "m.cumsum(dim=1)", "m.cumprod_(0)", "k.cummax(1)", "g.cummin(dim=0)", "m.logcumsumexp(1)",
    "m.sort(dim=0)", "xp.sort(k, dim=1, descending=True, stable=True)", "m.sort(1, True)",
    "g.sort(dim=1, descending=True, stable=True)", "m.argsort(dim=0, descending=True)",
    "v[0].sort(dim=0)", "m.topk(3)", "m.flatten().topk(3)", "m.topk(0)", "g.flatten().topk(4)[0]",
    "xp.topk(m, 1, dim=0, largest=False)", "k.unique(sorted=True, return_counts=True)",
    "xp.unique(k // 9, dim=0)", "xp.bucketize(m, v.sort(dim=0).values, right=True)",
    "xp.searchsorted(k[0].sort(dim=0)[0], k, right=True, out_int32=True)",
    "m.add(n, alpha=2)", "xp.sub(m, 1, alpha=3)", "k.add_(k, alpha=2)", "m.mul(other=n)",
    "k.div(2, rounding_mode='trunc')", "m.div(n, rounding_mode='trunc')", "k.fmod(2)", "k % 2",
    "k.div_(-2, rounding_mode='floor')", "m.pow(exponent=2)", "xp.pow(2, m)", "m.abs().rsqrt()",
    "m.clamp(min=0)", "m.clamp_(-0.5, 0.5)", "m.clamp_max(0)", "m.frac()", "m.relu_()", "m.erf()",
    "m.sigmoid()", "m.sigmoid().logit(0.3)", "m.lerp(n, 0.7)", "m.lerp_(n, v)",
    "m.addcmul(m, n, value=2)", "m.addcdiv_(m, n)", "m.where(m > 0, n)", "g.nan_to_num(5.0)",
    "m.eq(m.T)", "xp.lt(m, 0)", "m.ge_(0)", "m.neg_().exp_().log1p_()", "m.atan2(n)",
    "m.round(decimals=1)", "m.pinverse()", "m.sum().div_(2)",
    "m.softmax(1)", "xp.log_softmax(m * 1e4, dim=0)", "(m * 1e4).logsumexp(1)",
    "m.logsumexp(dim=(0, 1), keepdim=True)", "m.norm()", "m.norm(1)", "m.norm(p='nuc')",
    "xp.norm(m, dim=1, keepdim=True)", "(m * 1j).norm()", "m.norm(float('inf'), [0])", "m.dist(n)",
    "m.mm(n)", "xp.bmm(m[None], n[None])", "m.mv(v)", "v.dot(v)", "m.matmul(v)", "m.trace()",
    "m.inverse()", "m.det()", "v.addmm(m, n, beta=2, alpha=3)", "g.addmm_(m, n, beta=0)",
    "v.addmv(m, v)", "xp.tensordot(m, n, dims=1)", "m[:3].cross(n[:3], dim=0)", "m.diff(dim=0)",
    "xp.linalg.norm(m, dim=1, keepdim=True)", "xp.fft.fft(m, dim=0)", "xp.fft.fftn(m, dim=(0,))",
    "xp.std_mean(m)", "xp.var_mean(m, 1, False, True)", "xp.var_mean(m, False)",
    "xp.std_mean(m, dim=(0, 1), correction=2)", "k.unique_consecutive(True, True)",
    "xp.unique_consecutive(k // 9, True, True, 1)", "k[:0].unique_consecutive(True, True)",
    "xp.einsum('ij,kj->ik', [m, n])", "(m * 1j).mH + 0", "m.arcsinh_()", "m.arctan2(n)", "m.fix()",
    "m.kron(n)", "v.vdot(v)", "m.slogdet()", "m.heaviside_(n)", "m.apply_(lambda x: x * x)",
    "m.T.put_(k[0], v, accumulate=True)", "m.put_(xp.tensor([[1, -2]]), v[:2])",
    "xp.zeros_like(input=m)", "xp.full_like(input=m, fill_value=2)", "xp.clamp(input=m, min=0)",
    "xp.reshape(input=m, shape=(2, 8))", "xp.transpose(input=m, dim0=0, dim1=1)",
    "xp.flip(input=m, dims=[0])", "xp.stack(tensors=[m, n], dim=1)", "xp.sigmoid(input=m)",
    "xp.mm(input=m, mat2=n)", "xp.where(condition=m > 0, input=m, other=n)",
    "m.broadcast_to((2, -1, 4))", "xp.no_grad()(xp.neg)(m)", "m.detach_()", "m.sinc_()",
]  # fmt: skip


@pytest.mark.peers
@pytest.mark.parametrize("source", CALLS)
def test_pytorch_code_gives_the_same(source, rng):
    torch = pytest.importorskip("torch")
    m, n = rng.normal(size=(2, 4, 4))
    k = rng.choice([-5, -2, 3, 7], (4, 4))
    g = np.where(np.eye(4, k=1), np.nan, m)
    data = {"m": m, "n": n, "k": k, "g": g, "v": rng.normal(size=4)}
    ours, theirs = ({name: xp.tensor(a) for name, a in data.items()} for xp in (ct, torch))
    actual, expected = eval(source, {"xp": ct, **ours}), eval(source, {"xp": torch, **theirs})
    same(actual, tuple(expected) if isinstance(expected, tuple) else expected, rtol=1e-9)
    same(list(ours.values()), [tensor.numpy() for tensor in theirs.values()], rtol=1e-9)


def test_the_form_of_the_call_picks_the_dialect():
    t = ct.tensor([[3.0, 1.0], [2.0, 4.0]])
    assert t.max(1).tolist() == t.max(axis=1).tolist() == [3, 4]
    assert t.max(dim=1).indices.tolist() == t.max(1, return_indices=True)[1].tolist() == [0, 1]
    assert ct.max(t, ct.tensor(1) + 1).tolist() == [[3, 2], [2, 4]]
    assert (t.var(1).tolist(), t.var(dim=1).tolist()) == ([1, 1], [2, 2])
    assert (ct.median(t).item(), t.median().item()) == (2.5, 2)
    assert ct.equal(t, t).shape == (2, 2)
    assert t.equal(t) is True
    assert t.equal(t[None]) is False
    assert t.sort(dim=1).values.tolist() == [[1, 3], [2, 4]] != t.tolist()
    assert t.sort() is None
    assert t.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("t.sum(axis=0, dim=0)", TypeError, "mean the same"),
        ("t.sum(0, dim=0)", TypeError, "multiple values"),
        ("t.sum(dim=2)", IndexError, "out of bounds"),
        ("t.topk(4)", ValueError, "k must be"),
        ("t.kthvalue(0)", ValueError, "k must be"),
        ("t.mm(t[0])", ValueError, "2-D by a 2-D"),
        ("t.div(2, rounding_mode='up')", ValueError, "rounding_mode"),
        ("t.long().sigmoid_()", TypeError, "cannot store"),
        ("t.long().add_(1, alpha=0.5)", TypeError, "cast"),
        ("t[0, 0].add_(1)", ValueError, r"t\[1, 2, \.\.\.\]"),
        ("t[:0].median(0)", ValueError, "empty"),
        ("t.sort(None)", TypeError, "integer"),
    ],
)
def test_bad_calls_say_why(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"t": ct.ones((2, 3))})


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
    same(t.sigmoid(), scipy.special.expit(wide).astype(dtype), rtol)
    same(t.softmax(1), scipy.special.softmax(wide, 1).astype(dtype), rtol)
    same(t.logsumexp(1), scipy.special.logsumexp(wide, 1).astype(dtype), rtol)
    assert t[1, :1].logsumexp(0).item() == t[0, :0].logsumexp(0).item() == -np.inf
