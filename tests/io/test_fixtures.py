"""Files written by PyTorch and by released versions of ctensor must always open."""

import io
import pickle
import struct

import numpy as np
import pytest

import ctensor as ct
from tests.io import samples
from tests.io.support import FIXTURES, loaded, members_of, zipped
from tests.io.test_hostile import call, plain
from tests.support import assert_same

VERSIONS = ["0.1", "0.2"]


@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"weights_only": False}], ids=str)
@pytest.mark.parametrize("name", ["torch-zip.pth", "torch-legacy.pth"])
def test_pytorch_checkpoints(name, options):
    samples.check_torch_sample(ct.load(FIXTURES / name, **options))


def test_pytorch_sparse_layouts():
    samples.check_torch_sparse_sample(ct.load(FIXTURES / "torch-sparse.pth"))


@pytest.mark.parametrize("byteorder", ["little", "big"])
def test_pytorch_dtypes(byteorder):
    arrays = samples.arrays_by_dtype()
    members = members_of((FIXTURES / "torch-dtypes.pth").read_bytes())
    if byteorder == "big":
        members["torch-dtypes/byteorder"] = b"big"
        for key, array in enumerate(arrays.values()):
            members[f"torch-dtypes/data/{key}"] = array.byteswap().tobytes()
    assert_same(
        loaded(zipped(members)), {name: ct.tensor(x) for name, x in arrays.items()}, as_is=True
    )


def test_pytorch_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert_same(ct.load(FIXTURES / "torch-bfloat16.pth"), np.array([1.5, -2], bfloat16))


def test_legacy_files_one_after_another():
    stream = io.BytesIO((FIXTURES / "torch-legacy.pth").read_bytes() * 2)
    for _ in range(2):
        samples.check_torch_sample(ct.load(stream))
    assert not stream.read()


def legacy_file(count):
    """As Python 2 wrote it on a GPU, with a storage that is a slice of another."""

    def tensor(view, length):
        saved_id = b"(U\7storagectorch.cuda\nFloatStorage\nU\0017U\6cuda:0" + plain(count)
        layout = map(plain, (0, (length,), (1,)))
        return call("torch._utils._rebuild_tensor", saved_id + plain(view) + b"tQ", *layout)

    pairs = b"]((U\1a" + tensor(None, 4) + b"l(U\1b" + tensor(("8", 1, 2), 2) + b"le"
    pickles = [
        *map(plain, (0x1950A86A20F9469CFC6C, 1001, {})),
        call("collections.OrderedDict", pairs),
    ]
    head = b"".join(b"\x80\2" + body + b"." for body in [*pickles, b"]U\0017a"])
    return head + struct.pack("<q4f", count, 1, 2, 3, 4)


def test_the_oldest_legacy_files():
    state = loaded(legacy_file(4), map_location="cpu")
    state["a"][1] = 9
    assert (state["a"].tolist(), state["b"].tolist()) == ([1, 9, 3, 4], [9, 3])
    with pytest.raises(ValueError, match="declares 4503599627370496 bytes"):
        loaded(legacy_file(2**50), map_location="cpu")


@pytest.mark.parametrize("version", VERSIONS)
def test_files_of_released_versions(version):
    stem = f"{FIXTURES}/ctensor-{version}"
    nested = ct.load(f"{stem}.pth")
    assert_same(nested, samples.nested_sample(), as_is=True)
    assert nested["views"][0].storage() is nested["views"][1].storage()
    assert_same(ct.load(f"{stem}.npy"), samples.flat_sample()["int16"], as_is=True)
    assert_same(ct.load(f"{stem}.npz"), samples.flat_sample(), as_is=True)
    assert_same(ct.load(f"{stem}.safetensors"), samples.flat_sample(), as_is=True)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("part", ["tensors", "plain", "sparse"])
def test_pickles_of_released_versions(version, part):
    result = pickle.loads((FIXTURES / f"ctensor-{version}.pickle").read_bytes())
    assert_same(result[part], samples.pickled_sample()[part], as_is=True)
    sums = [ct.aggregate(plan, [1, 10, 100, 1000]).tolist() for plan in result["plans"]]
    assert sums == [[10, 0, 101], [1000, 10, 1001], [1, 0, 1110], [1000, 10, 101]]
    assert result["plans"][3].keys.tolist() == [[0, 2], [0, 9], [5, 1]]
