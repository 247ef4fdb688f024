""".npy, .npz and .safetensors, against NumPy and the safetensors package."""

import io
import json
import sys

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import FIXTURES, loaded, random_array, saved, sparse_samples, zipped
from tests.support import DTYPES, assert_same


def from_numpy(function, *arguments, **options):
    stream = io.BytesIO()
    function(stream, *arguments, **options)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 1], lambda x: x[0, 0, ...]]
)
def test_npy_both_ways(dtype, device, rng, view):
    whole = random_array(rng, (3, 4), dtype)
    array = view(whole)
    assert saved(view(ct.tensor(whole, device=device)), ".npy") == from_numpy(np.save, array)
    for stored in array, array.astype(dtype.newbyteorder()):
        tensor = loaded(from_numpy(np.save, stored))
        assert_same(tensor, array)
        tensor[...] = 0


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(version):
    assert_same(loaded(from_numpy(np.lib.format.write_array, np.ones(2), version)), np.ones(2))


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_both_ways(savez):
    arrays = {"é/x": np.eye(3)[::-1], "none": np.ones((0, 2)), "labels": np.array(["a", "bc"])}
    arrays["records"] = np.ones(2, "i1,f4")
    arrays["days"] = np.array(["2020-01-01"], "M8[D]")
    result = loaded(from_numpy(savez, **arrays))
    as_tensors = {name: ct.tensor(arrays[name]) for name in ("é/x", "none")}
    assert_same(result, arrays | as_tensors, as_is=True)
    assert_same(dict(np.load(io.BytesIO(saved(result, ".npz")))), arrays, as_is=True)
    assert loaded(from_numpy(savez)) == loaded(saved({}, ".npz")) == {}


def test_npz_numbers_unnamed_arrays():
    assert list(loaded(saved((ct.ones(1), 2), ".npz"))) == ["arr_0", "arr_1"]
    assert list(loaded(saved(ct.ones(3), ".npz"))) == ["arr_0"]


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_object_arrays_need_weights_only_false(save):
    array = np.array([{"a": "x" * 20_000}, None])
    data = from_numpy(save, array)
    with pytest.raises(ValueError, match="weights_only=False"):
        loaded(data)["arr_0"]
    result = loaded(data, weights_only=False)
    assert_same(result["arr_0"] if isinstance(result, dict) else result, array, as_is=True)


@pytest.mark.parametrize("extension", [".npy", ".npz"])
def test_bfloat16_never_becomes_void(extension):
    array = np.ones(2, pytest.importorskip("ml_dtypes").bfloat16)
    with pytest.raises(TypeError, match=r"cannot hold bfloat16.*\.pth"):
        saved(ct.tensor(array), extension)
    with pytest.raises(ValueError, match=r"void dtype.*bfloat16"):
        loaded(from_numpy(np.save if extension == ".npy" else np.savez, array))["arr_0"]


@pytest.mark.parametrize("extension", [".npz", ".safetensors"])
@pytest.mark.parametrize(
    "value",
    [{"inner": ct.ones(1)}, None, sparse_samples()["csr"][0], np.ma.array([1], mask=[1])],
    ids=["dict", "None", "sparse", "masked"],
)
def test_what_flat_formats_cannot_hold(extension, value):
    with pytest.raises(TypeError, match=r"'x'.*save it as \.pth"):
        saved({"x": value}, extension)
    with pytest.raises(TypeError, match="must be strings"):
        saved({1: ct.ones(1)}, extension)


def test_names_that_a_format_would_lose():
    with pytest.raises(ValueError, match="cannot name"):
        saved({"a\0b": ct.ones(1)}, ".npz")
    with pytest.raises(ValueError, match="reserves"):
        saved({"__metadata__": ct.ones(1)}, ".safetensors")
    with pytest.raises(TypeError, match="dict of tensors"):
        saved(ct.ones(1), ".safetensors")


def test_safetensors_both_ways(tmp_path, device, rng):
    package = pytest.importorskip("safetensors.numpy")
    arrays = {dtype.name: random_array(rng, (3, 5), dtype) for dtype in DTYPES[:-1]}
    arrays |= {"empty": np.ones((0, 3)), "scalar": np.array(2.5)}
    path = tmp_path / "a.safetensors"
    package.save_file(arrays, path, metadata={"format": "pt"})
    for result in ct.load(path), ct.load(path, mmap=True), loaded(path.read_bytes()):
        assert_same(result, {name: ct.tensor(arrays[name]) for name in sorted(arrays)}, as_is=True)
        result["scalar"][...] = 0
    tensor = ct.tensor(arrays["float32"], device=device)
    ct.save({"transposed": tensor.T, "stepped": tensor[:, ::2]}, path)
    result = package.load_file(path)
    assert_same(result["transposed"], arrays["float32"].T, as_is=True)
    assert_same(result["stepped"], arrays["float32"][:, ::2], as_is=True)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    data = saved({"x": ct.ones(1)}, ".safetensors")
    for name in "safetensors", "safetensors.numpy", "ml_dtypes":
        monkeypatch.setitem(sys.modules, name, None)
    for call in lambda: loaded(data), lambda: saved({}, ".safetensors"):
        with pytest.raises(ImportError, match="pip install safetensors"):
            call()
    with pytest.raises(ImportError, match="pip install ml_dtypes"):
        ct.load(FIXTURES / "torch-bfloat16.pth")


def npy_declaring(shape):
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return from_numpy(np.lib.format.write_array_header_1_0, fields) + bytes(16)


def safetensors_declaring(dtype, shape, end):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(16)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy_declaring((10**14,)), "declares 800000000000000 bytes"),
        (npy_declaring((-1,)), "shape is impossible"),
        (npy_declaring((0, 2**62, 2**62)), "corrupt"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "header"),
        (b"\x93NUMPY\1\0\x28\x23" + b"-" * 8999 + b"1", "header"),
        (zipped({"x.npy": npy_declaring((10**14,))}, 8), "declares 800000000000000 bytes"),
        (zipped({"notes.txt": b""}), "neither PyTorch's nor NumPy's"),
        (safetensors_declaring("F64", [10**14], 8 * 10**14), "corrupt"),
        (safetensors_declaring("F8_E5M2", [16], 16), "F8_E5M2"),
        (b"\xff\xff\xff\xff\0\0\0\0{}", "declares 4294967295 bytes"),
        (b"", "empty"),
        (b"version https://git-lfs", "begins with b'version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("is_open", [False, True])
def test_damaged_files(data, message, tmp_path, is_open):
    (tmp_path / "a").write_bytes(data)
    file = io.BytesIO(data) if is_open else tmp_path / "a"
    with pytest.raises(ValueError, match=message):
        ct.load(file)
