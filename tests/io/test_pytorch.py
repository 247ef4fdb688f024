"""Exchanging files with the installed PyTorch."""

import io
import warnings
import zipfile
from collections import Counter

import numpy as np
import pytest

import ctensor as ct
from tests.io import samples
from tests.io.support import loaded, saved, sparse_samples
from tests.support import assert_same

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore:Sparse:UserWarning")]


def in_torch(torch, obj):
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.load(io.BytesIO(saved(obj)), map_location="cpu", weights_only=True)


def from_torch(torch, obj, **options):
    stream = io.BytesIO()
    torch.save(obj, stream, **options)
    return loaded(stream.getvalue())


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_we_open_what_pytorch_writes(torch, zipped, protocol):
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    samples.check_torch_sample(from_torch(torch, samples.torch_sample(torch), **options))
    sparse = from_torch(torch, samples.torch_sparse_sample(torch), **options)
    samples.check_torch_sparse_sample(sparse)
    for array in samples.arrays_by_dtype().values():
        assert_same(from_torch(torch, torch.from_numpy(array)[1:], **options), array[1:])


def test_a_training_checkpoint_passes_through(torch):
    def training_state():
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [3])

    parts = training_state()
    parts[0](torch.rand(4, 3)).sum().backward()
    parts[1].step()
    states = [part.state_dict() for part in parts]
    result = in_torch(torch, from_torch(torch, states))
    torch.testing.assert_close(result[0], states[0], rtol=0, atol=0)
    torch.testing.assert_close(result[1]["state"], states[1]["state"], rtol=0, atol=0)
    assert result[0]._metadata == states[0]._metadata
    assert result[1]["param_groups"] == states[1]["param_groups"]
    assert result[2] == states[2]
    for part, state in zip(training_state(), result, strict=True):
        part.load_state_dict(state)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("threshold", [zipfile.ZIP64_LIMIT, 40])
def test_pytorch_opens_every_dtype_and_view(torch, mmap, threshold, device, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", threshold)
    for array in samples.arrays_by_dtype().values():
        tensor = ct.tensor(array, device=device)
        path = tmp_path / f"{array.dtype}.pth"
        ct.save(
            [tensor, tensor.T[1:], tensor[::-1], tensor.view(np.int8), tensor[:0], tensor[1, 2]],
            path,
        )
        result = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        expected = [
            array,
            array.T[1:],
            array[::-1],
            array.view(np.int8),
            array[:0],
            array[1, 2, ...],
        ]
        assert_same([tensor.numpy() for tensor in result], expected, as_is=True)
        assert (result[1].storage_offset(), result[1].stride()) == (1, (1, 3))
        assert result[1].untyped_storage().data_ptr() == result[0].data_ptr()


def test_pytorch_opens_plain_values(torch):
    plain = [None, True, 2**70, 1.5, 2j, "é", b"", b"\xff", bytearray(b"a"), {1}, Counter("aab")]
    ours = [ct.Size([2]), ct.device("cuda:1"), ct.float16, np.float64(2), ct.ones(3).size]
    theirs = [torch.Size([2]), torch.device("cuda:1"), torch.float16, 2.0, 3]
    assert_same(in_torch(torch, plain + ours), plain + theirs, as_is=True)
    assert in_torch(torch, [np.arange(2), torch.arange(2)])[1].tolist() == [0, 1]


def test_bfloat16_both_ways(torch):
    pytest.importorskip("ml_dtypes")
    original = torch.rand(3, 2).bfloat16()
    tensor = from_torch(torch, original)
    assert_same(tensor.astype(np.float32), original.float().numpy())
    torch.testing.assert_close(in_torch(torch, tensor.T), original.T, rtol=0, atol=0)


@pytest.mark.parametrize("name", sparse_samples())
def test_sparse_tensors_pass_through_pytorch(torch, name):
    sparse, layout = sparse_samples()[name]
    theirs = in_torch(torch, sparse)
    if layout is None:
        assert theirs["shape"] == sparse.shape
        assert_same(theirs["indices"].numpy(), sparse.indices.numpy(), as_is=True)
    else:
        assert theirs.layout == getattr(torch, f"sparse_{layout}")
        assert_same(theirs.to_dense().numpy(), sparse.to_dense().numpy(), as_is=True)
    assert_same(from_torch(torch, theirs), sparse, as_is=True)


def test_files_without_checksums(torch):
    torch.serialization.set_crc32_options(False)
    try:
        assert from_torch(torch, torch.arange(3)).tolist() == [0, 1, 2]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize("zipped", [True, False])
def test_whole_modules_need_weights_only_false(torch, zipped):
    model, stream = torch.nn.Linear(2, 1), io.BytesIO()
    torch.save(model, stream, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match=r"global torch\.nn\.modules\.linear\.Linear"):
        loaded(stream.getvalue())
    restored = loaded(stream.getvalue(), weights_only=False)
    assert_same(restored.weight, model.weight.detach().numpy())


def test_torchscript_is_named(torch):
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), stream)
    with pytest.raises(ValueError, match="TorchScript"):
        loaded(stream.getvalue())


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["ctensor", "torch"])
def test_archives_past_4_gib(torch, writer, tmp_path):
    large, path = np.zeros(2**32 + 4096, np.uint8), tmp_path / "large.pth"
    marks = [0, 2**31, 2**32 - 1, 2**32, len(large) - 1]
    large[marks] = [1, 2, 3, 4, 5]
    save, load = (ct.save, torch.load) if writer == "ctensor" else (torch.save, ct.load)
    share = ct.from_numpy if writer == "ctensor" else torch.from_numpy
    shared = share(large)
    try:
        save([shared, shared[2**32 :], share(np.arange(3))], path)
        for mmap in False, True:
            whole, tail, after = (tensor.numpy() for tensor in load(path, mmap=mmap))
            assert whole[marks].tolist() == [1, 2, 3, 4, 5]
            assert (np.count_nonzero(whole), tail[0], after.tolist()) == (5, 4, [0, 1, 2])
    finally:
        path.unlink(missing_ok=True)
