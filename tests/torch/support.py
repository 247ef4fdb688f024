"""Inputs and oracles for `ctensor.torch`."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

# PyTorch's forward mode and its compiler use its own deprecated TorchScript.
MARKS = [
    pytest.mark.peers,
    pytest.mark.filterwarnings("ignore:`torch.jit.(script|trace|save|load)"),
]
REDUCES = ("sum", "mean", "min", "max", "mul")
each_reduce = pytest.mark.parametrize("reduce", REDUCES)
# The shapes of src and of the index, and dim.
LAYOUTS = [
    ((7,), (7,), -1),
    ((7, 3), (7,), 0),
    ((2, 7, 3), (7,), 1),
    ((2, 7), (7,), -1),
    ((7, 3), (7, 1), 0),
    ((7, 3), (7, 3), 0),
    ((2, 7, 3), (2, 7), 1),
    ((2, 3, 7), (2, 1, 7), 2),
    ((2, 7), (2, 1), 1),
]
each_layout = pytest.mark.parametrize(("shape", "index_shape", "dim"), LAYOUTS)
# Nodes 1 and 4 receive nothing, the last edge repeats the first, and the one before it is dropped.
DST, SRC, NODES = [0, 2, 2, 3, 0, 2, -1, 0], [1, 0, -1, 3, 2, 2, 0, 1], 5
WEIGHT_SHAPES = [None, (), (8,), (8, 1, 1), (8, 2, 1), (8, 1, 3), (8, 2, 3), (2, 1)]


def looped(src, index, dim, size, reduce, start=None):
    """Element by element, from differentiable scalars. Python's min and max keep the first."""
    dim %= src.ndim
    lined = (1,) * (dim if index.ndim == 1 else 0) + index.shape
    index = index.view(lined + (1,) * (src.ndim - len(lined))).expand(src.shape)
    shape = (*src.shape[:dim], size, *src.shape[dim + 1 :])
    bins = {at: [] for at in np.ndindex(shape)}
    for at in np.ndindex(src.shape):
        if index[at] >= 0:
            bins[(*at[:dim], int(index[at]), *at[dim + 1 :])].append(src[at])
    results = []
    for at, members in bins.items():
        terms = members if start is None else [start[at], *members]
        terms = terms or [src.new_full((), reduce == "mul")]
        if reduce in ("min", "max"):
            results.append((min if reduce == "min" else max)(terms))
        elif reduce == "mul":
            results.append(torch.stack(terms).prod())
        else:
            results.append(sum(terms) / (max(len(members), 1) if reduce == "mean" else 1))
    return torch.stack(results).view(shape)


def assert_same_with_gradients(found, expected, *inputs):
    torch.testing.assert_close(found, expected)
    pull = torch.arange(1.0, found.numel() + 1).view(found.shape).to(found)
    ours, theirs = (
        torch.autograd.grad(result, inputs, pull, retain_graph=True) for result in (found, expected)
    )
    torch.testing.assert_close(ours, theirs)


def check_derivatives(function, *inputs):
    """First and second, in reverse and forward mode, against finite differences."""
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)
