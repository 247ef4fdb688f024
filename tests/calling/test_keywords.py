"""The other dialects' keywords and `out=`, which every function reads in the same way."""

import contextvars
import functools
import inspect
import itertools
import operator
import pydoc
import sys

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same, check_each

M = np.array([[0.9, 0.2, 0.1], [0.2, 0.8, 0.4], [0.1, 0.4, 0.7]])
V = np.array([0.1, 0.5, 0.6])
K = np.array([[2, 0, 1], [1, 2, 0], [0, 1, 2]])
I = K[0]  # noqa: E741

# PyTorch's functions with an `input`, by the arguments that they need.
GROUPS = [
    ({"input": M},
     "abs absolute acos all amax amin aminmax angle any arccos arcsin arcsinh arctan arctanh "
     "argmax argmin argsort argwhere asin asinh atan atanh bernoulli ceil clamp clip clone "
     "conj corrcoef cos cosh count_nonzero cov deg2rad det detach diag diag_embed diagflat "
     "diagonal diff empty_like erf exp exp2 expm1 fix flatten fliplr flipud floor frac frexp "
     "gradient i0 imag inverse is_complex is_floating_point isnan isneginf isposinf log log10 "
     "log1p log2 logical_not logit max mean median min mode nan_to_num nanmean nanmedian "
     "nansum neg negative nonzero norm numel ones_like pinverse positive prod rad2deg ravel "
     "real reciprocal relu rot90 round rsqrt sigmoid sign signbit sin sinc sinh slogdet sort "
     "sqrt square squeeze std std_mean sum t tan tanh trace tril triu trunc unbind unique "
     "unique_consecutive var var_mean zeros_like linalg.cholesky linalg.cond linalg.det "
     "linalg.diagonal linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.inv "
     "linalg.matrix_norm linalg.matrix_rank linalg.norm linalg.pinv linalg.qr linalg.slogdet "
     "linalg.svd linalg.svdvals linalg.vector_norm fft.fft fft.fft2 fft.fftn fft.fftshift "
     "fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift fft.ihfft fft.irfft fft.irfft2 "
     "fft.irfftn fft.rfft fft.rfft2 fft.rfftn"),
    ({"input": M + 1}, "acosh arccosh"),
    ({"input": M, "other": M},
     "add allclose arctan2 atan2 copysign cross dist div divide eq equal floor_divide fmax "
     "fmin fmod ge greater greater_equal gt hypot inner isclose kron le less less_equal "
     "logaddexp logaddexp2 logical_and logical_or logical_xor lt matmul maximum minimum mul "
     "multiply ne nextafter not_equal remainder sub subtract true_divide linalg.cross "
     "linalg.matmul"),
    ({"input": M, "tensor1": M, "tensor2": M}, "addcdiv addcmul"),
    ({"input": M, "mat1": M, "mat2": M}, "addmm"),
    ({"input": M, "mat": M, "vec": V}, "addmv"),
    ({"input": M, "batch1": M[None], "batch2": M[None]}, "baddbmm"),
    ({"input": I}, "bincount"),
    ({"input": K, "other": K},
     "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor gcd lcm ldexp"),
    ({"input": K}, "bitwise_not"),
    ({"input": M[None], "mat2": M[None]}, "bmm"),
    ({"input": M, "boundaries": V}, "bucketize"),
    ({"input": M, "chunks": 3}, "chunk"),
    ({"input": M, "max": 0.3}, "clamp_max"),
    ({"input": M, "min": 0.3}, "clamp_min"),
    ({"input": M, "dim": 1},
     "cummax cummin cumprod cumsum log_softmax logcumsumexp logsumexp softmax unsqueeze"),
    ({"input": V, "other": V}, "dot vdot"),
    ({"input": M[None], "indices_or_sections": 3}, "dsplit"),
    ({"input": M, "dims": (1,)}, "flip tile"),
    ({"input": M, "exponent": 2}, "float_power pow"),
    ({"input": M, "fill_value": 2}, "full_like"),
    ({"input": M, "dim": 0, "index": K}, "gather"),
    ({"input": V, "vec2": V}, "ger outer"),
    ({"input": M, "values": M}, "heaviside"),
    ({"input": V}, "histogram"),
    ({"input": M, "bins": [2, 2, 2]}, "histogramdd"),
    ({"input": M, "indices_or_sections": 3}, "hsplit tensor_split vsplit"),
    ({"input": M, "dim": 1, "index": I, "source": M}, "index_add index_copy"),
    ({"input": M, "dim": 1, "index": I, "value": 2}, "index_fill"),
    ({"input": M, "indices": (I,), "values": V}, "index_put"),
    ({"input": M, "dim": 1, "index": I, "source": M, "reduce": "prod"}, "index_reduce"),
    ({"input": M, "dim": 1, "index": I}, "index_select"),
    ({"input": M, "k": 2}, "kthvalue topk"),
    ({"input": M, "end": M, "weight": 0.3}, "lerp"),
    ({"input": M, "mask": M > 0.3, "value": 2}, "masked_fill"),
    ({"input": M, "mask": M > 0.3, "source": M}, "masked_scatter"),
    ({"input": M, "mask": M > 0.3}, "masked_select"),
    ({"input": M, "n": 2}, "matrix_power linalg.matrix_power"),
    ({"input": M, "mat2": M}, "mm"),
    ({"input": M, "source": 0, "destination": 1}, "moveaxis movedim"),
    ({"input": M, "num_samples": 2}, "multinomial"),
    ({"input": M, "vec": V}, "mv"),
    ({"input": M, "q": 0.3}, "nanquantile quantile"),
    ({"input": M, "dim": 1, "start": 1, "length": 2}, "narrow"),
    ({"input": M, "ind": I, "v": V}, "put"),
    ({"input": M, "repeats": 2}, "repeat_interleave"),
    ({"input": M, "shape": (9,)}, "reshape"),
    ({"input": M, "shifts": 1}, "roll"),
    ({"input": M, "dim": 0, "index": K, "src": M}, "scatter scatter_add"),
    ({"input": M, "dim": 0, "index": K, "src": M, "reduce": "prod"}, "scatter_reduce"),
    ({"sorted_sequence": V, "input": M}, "searchsorted"),
    ({"input": M, "dim": 0, "index": 1}, "select"),
    ({"input": M, "axis0": 0, "axis1": 1}, "swapaxes"),
    ({"input": M, "dim0": 0, "dim1": 1}, "swapdims"),
    ({"input": M, "indices": K}, "take_along_dim"),
    ({"input": M, "dim0": 1, "dim1": 0}, "transpose"),
    ({"input": M, "dim": 1, "sizes": (1, 3)}, "unflatten"),
    ({"input": M[:, :2].copy()}, "view_as_complex"),
    ({"input": M * 1j}, "view_as_real"),
    ({"x": M, "y": M}, "linalg.vecdot"),
]  # fmt: skip
KEYWORDS = {name: keywords for keywords, names in GROUPS for name in names.split()}


