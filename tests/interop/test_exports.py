"""Zero-copy exchange in both directions, and the lifetime of what is lent."""

import gc
import io
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import ctensor as ct
from tests.shape.layouts import moving_strides, random_layout
from tests.support import DTYPES, assert_same

VERSIONED_DLPACK = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def through_interface(tensor):
    """As a consumer that keeps the exporting object and nothing from the dictionary."""
    fields = ("version", "data", "shape", "strides", "typestr")
    interface = {name: tensor.__array_interface__[name] for name in fields}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


EXPORTS = {
    "numpy": lambda tensor: tensor.numpy(),
    "asnumpy": lambda tensor: tensor.asnumpy(),
    "asarray": np.asarray,
    "interface": through_interface,
    "buffer": lambda tensor: np.asarray(memoryview(tensor)),
    "dlpack": np.from_dlpack,
}
IMPORTS = {
    "from_numpy": ct.from_numpy,
    "buffer": lambda array: ct.asarray(memoryview(array), copy=False),
    "dlpack": ct.from_dlpack,
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_exports_share_memory(export, rng):
    for dtype in DTYPES * 6:
        tensor, array = random_layout(rng, "cpu", dtype, broadcast=False)
        if export is np.from_dlpack and min(moving_strides(array), default=0) < 0:
            with pytest.raises(BufferError, match="negative strides"):
                export(tensor)
            continue
        exported = export(tensor)
        assert_same(exported, array, as_is=True)
        assert moving_strides(exported) == moving_strides(array)
        assert exported.ctypes.data == tensor.data_ptr() or array.size == 0


@pytest.mark.parametrize("borrow", IMPORTS.values(), ids=IMPORTS)
def test_imports_share_memory(borrow, rng):
    for dtype in DTYPES * 6:
        _, array = random_layout(rng, "cpu", dtype, broadcast=False)
        tensor = borrow(array)
        assert_same(tensor, array)
        assert tensor.data_ptr() == array.ctypes.data or array.size == 0


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize(
    "change",
    [lambda t: t.resize_(500), lambda t: t.set_(), lambda t: t.resize(7), lambda t: None],
    ids=["resize_", "set_", "resize", "del"],
)
def test_an_export_keeps_the_allocation_and_then_frees_it(export, change):
    owner = np.arange(100)
    alive = weakref.ref(owner)
    tensor = ct.from_numpy(owner)
    exported = export(tensor)
    change(tensor)
    del owner, tensor
    assert alive() is not None
    assert exported.tolist() == list(range(100))
    del exported
    assert alive() is None


def test_an_unconsumed_capsule_keeps_the_allocation():
    tensor = ct.arange(100)
    capsule = tensor.__dlpack__()
    tensor.resize_(1000).zero_()
    del tensor
    gc.collect()

    class Exporter:  # NumPy 2.0 looks for these methods on the type
        __dlpack__ = staticmethod(lambda *_, **__: capsule)
        __dlpack_device__ = staticmethod(lambda: (1, 0))

    assert ct.from_dlpack(Exporter()).tolist() == list(range(100))


def test_changing_an_exported_array_object_leaves_the_tensor_alone():
    tensor = ct.arange(6)
    tensor.numpy().flags.writeable = False
    np.asarray(tensor).flags.writeable = False
    tensor += 1
    assert tensor.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("name", "export"), EXPORTS.items(), ids=EXPORTS)
def test_read_only_memory_is_exported_read_only(name, export):
    tensor = ct.frombuffer(bytes(16))
    if name != "dlpack" or VERSIONED_DLPACK:
        exported = export(tensor)
        assert not exported.flags.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.numpy().flags.writeable = True
    with pytest.raises(BufferError):
        tensor.__dlpack__()
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"x").readinto(tensor)


