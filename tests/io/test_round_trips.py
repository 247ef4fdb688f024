"""What is saved in PyTorch's format comes back."""

import gc
import io
import pickle
import types
import weakref
import zipfile
from collections import Counter, OrderedDict
from fractions import Fraction

import numpy as np
import pytest

import ctensor as ct
from ctensor.io import _files
from tests.io.support import loaded, members_of, random_array, round_trip, saved, sparse_samples
from tests.support import DTYPES, assert_same

EXTENSIONS = [".pth", ".npz", ".safetensors"]


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_layout(extension, dtype, device, rng):
    array = random_array(rng, (4, 5, 3), dtype)
    if (extension, dtype) == (".safetensors", np.complex128):
        with pytest.raises(TypeError, match="complex128"):
            saved({"x": array}, extension)
        return
    views = {
        "whole": lambda x: x,
        "transposed": lambda x: x.T,
        "stepped": lambda x: x[1::2, :, 1],
        "reversed": lambda x: x[::-1, 2:, ::-2],
        "reversed row": lambda x: x[2:1:-1],
        "element": lambda x: x[1, 2, 0, ...],
        "empty": lambda x: x[:, 5:],
    }
    tensor = ct.tensor(array, device=device)
    result = round_trip({name: view(tensor) for name, view in views.items()}, extension)
    assert set(result) == set(views)
    for name, view in views.items():
        assert_same(result[name], view(array))
        assert result[name].device == (device if extension == ".pth" else "cpu")


def test_offsets_strides_and_sharing_survive(device):
    base = ct.tensor(np.arange(24.0), device=device)
    views = [base[3:], base.view(2, 3, 4).T, base[5::4], base[2:3].expand(7), base.storage()]
    *tensors, storage = round_trip(views)
    for tensor, view in zip(tensors, views, strict=False):
        assert (tensor.stride(), tensor.storage_offset()) == (view.stride(), view.storage_offset())
        assert tensor.storage() is storage
    tensors[0][2] = -1
    assert tensors[2][0].item() == -1


def test_what_pytorch_cannot_express_is_copied(device):
    array = np.arange(6, dtype=np.float32)
    base = ct.tensor(array, device=device)
    bits, same_bits, floats, backwards, storage = round_trip(
        [base.view(np.int32), base.view(np.int32)[2:], base, base[::-1], base.storage()]
    )
    assert_same(bits, array.view(np.int32))
    assert_same(floats, array)
    assert_same(backwards, array[::-1])
    assert storage.tolist() == array.tolist()
    assert bits.storage() is same_bits.storage()
    assert len({bits.storage(), floats.storage(), backwards.storage()}) == 3


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [0, 3])
def test_storages_keep_their_dtype(dtype, size, device):
    storage = ct.Storage(np.arange(size).astype(dtype), device=device)
    assert_same(round_trip(storage), storage, as_is=True)


def test_containers_and_plain_values():
    state = OrderedDict(weight=ct.tensor([1.0]), steps=[1, 2**80, -1.5, 2j, None, True])
    state._metadata = {"": {"version": 1}}
    values = [
        "é\udc80",
        b"",
        b"\xff",
        bytearray(b"x"),
        {1, (2, "a")},
        frozenset([3]),
        Counter("aab"),
    ]
    obj = {"state": state, (1, 2): (values, values), 3: [ct.Size([2, 3]), ct.device("cuda:1")]}
    result = round_trip(obj)
    assert_same(result, obj, as_is=True)
    assert result["state"]._metadata == state._metadata
    assert result[1, 2][0] is result[1, 2][1]


def test_numpy_values_become_tensors_and_python_values():
    matrix = np.arange(12.0).reshape(3, 4)
    tensor = ct.tensor(matrix)
    obj = OrderedDict(column=matrix[:, 1], swapped=matrix.astype(">f4"), text=np.array(["a", "bc"]))
    obj["plain"] = [np.float32(1.5), np.True_, np.str_("a"), tensor.size, {np.int8(1): np.float16}]
    obj._metadata = "kept"
    result = round_trip(obj)
    assert_same(result["column"], matrix[:, 1])
    assert len(result["column"].storage()) == 3
    assert_same(result["swapped"], matrix.astype(np.float32))
    assert_same(result["text"], obj["text"], as_is=True)
    assert_same(result["plain"], [1.5, True, "a", 12, {1: np.dtype(np.float16)}], as_is=True)
    assert result._metadata == "kept"
    assert type(obj["column"]) is np.ndarray


