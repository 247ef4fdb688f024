"""Threaded reductions and dot products: NumPy's types and layout, and bits that ignore threads."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

import ctensor as ct
from tests.math.test_threaded import long_strides, outcome, random_shape, random_view
from tests.support import DTYPES, assert_same

NAMES = ["sum", "mean", "var", "std", "min", "max", "any", "all"]
CASES = [
    (lambda a: a, None),
    (lambda a: a[::-2], 0),
    (lambda a: a.reshape(-1, 600), 0),
    (lambda a: a.reshape(-1, 600), -1),
    (lambda a: a.reshape(-1, 3), 0),
    (lambda a: a.reshape(-1, 3), 1),
    (lambda a: a.reshape(3, -1), 0),
    (lambda a: a.reshape(3, -1), 1),
    (lambda a: a.reshape(-1, 5)[:, :3], None),
    (lambda a: a.reshape(-1, 600)[::-1, 7:].T, 1),
    (lambda a: a.reshape(-1, 20, 3), 1),
    (lambda a: a.reshape(-1, 4, 20), 1),
    (lambda a: a.reshape(-1, 20, 3), (0, 2)),
    (lambda a: a.reshape(10, -1, 100)[:, 1:, 1:], (0, 1)),
    (lambda a: a.reshape(6, 10, 1, -1, 20).transpose(3, 0, 2, 4, 1), (1, 2)),
    (lambda a: a.reshape(1, -1), 0),
]


def on_each_count(threads, compute):
    """What `compute` returns, once it has given the same bits on several numbers of threads."""
    threads(1)
    first = compute()
    for count in (2, 7):
        threads(count)
        assert_same(compute(), first, bits=True)
    return first


def values_for(name, rng, count, dtype):
    if name in ("any", "all"):
        return ((rng.random(count) < 0.004) == (name == "any")).astype(dtype)
    values = rng.random(count) * 2
    return (values + 1j * values[::-1] if dtype.kind == "c" else values).astype(dtype)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("view", "axis"), CASES)
def test_any_axes_of_any_layout(name, view, axis, rng, threads):
    for dtype in (np.dtype(float), rng.choice([each for each in DTYPES if each != "f2"])):
        array, keepdims = view(values_for(name, rng, 144_000, dtype)), bool(rng.integers(2))
        method = getattr(ct.from_numpy(array), name)
        found = on_each_count(threads, lambda m=method, k=keepdims: m(axis=axis, keepdims=k))
        expected = getattr(array, name)(axis=axis, keepdims=keepdims)
        single = dtype in ("f4", "c8")
        rounds = name in ("sum", "mean", "var", "std")
        assert_same(found, expected, rtol=rounds * (2e-4 if single else 1e-12))
        assert long_strides(found) == long_strides(expected)
        assert ct.isscalar(found) == np.isscalar(expected)


@pytest.mark.parametrize("trial", range(60))
def test_random_layouts(trial, rng, threads):
    name, shape = rng.choice(NAMES), random_shape(rng)
    dtype = np.dtype(rng.choice(["?", "i2", "f8", "c16"]))
    array = random_view(rng, values_for(name, rng, math.prod(shape), dtype).reshape(shape))
    axes = tuple(rng.permutation(len(shape))[: rng.integers(len(shape)) + 1].tolist())
    found = on_each_count(threads, lambda: getattr(ct, name)(ct.from_numpy(array), axes))
    expected = getattr(np, name)(array, axes)
    assert_same(found, expected, rtol=1e-11, atol=1e-15)
    assert long_strides(found) == long_strides(expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_dtype(name, dtype, rng):
    array = values_for(name, rng, 90_000, dtype).reshape(300, 300)
    for axis in (0, 1):
        expected = getattr(np, name)(array, axis)
        if dtype == "f2":  # NumPy would round after each addition
            expected = getattr(np, name)(array.astype("f8"), axis).astype(expected.dtype)
        found = getattr(np, name)(ct.from_numpy(array), axis)
        assert_same(found, expected, rtol=1e-3 if dtype == "f2" else 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.sum(0, "f8"),
        lambda a: a.sum(dtype="i1"),
        lambda a: a.mean(np.int8(1), dtype="c16"),
        lambda a: a.var(0, ddof=1),
        lambda a: np.std(a, 1, correction=0.5),
        lambda a: np.var(a, 1, ddof=1, correction=1),
        lambda a: a.var(0, ddof=300),
        lambda a: a.max(initial=5),
        lambda a: a.sum(1, where=a > 0.5),
        lambda a: a.sum(axis=()),
        lambda a: a.sum(axis=(0, 0)),
        lambda a: a.sum(axis=2),
        lambda a: a.min(axis=1.0),
        lambda a: np.add.reduce(a),
        lambda a: np.maximum.reduce(a, None),
        lambda a: np.broadcast_to(a, (2, 300, 300)).sum(0),
        lambda a: np.linalg.norm(a),
        lambda a: np.linalg.norm(a, axis=0),
    ],
)
def test_options_and_errors(call, rng):
    array = rng.random((300, 300), np.float32)
    (found, warned), (expected, warnings) = outcome(call, ct.tensor(array)), outcome(call, array)
    assert warned == warnings
    if isinstance(expected, type):
        assert found is expected
    else:
        assert_same(found, expected, rtol=1e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("special", [[np.nan, 1], [np.inf, -np.inf], [1e200, 1]], ids=str)
def test_special_values_and_their_warnings(name, axis, special, threads):
    threads(4)
    array = np.ones((400, 400))
    array[-1, -2:] = array[-2:, -1] = special
    reduce = getattr(np, name)
    (found, warned), (expected, warnings) = (
        outcome(reduce, x, axis) for x in (ct.tensor(array), array)
    )
    # NumPy's versions name the steps of a variance differently.
    assert [text.split()[0] for text in warned] == [text.split()[0] for text in warnings]
    assert_same(found, expected, rtol=1e-12)


@pytest.mark.parametrize("position", [0, 511, 512, 2_000_000, -1])
def test_one_value_decides_any_and_all(position, threads):
    threads(4)
    flags = ct.zeros(4_000_000, dtype=bool)
    assert not flags.any()
    assert (~flags).all()
    flags[position] = True
    assert flags.any()
    assert not (~flags).all()


@pytest.mark.parametrize("shape", [(300_000,), (100_000, 3), (5_000, 60)])
@pytest.mark.parametrize("name", ["sum", "mean", "var"])
def test_no_less_accurate_than_numpy(name, shape, rng):
    array = rng.random(shape, np.float32) + 10
    exact = getattr(array.astype(float), name)(0)
    ours, numpys = (
        np.abs(np.asarray(getattr(x, name)(0)) - exact) for x in (ct.tensor(array), array)
    )
    assert ours.max() <= max(numpys.max(), np.spacing(np.float32(np.max(exact))))


@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f4"), ("f4", "f8")], ids=str)
@pytest.mark.parametrize("length", [8192, 10_007, 300_001])
def test_dot_products(dtypes, length, rng, threads):
    a, b = (rng.random(length).astype(dtype) for dtype in dtypes)
    x, y = ct.tensor(a), ct.tensor(b)
    found = on_each_count(threads, lambda: x @ y)
    exact = np.result_type(a, b).type(math.fsum((a.astype(float) * b).tolist()))
    assert_same(found, exact, rtol=2 * np.finfo(exact.dtype).eps)
    stepped = ct.tensor(np.repeat(a[::-1], 2))[::-2]
    for product in (ct.dot, ct.vdot, ct.inner, ct.matmul, ct.vecdot, ct.linalg.vecdot, np.dot):
        assert_same(product(stepped, b), found, bits=True)
    with pytest.raises(ValueError, match="mismatch"):
        x @ ct.ones(length + 1)


def test_a_dot_product_reports_overflow():
    huge = ct.full((200_000,), 1e200)
    with pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        assert huge @ huge == np.inf


SOLVE = """
import hashlib, sys
import numpy as np
import ctensor as ct

