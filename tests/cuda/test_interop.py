"""DLPack and __cuda_array_interface__: with ourselves anywhere, with PyTorch and CuPy on a GPU."""

import gc

import numpy as np
import pytest

import ctensor as ct
from tests.cuda.support import GPU, assert_same_bits, back, gpu, sample
from tests.support import DTYPES

pytestmark = pytest.mark.gpu
SLOW_CYCLES = 10**8  # long enough that a consumer that did not wait would read too early


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__(stream=stream)


IMPORTS = {
    "interface": lambda array: ct.asarray(OnlyInterface(array)),
    "dlpack": lambda array: ct.from_dlpack(OnlyDlpack(array)),
    "old dlpack": lambda array: ct.from_dlpack(OldDlpack(array)),
}


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("protocol", IMPORTS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_round_trip_shares_memory_and_outlives_its_source(rng, protocol, dtype):
    array = sample(rng, (4, 6), dtype)
    rows = slice(None, None, -1 if protocol == "interface" else 2)  # DLPack refuses the first
    source = gpu(array)[rows, 1::2]
    borrowed = IMPORTS[protocol](source)
    assert (borrowed.data_ptr(), borrowed.strides) == (source.data_ptr(), source.strides)
    source.set_(ct.zeros(1, dtype=dtype, device=GPU))
    del source
    gpu(np.zeros_like(array))  # would reuse the memory, had it been freed
    assert_same_bits(borrowed, array[rows, 1::2])


@pytest.mark.parametrize("protocol", IMPORTS)
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(protocol, shape):
    assert_same_bits(IMPORTS[protocol](gpu(np.ones(shape))), np.ones(shape))


@pytest.mark.parametrize("borrow", IMPORTS.values(), ids=IMPORTS)
def test_exports_free_their_memory_whether_used_or_not(borrow):
    gc.collect()
    before = ct.cuda.memory_allocated()
    ct.ones(10**5, device=GPU).__dlpack__()
    ct.ones(10**5, device=GPU).__dlpack__(max_version=(1, 0))
    borrow(ct.ones(10**5, device=GPU))
    ct.cuda.synchronize()
    assert ct.cuda.memory_allocated() == before


def test_read_only_memory_stays_read_only():
    tensor = gpu([1, 2])
    sealed = ct.asarray(OnlyInterface(tensor, data=(tensor.data_ptr(), True)))
    for borrowed in (sealed, IMPORTS["dlpack"](sealed), IMPORTS["interface"](sealed)):
        with pytest.raises(ValueError, match="read-only"):
            borrowed[0] = 5
    with pytest.raises(BufferError, match="read-only"):
        sealed.__dlpack__()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stream": 0}, "stream 0"),
        ({"strides": (3,)}, "whole elements"),
        ({"typestr": ">i8"}, "byte-swapped"),
        ({"mask": object()}, "masked"),
        ({"data": (4096, False)}, "not in a GPU's memory"),
    ],
)
def test_interfaces_that_cannot_be_shared(changes, message):
    with pytest.raises(ValueError, match=message):
        ct.asarray(OnlyInterface(gpu([1, 2]), **changes))


def test_the_host_gets_a_copy_only_if_it_asks():
    tensor = gpu([1, 2])
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        np.asarray(tensor)
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert np.from_dlpack(tensor, device="cpu").tolist() == [1, 2]


@pytest.mark.hardware
@pytest.mark.peers
def test_peers_share_our_memory_and_we_theirs(torch, cupy):
    ours = ct.zeros((3, 4), device=GPU)
    for theirs in (torch.from_dlpack(ours.T), torch.as_tensor(OnlyInterface(ours.T), device=GPU)):
        theirs[1, 2] += 1
    for theirs in (cupy.from_dlpack(ours.T), cupy.asarray(ours.T)):
        theirs[1, 2] += 1
    assert (float(ours[2, 1]), float(ours.sum())) == (4, 4)
    for theirs in (torch.zeros(6, device=GPU)[::2], cupy.zeros(6)[::-2]):
        for borrow in (ct.asarray, *IMPORTS.values()):
            ct.scatter_into(borrow(theirs), [2], 1)
        assert theirs.tolist() == [0, 0, 4]


@pytest.mark.hardware
@pytest.mark.peers
def test_we_wait_for_a_producers_stream(torch):
    stream = torch.cuda.Stream()
    for borrow in (
        ct.from_dlpack,
        lambda x: ct.asarray(OnlyInterface(x, stream=stream.cuda_stream)),
    ):
        theirs = torch.zeros(1000, device=GPU)
        ct.from_dlpack(theirs).sum().item()  # loading a kernel would itself wait for the device
        with torch.cuda.stream(stream):
            theirs.fill_(0)
            torch.cuda._sleep(SLOW_CYCLES)
            theirs.fill_(1)
            ours = borrow(theirs)
        assert float(ours.sum()) == 1000


@pytest.mark.hardware
@pytest.mark.peers
def test_a_consumers_stream_waits_for_us(torch):
    ours = ct.zeros(1000, device=GPU)
    for expected in (1000, 2000):  # the first round loads the kernels
        torch.cuda._sleep(SLOW_CYCLES)  # on the default stream, which is ours too
        ours += 1
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.from_dlpack(ours).sum().item() == expected


@pytest.mark.hardware
@pytest.mark.peers
def test_memory_is_not_reused_under_a_consumer(torch):
    for _ in range(2):  # the first round loads the kernels
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.from_dlpack(ct.ones(10**6, device=GPU))
            torch.cuda._sleep(SLOW_CYCLES)
            total = theirs.sum()
            del theirs
            assert not back(ct.zeros(10**6, device=GPU)).any()
            assert total.item() == 10**6
