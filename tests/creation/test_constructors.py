import array as stdlib_array
from types import SimpleNamespace

import numpy as np
import pytest

import ctensor as ct
from tests.shape.layouts import moving_strides
from tests.support import assert_same


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, **at: xp.zeros((2, 3), **at),
        lambda xp, **at: xp.zeros(3, "i2", **at),
        lambda xp, **at: xp.ones((2, 3), bool, "F", **at),
        lambda xp, **at: xp.ones(shape=(), dtype=complex, **at),
        lambda xp, **at: xp.empty((0, 3), **at),
        lambda xp, **at: xp.full((2, 2), 7, **at),
        lambda xp, **at: xp.full(2, True, **at),
        lambda xp, **at: xp.full((2, 2), [1.5, 2], **at),
        lambda xp, **at: xp.full(2, 2.7, np.int8, **at),
        lambda xp, **at: xp.full_like([[1, 2]], 2.7, shape=(2, 2), **at),
        lambda xp, **at: xp.zeros_like([1, 2], dtype="f2", **at),
        lambda xp, **at: xp.arange(5, **at),
        lambda xp, **at: xp.arange(stop=5, **at),
        lambda xp, **at: xp.arange(5, 1, -1.5, **at),
        lambda xp, **at: xp.arange(3, 3, dtype="u1", **at),
        lambda xp, **at: xp.linspace(0, 1, **at),
        lambda xp, **at: xp.linspace([0, 1], 3j, 4, endpoint=False, axis=1, **at),
        lambda xp, **at: xp.linspace(0, 1, 5, retstep=True, **at),
        lambda xp, **at: xp.eye(3, 4, 1, **at),
        lambda xp, **at: xp.eye(3, k=-5, dtype=bool, order="F", **at),
        lambda xp, **at: xp.eye(0, **at),
        lambda xp, **at: xp.asarray([[1, 2.5], [True, 0]], **at),
        lambda xp, **at: xp.asarray([], **at),
        lambda xp, **at: xp.asarray(range(3), "f4", **at),
    ],
)
def test_constructors_match_numpy(make, device):
    actual, expected = make(ct, device=device), make(np)
    assert_same(actual, expected)
    if isinstance(actual, ct.Tensor):
        assert actual.device == device
        assert actual.flags.writeable


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.logspace(0, 3, 4, base=2),
        lambda xp: xp.geomspace(1, 1000, 4),
        lambda xp: xp.identity(3, int),
        lambda xp: xp.tri(3, 4, -1),
        lambda xp: xp.indices((2, 3)),
        lambda xp: xp.indices((2, 3), sparse=True),
        lambda xp: xp.fromfunction(lambda i, j, k: i * k + j, (2, 3), dtype=int, k=10),
        lambda xp: xp.fromiter((k * k for k in range(4)), "u2"),
        lambda xp: xp.frombuffer(b"\x01\x02\x03\x04\x05", "u1", 3, 1),
        lambda xp: xp.array([[1, 2], [3, 4]], order="F", ndmin=3),
        lambda xp: xp.tril_indices(3, -1),
        lambda xp: xp.triu_indices(3, 1, 4),
        lambda xp: xp.diag_indices(2, 3),
        lambda xp: xp.arange(xp.asarray(1), xp.asarray(4.0)),
        lambda xp: xp.zeros(xp.asarray([2, 3])),
        lambda xp: xp.array(np.array(["1.5", "2"]), "f4"),
        lambda xp: xp.array([xp.arange(2), xp.ones(2, "f4")]),
        lambda xp: xp.array([xp.arange(3)[1], 2**62 + 1, xp.asarray(2**62 + 3)]),
        lambda xp: xp.array([xp.asarray(1 + 2j), xp.asarray(True)]),
    ],
)
def test_host_constructors_match_numpy(make):
    actual, expected = make(ct), make(np)
    assert_same(actual, expected)
    if isinstance(actual, ct.Tensor):
        assert moving_strides(actual) == moving_strides(expected)


@pytest.mark.parametrize("copying", [ct.tensor, ct.array, lambda x: ct.asarray(x, copy=True)])
def test_who_copies(copying):
    array = np.arange(4.0)
    assert not ct.shares_memory(copying(array), array)
    assert not ct.shares_memory(copying(ct.from_numpy(array)), array)


@pytest.mark.parametrize(
    "sharing", [ct.asarray, ct.as_tensor, ct.Tensor, ct.from_numpy, ct.Tensor.from_numpy]
)
def test_who_shares(sharing):
    array = np.arange(4.0)
    assert sharing(array).data_ptr() == array.ctypes.data


def test_the_tensor_class_copies_only_for_another_dtype():
    array = np.arange(4.0)
    assert ct.Tensor(array, ct.float64).data_ptr() == array.ctypes.data
    assert_same(ct.Tensor(array, ct.int32), array.astype(np.int32))


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        ([1, 2], {}, "list"),
        (1.5, {}, "float"),
        (np.zeros(2), {"dtype": ct.float32}, "dtype"),
        (np.zeros((2, 2)), {"order": "F"}, "contiguous"),
        (np.zeros(2, np.dtype("f8").newbyteorder()), {}, "order"),
    ],
)
def test_copy_false_says_why_it_cannot_share(data, options, reason):
    with pytest.raises(ValueError, match=reason):
        ct.asarray(data, copy=False, **options)


