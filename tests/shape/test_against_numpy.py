"""Random layouts through every shape function, against NumPy: values, sharing and errors."""

import operator

import numpy as np
import pytest

import ctensor as ct
from tests.shape.layouts import (
    assert_agrees,
    outcome,
    random_basic_key,
    random_layout,
    random_shape_of,
)
from tests.support import DTYPES, assert_same

ROUNDS = 120

# p and q are axes, not always valid; n is a small number of either sign.
VIEWS = {
    "T": lambda xp, x, p, q, n: x.T,
    "mT": lambda xp, x, p, q, n: x.mT,
    "transpose": lambda xp, x, p, q, n: x.transpose(),
    "transpose_axes": lambda xp, x, p, q, n: xp.transpose(x, np.roll(range(x.ndim), n).tolist()),
    "swapaxes": lambda xp, x, p, q, n: x.swapaxes(p, q),
    "moveaxis": lambda xp, x, p, q, n: xp.moveaxis(x, p, q),
    "rollaxis": lambda xp, x, p, q, n: xp.rollaxis(x, p, q),
    "squeeze": lambda xp, x, p, q, n: x.squeeze(),
    "squeeze_axis": lambda xp, x, p, q, n: xp.squeeze(x, p),
    "expand_dims": lambda xp, x, p, q, n: xp.expand_dims(x, (p, q)),
    "flip": lambda xp, x, p, q, n: xp.flip(x, p),
    "flip_all": lambda xp, x, p, q, n: xp.flip(x),
    "rot90": lambda xp, x, p, q, n: xp.rot90(x, n, (p, q)),
    "diagonal": lambda xp, x, p, q, n: x.diagonal(n, p, q),
    "diag": lambda xp, x, p, q, n: xp.diag(x, n),
    # Never -1, which NumPy refuses and PyTorch reads as the same extent.
    "broadcast_to": lambda xp, x, p, q, n: xp.broadcast_to(x, (2, *[e or 2 * n for e in x.shape])),
    "atleast": lambda xp, x, p, q, n: (xp.atleast_1d(x), xp.atleast_2d(x), *xp.atleast_3d(x, x)),
    "array_split": lambda xp, x, p, q, n: xp.array_split(x[None], n, p % (x.ndim + 1)),
    "split": lambda xp, x, p, q, n: xp.split(x[None], abs(n) + 1, p % (x.ndim + 1)),
    "split_at": lambda xp, x, p, q, n: xp.split(x[None], [q, n], p % (x.ndim + 1)),
    "hsplit": lambda xp, x, p, q, n: xp.hsplit(x, 2),
    "vsplit": lambda xp, x, p, q, n: xp.vsplit(x, [n]),
    "dsplit": lambda xp, x, p, q, n: xp.dsplit(x, [n]),
    "ascontiguousarray": lambda xp, x, p, q, n: xp.ascontiguousarray(x),
    "asfortranarray": lambda xp, x, p, q, n: xp.asfortranarray(x),
}

COPIES = {
    "concatenate": lambda xp, x, p, q, n: xp.concatenate([x, x.astype("f4"), x.T], p),
    "concatenate_flat": lambda xp, x, p, q, n: xp.concatenate([x, x.T], None),
    "concatenate_cast": lambda xp, x, p, q, n: xp.concatenate([x, x], p, dtype="uif"[n % 3] + "4"),
    "stack": lambda xp, x, p, q, n: xp.stack([x, x.astype("i1")], p),
    "stack_unequal": lambda xp, x, p, q, n: xp.stack([x, x.T]),
    "vstack": lambda xp, x, p, q, n: xp.vstack([x, x]),
    "hstack": lambda xp, x, p, q, n: xp.hstack([x, x]),
    "dstack": lambda xp, x, p, q, n: xp.dstack([x, x]),
    "column_stack": lambda xp, x, p, q, n: xp.column_stack([x, x]),
    "append": lambda xp, x, p, q, n: xp.append(x, 1.5),
    "tile": lambda xp, x, p, q, n: xp.tile(x, (abs(n), abs(q))),
    "repeat": lambda xp, x, p, q, n: x.repeat(abs(n), axis=p),
    "repeat_flat": lambda xp, x, p, q, n: xp.repeat(x, np.arange(x.size) % 3),
    "roll": lambda xp, x, p, q, n: xp.roll(x, (n, 1), (p, q)),
    "roll_flat": lambda xp, x, p, q, n: xp.roll(x, n),
    "resize": lambda xp, x, p, q, n: xp.resize(x, (n, 5)),
    "tril": lambda xp, x, p, q, n: xp.tril(x[None], n),
    "triu": lambda xp, x, p, q, n: xp.triu(x[None], n),
    "diagflat": lambda xp, x, p, q, n: xp.diagflat(x, n),
    "meshgrid": lambda xp, x, p, q, n: xp.meshgrid(
        x, x.ravel()[:2], x.ravel()[:3], indexing=["xy", "ij"][n % 2], sparse=p > 0
    ),
}


