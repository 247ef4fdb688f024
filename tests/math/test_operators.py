import operator

import numpy as np
import pytest
import scipy.sparse

import ctensor as ct
from tests.support import assert_same

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITS = ["and", "or", "xor", "lshift", "rshift"]
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]


@pytest.mark.parametrize("name", ARITHMETIC + BITS + COMPARISONS)
def test_binary_operators_broadcast_and_promote(name, rng, device):
    apply = getattr(operator, f"__{name}__")
    a = rng.integers(1, 5, (3, 4)).astype(np.int16)
    b = rng.integers(1, 5, 4).astype(np.uint8 if name in BITS else np.float32)
    x, y = ct.tensor(a, device=device), ct.tensor(b, device=device)
    assert_same(apply(x, y), apply(a, b), rtol=1e-6)
    assert_same(apply(x.T, 3), apply(a.T, 3), rtol=1e-12)
    assert_same(apply(3, y), apply(3, b), rtol=1e-6)


@pytest.mark.parametrize("other", [np.array([1.0, 2.0]), np.float32(2), [1, 2], True, 2j])
def test_other_operands_work_on_either_side(other):
    a = np.array([3, 4], np.int8)
    assert_same(ct.tensor(a) * other, a * other)
    assert_same(other - ct.tensor(a), other - a)


@pytest.mark.parametrize("name", ARITHMETIC + BITS)
def test_in_place_operators_write_through_views(name, rng, device):
    apply = getattr(operator, f"__i{name}__")
    a = rng.integers(1, 5, (3, 4)).astype(np.int64 if name in BITS else np.float64)
    t = ct.tensor(a, device=device)
    view = t[:, ::-2]
    assert apply(view, 2) is view
    apply(a[:, ::-2], 2)
    assert_same(t, a, rtol=1e-12)


@pytest.mark.parametrize("apply", [operator.neg, operator.pos, abs, operator.invert])
def test_unary_operators(device, apply):
    a = np.array([-2, 0, 5], np.int32)
    assert_same(apply(ct.tensor(a, device=device)), apply(a))


def test_matmul_and_divmod(rng):
    a, b = rng.random((2, 3, 3))
    t = ct.tensor(a)
    assert_same((t @ b, b @ t, t @ t[0]), (a @ b, b @ a, a @ a[0]), rtol=1e-12)
    assert_same((divmod(t, 0.3), divmod(2, t)), (divmod(a, 0.3), divmod(2, a)), rtol=1e-12)
    view = t[:]
    view @= b
    assert_same(t, a @ b, rtol=1e-12)
    with pytest.raises(TypeError):
        pow(t, 2, 3)


def test_overlapping_operands_are_read_first(device):
    t = ct.tensor([1, 2, 3, 4], device=device)
    t += t[::-1]
    assert t.tolist() == [5, 5, 5, 5]


def test_in_place_on_a_scalar_rebinds(device):
    t = ct.tensor([1, 2], device=device)
    first = total = t[0]
    total += 0.5
    assert (first.item(), total.item(), t.tolist()) == (1, 1.5, [1, 2])
    t[0] += 5
    assert t.tolist() == [6, 2]


def test_a_computed_scalar_rebinds_yet_can_be_written(device):
    first = mean = ct.tensor([1, 2], device=device).sum()
    mean /= 2
    assert (first.item(), mean.item()) == (3, 1.5)
    assert mean.mul_(4) is mean
    first[first > 0] = 7
    assert (first.item(), mean.item()) == (7, 6)


def test_refused_updates_change_nothing(device):
    t = ct.tensor([1, 2], device=device)
    with pytest.raises(TypeError, match="cast"):
        t += 0.5
    stretched = t[:1].expand(3)
    with pytest.raises(ValueError, match=r"share one place|read-only"):
        stretched += 1
    frozen = ct.broadcast_to(t, (2,))
    with pytest.raises(ValueError, match="read-only"):
        frozen *= 2
    assert t.tolist() == [1, 2]


def test_an_ndarray_updated_with_a_tensor_stays_itself():
    a = before = np.ones(2)
    a += ct.tensor([1.0, 2.0])
    assert a is before
    assert a.tolist() == [2, 3]


def test_objects_that_decline_ufuncs_get_their_turn():
    class Declines:
        __array_ufunc__ = None

        def __radd__(self, other):
            return other

    t = ct.ones(2)
    assert t + Declines() is t


def test_results_that_no_tensor_can_hold_stay_as_they_are():
    t = ct.tensor([1, 2])
    assert (t + np.ma.array([1, 2], mask=[0, 1])).mask.tolist() == [False, True]
    assert (t * np.timedelta64(1, "D")).dtype == "m8[D]"
    assert_same(t == "text", np.zeros(2, bool))
    assert_same(t @ scipy.sparse.csr_array(np.eye(2)), np.array([1.0, 2.0]))


def test_other_libraries_cannot_disturb_a_tensor_through_the_array_they_get():
    class Meddler:
        def __array_ufunc__(self, ufunc, method, array, other, **keywords):
            array.flags.writeable = False
            return 0

    t = ct.ones(2)
    assert t + Meddler() == np.add(t, Meddler()) == 0
    t += 1
    assert t.tolist() == [2, 2]


def test_only_scalars_hash():
    t = ct.tensor([1, 2, 1])
    assert len({*t}) == 2
    assert {2: "found"}[t[1]] == "found"
    with pytest.raises(TypeError, match="unhashable"):
        hash(t)


def test_contains_and_round():
    t = ct.tensor([[1.26, 2.5]])
    assert 2.5 in t
    assert 3 not in t
    assert round(t[0, 1]) == 2
    assert type(round(t[0, 1])) is int
    assert round(t, 1).tolist() == [[1.3, 2.5]]


@pytest.mark.parametrize("sequence", [[0], (1, 2), "ab", b"a"])
def test_an_integer_scalar_repeats_a_sequence(sequence):
    for ours, theirs in (ct.prod((2, 2)), np.prod((2, 2))), (ct.arange(3)[2], np.arange(3)[2]):
        assert sequence * ours == sequence * theirs == ours * sequence
    assert_same([1, 2] * ct.tensor(3), [1, 2] * np.array(3))


def test_a_scalar_reports_its_own_floating_point_errors_only():
    values, huge = ct.tensor([1e308, 1.0]), 1e308
    with np.errstate(all="raise"):
        with pytest.raises(FloatingPointError, match="overflow"):
            values[0] *= 10
        assert huge * 10 == np.inf  # Python leaves the processor's flag set
        values[1] += 1
    assert values.tolist() == [1e308, 2.0]
