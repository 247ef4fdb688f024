"""The helpers that NumPy's tutorials use beside the array functions."""

import io
import math

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same, supply

CALLS = [
    lambda xp, m: xp.unravel_index(m.argmax(), m.shape),
    lambda xp, k: xp.ravel_multi_index((k, k), (3, 4)),
    lambda xp, m, k: m[xp.ix_(k, k)],
    lambda xp, m: m[xp.s_[1:, ::2]],
    lambda xp, m: m[xp.index_exp[1]],
    lambda xp, m: xp.extract(m > 0, m),
    lambda xp, m: xp.apply_over_axes(np.sum, m, [0]),
    lambda xp, m: xp.vectorize(lambda a, b: max(a, b))(m, 0.5),
    lambda xp, k: xp.vectorize(otypes=[int])(lambda a: a + 1)(k),
    lambda xp, m: xp.triu_indices_from(m, 1),
    lambda xp, m: xp.tril_indices_from(m),
    lambda xp, m: xp.diag_indices_from(m[:, :3]),
    lambda xp, m, k: xp.putmask(m.T, m.T > 0, k) or m,
    lambda xp, m: xp.place(m, m > 0, [7, 8]) or m,
    lambda xp, k: xp.random.RandomState(3).permutation(k),
    lambda xp: xp.ndarray((0, 3), xp.intc),
    lambda xp, m: xp.transpose(a=m),
    lambda xp, m: xp.sort(a=m),
    lambda xp, m: xp.real(val=m),
    lambda xp, k: xp.broadcast_to(array=k, shape=(2, 3), subok=True),
    lambda xp, k: xp.diff(k, 3, prepend=k),
    lambda xp, m: xp.diff(m, 9, 0, 1, 2),
]
QUESTIONS = [
    lambda xp: list(xp.ndindex(2, 2)),
    lambda xp, m: list(xp.ndenumerate(m)),
    lambda xp, m: [float(x) for x in xp.nditer(m.T)],
    lambda xp, m: [xp.isscalar(x) for x in (1, m, m[0, 0], m.sum(), m[0, 0, ...], [1])],
    lambda xp, m, k: [x.flags.fnc if xp is np else xp.isfortran(x) for x in (m, m.T, k)],
    lambda xp, m: (xp.iterable(m), xp.iterable(m.sum())),
    lambda xp, m: [isinstance(x, xp.ndarray) for x in (m, [1])],
    lambda xp, m: xp.array2string(m, precision=1),
    lambda xp, m: xp.may_share_memory(m, m[1], max_work=None),
]


def both(call, rng):
    m = rng.normal(size=(3, 4))
    return [supply(call, xp=xp, m=xp.array(m), k=xp.array([2, 0, 1])) for xp in (ct, np)]


@pytest.mark.parametrize("call", CALLS)
def test_numpy_code_gives_the_same_arrays(call, rng):
    assert_same(*both(call, rng), rtol=1e-12)


@pytest.mark.parametrize("call", QUESTIONS)
def test_numpy_code_gives_the_same_answers(call, rng):
    actual, expected = both(call, rng)
    assert actual == expected


def test_text_and_raw_files(tmp_path):
    a = np.arange(6.0).reshape(2, 3)
    ct.savetxt(tmp_path / "a.txt", ct.tensor(a))
    assert_same([ct.loadtxt(tmp_path / "a.txt"), ct.genfromtxt(tmp_path / "a.txt")], [a, a])
    ct.tensor(a).tofile(tmp_path / "a.raw")
    assert_same(ct.fromfile(tmp_path / "a.raw"), a.ravel())


@pytest.mark.parametrize("save", [ct.savez, ct.savez_compressed])
def test_savez(save):
    file = io.BytesIO()
    save(file, ct.arange(2), named=ct.ones(3))
    file.seek(0)
    loaded = ct.load(f=file)
    assert_same([loaded["arr_0"], loaded["named"]], [np.arange(2), np.ones(3)])


@pytest.mark.parametrize("write", [ct.putmask, ct.place])
def test_masked_writes_read_their_inputs_first_and_check_the_target(write):
    t = ct.arange(4)
    write(t, [True] * 4, t[::-1])
    assert t.tolist() == [3, 2, 1, 0]
    with pytest.raises(ValueError, match="read-only"):
        write(ct.broadcast_to(t, 4), [True] * 4, 0)


def test_a_failing_put_changes_nothing(device):
    t = ct.zeros(2, 2, device=device)
    with pytest.raises(IndexError):
        t.T.put_([0, 4], t.new_ones(2), accumulate=True)
    with pytest.raises(ValueError, match="2 positions, but 1 values"):
        t.put_([0, 1], t.new_ones(1))
    assert not t.any()


@pytest.mark.parametrize("rounding", [math.floor, math.ceil, math.trunc])
@pytest.mark.parametrize("value", [2**62 + 1, -2.5])
def test_rounding_to_an_integer_keeps_every_digit(rounding, value):
    assert rounding(ct.tensor(value)) == rounding(value)


def test_an_absurd_order_of_differences_returns_at_once():
    assert ct.diff(ct.ones(2, 3), 2**70).shape == (2, 0)


@pytest.mark.parametrize("module", [ct.linalg, ct.fft, ct.random, ct.lib.stride_tricks])
def test_submodules_list_only_their_own_names(module):
    assert set(module.__all__) <= set(dir(module))
    assert not {"annotations", "Any"} & set(dir(module))