@pytest.mark.parametrize("name", [*VIEWS, *COPIES])
def test_shape_functions(name, device, rng):
    function = {**VIEWS, **COPIES}[name]
    for _ in range(ROUNDS // 2):
        tensor, array = random_layout(rng, device)
        p, q = rng.integers(-array.ndim - (rng.random() < 0.2), array.ndim + 1, 2).tolist()
        n = int(rng.integers(-3, 4))
        action = lambda xp, x: function(xp, x, p, q, n)  # noqa: B023, E731
        assert_agrees(action, tensor, array, layout=name in VIEWS)


@pytest.mark.parametrize("order", "CFAK")
@pytest.mark.parametrize(
    "action",
    [
        lambda xp, x, order: x.ravel(order),
        lambda xp, x, order: x.flatten(order),
        lambda xp, x, order: x.copy(order),
        lambda xp, x, order: x.astype("f4", order),
        lambda xp, x, order: xp.asarray(x, order=order),
        lambda xp, x, order: xp.ones_like(x, order=order),
    ],
    ids=["ravel", "flatten", "copy", "astype", "asarray", "ones_like"],
)
def test_memory_orders(action, order, device, rng):
    for _ in range(ROUNDS):
        assert_agrees(lambda xp, x: action(xp, x, order), *random_layout(rng, device))


@pytest.mark.parametrize("order", "CFA")
def test_reshape_is_a_view_exactly_when_numpys_is(order, device, rng):
    for _ in range(4 * ROUNDS):
        tensor, array = random_layout(rng, device)
        shape = list(random_shape_of(rng, array.size + (rng.random() < 0.05)))
        if rng.random() < 0.3:
            shape[rng.integers(len(shape))] = -1
        assert_agrees(lambda xp, x, shape=shape: x.reshape(shape, order=order), tensor, array)


def test_view_works_exactly_when_reshape_needs_no_copy(device, rng):
    refusals = 0
    for _ in range(2 * ROUNDS):
        tensor, array = random_layout(rng, device)
        shape = random_shape_of(rng, array.size)
        if array.size == 0 or np.shares_memory(array.reshape(shape), array):
            assert_same(tensor.view(shape), array.reshape(shape))
            assert tensor.view(*shape).storage() is tensor.storage()
        else:
            refusals += 1
            with pytest.raises(ValueError, match="reshape"):
                tensor.view(shape)
    assert refusals > 20


def test_view_as_another_dtype(device, rng):
    for _ in range(2 * ROUNDS):
        tensor, array = random_layout(rng, device, np.int64)
        dtype = rng.choice(["u1", "i2", "u4", "u8"])
        assert_agrees(lambda xp, x, dtype=dtype: x.view(str(dtype)), tensor, array, layout=False)
        if array.ndim and array.flags.c_contiguous:
            assert_same(tensor.view(ct.uint8).view(dtype=ct.int64), array)


def test_basic_reads(device, rng):
    for _ in range(6 * ROUNDS):
        tensor, array = random_layout(rng, device, DTYPES[rng.integers(len(DTYPES))])
        key = random_basic_key(rng, array.shape)
        assert_agrees(lambda xp, x, key=key: x[key], tensor, array)


def test_basic_writes(device, rng):
    for _ in range(6 * ROUNDS):
        dtype = DTYPES[rng.integers(len(DTYPES))]
        tensor, array = random_layout(rng, device, dtype, broadcast=False)
        key = random_basic_key(rng, array.shape)
        shape = getattr(outcome(operator.getitem, array, key), "shape", ())
        shape = [1 if rng.random() < 0.2 else n + (rng.random() < 0.05) for n in shape]
        values = rng.integers(100, size=shape[rng.integers(len(shape) + 1) :])
        expected = outcome(operator.setitem, array, key, values)
        assert outcome(operator.setitem, tensor, key, ct.tensor(values, device=device)) is expected
        assert_same(tensor, array)


def test_writes_from_an_overlapping_view(device, rng):
    for _ in range(2 * ROUNDS):
        tensor, array = random_layout(rng, device, broadcast=False)
        if array.ndim:
            cuts = [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[::-1])]
            to, at = cuts[rng.integers(3)]
            array[..., to] = array[..., at].copy()
            tensor[..., to] = tensor[..., at]
            assert_same(tensor, array)


