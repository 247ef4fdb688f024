"""Storage, arbitrary views, resizing and read-only memory."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same


def place_of(tensor):
    return tensor.storage(), tensor.storage_offset(), tensor.shape, tensor.stride()


def test_reversed_strides_fit_a_cube_only(device):
    tensor = ct.arange(24, device=device).view(2, 3, 4)
    before = place_of(tensor)
    with pytest.raises(ValueError, match="needs 46 elements, but its storage has 24"):
        tensor.set_(tensor.storage(), 0, tensor.size(), tensor.stride()[::-1])
    assert place_of(tensor) == before
    cube = ct.arange(27, device=device).view(3, 3, 3)
    assert cube.set_(cube.storage(), 0, cube.size(), cube.stride()[::-1]) is cube
    assert_same(cube, np.arange(27).reshape(3, 3, 3).T)


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((2,), (1,), 2**62),
        ((2,), (1,), 2**64),
        ((0,), (1,), 9),
        ((), (), 8),
        ((2,), (1,), -1),
        ((3,), (-1,), 1),
        ((2**32, 2**32), (0, 0), 0),
        ((2**61,), (0,), 0),
        ((0, 2**62, 4), (1, 1, 1), 0),
        ((0, 2**30), (1, 2**58), 0),
        ((3,), (2**63 - 1,), 0),
        ((5,), (2**62,), 0),
        ((2, 2), (2**61, -(2**61)), 0),
        ((1,), (-(2**63),), 0),
        ((-1,), (1,), 0),
        ((2, 2), (1,), 0),
        ((1,) * 33, (1,) * 33, 0),
    ],
)
def test_views_that_do_not_fit_are_refused(shape, strides, offset, device):
    tensor = ct.arange(8, device=device)
    before = place_of(tensor)
    for make in (tensor.as_strided, tensor.as_strided_):
        with pytest.raises(ValueError):
            make(shape, strides, offset)
    for source in (tensor.storage(), tensor):
        with pytest.raises(ValueError):
            tensor.set_(source, offset, shape, strides)
    assert place_of(tensor) == before
    assert tensor.tolist() == list(range(8))


def test_as_strided_accepts_exactly_the_views_that_fit(device, rng):
    tensor, accepted = ct.arange(20, device=device), 0
    for _ in range(400):
        ndim, offset = rng.integers(4), rng.integers(-1, 22)
        shape, strides = rng.integers(1, 4, ndim), rng.integers(-6, 7, ndim)
        expected = offset + np.tensordot(strides, np.indices(shape), 1)
        if expected.min() >= 0 and expected.max() < 20:
            accepted += 1
            assert_same(tensor[5:].as_strided(shape, strides, offset), expected)
        else:
            with pytest.raises(ValueError, match="storage"):
                tensor.as_strided(shape, strides, offset)
    assert 100 < accepted < 350
    assert tensor[5:].as_strided(2, 3).tolist() == [5, 8]


def test_forms_of_set(device):
    source, tensor = ct.arange(6, device=device), ct.LongTensor(device=device)
    assert tensor.set_(source[::-2]).is_set_to(source[::-2])
    assert not tensor.is_set_to(source)
    assert tensor.set_(source.storage(), 2).tolist() == [2, 3, 4, 5]
    assert tensor.set_(source.storage(), size=(2, 2)).tolist() == [[0, 1], [2, 3]]
    with pytest.raises(TypeError, match="float32"):
        tensor.set_(source.float().storage())
    with pytest.raises(TypeError, match="Storage"):
        tensor.set_([1, 2])
    assert tensor.set_().shape == (0,)
    assert tensor.storage() is not source.storage()


def test_resize_keeps_the_storage_until_it_must_grow(device):
    whole = ct.arange(6, device=device)
    tensor = whole[2:]
    assert tensor.resize_(1).tolist() == [2]
    assert tensor.resize_(2, 2).tolist() == [[2, 3], [4, 5]]
    assert tensor.storage() is whole.storage()
    assert tensor.resize_(0).resize_((2, 3)).tolist() == [[2, 3, 4], [5, 0, 0]]
    tensor.zero_()
    assert whole.tolist() == list(range(6))
    assert tensor.resize_as_(whole).shape == (6,)


def test_an_empty_tail_grows_past_the_tensor_not_over_it(device):
    whole = ct.ones((2, 2), device=device)
    assert whole[2:].storage_offset() == 4
    assert whole[2:].resize_(2).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("transposed", "shape", "error"),
    [
        (True, (6,), ValueError),
        (False, (-1,), ValueError),
        (False, (2**40, 2**40), ValueError),
        (False, (2, 1.5), TypeError),
        (False, (2**56,), MemoryError),
    ],
)
def test_failed_resize_changes_nothing(device, transposed, shape, error):
    tensor = ct.arange(6, device=device).view(2, 3)
    view = tensor.T if transposed else tensor
    before = place_of(view)
    with pytest.raises(error):
        view.resize_(*shape)
    assert place_of(view) == before
    assert tensor.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 2), (2, 2), (3, 3)])
def test_numpys_resize_method(order, shape, device):
    array = np.array([[1, 2, 3], [4, 5, 6]], order=order)
    tensor = ct.tensor(array, device=device)
    array.resize(shape, refcheck=False)
    assert tensor.resize(*shape) is None
    assert_same(tensor, array)


@pytest.mark.parametrize(
    "action", [ct.Tensor.view, ct.Tensor.expand, lambda t, n: t[:n], ct.Tensor.resize_]
)
def test_a_size_that_resizes_the_tensor_cannot_make_a_view_overrun(action):
    tensor = ct.arange(1000)

    class Shrinking:
        def __index__(self):
            tensor.set_(ct.arange(2))
            return 1000

    try:
        view = action(tensor, Shrinking())
    except ValueError:
        return
    assert view.size <= len(view.storage())


MUTATORS = [
    lambda t: t.__setitem__(..., 1),
    lambda t: t.fill_(1),
    lambda t: t.zero_(),
    lambda t: t.copy_(ct.ones(t.shape)),
    lambda t: t.uniform_(),
    lambda t: t.normal_(),
    lambda t: t.random_(5),
    lambda t: t.bernoulli_(),
    lambda t: t.triu_(),
    lambda t: t.fill_diagonal_(1),
    lambda t: t.resize_(1),
    lambda t: t.resize(1),
    lambda t: t.flat.__setitem__(0, 1),
    lambda t: t.flat.__setitem__([0], 1),
    lambda t: t.storage().__setitem__(0, 1),
    lambda t: t.setflags(write=True),
    lambda t: ct.copyto(t, 1),
    lambda t: ct.ones(t.shape, out=t),
    lambda t: ct.random.shuffle(t),
]


@pytest.mark.parametrize("mutate", MUTATORS)
@pytest.mark.parametrize(
    "view",
    [
        lambda tensor: tensor,
        lambda tensor: tensor.T,
        lambda tensor: tensor[::-1].detach(),
        lambda tensor: tensor.view(ct.int64).view(ct.float64),
        lambda tensor: tensor.as_strided((2, 2), (2, 1)),
        lambda tensor: ct.Tensor().set_(tensor.storage(), 0, (2, 2)),
        lambda tensor: ct.Tensor(tensor.storage()).view(2, 2),
        lambda tensor: ct.asarray(tensor.numpy()),
        lambda tensor: ct.moveaxis(tensor, 0, 1),
    ],
)
def test_read_only_memory_stays_so_through_views(mutate, view):
    data = np.arange(4.0).tobytes()
    tensor = ct.frombuffer(data).view(2, 2)
    viewed = view(tensor)
    with pytest.raises(ValueError, match="read-only"):
        mutate(viewed)
    assert np.frombuffer(data).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("key", ["B", "BEHAVED", "CA", "CARRAY", "FA", "FARRAY"])
@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[0]])
def test_derived_flags(view, key):
    array = view(np.zeros((2, 3)))
    tensor = ct.from_numpy(array)
    assert tensor.flags[key] == array.flags[key]
    tensor.flags.writeable = False
    assert not tensor.flags[key]


def test_the_writeable_flag(device):
    tensor = ct.zeros(3, device=device)
    earlier = tensor[:]
    tensor.flags.writeable = False
    for view in (tensor, tensor[1:], tensor.detach().set_(tensor.storage())):
        assert not view.flags["W"]
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
    earlier[0] = 1
    tensor.setflags(write=True)
    tensor[1] = 2
    assert tensor.tolist() == [1, 2, 0]
    assert tensor.base is earlier.base is tensor.storage()
    assert "C_CONTIGUOUS : True" in repr(tensor.flags)


def test_an_expanded_view_cannot_be_written(device):
    expanded = ct.zeros(1, device=device).expand(4)
    for write in (expanded.fill_, expanded.copy_):
        with pytest.raises(ValueError, match="clone"):
            write(1)
    assert expanded.clone().fill_(1).tolist() == [1] * 4


def test_elements_are_read_only_copies(device):
    tensor = ct.arange(4, device=device)
    tensor[0], tensor[1] = tensor[1], tensor[0]
    element = tensor[2]
    for write in (lambda: element.fill_(9), element.set_, lambda: element.unsqueeze_(0)):
        with pytest.raises(ValueError, match=r"t\[1, 2, \.\.\.\]"):
            write()
    for derived in (element.reshape(1), element.unsqueeze(0), ct.asarray(element), element.clone()):
        derived.fill_(9)
    tensor[3, ...].fill_(7)
    assert (element.item(), tensor.tolist()) == (2, [1, 0, 2, 7])


def test_complex_numbers_as_pairs(device):
    tensor = ct.tensor([1 + 2j, 3 + 4j, 5 + 6j], device=device)[::-2]
    pairs = ct.view_as_real(tensor)
    assert pairs.tolist() == [[5, 6], [1, 2]]
    pairs[0, 1] = 9
    assert ct.view_as_complex(pairs).tolist() == tensor.tolist() == [5 + 9j, 1 + 2j]
    with pytest.raises(ValueError, match="size 2"):
        ct.view_as_complex(pairs[:, :1])
    with pytest.raises(TypeError, match="complex"):
        ct.view_as_real(pairs)


def test_a_wider_dtype_needs_alignment(device):
    with pytest.raises(ValueError, match="aligned"):
        ct.zeros(9, ct.uint8, device=device)[1:].view(ct.int64)
