import gc

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

pytestmark = pytest.mark.peers
DTYPES = ["bool", "uint8", "int32", "float16", "float32", "complex64"]


@pytest.mark.parametrize("dtype", [*DTYPES, "int64", "float64"])
def test_pytorch_shares_memory_both_ways(dtype, torch):
    a = np.arange(12).reshape(3, 4).astype(dtype)
    ours = ct.tensor(a).T[1::2]
    theirs = torch.from_dlpack(ours)
    back = ct.from_dlpack(theirs)
    assert ours.data_ptr() == theirs.data_ptr() == back.data_ptr()
    theirs[0, 0] = a[0, 1] = 0
    assert_same((ours, back), (a.T[1::2],) * 2)


def test_pytorchs_view_outlives_the_tensor(torch):
    ours = ct.arange(1000)
    theirs = torch.from_dlpack(ours)
    ours.resize_(100_000)
    del ours
    gc.collect()
    assert theirs.tolist() == list(range(1000))


def test_a_scatter_writes_into_pytorchs_memory(torch):
    theirs = torch.zeros(3)
    ct.scatter_into(ct.from_dlpack(theirs), torch.tensor([2, 2]), torch.ones(2))
    assert theirs.tolist() == [0, 0, 2]


def test_pytorch_takes_scalars_and_empty_tensors(torch):
    assert torch.from_dlpack(ct.arange(4).sum()).item() == 6
    assert torch.from_dlpack(ct.zeros((0, 3))).shape == ct.from_dlpack(torch.zeros(0, 3)).shape


@pytest.mark.parametrize("dtype", DTYPES)
def test_jax_both_ways(dtype):
    jnp = pytest.importorskip("jax.numpy")
    a = np.arange(12).reshape(3, 4).astype(dtype)
    theirs = jnp.from_dlpack(ct.tensor(a).T)
    assert_same(np.asarray(theirs), a.T, as_is=True)
    back = ct.from_dlpack(theirs)
    assert_same(back, a.T)
    assert back.data_ptr() == theirs.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="read-only"):
        back += back
