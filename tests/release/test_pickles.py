"""What a release pickled loads in every later one."""

import io
import pickle
import subprocess
import sys

import pytest

import ctensor as ct
from tests.release import samples, surface
from tests.safety.processes import run_code
from tests.support import check_each

STORED = {
    version: pickle.loads((samples.FIXTURES / f"pickles-{version}.pickle").read_bytes())
    for version in samples.VERSIONS
}


@pytest.fixture(params=STORED)
def stored(request):
    return STORED[request.param]


@pytest.fixture
def loaded(stored):
    return lambda group, name: pickle.loads(stored[group][name])


@pytest.mark.parametrize(
    ("name", "sums"),
    {
        "plain": [10, 1000, 101],
        "sorted": [11, 100, 1000],
        "drop": [10, 0, 101],
        "wrap": [10, 1000, 101],
        "clip": [10, 1000, 101],
        "grid": [[0, 1], [10, 100]],
        "source": [1000, 10, 1001],
        "offsets": [1, 0, 1110],
        "keys": [1000, 10, 101],
        "key rows": [1000, 10, 101],
    }.items(),
)
def test_plans(loaded, name, sums):
    plan, fresh = loaded("plans", name), samples.plans()[name]
    assert ct.aggregate(plan, samples.VALUES).tolist() == sums
    assert (plan.size, plan.shape, plan.mode) == (fresh.size, fresh.shape, fresh.mode)
    assert repr(plan.keys) == repr(fresh.keys)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the fixture holds bytecode")
def test_plans_that_cloudpickle_stored():
    pytest.importorskip("cloudpickle")
    plans = pickle.loads((samples.FIXTURES / "plans-0.2-python-3.11.cloudpickle").read_bytes())
    sums = [ct.aggregate(plan, [1, 10, 100, 1000]).tolist() for plan in plans]
    assert sums == [[10, 1000, 101], [10, 0, 101], [10, 1000, 101]]
    assert plans[2].keys.tolist() == [10, 20, 30]


@pytest.mark.parametrize("name", STORED["0.1"]["errors"])
def test_errors(loaded, name):
    error = loaded("errors", name)
    assert type(error) is type(samples.errors()[name])
    assert isinstance(error, ValueError) and error.args[0]


def test_a_named_result(loaded):
    result = loaded("results", "named")
    assert result._fields == ("sum", "mean", "count")
    assert [part.tolist() for part in result] == [[1, 6], [1, 3], [1, 2]]


def test_other_results(loaded):
    pair = loaded("results", "pair")
    assert (pair.values.tolist(), pair.indices.tolist()) == ([5, 7], [1, 0])
    matrix = loaded("results", "pattern").assemble([1, 2, 4])
    assert matrix.to_dense().tolist() == [[0, 5], [2, 0]]
    generators = loaded("results", "generator"), ct.Generator().manual_seed(7)
    first, second = (ct.rand(3, generator=generator).tolist() for generator in generators)
    assert first == second
    assert [int(item) for item in loaded("results", "flat")] == [0, 1, 2]
    assert loaded("results", "default mode") == "raise"


def test_results_that_are_new_in_0_2():
    found = {name: pickle.loads(data) for name, data in STORED["0.2"]["results"].items()}
    assert ct.aggregate(found["binned plan"], samples.VALUES).tolist() == [[1001], [10]]
    assert ct.aggregate(found["masked plan"], samples.VALUES).tolist() == [100, 1001]
    assert (found["ordered"].median.tolist(), found["ordered"].nunique.tolist()) == ([1, 3], [1, 2])
    codes, (numbers, texts) = found["factorized"]
    assert (codes.tolist(), numbers.tolist(), texts.tolist()) == ([1, 0, 1], [5, 7], ["a", "b"])
    assert [part.tolist() for part in found["histogram"]] == [[1, 2], [0, 1, 2]]
    assert [part.item() for part in found["extremes"]] == [1, 3]
    assert (found["unique"].values.tolist(), found["unique"].counts.tolist()) == ([1, 3], [1, 2])
    assert found["transposed"].to_dense().tolist() == [[0, 3, 0], [2, 0, 4]]


def test_public_objects(stored):
    def check(path):
        old, new = pickle.loads(stored["public"][path]), surface.find(path)
        if path.startswith("ct.Tensor.") and old is not new:
            # The method was a function itself, which is what its pickle names.
            name = path.rpartition(".")[2]
            new = getattr(ct, {"ndimension": "ndim", "nelement": "numel"}.get(name, name), new)
        if callable(new) or not hasattr(new, "__getitem__"):
            assert old == new
        else:  # an object such as `mgrid` comes back as a copy
            assert repr(old[0:2, 2:4]) == repr(new[0:2, 2:4])

    check_each(check, stored["public"])


def paths_in(data):
    """The modules of ours that a pickle names."""
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return {module for module in modules if module.startswith("ctensor")}


FRESH = samples.plans() | samples.errors() | samples.results() | samples.results_since_0_2() | {
    "flags": ct.zeros(2).flags,
    "ufunc class": type(ct.add),
    "ufunc method": type(ct.add).reduce,
    "vectorized": ct.vectorize(abs),
}  # fmt: skip
PICKLES = samples.public_objects() | {name: pickle.dumps(item) for name, item in FRESH.items()}


def test_new_pickles_name_only_public_modules():
    private = {name: {path for path in paths_in(PICKLES[name]) if "._" in path} for name in PICKLES}
    assert {name: paths for name, paths in private.items() if paths} == {}


def test_cloudpickle_stores_none_of_our_code():
    """It stores the code of any function that it cannot find by name, private globals and all."""
    cloudpickle = pytest.importorskip("cloudpickle")
    items = FRESH | {"reduce": ct.add.reduce, "at": ct.add.at, "sum": ct.zeros(2).sum}

    def check(name):
        data = cloudpickle.dumps(items[name])
        assert b"_make_function" not in data
        assert not any("._" in path for path in paths_in(data))

    check_each(check, items)


def test_the_class_of_ufuncs_loads_from_its_path_in_0_2():
    assert pickle.loads(b"cctensor._ops.math.ufunc\nUfunc\n.") is type(ct.add)


def test_what_a_release_could_pickle_still_can_be(stored):
    assert stored["public"].keys() - PICKLES.keys() == set()


@pytest.mark.parametrize(
    "path", ["ct.zeros", "ct.take", "ct.CSRTensor.sum", "ct.load", "ct.dask.aggregate"]
)
def test_an_old_path_loads_before_ctensor_is_imported(stored, path):
    script = f"import pickle; old = pickle.loads({stored['public'][path]!r}); import ctensor as ct"
    subprocess.run([sys.executable, "-c", f"{script}; assert old is {path}"], check=True)


def test_every_pickle_loads_in_a_process_that_never_imports_ctensor(stored):
    pickles = pickle.dumps([data for group in stored.values() for data in group.values()])
    script = "import pickle, sys; list(map(pickle.loads, pickle.load(sys.stdin.buffer)))"
    subprocess.run([sys.executable, "-c", script], input=pickles, check=True)


def test_an_old_path_is_a_plain_module():
    run_code("""
        import sys
        import numpy
        finders = list(sys.meta_path)
        import ctensor._ops.math.sorting, ctensor.sparse
        assert sys.meta_path == finders
        assert "__getattr__" not in vars(sys.modules["ctensor._ops.math.sorting"])
    """)
