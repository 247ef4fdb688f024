"""Constructors, shapes and indexing under each dialect's keywords."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

MATRIX = np.arange(16.0).reshape(4, 4)
UNARY = [
    "argwhere", "atleast_3d", "copy", "diag", "diagflat", "diagonal", "fliplr", "flipud", "nonzero",
    "ones_like", "ravel", "rot90", "squeeze", "transpose", "tril", "triu", "unbind", "zeros_like",
]  # fmt: skip
KEYWORDS = {
    "broadcast_to": {"shape": (2, 4, 4)},
    "flip": {"axis": 1},
    "hsplit": {"indices_or_sections": 2},
    "repeat": {"repeats": 2},
    "roll": {"shift": 1},
    "split": {"indices_or_sections": 2},
    "tile": {"reps": 2},
    "vsplit": {"indices_or_sections": 2},
}


@pytest.mark.parametrize("name", [*UNARY, *KEYWORDS])
def test_the_operand_may_be_called_input(name):
    function, keywords = getattr(ct, name), KEYWORDS.get(name, {})
    found, expected = function(input=MATRIX, **keywords), function(MATRIX, **keywords)
    assert_same(ct.asarray(found), np.asarray(expected))


@pytest.mark.parametrize("name", ["column_stack", "concat", "dstack", "hstack", "stack", "vstack"])
def test_the_parts_may_be_called_tensors(name):
    parts = [MATRIX, -MATRIX]
    assert_same(getattr(ct, name)(tensors=parts), getattr(np, name)(parts))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: ct.tril(MATRIX, diagonal=1), np.tril(MATRIX, 1)),
        (lambda: ct.tril(MATRIX, 1, diagonal=None), np.tril(MATRIX, 1)),
        (lambda: ct.triu(MATRIX, k=None, diagonal=1), np.triu(MATRIX, 1)),
        (lambda: ct.triu(MATRIX, None, diagonal=1), np.triu(MATRIX, 1)),
        (lambda: ct.diagflat([1, 2], offset=1), np.diagflat([1, 2], 1)),
        (lambda: ct.roll(MATRIX, shifts=1, dims=0), np.roll(MATRIX, 1, 0)),
        (lambda: ct.rot90(MATRIX, dims=(1, 0)), np.rot90(MATRIX, 1, (1, 0))),
        (lambda: ct.tile(MATRIX, dims=(2, 1)), np.tile(MATRIX, (2, 1))),
        (lambda: ct.select(input=MATRIX, dim=1, index=2), MATRIX[:, 2]),
        (lambda: ct.split(tensor=MATRIX, split_size_or_sections=3)[1], MATRIX[3:]),
        (lambda: ct.arange(end=3), np.arange(3)),
        (lambda: ct.linspace(0, end=1, steps=3), np.linspace(0, 1, 3)),
    ],
)
def test_another_name_for_an_argument(call, expected):
    assert_same(call(), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ct.tril(MATRIX, 1, diagonal=1),
        lambda: ct.diag(MATRIX, k=1, diagonal=1),
        lambda: ct.roll(MATRIX, shift=1, shifts=1),
        lambda: ct.flip(MATRIX, 0, dims=0),
        lambda: ct.transpose(MATRIX, 0, 1, dim0=0),
        lambda: ct.split(MATRIX, 2, split_size_or_sections=2),
        lambda: ct.arange(0, 3, end=3),
        lambda: ct.zeros(3, int, dtype=int),
    ],
)
def test_an_argument_given_twice_is_refused(call):
    with pytest.raises(TypeError, match=r"both|either|multiple values|at most one"):
        call()
