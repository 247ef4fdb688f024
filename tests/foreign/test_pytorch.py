"""PyTorch's tensors as operands, targets and subscripted arrays."""

import operator

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import round_trip
from tests.support import assert_same

pytestmark = pytest.mark.peers
# PyTorch warns of any sequence but an ndarray, before it asks what the sequence is.
subscripts = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")


@pytest.mark.parametrize(
    "make",
    [
        lambda torch: torch.nn.Parameter(torch.tensor([1.0, 2.0]), requires_grad=False),
        lambda torch: torch.tensor([1j, 2j]).conj(),
        lambda torch: torch.tensor([1j, 2j]).conj().imag,
        lambda torch: torch.tensor([1.0, 2.0], dtype=torch.bfloat16),
    ],
)
def test_what_numpy_cannot_read_is_read_everywhere(torch, make):
    pytest.importorskip("ml_dtypes")
    theirs = make(torch)
    expected = ct.tensor(theirs)
    assert expected.tolist() == theirs.tolist()
    assert_same(ct.take(theirs, [0, 1]), expected)
    assert_same(ct.stack([theirs])[0], expected)
    assert_same(ct.tensor([theirs])[0], expected)
    assert_same(ct.scatter_into(ct.zeros_like(theirs), [0, 1], theirs, "set"), expected)
    for extension in ".pth", ".safetensors":
        assert_same(round_trip({"x": theirs}, extension)["x"], expected)
    if theirs.dtype != torch.bfloat16:
        assert_same(ct.aggregate([0, 1], theirs), expected)
        assert_same(round_trip(theirs, ".npy"), expected)


@pytest.mark.parametrize("use", [ct.tensor, ct.sum, ct.flip, round_trip])
def test_a_sparse_tensor_says_what_to_call(torch, use):
    with pytest.raises(TypeError, match="to_dense"):
        use(torch.eye(2).to_sparse())


WRITES = [
    lambda target: ct.scatter_into(target, [1], 2.0),
    lambda target: ct.add.at(target, [1], 2.0),
    lambda target: ct.hypot.at(target, [1], 2.0),
    lambda target: ct.index_add_(target, 0, [1], [2.0]),
    lambda target: ct.masked_fill_(target, [False, True], 2),
    lambda target: ct.put(target, [1], 2),
    lambda target: ct.copyto(target, [0, 2]),
    lambda target: ct.deposit(target, [1.0], 2.0),
    lambda target: ct.aggregate([1], 2.0, out=target),
    lambda target: ct.take(np.float32([2, 0]), [1, 0], out=target),
    lambda target: ct.add([0, 1], [0, 1], out=target),
    lambda target: ct.concatenate([[0], [2]], out=target),
    lambda target: ct.arange(0, 4, 2, out=target),
]


@pytest.mark.parametrize("write", WRITES)
def test_targets(torch, write):
    target = torch.zeros(4)[::2]
    returned = write(target)
    assert returned is target or returned is None
    assert target.tolist() == [0, 2]
    parameter, negated = torch.zeros(2, requires_grad=True), torch.zeros(2).cfloat().conj().imag
    for refused, cause in (parameter, "requires grad"), (negated, "negated"):
        with pytest.raises(ValueError, match=cause):
            write(refused)
        assert not refused.any()


def test_autograd_notices_a_write(torch):
    weight, data = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * data).sum()
    ct.scatter_into(data, [0], 1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


ARITHMETIC = ["add", "sub", "mul", "truediv", "pow", "mod", "matmul"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "floordiv", "lt", "eq"])
def test_operators(torch, name):
    apply, a, b = getattr(operator, name), np.array([1.0, 2.0]), np.float32([4, 2])
    for result in apply(ct.tensor(a), torch.tensor(b)), apply(torch.tensor(a), ct.tensor(b)):
        assert isinstance(result, torch.Tensor)
        assert result.tolist() == apply(a, b).tolist()


@pytest.mark.parametrize(
    "combine",
    [
        *(getattr(operator, name) for name in ARITHMETIC),
        *(getattr(operator, f"i{name}") for name in ARITHMETIC),
        lambda h, t: t - h,
        lambda h, t: t @ h,
        lambda h, t: h * t[0],
        lambda h, t: h.mul_(t),
    ],
)
def test_pytorchs_tensor_keeps_its_graph(torch, combine):
    gradients = []
    for other in ct.tensor([3.0, 5.0]), torch.tensor([3.0, 5.0], dtype=torch.float64):
        leaf = torch.tensor([7.0, 2.0], dtype=torch.float64, requires_grad=True)
        loss = combine(leaf * 2, other).sum()
        if isinstance(other, ct.Tensor):
            other.zero_()  # autograd would not notice this
        loss.backward()
        gradients.append((loss.item(), leaf.grad.tolist()))
    assert gradients[0] == gradients[1]


