"""Which library's meaning a call gets, and PyTorch's spellings against PyTorch itself."""

import pickle

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same


@pytest.fixture
def cube(device):
    return ct.arange(24, device=device).view(2, 3, 4)


def test_size_is_a_number_that_can_be_called(cube):
    assert (cube.size, cube.size(), cube.size(-1)) == (24, (2, 3, 4), 4)
    assert type(cube.size()) is ct.Size
    assert type(pickle.loads(pickle.dumps(cube.size))) is int
    assert (cube.numel(), cube.nelement(), ct.size(cube), ct.size(cube, 1)) == (24, 24, 24, 3)
    assert (cube.dim(), cube.ndimension(), ct.ndim(cube)) == (3, 3, 3)
    assert (cube.strides, cube.stride(), cube.stride(1)) == ((96, 32, 8), (12, 4, 1), 4)
    assert (cube.itemsize, cube.element_size(), cube.nbytes) == (8, 8, 192)


def test_transpose(cube):
    assert cube.transpose(2, 0, 1).shape == cube.transpose((2, 0, 1)).shape == (4, 2, 3)
    assert cube.transpose(0, 1).shape == ct.transpose(cube, 0, 1).shape == (3, 2, 4)
    matrix = cube[0]
    assert matrix.transpose((0, 1)).shape == (3, 4)
    with pytest.raises(ValueError, match="axes"):
        cube.transpose((0, 1))
    with pytest.raises(ValueError, match="repeated"):
        matrix.transpose(1, 1)
    with pytest.raises(ValueError, match="at most 2"):
        cube.t()


@pytest.mark.parametrize(
    "swap",
    [
        lambda matrix: matrix.transpose(1, 0),
        lambda matrix: matrix.transpose(-1, -2),
        lambda matrix: matrix.transpose(dim0=0, dim1=1),
        lambda matrix: ct.transpose(matrix, 0, 1),
        lambda matrix: matrix.detach().transpose_(0, 1),
    ],
)
def test_two_axes_of_a_matrix_are_swapped(cube, swap):
    assert swap(cube[0]).stride() == (1, 4)


@pytest.mark.parametrize("axes", [(0, 1), (-2, -1)], ids=str)
def test_two_axes_in_order_are_ambiguous(cube, axes):
    matrix = cube[0]
    with pytest.raises(TypeError, match=r"swapaxes.*PyTorch.*transpose\(\(.*NumPy"):
        matrix.transpose(*axes)
    assert (matrix.swapaxes(*axes).shape, matrix.transpose(axes).shape) == ((4, 3), (3, 4))


@pytest.mark.parametrize(
    "flatten", [lambda x: x.flatten(), lambda x: x.flatten("F"), lambda x: x.flatten(order="K")]
)
def test_flatten_copies_in_numpys_form(cube, flatten):
    assert flatten(cube).storage() is not cube.storage()


@pytest.mark.parametrize(
    "flatten", [lambda x: x.flatten(0), lambda x: x.flatten(start_dim=0), ct.flatten]
)
def test_flatten_views_in_pytorchs_form(cube, flatten):
    assert flatten(cube).shape == (24,)
    assert flatten(cube).storage() is cube.storage()


@pytest.mark.parametrize(
    "squeeze", [lambda cube: cube.squeeze(1), lambda cube: ct.squeeze(cube, axis=1)]
)
def test_squeeze_skips_a_longer_axis_only_with_dim(cube, squeeze):
    assert cube.squeeze(dim=1).shape == cube.detach().squeeze_(1).shape == (2, 3, 4)
    with pytest.raises(ValueError, match="size is 3"):
        squeeze(cube)
    with pytest.raises(TypeError, match="both"):
        cube.squeeze(axis=0, dim=0)


def test_repeat(device):
    matrix = ct.tensor([[1, 2]], device=device)
    assert matrix.repeat(2).tolist() == [1, 1, 2, 2]
    assert matrix.repeat((2, 1)).tolist() == [1, 1, 2]
    assert matrix.repeat(2, dim=1).tolist() == [[1, 1, 2, 2]]
    assert matrix.repeat(1, 1, 2).tolist() == [[[1, 2, 1, 2]]]
    with pytest.raises(TypeError, match=r"tile\(2, 1\).*PyTorch.*repeat\(2, axis=1\).*NumPy"):
        matrix.repeat(2, 1)


def test_split_counts_parts_or_sizes(device):
    vector = ct.arange(6, device=device)
    assert [len(part) for part in ct.split(vector, 2)] == [3, 3]
    assert [len(part) for part in ct.split(vector, [1, 5])] == [1, 4, 1]
    assert [len(part) for part in ct.split(vector, 2, dim=0)] == [2, 2, 2]
    assert [len(part) for part in vector.split([1, 5])] == [1, 5]
    with pytest.raises(ValueError, match="equal division"):
        ct.split(vector, 4)
    with pytest.raises(ValueError, match="add up"):
        vector.split([1, 4])


def test_assigning_a_shape(cube):
    cube.shape = (4, -1)
    assert_same(cube, np.arange(24).reshape(4, 6))
    with pytest.raises(ValueError, match="no view"):
        cube.T.shape = 24


@pytest.mark.parametrize(
    "outside", [lambda cube: cube.narrow(1, 2, 2), lambda cube: cube.select(1, 3)]
)
def test_narrow_and_select_check_their_bounds(cube, outside):
    with pytest.raises(IndexError, match="axis 1 with size 3"):
        outside(cube)