def test_named_results_become_tuples():
    values, indices = round_trip(ct.tensor([[1, 5], [7, 2]]).max(dim=1))
    assert (values.tolist(), indices.tolist()) == ([5, 7], [1, 0])


@pytest.mark.parametrize("name", sparse_samples())
@pytest.mark.parametrize("weights_only", [True, False])
def test_sparse_tensors_come_back_exactly(name, weights_only):
    sparse, layout = sparse_samples()[name]
    data = saved({"a": (sparse, sparse)})
    assert (b"__ctensor_sparse__" in data) == (layout is None)
    first, second = loaded(data, weights_only=weights_only)["a"]
    assert_same(first, sparse, as_is=True)
    assert first is second


def test_a_huge_sparse_shape_stays_sparse():
    sparse = ct.COOTensor(np.array([[5, 10**11]]), np.array([2.0]), (10**12, 10**12))
    assert_same(round_trip(sparse), sparse, as_is=True)


def test_an_invalid_sparse_tensor_is_not_saved():
    columns = np.array([1])
    sparse = ct.CSRTensor(np.array([0, 1]), columns, np.array([2.0]), (1, 2))
    sparse.indices[0] = 9
    with pytest.raises(ValueError, match="9"):
        saved(sparse)
    with pytest.raises(ValueError, match="does not describe a sparse tensor"):
        saved({"__ctensor_sparse__": "mine"})


@pytest.mark.parametrize("extension", [".pth", ".safetensors"])
def test_bfloat16_can_be_indexed_cast_and_saved_again(extension):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    array = np.array([[1.5, -2.0], [3.25, 4096.0]]).astype(bfloat16)
    tensor = round_trip({"x": array}, extension)["x"]
    assert tensor.dtype == bfloat16
    assert tensor[[1, 0], [1, 1]].astype(np.float32).tolist() == [4096.0, -2.0]
    assert_same(round_trip({"x": tensor.T}, extension)["x"], array.T)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("extension", [".pth", ".npz"])
def test_data_of_many_pieces(extension, count, threads, device, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "PIECE_BYTES", 150_001)
    threads(count)
    array = rng.random((3, 100_001))
    tensor = ct.tensor(array, device=device)
    path = tmp_path / f"large{extension}"
    obj = {"a": tensor, "b": tensor[::-1], "c": tensor.T[::-1]}
    ct.save(obj, path)
    assert path.read_bytes() == saved(obj, extension)
    members_of(path.read_bytes())  # zipfile verifies each checksum.
    result = ct.load(path)
    for name, expected in {"a": array, "b": array[::-1], "c": array.T[::-1]}.items():
        assert_same(result[name], expected)
    damaged = bytearray(path.read_bytes())
    damaged[1_000_000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match="checksum"):
        ct.load(path)


def test_zip64_records(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 500)
    obj = [ct.arange(100), ct.arange(3)]
    data = saved(obj)
    assert b"PK\6\6" in data
    assert members_of(data)["archive/data/1"] == np.arange(3).tobytes()
    assert_same(loaded(data), obj, as_is=True)


@pytest.mark.parametrize("name", ["a", "é" * 9, "n" * 63])
def test_members_start_on_64_bytes(name):
    arrays = {name: np.full(3, 7, np.uint8), name + "2": np.full(5, 9, np.uint8)}
    for data in saved(arrays), saved(arrays, ".npz"):
        assert [data.index(array.tobytes()) % 64 for array in arrays.values()] == [0, 0]


def test_an_interrupted_archive_does_not_load():
    class Interrupted(io.BytesIO):
        name = "a.npz"

        def write(self, data):
            if b"second.npy" in bytes(data):
                raise KeyboardInterrupt
            return super().write(data)

    stream = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        ct.save({"first": ct.ones(3), "second": ct.ones(3)}, stream)
    with pytest.raises(ValueError, match="truncated"):
        loaded(stream.getvalue())