def test_in_place_operators_stay_in_place(torch):
    ours = our_alias = ct.ones(2)
    theirs = their_alias = torch.ones(2)
    ours += theirs
    theirs += ours[::-1]
    assert ours is our_alias and theirs is their_alias
    assert (ours.tolist(), theirs.tolist()) == ([2, 2], [3, 3])
    with pytest.raises(TypeError, match=r"detach\(\).*ctensor.torch"):
        ours += torch.ones(2, requires_grad=True)
    assert ours.tolist() == [2, 2]


def test_explicit_conversions_read_a_tensor_that_requires_grad(torch):
    parameter, expected = torch.nn.Parameter(torch.tensor([1.0, 2.0])), np.float32([1, 2])
    for convert in ct.asarray, ct.tensor, ct.from_dlpack, ct.Tensor, ct.detach, round_trip:
        assert_same(convert(parameter), expected)
    assert_same(ct.tensor([parameter])[0], expected)
    assert_same(round_trip(parameter, ".npy"), expected)
    assert_same(round_trip({"x": parameter}, ".safetensors")["x"], expected)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_forward_derivative_is_not_dropped(torch):
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.raises(TypeError, match="detach"):
        ct.aggregate([0], dual.make_dual(torch.ones(1), torch.ones(1)))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8"])
def test_pytorch_cannot_misread_the_buffer(torch, dtype):
    ours = ct.tensor([[1, 2, 3, 4], [5, 6, 7, 8]], dtype)
    with pytest.raises((RuntimeError, BufferError), match="buffer"):
        torch.asarray(ours)
    assert torch.as_tensor(ours).tolist() == memoryview(ours).tolist() == ours.tolist()


@subscripts
@pytest.mark.parametrize(
    "key",
    [
        lambda new: new([2, 0]),
        lambda new: new([2, 0])[::-1],
        lambda new: new([[0, 1], [1, 2]]),
        lambda new: new([True, False, True]),
        lambda new: new([1, 2])[0],
        lambda new: (slice(new([1, 2])[1]), new([2, 0])),
    ],
)
def test_a_tensor_subscripts_pytorchs(torch, key):
    table, expected = torch.arange(9).view(3, 3), np.arange(9).reshape(3, 3)
    assert table[key(ct.tensor)].tolist() == expected[key(np.array)].tolist()
    table[key(ct.tensor)] = expected[key(np.array)] = -1
    assert table.tolist() == expected.tolist()


def test_pytorch_still_takes_scalars_as_numbers(torch):
    three = ct.arange(3).sum()
    assert torch.zeros((three, 1)).shape == (3, 1)
    assert torch.arange(5)[:three].tolist() == [0, 1, 2]


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_bfloat16_crosses_dlpack(torch, max_version):
    pytest.importorskip("ml_dtypes")

    class Foreign:
        __dlpack_device__ = staticmethod(lambda: (1, 0))

        def __dlpack__(self, **options):
            return ours.__dlpack__(max_version=max_version)

    ours = ct.tensor([1.5, -2, 3]).astype(ct.bfloat16)[::2]
    theirs = torch.from_dlpack(Foreign())
    assert (theirs.dtype, theirs.tolist()) == (torch.bfloat16, [1.5, 3])
    for back in ct.from_dlpack(Foreign()), ct.asarray(Foreign()), ct.from_dlpack(theirs):
        assert_same(back, ours)
        assert back.data_ptr() == theirs.data_ptr() == ours.data_ptr()


def test_bfloat16_and_jax():
    jnp = pytest.importorskip("jax.numpy")
    ours = ct.from_dlpack(jnp.array([1.5, 3], jnp.bfloat16))
    assert (ours.dtype, ours.tolist()) == (ct.bfloat16, [1.5, 3])
    assert jnp.from_dlpack(ours.clone()).dtype == jnp.bfloat16


def test_take_and_put_under_pytorchs_names(torch):
    table, index, source = np.arange(6.0).reshape(2, 3), np.array([4, 0]), np.array([7.0, 8.0])
    theirs = [torch.tensor(x) for x in (table, index, source)]
    taken = torch.take(*theirs[:2]).numpy()
    assert_same(
        [ct.take(input=table, index=index), ct.tensor(table).take(index=index)], [taken] * 2
    )
    assert_same(ct.put(table, index=index, source=source), torch.put(*theirs).numpy())
    added = torch.put(*theirs, accumulate=True).numpy()
    assert_same(ct.put(input=table, index=index, source=source, accumulate=True), added)
    assert_same(ct.tensor(table).put(index, source, accumulate=True), added)
    assert_same(ct.put(table, index, source, True), added)
    assert table.tolist() == theirs[0].tolist()
