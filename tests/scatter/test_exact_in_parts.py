"""Exact sums have the same bits for any batches, merges, checkpoints and chunks."""

import copy
import pickle
import sys

import numpy as np
import pytest

import ctensor as ct
from tests.safety.processes import run_code
from tests.scatter.exact_oracle import KINDS, hard_values, true_sums
from tests.support import assert_same

OPS = ("sum", "mean", "var", "std", "count", "max")


@pytest.fixture(autouse=True)
def huge_values_overflow():
    with np.errstate(over="ignore"):
        yield


def assert_results(found, wanted):
    assert_same(list(map(np.asarray, found)), list(map(np.asarray, wanted)), as_is=True, bits=True)


def exact_totals(size, ops=OPS, **options):
    return ct.Aggregator(size, ops, summation="exact", **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [30, 20_000])
@pytest.mark.parametrize(("row", "weighted"), [((), False), ((), True), ((2,), False)], ids=str)
def test_any_batches_merges_and_checkpoints(rng, tmp_path, kind, size, row, weighted):
    labels = rng.integers(0, 30, 400) * (size // 30)
    values = hard_values(rng, kind, 400 * max(row or [1])).reshape(400, *row)
    weights = rng.random(400) if weighted else None
    wanted = ct.aggregate(labels, values, OPS, size=size, weights=weights, summation="exact")

    def filled(batches):
        totals = exact_totals(size)
        for some in batches:
            totals.update(labels[some], values[some], weights=weights[some] if weighted else None)
        return totals

    batches = np.split(rng.permutation(400), [3, 50, 51, 200, 330])
    ct.save(filled(batches[:2]), tmp_path / "totals.pth")
    totals = pickle.loads(pickle.dumps(filled(batches[2:4])))
    totals.merge(filled(batches[4:])).merge(ct.load(tmp_path / "totals.pth"))
    assert_results(totals.result(), wanted)
    whole = filled([slice(None)])
    assert_results(whole.result(), wanted)
    stored = [each.__getstate__()["states"] for each in (totals, whole)]
    assert_same(*stored, as_is=True, bits=True)


def test_later_dtypes_and_weights_promote_without_rounding(rng):
    labels, integers = rng.integers(0, 5, 60), rng.integers(2**50, 2**53, 60)
    floats, weights = hard_values(rng, "every size", 60) * 1e-200, rng.random(60)
    ops = OPS[:5]
    totals = exact_totals(5, ops).update(labels, integers)
    assert_same(totals.result(dtype="f8").sum, true_sums(labels, integers, 5), bits=True)
    totals.update(labels, floats).update(labels, floats, weights=weights)
    totals.update(labels, 1j * floats)
    wanted = ct.aggregate(
        np.tile(labels, 4), np.r_[integers, floats, floats, 1j * floats], ops,
        weights=np.r_[np.ones(120), weights, np.ones(60)], summation="exact",
    )  # fmt: skip
    assert_results(totals.result(), wanted)


def test_a_narrow_result_is_rounded_once():
    totals = exact_totals(1, "sum").update([0], [1.0]).update([0, 0], [2.0**-24, 2.0**-200])
    assert totals.result(dtype="f4").item() == 1 + 2.0**-23


@pytest.mark.parametrize("size", [4, 100, 50_000])
def test_a_refused_batch_leaves_the_digits_as_they_were(rng, size):
    labels, values = rng.integers(0, 4, 50), hard_values(rng, "every size", 50) * 1e-160
    totals = exact_totals(size).update(labels, values, weights=rng.random(50))
    before = copy.deepcopy(totals)
    with pytest.raises(ValueError, match="cannot be negative"):
        totals.update(labels, values, weights=np.r_[np.ones(49), -1])
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        totals.update(labels, np.r_[values[1:], 1e200], weights=1e200)
    with pytest.raises(IndexError):
        totals.update(np.r_[labels[1:], size], values)
    assert_same(totals.__getstate__()["states"], before.__getstate__()["states"], as_is=True)
    assert_results(totals.update(labels, values).result(), before.update(labels, values).result())


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_running_out_of_memory_for_digits_changes_nothing():
    program = """
        import numpy as np, ctensor as ct
        from tests.safety.limits import succeeds
        rng, size = np.random.default_rng(0), 20_000
        labels = rng.integers(0, size, 200_000)
        values = np.ldexp(rng.random(len(labels)), rng.integers(-900, 900, len(labels), np.int32))
        totals = ct.Aggregator(size, summation="exact").update(labels[:9000], values[:9000])
        target, other = np.ones(size), ct.Aggregator(size, summation="exact").update(labels, values)
        for call in (
            lambda: totals.update(labels, values),
            lambda: totals.merge(other),
            lambda: ct.scatter_into(target, labels, values, summation="exact"),
        ):
            before, spare = totals.__getstate__()["states"]["sum"], 1 << 20
            while not succeeds(call, spare):
                after = totals.__getstate__()["states"]["sum"]
                assert all(np.array_equal(before[name], after[name]) for name in before)
                assert (target == 1).all()
                spare += 2 << 20
            print(spare > 1 << 20)
    """
    malloc = {"MALLOC_MMAP_THRESHOLD_": "4096", "MALLOC_ARENA_MAX": "1"}
    assert run_code(program, **malloc).split() == ["True"] * 3


@pytest.mark.parametrize(
    ("field", "bad"),
    [
        ("real digits", np.array([[2, 0, 1]])),
        ("real digits", np.array([[0, 2**40, 1]])),
        ("real digits", np.zeros((1, 2), np.int64)),
        ("real terms", np.full((2, 2), np.inf)),
        ("squares terms", np.zeros((3, 4))),
    ],
)
def test_a_spoiled_checkpoint_is_refused(field, bad):
    state = exact_totals(2, "var").update([0, 1], [1.0, 2.0]).__getstate__()
    state["states"]["var"][field] = bad
    with pytest.raises(ValueError, match=r"cannot restore|no digit"):
        ct.Aggregator.__new__(ct.Aggregator).__setstate__(state)


@pytest.mark.parametrize("kind", ["normal", "every size", "huge"])
@pytest.mark.parametrize("labels_are_lazy", [False, True])
def test_any_dask_chunks(rng, kind, labels_are_lazy):
    da = pytest.importorskip("dask.array")
    from ctensor.dask import aggregate

    labels, values = rng.integers(0, 30, 300), hard_values(rng, kind, 900).reshape(300, 3)
    for weights in None, rng.random(300):
        options = {"size": 30, "weights": weights, "summation": "exact"}
        wanted = ct.aggregate(labels, values, OPS, **options)
        for chunk in 300, 37:
            index = da.from_array(labels, chunk) if labels_are_lazy else labels
            found = aggregate(index, da.from_array(values, (chunk, 2)), OPS, **options)
            assert_results(da.compute(*found, scheduler="sync"), wanted)