def test_buffers_and_interfaces_are_shared():
    numbers = stdlib_array.array("i", [1, 2, 3])
    ct.asarray(numbers, copy=False)[1] = 9
    ct.frombuffer(numbers, ct.int32)[2] = 8
    ct.tensor(numbers)[0] = 7
    assert numbers.tolist() == [1, 9, 8]
    array = np.arange(3)

    class Exporter:  # NumPy 2.0 looks for these methods on the type
        def __dlpack__(self, **options):
            return array.__dlpack__(**options)

        def __dlpack_device__(self):
            return array.__dlpack_device__()

    for exporter in (SimpleNamespace(__array_interface__=array.__array_interface__), Exporter()):
        assert ct.asarray(exporter).data_ptr() == array.ctypes.data


def test_lists_of_tensors(device):
    row = ct.arange(3, device=device)
    nested = ct.tensor([[row, [0.5, 1, 2]], [row[::-1], [row[1], 7, row[2]]]])
    assert nested.device == device
    assert_same(nested, np.array([[[0, 1, 2], [0.5, 1, 2]], [[2, 1, 0], [1, 7, 2]]]))
    with pytest.raises(ValueError, match="shape"):
        ct.tensor([row, row[1:]])


def test_forms_of_the_tensor_class(device):
    assert_same(ct.Tensor(3, device=device), np.array(3))
    assert_same(ct.Tensor(3, ct.float32), np.array(3, np.float32))
    assert_same(ct.Tensor((2, 3)), np.array([2, 3]))
    assert_same(ct.Tensor(data=[1], dtype=ct.int8), np.array([1], np.int8))
    assert_same(ct.Tensor(), np.zeros(0))
    assert_same(ct.Tensor(2, 3), np.zeros((2, 3)))
    assert_same(ct.Tensor(ct.ones(2, 3).size()), np.zeros((2, 3)))
    assert_same(ct.Tensor(shape=(2, 3)), np.zeros((2, 3)))
    storage = ct.Storage([1, 2, 3], device=device)
    assert ct.Tensor(storage).storage() is storage
    assert_same(ct.Tensor(storage), np.array([1, 2, 3]))


@pytest.mark.parametrize(
    ("name", "dtype", "method"),
    [
        ("Float", "f4", "float"),
        ("Double", "f8", "double"),
        ("Half", "f2", "half"),
        ("Long", "i8", "long"),
        ("Int", "i4", "int"),
        ("Short", "i2", "short"),
        ("Char", "i1", "char"),
        ("Byte", "u1", "byte"),
        ("Bool", "?", "bool"),
    ],
)
def test_typed_constructors(name, dtype, method):
    kind = getattr(ct, f"{name}Tensor")
    assert_same(kind(), np.zeros(0, dtype))
    assert_same(kind(3), np.zeros(3, dtype))
    assert_same(kind(2, 3), np.zeros((2, 3), dtype))
    assert_same(kind(ct.Size([2, 3])), np.zeros((2, 3), dtype))
    assert_same(kind((2, 3)), np.array([2, 3], dtype))
    storage = ct.Storage(4, dtype)
    assert kind(storage).storage() is storage
    with pytest.raises(ValueError, match="dtype"):
        kind(ct.Storage(4, ct.complex64))
    source = ct.tensor([0, 2], ct.uint16)
    assert not isinstance(source, kind)
    for cast in (getattr(source, method)(), source.type(kind), source.type(f"torch.{name}Tensor")):
        assert_same(cast, np.array([0, 2], dtype))
        assert isinstance(cast, kind)
        assert cast.type() == f"ctensor.{name}Tensor"
        assert cast.type(cast.type()) is cast


@pytest.fixture
def default_dtype():
    """Puts the default float back after the test."""
    yield
    ct.set_default_dtype(ct.float64)


@pytest.mark.parametrize("kind", [ct.FloatTensor, "torch.FloatTensor"])
@pytest.mark.parametrize(
    ("bad", "error"), [(ct.IntTensor, TypeError), ("torch.NoTensor", ValueError)]
)
def test_default_float(kind, default_dtype, bad, error):
    ct.set_default_tensor_type(kind)
    followers = [
        *(make(2) for make in (ct.zeros, ct.ones, ct.empty, ct.eye, ct.rand, ct.randn)),
        *(make([1, 2.5]) for make in (ct.tensor, ct.asarray, ct.Tensor)),
        *(ct.Tensor(2, 3), ct.full(2, 0.5), ct.arange(2.0), ct.linspace(0, 1)),
    ]
    assert {tensor.dtype for tensor in followers} == {np.dtype(np.float32)}
    assert ct.tensor(1j).dtype == ct.complex64
    assert ct.tensor([1, 2]).dtype == ct.arange(2).dtype == ct.int64
    assert ct.tensor(np.zeros(2)).dtype == ct.tensor([np.float64(1)]).dtype == ct.float64
    with pytest.raises(error):
        ct.set_default_tensor_type(bad)
    assert ct.get_default_dtype() == ct.float32


