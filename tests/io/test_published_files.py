"""Files that NumPy, PyTorch and safetensors open, opened as their users would."""

import io
import json
import os
import pickle
import warnings

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import loaded, members_of, round_trip, saved, zipped
from tests.support import assert_same

LABELS = np.arange(3)


def written(save, *args, **named):
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # NumPy announces version 3.0
        save(stream, *args, **named)
    return stream.getvalue()


@pytest.fixture(params=[np.savez, np.savez_compressed])
def graph(request):
    return written(request.param, labels=LABELS, names={0: "a"})


def test_a_pickled_member_does_not_spoil_the_others(graph):
    with loaded(graph, allow_pickle=False) as archive:
        assert isinstance(archive, dict)
        assert archive.files == list(archive) == ["labels", "names"]
        assert "names" in archive
        assert_same(archive["labels"], LABELS)
    assert loaded(graph, allow_pickle=True)["names"].item() == {0: "a"}


@pytest.mark.parametrize(
    "read",
    [
        lambda archive: archive["names"],
        lambda archive: archive.get("names"),
        lambda archive: archive.pop("names"),
        lambda archive: archive.popitem(),
        lambda archive: archive.setdefault("names"),
        lambda archive: list(archive.values()),
        lambda archive: list(archive.items()),
        lambda archive: dict(archive),
        lambda archive: {**archive},
        lambda archive: archive | {},
        lambda archive: archive.copy(),
        lambda archive: pickle.dumps(archive),
        lambda archive: saved(archive),
    ],
)
def test_every_way_of_reading_a_pickled_member_raises(read):
    archive = loaded(written(np.savez, labels=LABELS, names={0: "a"}))
    with pytest.raises(ValueError, match=r"'names\.npy'.*allow_pickle=True"):
        read(archive)
    assert archive.files == ["labels", "names"]


def test_allow_pickle_opens_only_numpys_formats(graph):
    with pytest.raises(ValueError, match="refusing to load the global"):
        loaded(saved({"rate": range(3)}), allow_pickle=True)
    with pytest.raises(ValueError, match="pickled"):
        loaded(graph, allow_pickle=False, weights_only=False)["names"]


@pytest.mark.parametrize("name", ["meta.json", "__MACOSX/._labels.npy"])
def test_members_that_are_not_arrays_are_bytes(name):
    data = zipped(members_of(written(np.savez, labels=LABELS)) | {name: b"{}"})
    archive, expected = loaded(data), np.load(io.BytesIO(data))
    assert archive.files == expected.files
    assert archive[archive.files[1]] == b"{}"
    assert_same(archive["labels"], LABELS)


@pytest.mark.parametrize("extension", [".pth", ".npz", ".safetensors"])
def test_a_loaded_archive_saves_as_a_dict(extension):
    archive = loaded(written(np.savez, labels=LABELS))
    assert_same(round_trip(archive, extension)["labels"], LABELS)
    assert_same(pickle.loads(pickle.dumps(archive))["labels"], LABELS)


@pytest.mark.parametrize("dtype", ["<i8", ">i8"])
def test_mmap_modes(tmp_path, dtype):
    path = tmp_path / "a.npy"
    np.save(path, LABELS.astype(dtype))
    for mapped in ct.load(path, mmap_mode="r"), ct.load(path, "r"):
        assert_same(mapped, LABELS)
        with pytest.raises(ValueError, match="read-only"):
            mapped[0] = 7
    ct.load(path, mmap_mode="c")[0] = 7
    assert np.load(path).tolist() == [0, 1, 2]
    if np.dtype(dtype).isnative:
        ct.load(path, mmap_mode="r+")[0] = 7
        assert np.load(path).tolist() == [7, 1, 2]
    else:
        with pytest.raises(ValueError, match="this machine's order"):
            ct.load(path, mmap_mode="r+")
    with pytest.raises(ValueError, match="mmap_mode must be"):
        ct.load(path, mmap_mode="w+")


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_an_archive_is_never_written_through(tmp_path, mode):
    ct.save({"labels": LABELS}, tmp_path / "a.npz")
    ct.load(tmp_path / "a.npz", mmap_mode=mode)["labels"][0] = 7
    assert np.load(tmp_path / "a.npz")["labels"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["température", "温度", "\\温", "🌡'"])
def test_fields_of_any_name(name):
    records = np.array([(1, (2.5,))], [(name, "i4"), ("inner", [(name, "f8")])])
    assert_same(loaded(written(np.save, records)), records, as_is=True)
    assert_same(loaded(written(np.savez, a=records))["a"], records, as_is=True)
    assert_same(np.load(io.BytesIO(saved(records, ".npy"))), records, as_is=True)


def test_more_axes_than_a_tensor_has():
    deep = np.arange(2.0).reshape((2,) + (1,) * 32)
    assert_same(loaded(written(np.save, deep)), deep, as_is=True)
    for extension in ".npz", ".pth":
        assert_same(round_trip({"a": deep}, extension)["a"], deep, as_is=True)


@pytest.mark.parametrize("spaces", [1, 40])
def test_a_safetensors_header_may_begin_with_spaces(tmp_path, spaces):
    pytest.importorskip("safetensors")
    entry = {"x": {"dtype": "I64", "shape": [3], "data_offsets": [0, 24]}}
    header = b" " * spaces + json.dumps(entry).encode()
    data = len(header).to_bytes(8, "little") + header + LABELS.astype("<i8").tobytes()
    (tmp_path / "a").write_bytes(data)
    assert_same([loaded(data)["x"], ct.load(tmp_path / "a", mmap=True)["x"]], [LABELS] * 2)


@pytest.mark.peers
@pytest.mark.parametrize("zip_form", [True, False])
def test_sound_checkpoints_are_not_called_corrupt(torch, zip_form):
    key = torch.ones(2)
    for content, cause in [
        ({key: 1}, "as keys"),
        ({key}, "as keys"),
        (key[(None,) * 32], "33 axes"),
    ]:
        stream = io.BytesIO()
        torch.save(content, stream, _use_new_zipfile_serialization=zip_form)
        with pytest.raises(ValueError, match=cause) as caught:
            loaded(stream.getvalue())
        assert "corrupt" not in str(caught.value)


def test_ctrl_c_as_the_temporary_file_is_created(tmp_path, monkeypatch):
    create = os.open

    def interrupted(*args, **options):
        os.close(create(*args, **options))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", interrupted)
        with pytest.raises(KeyboardInterrupt):
            ct.save(LABELS, tmp_path / "a.npy")
    assert list(tmp_path.iterdir()) == []
