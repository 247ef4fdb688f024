"""Methods and results through pickle, copy and deepcopy, and the sizes that objects report."""

import copy
import io
import pickle
import sys

import numpy as np
import pytest

import ctensor as ct


@pytest.fixture(params=[copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def duplicate(request):
    return request.param


@pytest.mark.parametrize(
    "make",
    [
        lambda: ct.eye(2),
        lambda: ct.eye(2).to_csr(),
        lambda: ct.eye(2).to_coo(),
        lambda: ct.eye(2).to_coo().to_rows(),
        lambda: ct.eye(2).storage(),
        lambda: ct.Plan([0, 1]),
        lambda: ct.SparsePattern([0], [0], (1, 1)),
        lambda: ct.Generator(1),
    ],
)
def test_a_bound_method_stays_the_same_method(duplicate, make):
    owner = make()
    names = [name for name in dir(owner) if callable(getattr(type(owner), name, None))]
    for name in names:
        method = getattr(owner, name)
        if name[0] != "_":
            twin = duplicate(method)
            assert twin.__name__ == method.__name__
            if twin.__name__ != name:  # an alias must be the very function that it names
                assert getattr(type(owner), twin.__name__) is getattr(type(owner), name), name


def test_random_functions_and_methods(duplicate):
    assert duplicate(ct.random.normal) is ct.random.normal
    assert duplicate(ct.Generator(3).random)() == np.random.default_rng(3).random()
    assert duplicate(ct.random.RandomState(3).rand)() == np.random.RandomState(3).rand()


def test_a_kept_method_follows_a_new_seed():
    generator = ct.Generator(1)
    draw = generator.random
    generator.manual_seed(3)
    assert draw() == np.random.default_rng(3).random()


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.aminmax(dim=0),
        lambda t: t.max(dim=0),
        lambda t: ct.aggregate([0, 0], t, ("sum", "max")),
        ct.linalg.svd,
        ct.slogdet,
        ct.unique_all,
    ],
)
def test_a_named_result_keeps_its_names(duplicate, call):
    result = call(ct.tensor([[1.0, 2.0], [4.0, 3.0]]))
    twin = duplicate(result)
    assert [getattr(twin, name).tolist() for name in result._fields] == [x.tolist() for x in result]


def test_the_limits_of_a_dtype(duplicate):
    assert duplicate(ct.finfo(ct.float32)).eps == 2**-23


def test_a_loaded_archive_keeps_its_methods(duplicate):
    stream = io.BytesIO()
    np.savez(stream, x=[1, 2])
    archive = ct.load(io.BytesIO(stream.getvalue()))
    for twin in duplicate(archive), archive.copy():
        with twin as members:
            assert (members.files, members["x"].tolist()) == (["x"], [1, 2])
    assert b"ctensor.io._" not in pickle.dumps(archive)


N = 10_000


@pytest.mark.parametrize(
    ("make", "byte_count"),
    [
        (lambda: ct.zeros(N), 8 * N),
        (lambda: ct.zeros(2 * N)[::2], 8 * N),
        (lambda: ct.zeros(N).expand(50, N), 8 * N),
        (lambda: ct.zeros(N).unfold(0, 50, 1), 8 * N),
        (lambda: ct.zeros(N).expand(0, N), 0),
        (lambda: ct.ones(1, N).to_csr(), 16 * N),
        (lambda: ct.ones(1, N).to_coo(), 24 * N),
        (lambda: ct.RowTensor(ct.arange(N), ct.ones(N, 2), (N, 2)), 24 * N),
        (lambda: ct.SparsePattern([], [], (1, 1)), 0),
        (lambda: ct.Storage(N), 8 * N),
        (lambda: ct.Plan(np.zeros(N, int)), 4 * N),
        (lambda: ct.Bins(np.ones((N, 2))), 16 * N),
    ],
)
def test_getsizeof_counts_the_elements(make, byte_count):
    assert byte_count < sys.getsizeof(make()) < byte_count + 4000


def test_getsizeof_counts_a_patterns_triplets():
    size = sys.getsizeof(ct.SparsePattern(np.arange(10 * N) % 2, 0, (2, 2)))
    assert 2 * 10 * N < size < 16 * 10 * N


@pytest.mark.peers
def test_dask_sees_a_tensors_bytes():
    sizeof = pytest.importorskip("dask.sizeof").sizeof
    assert sizeof(ct.zeros(10**6)) == pytest.approx(sizeof(np.zeros(10**6)), rel=1e-3)
