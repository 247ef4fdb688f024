import itertools
import operator

import numpy as np
import pytest

import ctensor as ct
from tests.sparse.samples import (
    FORMATS,
    array,
    densified,
    every_dtype,
    every_format,
    sample,
    shapes,
    small_numbers,
)
from tests.support import assert_same

DTYPE_PAIRS = ["dd", "bB", "?d", "BB", "fD", "el"]


@pytest.mark.parametrize("forms", list(itertools.product(FORMATS, FORMATS)), ids="-".join)
@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul])
def test_two_sparse_operands(rng, forms, combine):
    for shape, dtypes in zip(shapes(rng, 9), ["dd"] * 3 + DTYPE_PAIRS, strict=True):
        (a, dense_a), (b, dense_b) = map(sample, [rng] * 2, forms, [shape] * 2, dtypes)
        result = combine(a, b)
        assert_same(densified(result), combine(dense_a, dense_b))
        mixed = ct.CSRTensor if "csr" in forms else ct.COOTensor
        assert type(result) is (type(a) if type(a) is type(b) else mixed)
        assert result.nnz == result.coalesce().nnz


@every_format
@pytest.mark.parametrize(("left", "right"), DTYPE_PAIRS)
@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul])
def test_sparse_and_dense(rng, form, left, right, combine):
    tensor, dense = sample(rng, form, (4, 5), left)
    other = small_numbers(rng, (4, 5), right)
    for operand in other, ct.from_numpy(other):
        assert_same(densified(combine(tensor, operand)), combine(dense, other))
        assert_same(densified(combine(operand, tensor)), combine(other, dense))


@every_format
@pytest.mark.parametrize("shape", [(), (1,), (5,), (4, 1), (1, 5), (4, 5)])
def test_a_dense_factor_broadcasts(rng, form, shape):
    tensor, dense = sample(rng, form, (4, 5), np.float32)
    factor = 2.0 ** rng.integers(-2, 3, shape)
    assert type(factor * tensor) is type(tensor)
    assert_same(densified(factor * tensor), factor * dense)
    assert_same(densified(tensor / ct.tensor(factor)), dense / factor)


@every_format
@every_dtype
@pytest.mark.parametrize("scalar", [2, 0.5, 1j, np.float32(4), True], ids=repr)
def test_scalar_factors(rng, form, dtype, scalar):
    tensor, dense = sample(rng, form, (4, 5), dtype)
    assert_same(densified(tensor * scalar), dense * scalar)
    assert_same(densified(scalar * tensor), scalar * dense)


@every_format
@every_dtype
def test_halves_and_signs(rng, form, dtype):
    tensor, dense = sample(rng, form, (4, 5), dtype)
    assert_same(densified(tensor / 2), dense / 2)
    assert_same(densified(abs(tensor)), abs(dense))
    assert_same(densified(tensor.conj()), dense.conj() if dtype.kind == "c" else dense)
    assert_same(densified(sum([tensor, tensor])), dense + dense)
    if dtype.kind != "b":
        assert_same(densified(-tensor), -dense)
        assert_same(densified(np.negative(tensor)), -dense)


def test_what_is_not_stored_stays_zero():
    entries = ct.COOTensor([[0]], [2.0], (2,))
    assert_same(densified(entries * np.array([3, np.nan])), np.array([6.0, 0]))


def test_mismatches_are_refused(rng):
    tensor, _ = sample(rng, "csr", (4, 5))
    with pytest.raises(ValueError, match=r"shapes \(4, 5\) and \(5, 4\)"):
        tensor + tensor.T
    with pytest.raises(ValueError, match="does not broadcast"):
        tensor * np.ones((2, 4, 5))
    with pytest.raises(TypeError):
        np.ones((4, 5)) / tensor


@pytest.mark.parametrize("combine", [operator.add, operator.mul, operator.truediv, operator.matmul])
def test_an_unknown_operand_is_refused(rng, combine):
    tensor, _ = sample(rng, "csr", (4, 5))
    with pytest.raises(TypeError):
        combine(tensor, object())


@every_format
def test_adding_in_place(rng, device, form):
    tensor, dense = sample(rng, form, (6, 3), np.float32, device)
    target = same = ct.ones(6, 3, device=device)
    target += tensor
    assert target is same
    assert_same(target, 1.0 + dense.astype(float))
    target -= 3 * tensor
    assert_same(target, 1.0 - 2 * dense.astype(float))


@pytest.mark.parametrize("dtype", ["f8", ">f4"])
def test_adding_into_an_ndarray(rng, dtype):
    rows, dense = sample(rng, "rows", (6, 3))
    target = same = np.ones((6, 3), dtype)
    target += rows
    target -= rows * 2
    assert target is same
    assert_same(target, (1 - dense).astype(dtype), as_is=True)


def test_rows_that_are_a_view_of_the_target():
    table = ct.tensor([[1.0], [2.0], [3.0]])
    table += ct.RowTensor([1, 2], table[:2], (3, 1))
    assert array(table).tolist() == [[1], [3], [5]]


def test_a_refused_update_changes_nothing():
    indices = np.array([0, 1])
    rows = ct.RowTensor(indices, np.ones((2, 2)), (3, 2))
    for target, error in (np.zeros((3, 2), int), TypeError), (np.zeros((4, 2)), ValueError):
        with pytest.raises(error):
            target += rows
        assert not target.any()
    target, indices[1] = ct.zeros(3, 2), -1
    with pytest.raises(ValueError, match="row index -1"):
        target += rows
    assert not array(target).any()


@every_format
@every_dtype
def test_sum(rng, form, dtype):
    shape = (4, 5) if form == "csr" else (4, 2, 3)
    tensor, dense = sample(rng, form, shape, dtype)
    for axis, keepdims in itertools.product([None, 0, 1, -1, (0, 1), (-1, 0), ()], [False, True]):
        expected = np.asarray(dense.sum(axis, keepdims=keepdims))
        assert_same(tensor.sum(axis, keepdims=keepdims), expected)
    assert_same(tensor.sum(dim=0, keepdim=True), dense.sum(0, keepdims=True))
    out = ct.zeros(shape[1:], dtype=complex)
    assert np.sum(tensor, axis=0, out=out) is out
    assert_same(out, dense.sum(0).astype(complex))
    with pytest.raises(np.exceptions.AxisError):
        tensor.sum(3)


@every_format
@pytest.mark.parametrize("offset", [0, 1, -2, 9, -9])
def test_diagonal(rng, form, offset):
    for shape in shapes(rng):
        tensor, dense = sample(rng, form, shape)
        assert_same(tensor.diagonal(offset), dense.diagonal(offset))


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
@pytest.mark.parametrize(
    "other",
    [ct.eye(2).to_csr(), ct.eye(2).to_coo(), ct.eye(2), np.eye(2), 0],
    ids=lambda other: type(other).__name__,
)
def test_comparing_raises_rather_than_compare_identities(compare, other):
    matrix = ct.eye(2).to_csr()
    for operands in (matrix, other), (other, matrix):
        with pytest.raises(TypeError, match="to_dense"):
            compare(*operands)
    assert matrix in {matrix} and matrix not in (None, "text")
    assert (matrix.is_sparse, ct.eye(2).is_sparse) == (True, False)