def plain(result):
    if isinstance(result, tuple | list):
        return [plain(part) for part in result]
    return result.tolist() if isinstance(result, ct.Tensor) else result


def test_pytorchs_keywords_reach_the_operands():
    def check(name):
        function = operator.attrgetter(name)(ct)
        keywords = {
            k: ct.tensor(v) if type(v) is np.ndarray else v for k, v in KEYWORDS[name].items()
        }
        ct.manual_seed(0)
        by_name = function(**keywords)
        ct.manual_seed(0)
        by_position = function(keywords.pop(next(iter(keywords))), **keywords)
        if name == "empty_like":
            by_name, by_position = by_name.shape, by_position.shape
        np.testing.assert_equal(plain(by_name), plain(by_position))

    check_each(check, KEYWORDS)


@pytest.mark.peers
@pytest.mark.parametrize("prefix", ["", "linalg.", "fft."])
def test_no_function_with_an_input_is_left_out(torch, prefix):
    ours, theirs = (getattr(xp, prefix[:-1], xp) for xp in (ct, torch))
    outlines = torch.overrides.get_testing_overrides()
    shared = {name: outlines.get(getattr(theirs, name, None)) for name in ours.__all__}
    with_input = {prefix + k for k, f in shared.items() if f and "input" in f.__code__.co_varnames}
    assert with_input
    # Translating keywords would add half again to the time of a small, compiled `take`.
    assert with_input - {"take"} <= KEYWORDS.keys()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.sum(M, axis=0, dim=1), "both dim= and axis="),
        (lambda: ct.cumsum(M, dim=0, dims=1), "both dims= and axis="),
        (lambda: ct.clip(M, min=0, a_min=1), "both a_min= and min="),
        (lambda: ct.relu(M, input=M), "input"),
        (lambda: ct.add(M, M, other=M), "other"),
        (lambda: ct.softmax(M, axs=0), "axs"),
    ],
)
def test_an_argument_is_given_once_and_by_a_known_name(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_keyword_that_a_function_has_keeps_its_meaning():
    assert_same(ct.ravel_multi_index((I, I), dims=(3, 3)), np.ravel_multi_index((I, I), (3, 3)))
    assert_same(ct.where(M > 0.3, input=M, other=K), np.where(M > 0.3, M, K))


def test_a_pair_is_written_whole_or_not_at_all():
    values, indices = np.zeros(3), np.broadcast_to(0, 3)
    with pytest.raises(ValueError, match="read-only"):
        ct.max(M, dim=0, out=(values, indices))
    assert not values.any()


def interrupted(call, after):
    """Whether `call` was stopped by a KeyboardInterrupt at step `after` of its Python code."""
    steps, previous = itertools.count(), sys.gettrace()

    def interrupt(frame, event, argument):
        # NumPy catches a TypeError there. Raising at its `except` would leave that set for good.
        if frame.f_code.co_name == "issubclass_":
            return None
        if event == "line" and next(steps) == after:
            raise KeyboardInterrupt
        return interrupt

    sys.settrace(interrupt)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8"])
def test_an_interrupt_leaves_every_out_written_or_none(dtype):
    for step in itertools.count():
        outs = tuple(np.zeros(1, dtype) for _ in range(3))
        call = functools.partial(ct.aggregate, [0, 0], [1.0, 3.0], ("sum", "min", "max"), out=outs)
        # A context of its own, since an interrupt can strand an `np.errstate`.
        if not contextvars.copy_context().run(interrupted, call, step):
            break
        assert [out.item() for out in outs] in ([0, 0, 0], [4, 1, 3])
    assert [out.item() for out in outs] == [4, 1, 3]


@pytest.mark.parametrize("name", ["sum", "max", "sort", "argsort", "unique", "clip"])
def test_help_shows_real_parameters(name):
    function = getattr(ct, name)
    assert not {"args", "kwargs"} & inspect.signature(function).parameters.keys()
    text = pydoc.plain(pydoc.render_doc(function))
    assert f"\n{name}(" in text
    assert "_api" not in text