side = 400
node = np.arange(side * side).reshape(side, side)
left = np.concatenate([node[:-1].ravel(), node[:, :-1].ravel()])
right = np.concatenate([node[1:].ravel(), node[:, 1:].ravel()])
rows, cols = (np.concatenate([a, b, node.ravel()]) for a, b in ((left, right), (right, left)))
entries = np.where(rows == cols, 5.0, -1.0)
matrix = ct.SparsePattern(rows, cols, (node.size, node.size)).assemble(entries)
load = ct.tensor(np.random.default_rng(0).random(node.size))

solution, residual, direction = ct.zeros_like(load), load.clone(), load.clone()
square = residual @ residual
while ct.linalg.norm(residual) > 1e-7:
    image = matrix @ direction
    length = square / (direction @ image)
    solution += length * direction
    residual -= length * image
    previous, square = square, residual @ residual
    direction = residual + square / previous * direction

product = np.bincount(rows, entries * solution.numpy()[cols])
assert np.abs(product - load.numpy()).max() < 1e-7
assert ct.get_num_threads() == int(sys.argv[1])
print(hashlib.sha256(solution.numpy()).hexdigest())
"""


def test_conjugate_gradients_give_the_same_bits_on_any_threads():
    """In new processes, so that the number of BLAS threads changes too."""
    digests = set()
    for count in ("1", "2", "5"):
        environment = os.environ | {"OMP_NUM_THREADS": count, "OPENBLAS_NUM_THREADS": count}
        command = [sys.executable, "-c", SOLVE, count]
        digests.add(subprocess.check_output(command, env=environment, text=True))
    assert len(digests) == 1