def test_out_is_filled_and_an_empty_one_resized(device):
    out = ct.FloatTensor(device=device)
    assert ct.arange(0, 6, out=out) is out
    assert_same(out, np.arange(6, dtype=np.float32))
    ct.ones(3, out=out[::2])
    assert out.tolist() == [1, 1, 1, 3, 1, 5]
    with pytest.raises(ValueError, match="shape"):
        ct.arange(4, out=out)
    assert ct.cat([out[3:], out[:3]], out=out) is out
    assert out.tolist() == [3, 1, 5, 1, 1, 1]
    array = np.zeros(2, np.dtype("i4").newbyteorder())
    assert ct.full(2, 5, out=array) is array
    assert array.tolist() == [5, 5]


def test_new_methods_inherit_dtype_and_device(device):
    model = ct.zeros(1, ct.int16, device=device)
    ones = np.ones(2, np.int16)
    assert_same(model.new_ones(2), ones, device=device)
    assert_same(model.new_full((2,), 1), ones, device=device)
    assert_same(model.new_tensor([1, 1]), ones, device=device)
    assert_same(model.new([1, 1]), ones, device=device)
    assert_same(model.new_zeros(2, 3, dtype=ct.float32), np.zeros((2, 3), np.float32))
    assert model.new_empty((4, 1)).shape == (4, 1)


def test_filling(device):
    tensor = ct.zeros(2, 3, device=device)
    assert tensor.copy_(ct.arange(3)) is tensor
    assert tensor[:, 0].fill_(7).tolist() == [7, 7]
    tensor[1, 1:].zero_()
    assert tensor.tolist() == [[7, 1, 2], [7, 0, 0]]
    ct.copyto(tensor, 4, where=ct.tensor([False, True, False], device=device))
    assert tensor.tril_(1).tolist() == [[7, 4, 0], [7, 4, 0]]
    with pytest.raises(ValueError, match="scalar"):
        tensor.fill([1, 2, 3])
    with pytest.raises(TypeError, match="same_kind"):
        ct.copyto(tensor.long(), tensor)


@pytest.mark.parametrize("kind", ["swapped", "field"])
def test_in_place_functions_write_back_into_awkward_arrays(kind):
    swapped = np.zeros((2, 2), np.dtype("f8").newbyteorder())
    field = np.zeros((2, 2), [("tag", "u1"), ("value", "f8")])["value"]
    target = swapped if kind == "swapped" else field
    ct.copyto(target, [1, 2])
    ct.fill_diagonal(target, 5)
    assert target.tolist() == [[5, 2], [1, 5]]
    target.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ct.fill_diagonal(target, 6)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: ct.zeros(), TypeError, "shape"),
        (lambda: ct.zeros(None), TypeError, "shape"),
        (lambda: ct.zeros(2.5), TypeError, "integer"),
        (lambda: ct.zeros(2, -1), ValueError, "negative"),
        (lambda: ct.zeros((1,) * 33), ValueError, "32"),
        (lambda: ct.zeros(2**40, 2**40), ValueError, "too big"),
        (lambda: ct.zeros(2, order="K"), ValueError, "order"),
        (lambda: ct.zeros(2, device="tpu"), ValueError, "tpu"),
        (lambda: ct.zeros(2, requires_grad=True), NotImplementedError, "autograd"),
        (lambda: ct.tensor(["a"]), TypeError, "dtype"),
        (lambda: ct.tensor(None), TypeError, "dtype"),
        (lambda: ct.tensor([300], ct.uint8), OverflowError, "300"),
        (lambda: ct.full(2, 300, ct.uint8), OverflowError, "300"),
        (lambda: ct.tensor([[1], [2, 3]]), ValueError, "shape"),
        (lambda: ct.from_numpy([1]), TypeError, "NumPy array"),
        (lambda: ct.Tensor([1], 2), TypeError, "data or sizes"),
        (lambda: ct.arange(), TypeError, "stop"),
        (lambda: ct.ones(2).cuda("cpu"), ValueError, "CUDA"),
    ],
)
def test_bad_arguments_name_their_cause(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


@pytest.mark.peers
def test_pandas_columns():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    assert_same(ct.asarray(frame["a"]), np.array([1, 2]))
    assert_same(ct.Tensor(frame), np.array([[1, 0.5], [2, 1.5]]))
    nullable = frame["a"].astype("Int64").shift()
    assert_same(ct.tensor(nullable, ct.float32), np.array([np.nan, 1], np.float32))
    ct.tensor(frame["b"]).zero_()
    assert frame["b"].tolist() == [0.5, 1.5]