def test_the_same_object_gives_the_same_bytes():
    assert saved({"x": ct.arange(3)}) == saved({"x": ct.arange(3)})


def test_nothing_keeps_the_tensors_alive():
    gc.disable()
    try:
        array = np.arange(3.0)
        alive = weakref.ref(array)
        saved([ct.from_numpy(array)])
        del array
        assert alive() is None
        replacement = np.arange(3.0)
        alive, spare = weakref.ref(replacement), [ct.from_numpy(replacement).storage()]
        del replacement
        round_trip([ct.zeros(3)], map_location=lambda storage, location: spare.pop())
        assert alive() is None
    finally:
        gc.enable()


def nested(depth, leaf):
    for level in range(depth):
        leaf = ([leaf], (leaf,), {"k": leaf})[level % 3]
    return leaf


@pytest.mark.parametrize(
    "leaf",
    [ct.arange(2), sparse_samples()["csr int16"][0], sparse_samples()["csr"][0]],
    ids=["dense", "tagged sparse", "sparse"],
)
def test_the_limit_on_nesting(leaf):
    assert_same(round_trip(nested(100, leaf)), nested(100, leaf), as_is=True)


def test_nesting_past_the_limit():
    cycle = []
    cycle.append(cycle)
    shared = nested(60, 1)
    for obj in nested(101, 1), nested(100_000, 1), cycle, [shared, nested(60, shared)]:
        with pytest.raises(ValueError, match="more than 100 deep"):
            saved(obj)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights_only": None}, {"pickle_module": pickle}],
    ids=["default", "None", "pickle_module"],
)
def test_other_objects_need_weights_only_false(options):
    tensor, sparse = ct.arange(4), sparse_samples()["csr int16"][0]
    holder = types.SimpleNamespace(part=tensor[1:], array=np.ones(2), sparse=sparse)
    data = saved([Fraction(1, 3), holder, tensor])
    with pytest.raises(pickle.UnpicklingError, match=r"fractions\.Fraction.*weights_only=False"):
        loaded(data, **options)
    third, restored, whole = loaded(data, weights_only=False)
    assert third == Fraction(1, 3)
    assert_same(vars(restored), vars(holder), as_is=True)
    assert restored.part.storage() is whole.storage()


def recording_module(calls):
    class Pickler(pickle._Pickler):
        def reducer_override(self, obj):
            return (complex, (1.0, 2.0)) if isinstance(obj, io.BytesIO) else NotImplemented

        def dump(self, obj):
            calls.append("dump")
            super().dump(obj)

    class Unpickler(pickle.Unpickler):
        def load(self):
            calls.append("load")
            return super().load()

    return types.SimpleNamespace(Pickler=Pickler, Unpickler=Unpickler)


@pytest.mark.parametrize("weights_only", [True, False])
def test_pickle_module_is_used(weights_only):
    calls = []
    module = recording_module(calls)
    rest = [ct.arange(3), np.array(["a"]), sparse_samples()["csr int16"][0]]
    data = saved([io.BytesIO(), *rest], pickle_module=module)
    assert_same(
        loaded(data, pickle_module=module, weights_only=weights_only), [1 + 2j, *rest], as_is=True
    )
    assert calls == ["dump", "load"]


def test_pickle_module_does_not_lift_the_restriction():
    calls = []
    with pytest.raises(pickle.UnpicklingError, match=r"fractions\.Fraction"):
        round_trip(Fraction(1, 2), pickle_module=recording_module(calls))
    assert not calls


def test_an_unfit_pickle_module():
    with pytest.raises(TypeError, match="class Pickler"):
        saved(1, pickle_module=io)

    class Pickler(pickle.Pickler):
        def __init__(self, file, protocol):
            super().__init__(file, 5)

    with pytest.raises(ValueError, match="protocol 2"):
        saved(ct.arange(2), pickle_module=types.SimpleNamespace(Pickler=Pickler))