def test_joining_across_devices_is_refused(device):
    if device == "cpu":
        pytest.skip("needs a second device")
    with pytest.raises(ValueError, match="different devices"):
        ct.cat([ct.ones(2, device=device), ct.ones(2)])


TORCH_CALLS = [
    lambda xp, x: x.view(4, -1),
    lambda xp, x: x[:, 1:].view(2, 8),
    lambda xp, x: x.view_as(xp.zeros(6, 4)),
    lambda xp, x: x.permute(2, 0, 1).reshape(6, 4),
    lambda xp, x: x.reshape_as(xp.zeros(24)),
    lambda xp, x: xp.permute(x, dims=(1, 2, 0)),
    lambda xp, x: x.transpose(-1, 0).contiguous(),
    lambda xp, x: x.transpose(1, 2).clone(),
    lambda xp, x: xp.transpose(x[0], 0, 1),
    lambda xp, x: (x[0].t(), x.mT, x.swapdims(0, 2), x.movedim(0, -1)),
    lambda xp, x: (x.flatten(1), x.flatten(end_dim=1), xp.flatten(x[0, 0, 0, ...])),
    lambda xp, x: (x.unflatten(2, (2, -1)), x[:0].unflatten(-1, (-1, 2))),
    lambda xp, x: (x.unsqueeze(-1), xp.unsqueeze(x, dim=1)),
    lambda xp, x: (x[:1, :1].squeeze(dim=(0, 2)), x[:, :1].squeeze()),
    lambda xp, x: (x[:, :1].expand(5, -1, 2, 4), x[0, 0].expand_as(x)),
    lambda xp, x: (x.narrow(2, -3, 2), xp.narrow(x, dim=1, start=3, length=0)),
    lambda xp, x: (x.select(1, -1), xp.select(x, 2, 1), x[0, 0].select(0, 1)),
    lambda xp, x: x.unfold(2, 2, 2),
    lambda xp, x: x[1].as_strided((2, 2), (1, 3)),
    lambda xp, x: x.unbind(dim=1),
    lambda xp, x: (*x.chunk(3, -1), *xp.chunk(x, 5, dim=1), *x[:0].chunk(2)),
    lambda xp, x: (*x.split(3, 2), *xp.split(x, [1, 0, 2], dim=1), *x[:0].split(2)),
    lambda xp, x: x.tensor_split(3, dim=2),
    lambda xp, x: (xp.cat([x, x], 1), xp.concat((x, x), dim=-1), xp.stack([x, x], dim=2)),
    lambda xp, x: xp.cat([x.new_zeros(0), x], dim=2),
    lambda xp, x: (x.repeat(2, 1, 2), x.tile(2, 2), xp.tile(x, dims=(2,))),
    lambda xp, x: x.repeat_interleave(xp.tensor([2, 0, 1]), dim=1),
    lambda xp, x: (x.flip(0, 2), x.flip(dims=(1,)), xp.flip(x, dims=[0]), x.fliplr(), x.flipud()),
    lambda xp, x: (x.roll(1), xp.roll(x, shifts=(1, -2), dims=(0, 2))),
    lambda xp, x: (x.rot90(), x.rot90(3, dims=(1, 2))),
    lambda xp, x: (x.diagonal(offset=-1, dim1=2, dim2=1), x[0].diag(1), x[0, 0].diag(diagonal=-1)),
    lambda xp, x: (x.diag_embed(1), xp.diag_embed(x, -1, 2, 0), x[0, 0].diagflat(offset=1)),
    lambda xp, x: (x.tril(diagonal=1), xp.triu(x, -1), x.clone().triu_(2)),
    lambda xp, x: x[0].t().fill_diagonal_(-1, wrap=True),
    lambda xp, x: x.detach().unsqueeze_(1).transpose_(0, 3).squeeze_(),
    lambda xp, x: x[0].t_(),
    lambda xp, x: x[1].resize_(2, 5),
    lambda xp, x: x.new().set_(x[1]),
    lambda xp, x: (x.float(), x.to(xp.int16), x.type(xp.ByteTensor), x.view(xp.int32)),
    lambda xp, x: xp.zeros_like(x.permute(2, 0, 1), dtype=xp.float),
    lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 0], indexing="ij")[0].clone(),
    lambda xp, x: xp.linspace(start=0, end=1, steps=5, dtype=xp.double),
    lambda xp, x: (xp.arange(start=1, end=7, step=2), xp.full(size=(2,), fill_value=3)),
]


@pytest.mark.peers
@pytest.mark.parametrize("call", TORCH_CALLS)
def test_against_pytorch(call, torch):
    ours, theirs = ct.arange(24).view(2, 3, 4), torch.arange(24).view(2, 3, 4)
    results = [call(ct, ours), call(torch, theirs)]
    for actual, expected in zip(
        *[found if isinstance(found, tuple) else [found] for found in results], strict=True
    ):
        assert_same(actual, expected.numpy())
        shared = expected.untyped_storage().data_ptr() == theirs.untyped_storage().data_ptr()
        assert (actual.storage() is ours.storage()) == shared
        assert actual.flags.writeable
        if shared and expected.numel():
            assert actual.storage_offset() == expected.storage_offset()
            assert actual.is_contiguous() == expected.is_contiguous()