def test_fill_diagonal(device, rng):
    for _ in range(ROUNDS):
        shape = [(7, 2), (2, 5), (3, 3, 3), (0, 2), (4, 1), (3,), (2, 3, 2)][rng.integers(7)]
        array, tensor = np.zeros(shape[::-1]).T, ct.zeros(shape[::-1], device=device).T
        values, wrap = rng.integers(1, 9, rng.integers(4)).tolist(), rng.random() < 0.5
        expected = outcome(np.fill_diagonal, array, values, wrap)
        assert outcome(ct.fill_diagonal, tensor, values, wrap) is expected
        assert_same(tensor, array)


@pytest.mark.parametrize(
    "action",
    [
        lambda xp, x: xp.pad(x, (1, 2), "reflect"),
        lambda xp, x: xp.pad(x, 1, constant_values=7),
        lambda xp, x: xp.insert(x, 1, 9, axis=1),
        lambda xp, x: xp.delete(x, xp.asarray([0, 2]), 1),
        lambda xp, x: xp.block([[x, x], [x, x]]),
        lambda xp, x: xp.trim_zeros(x[0]),
        lambda xp, x: xp.vander(x[1], 3),
        lambda xp, x: xp.select([x > 9, x > 4], [x, -x], 7),
        lambda xp, x: xp.r_[1:4, 0, x[0]],
        lambda xp, x: xp.c_[x[0], x[1]],
        lambda xp, x: xp.mgrid[0:2, 0:1:3j],
        lambda xp, x: xp.ogrid[0:2, 0:3],
        lambda xp, x: xp.unstack(x, axis=1) if xp is ct else tuple(x.T),
        lambda xp, x: [
            y.copy() for y in xp.broadcast_arrays(x, x[0], xp.asarray(1.5), xp.ones((2, 1, 1)))
        ],
    ],
)
def test_other_numpy_functions(action):
    array = np.arange(12).reshape(3, 4)
    assert_agrees(action, ct.tensor(array), array, layout=False)


def test_sliding_windows(device):
    array = np.arange(20).reshape(4, 5)[::-1]
    windows = ct.sliding_window_view(ct.arange(20, device=device).view(4, 5)[::-1], (2, 3))
    assert_same(windows, np.lib.stride_tricks.sliding_window_view(array, (2, 3)))
    assert not windows.flags.writeable


def test_shares_memory(device, rng):
    tensor, array = ct.zeros(6, 7, device=device), np.zeros((6, 7))
    for _ in range(2 * ROUNDS):
        keys = [(*[slice(*rng.integers(1, 7, 3)) for _ in range(2)],) for _ in range(2)]
        ours, theirs = [tensor[key] for key in keys], [array[key] for key in keys]
        assert ct.shares_memory(*ours) == np.shares_memory(*theirs)
        assert ct.may_share_memory(*ours) == np.may_share_memory(*theirs)
    assert ct.shares_memory(tensor, tensor.T[2])
    assert not ct.shares_memory(tensor, array)