def test_buffers_are_written_and_refused_as_numpys_are():
    tensor = ct.zeros(4, ct.uint8)
    assert io.BytesIO(b"ab").readinto(memoryview(tensor)) == 2
    assert tensor.tobytes() == bytes(tensor) == tensor.data.tobytes() == b"ab\0\0"
    with pytest.raises(ValueError, match="contiguous"):
        io.BytesIO().write(tensor[::2])


def awkward_arrays():
    values = np.arange(6) * (1 + 2j)
    unaligned = np.zeros(97, np.uint8)[1:].view(np.complex128)
    field = np.zeros(6, [("value", "c16"), ("tag", "f8")])["value"]
    unaligned[:] = field[:] = values
    swapped = values.astype(values.dtype.newbyteorder())
    return {"aligned": unaligned, "strides": field, "order": swapped}


@pytest.mark.parametrize("reason", ["aligned", "strides", "order"])
@pytest.mark.parametrize("make", [ct.asarray, ct.tensor, ct.Tensor, ct.ravel])
def test_awkward_arrays_are_copied_or_refused(reason, make):
    array = awkward_arrays()[reason][::-1]
    assert_same(make(array), array.astype(np.complex128))
    with pytest.raises(ValueError, match=reason):
        ct.from_numpy(array)


def test_from_dlpack_options(device):
    array = np.arange(3)
    assert not ct.shares_memory(ct.from_dlpack(array, copy=True), array)
    tensor = ct.from_dlpack(array, device=device)
    assert tensor.device == device
    assert ct.from_dlpack(tensor, copy=False).storage() is tensor.storage()
    with pytest.raises(AttributeError, match="__dlpack__"):
        ct.from_dlpack([1])


@pytest.mark.peers
@pytest.mark.parametrize("borrow", [ct.from_dlpack, ct.asarray, ct.Tensor])
def test_exchange_with_pytorch(torch, borrow):
    tensor = ct.arange(6).view(2, 3)
    theirs = torch.from_dlpack(tensor.T)
    theirs[0, 1] = 9
    assert borrow(theirs).data_ptr() == tensor.data_ptr()
    assert borrow(theirs).tolist() == [[0, 9], [1, 4], [2, 5]]
    assert not ct.shares_memory(ct.tensor(theirs), tensor)
    assert torch.from_dlpack(tensor[1, 2]).item() == 5
    assert ct.tensor([theirs[0], theirs[1]]).tolist() == [[0, 9], [1, 4]]


@pytest.mark.peers
def test_negative_strides_are_kept_from_pytorch(torch):
    backwards = ct.flip(ct.arange(3))
    with pytest.raises(BufferError, match="contiguous"):
        torch.from_dlpack(backwards)
    assert torch.from_dlpack(backwards, copy=True).tolist() == [2, 1, 0]
    assert torch.from_dlpack(backwards[:1].contiguous()).tolist() == [2]


@pytest.mark.peers
def test_pytorch_tensors_that_numpy_refuses(torch):
    assert_same(ct.tensor(torch.ones(2, requires_grad=True)), np.ones(2, np.float32))
    assert_same(ct.asarray(torch.tensor([1 + 2j]).conj()), np.array([1 - 2j], np.complex64))
    with pytest.raises(ValueError, match="conjugated"):
        ct.asarray(torch.tensor([1 + 2j]).conj(), copy=False)
    pytest.importorskip("ml_dtypes")
    narrow = ct.from_dlpack(torch.tensor([1.5], dtype=torch.bfloat16))
    assert (narrow.dtype.name, narrow.tolist()) == ("bfloat16", [1.5])


@pytest.mark.peers
@pytest.mark.parametrize("borrow", [ct.from_dlpack, ct.asarray])
def test_exchange_with_jax(borrow):
    jnp = pytest.importorskip("jax.numpy")
    tensor = ct.arange(6, dtype=ct.float32).view(2, 3)
    assert jnp.from_dlpack(tensor).tolist() == tensor.tolist()
    assert jnp.from_dlpack(tensor[1, 1]).item() == 4
    assert_same(borrow(jnp.arange(3, dtype="int32")), np.arange(3, dtype=np.int32))
