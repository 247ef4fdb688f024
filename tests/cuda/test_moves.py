"""Transfers, strided copies, casts and gathers."""

import warnings

import numpy as np
import pytest

import ctensor as ct
from tests.cuda.support import GPU, assert_same_bits, gpu, sample
from tests.support import DTYPES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "key", [np.s_[:], np.s_[::-1, 1:], np.s_[..., 1:], np.s_[..., 2:18], np.s_[1, :, ::-3]], ids=str
)
def test_views_copy_with_their_bits(rng, dtype, key):
    array = sample(rng, (6, 4, 34), dtype)
    tensor = gpu(array)
    assert_same_bits(tensor[key].clone(), array[key])
    assert_same_bits(tensor[key].T.contiguous(), array[key].T)
    assert_same_bits(tensor[key][[2, 0, 2]], array[key][[2, 0, 2]])


def test_axes_that_do_not_collapse(rng):
    array = sample(rng, (2, 3) * 5, "i2")
    order = tuple(rng.permutation(10).tolist())
    assert_same_bits(gpu(array).permute(order).contiguous(), array.transpose(order))
    assert_same_bits(gpu(array).permute(order) + 1, array.transpose(order) + 1)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_numbers_aligned_only_for_their_parts(rng, dtype):
    parts = sample(rng, 41, np.finfo(dtype).dtype)
    array, tensor = parts[1:].view(dtype), gpu(parts)[1:]
    described = {**tensor.__cuda_array_interface__, "typestr": np.dtype(dtype).str, "shape": (20,)}
    shifted = ct.asarray(type("Lender", (), {"__cuda_array_interface__": described})())
    assert_same_bits(shifted.clone(), array)
    assert_same_bits(shifted[[3, 1]], array[[3, 1]])
    assert_same_bits(-shifted, -array)
    assert_same_bits(ct.scatter_into(shifted * 0, np.arange(20)[::-1], shifted), array[::-1])


@pytest.mark.parametrize("source", DTYPES, ids=str)
@pytest.mark.parametrize("target", DTYPES, ids=str)
def test_casts_match_numpy(rng, source, target):
    array = sample(rng, 300, source)
    if source.kind in "fc":
        array = (array * 30).clip(-127, 127)  # beyond an integer's range NumPy promises nothing
    values = abs(array) if target.kind == "u" and source.kind in "fc" else array
    with warnings.catch_warnings(action="ignore"):
        assert_same_bits(gpu(values).astype(target), values.astype(target))


def test_bfloat16_moves_and_converts(rng):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    floats = sample(rng, 500, "f4")
    narrow = gpu(floats).astype(bfloat16)
    assert_same_bits(narrow[::2], floats.astype(bfloat16)[::2])
    assert_same_bits(narrow.astype("f4"), floats.astype(bfloat16).astype("f4"))
    with pytest.raises(NotImplementedError, match="bfloat16"):
        narrow + narrow


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 1025, 40_001])
def test_masks(rng, count):
    array, mask = sample(rng, count, "f4"), sample(rng, count, "?")
    assert_same_bits(gpu(array)[gpu(mask)], array[mask])


def test_a_second_device(request, rng):
    if not request.config.getoption("--pretend-gpu") and ct.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    array = sample(rng, (5, 3), "f8")
    first, second = gpu(array), gpu(array).T.to("cuda:1")
    assert second.device == "cuda:1"
    assert_same_bits((second * 2)[[1, 0]], (array.T * 2)[[1, 0]], device="cuda:1")
    assert_same_bits(second.to(GPU), array.T)
    with pytest.raises(ValueError, match="different devices"):
        first + second.T
    with pytest.raises(ValueError, match="device"):
        ct.scatter_into(second, gpu([0]), 1.0)
