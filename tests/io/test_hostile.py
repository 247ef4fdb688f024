"""Pickles and archives made to run code, exhaust memory or time, or overflow the stack."""

import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import FIXTURES, loaded, members_of, saved, zipped
from tests.support import assert_same


def archive_of(body):
    return zipped({"a/data.pkl": b"\x80\2" + body + b".", "a/data/0": bytes(16)})


def plain(value):
    """The opcodes for a value, with no memo entries."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


def call(name, *arguments):
    module, _, attribute = name.rpartition(".")
    return f"c{module}\n{attribute}\n".encode() + b"(" + b"".join(arguments) + b"tR"


def storage(count=4, kind="FloatStorage", key="0"):
    parts = plain("storage"), f"ctorch\n{kind}\n".encode(), plain(key), plain("cpu"), plain(count)
    return b"(" + b"".join(parts) + b"tQ"


def tensor(offset=0, shape=(4,), strides=(1,), memory=None, flags=None):
    layout = map(plain, (offset, shape, strides, False, None, flags))
    return call("torch._utils._rebuild_tensor_v2", memory or storage(), *layout)


def sparse(layout, *parts):
    return call("torch._utils._rebuild_sparse_tensor", plain(layout), b"(", *parts, b"t")


def longs(shape, strides):
    return tensor(0, shape, strides, storage(2, "LongStorage"))


ENDLESS = tensor(0, (2**50,), (0,))
DOUBLING = b")" + b"q\0h\0\x86" * 90  # A tuple with 2**90 leaves.
DEEP_TUPLE = b")" + b"\x85" * 50_000
COLLIDING = b"".join(plain(k * (2**61 - 1)) + b"N" for k in range(1, 5000))
BIG_LIST = plain(list(range(5000))) + b"q\0"

CASES = {
    "function": (call("builtins.print", plain("ran")), r"global builtins\.print"),
    "stack global": (plain("os") + plain("getcwd") + b"\x93", r"global os\.getcwd"),
    "attribute path": (b"ccollections\nOrderedDict.fromkeys\n", r"OrderedDict\.fromkeys"),
    "nested loader": (b"ctorch.storage\n_load_from_bytes\n", "_load_from_bytes"),
    "global as a value": (b"]ccollections\nOrderedDict\na", r"global collections\.OrderedDict"),
    "instance opcode": (b"(ios\ngetcwd\n", "opcode INST"),
    "extension opcode": (b"\x82\1", "opcode EXT1"),
    "new object": (b"cnumpy\nndarray\n)\x81", "opcode NEWOBJ"),
    "ndarray call": (call("numpy.ndarray", plain(2**40)), r"global numpy\.ndarray"),
    "object dtype": (plain(np.array([None])), r"numpy\.dtype\('O8'\)"),
    "dtype flags": (plain(np.dtype("f8")).replace(b"K\0tb", b"K\x3ftb"), "unexpected state"),
    "dtype without state": (call("numpy.dtype", *map(plain, ("f8", 0, 1))), "lacks its state"),
    "tensor as a flag": (call("numpy.dtype", plain("f8"), ENDLESS, ENDLESS), "type Tensor"),
    "codec": (call("_codecs.encode", plain("a"), plain("zlib")), "codec 'zlib'"),
    "build on a function": (b"ctorch._utils\n_rebuild_tensor_v2\n}b", "attributes of torch"),
    "build on a class": (b"ccollections\nOrderedDict\n}b", "attributes of collections"),
    "build on a tensor": (tensor() + b"}b", "attributes of a Tensor"),
    "build on a dtype": (b"ctorch\nfloat32\n)b", "attributes of a Float32"),
    "shadowed method": (plain(OrderedDict()) + plain({"items": 1}) + b"b", "'items'"),
    "write to a tensor": (ENDLESS + b")K\1s", "dict cannot be of type Tensor"),
    "call a tensor": (tensor() + b")R", "function cannot be of type Tensor"),
    "long string": (b"X\xff\xff\xff\x7f", "expected 2147483647 bytes"),
    "long bytes": (b"\x8e" + struct.pack("<Q", 2**60), "expected 1152921504606846976 bytes"),
    "long bytearray": (b"\x96" + struct.pack("<Q", 2**40), "expected 1099511627776 bytes"),
    "bytearray length": (call("builtins.bytearray", plain(2**40)), "type int"),
    "memo index": (b"Nr\xff\xff\xff\x7f", "memo index"),
    "unknown memo": (b"h\7", "not defined"),
    "empty stack": (b"R", "lacks its operands"),
    "deep lists": (b"]" * 20_000 + b"a" * 19_999, "more than 100 deep"),
    "deep tuples": (DEEP_TUPLE, "more than 100 deep"),
    "deep key": (b"}" + DEEP_TUPLE + b"Ns", "more than 100 deep"),
    "cycle": (b"]q\0h\0a", "contains itself"),
    "doubling key": (b"}" + DOUBLING + b"Ns", "far more data"),
    "doubling member": (b"\x8f(" + DOUBLING + b"\x90", "far more data"),
    "doubling shape": (
        call("torch._utils._rebuild_tensor", storage(), b"K\0", DOUBLING, b")"),
        "tuple",
    ),
    "doubling id": (DOUBLING + b"Q", "type tuple"),
    "colliding keys": (b"}(" + COLLIDING + b"u", "far more data"),
    "repeated copies": (BIG_LIST + call("torch.Size", b"h\0") * 5000, "far more data"),
    "endless set": (call("builtins.set", ENDLESS), "type Tensor"),
    "endless Size": (call("torch.Size", ENDLESS), "type Tensor"),
    "endless indices": (
        sparse("torch.sparse_coo", longs((1, 2**50), (0, 0)), longs((2**50,), (0,)), plain((4,))),
        "far more data",
    ),
    "sparse index": (
        sparse("torch.sparse_coo", longs((1, 2), (0, 1)), longs((2,), (1,)), plain((0,))),
        "corrupt",
    ),
    "view past the end": (tensor(1), "needs 5 elements, but its storage has 4"),
    "stride past the end": (tensor(0, (2, 2), (3, 1)), "needs 5 elements"),
    "overflowing view": (tensor(0, (4,), (2**62,)), "overflows"),
    "negative stride": (tensor(3, (4,), (-1,)), "negative"),
    "large storage": (storage(2**50), "declares 4503599627370496 bytes but holds 16"),
    "missing storage": (storage(key="7"), "no member 'a/data/7'"),
    "storage of two dtypes": (storage() + storage(4, "IntStorage"), "declared twice"),
    "quantized": (storage(16, "QInt8Storage"), "QInt8Storage, a dtype or kind"),
    "float8": (b"ctorch\nfloat8_e5m2\n", "float8_e5m2, a dtype or kind"),
}


@pytest.mark.parametrize("name", CASES)
def test_refused_with_its_cause(name, capsys):
    body, message = CASES[name]
    with pytest.raises(pickle.UnpicklingError, match=message) as caught:
        loaded(archive_of(body))
    assert isinstance(caught.value, ValueError)
    assert len(str(caught.value)) < 500
    assert not capsys.readouterr().out


def test_shared_values_are_not_expanded():
    result = loaded(archive_of(DOUBLING))
    assert result[0] is result[1]
    assert len(saved(result)) < 2000
    negated = loaded(archive_of(tensor(0, (2**50,), (0,), flags={"neg": True})))
    assert np.signbit(negated[2**49].item())


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_in_every_protocol(protocol):
    obj = [{1: 2.5, "é": None}, (True, b"\xff", 2**70), {1, 2}, frozenset("a"), OrderedDict(a=1)]
    obj += [np.float32(2), np.str_("x"), np.eye(2, 3).T, np.arange(2, dtype=">i2"), bytearray(2)]
    result = loaded(zipped({"a/data.pkl": pickle.dumps(obj, protocol)}))
    assert_same(result, obj, as_is=True)


def with_directory_field(data, name, offset, value):
    start = data.rindex(name) - 46
    return data[: start + offset] + struct.pack("<I", value) + data[start + offset + 4 :]


@pytest.mark.parametrize(
    "compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], ids=["stored", "deflated"]
)
def test_archives_that_declare_more_than_they_hold(compression):
    members = {"a/data.pkl": b"\x80\2" + storage(2**29) + b".", "a/data/0": bytes(16)}
    data = with_directory_field(zipped(members, compression), b"a/data/0", 24, 2**31)
    with pytest.raises(ValueError, match="declares 2147483648 bytes but holds 16"):
        loaded(data)
    with pytest.raises(ValueError, match="more data than the archive holds"):
        loaded(with_directory_field(data, b"a/data/0", 20, 2**31))
    with pytest.raises(ValueError, match="declares 4000000 bytes"):
        loaded(zipped({"a/data.pkl": b"N" * 4_000_000}, zipfile.ZIP_DEFLATED))


def test_a_recompressed_archive_loads():
    obj = {"x": ct.zeros(100_000), "none": ct.zeros(0)}
    assert_same(loaded(zipped(members_of(saved(obj)), zipfile.ZIP_DEFLATED)), obj, as_is=True)


@pytest.mark.parametrize("name", ["torch-legacy.pth", "torch-zip.pth", "ctensor-0.1.npz"])
def test_truncation_anywhere(name):
    data = (FIXTURES / name).read_bytes()
    for length in [*range(0, len(data), len(data) // 40), len(data) - 1]:
        with pytest.raises(ValueError, match="corrupt"):
            loaded(data[:length])
