"""An update or a merge happens whole or not at all, on any thread, and costs only its batch."""

import copy
import inspect
import signal
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctensor as ct
from tests.safety.processes import run_python
from tests.streams.support import OPS, SIZES, contents, stream

each_size = pytest.mark.parametrize("size", SIZES)

BAD_BATCHES = {
    "label": (IndexError, "out of bounds", [0, 3, -1], [1, 2, 3], {}),
    "label with a wider dtype": (IndexError, "out of bounds", [0, -1], [1j, 2], {}),
    "source": (IndexError, "source", [0, 3], [1.0], {"source": [0, 1]}),
    "negative weight": (ValueError, "negative", [0, 3], [1, 2], {"weights": [1, -1]}),
    "complex weight": (TypeError, "real", [0], [1], {"weights": [1j]}),
    "length": (ValueError, "shape", [0, 1], [1, 2, 3], {}),
    "kept axes": (ValueError, r"at \(n\).*have \(n, 2\)", [0], [[1, 2]], {}),
    "axes of the index": (ValueError, "size", ([0], [0]), [1], {}),
    "labels' dtype": (TypeError, "integers", [0.5], [1], {}),
    "values' dtype": (TypeError, "dtype|U1", [0], ["a"], {}),
    "overflow": (FloatingPointError, "overflow", [3, 0, 0], [1, 1e308, 1e308], {}),
    "overflow by weight": (FloatingPointError, "overflow", [3, 0], [1, 1e9], {"weights": 1e300}),
}


@each_size
@pytest.mark.parametrize("weights", [None, 2.0])
@pytest.mark.parametrize("name", BAD_BATCHES)
def test_a_bad_batch_changes_nothing(size, weights, name):
    error, message, index, values, options = BAD_BATCHES[name]
    totals = ct.Aggregator(size, OPS).update([0, 1], [1.0, 2.0], weights=weights)
    untouched = copy.copy(totals)
    with np.errstate(over="raise"), pytest.raises(error, match=message):
        totals.update(index, values, **options)
    assert contents(totals) == contents(untouched)
    assert contents(totals.update([3], [4.0])) == contents(untouched.update([3], [4.0]))


def test_a_bad_first_batch_fixes_nothing():
    totals = ct.Aggregator(2)
    with pytest.raises(IndexError):
        totals.update([2], [[1.5, 2.5]])
    assert totals.update([1], [3]).result().tolist() == [0, 3]


def test_a_negative_weight_that_is_not_used_does_no_harm():
    totals = ct.Aggregator(1, "var", mode="drop", skipna=True)
    totals.update([0, 0, 5, 0], [1, 3, 9, np.nan], weights=[1, 1, -1, -1])
    assert totals.result().item() == 1


@each_size
def test_overflow_follows_errstate(size):
    totals = stream(size, ("sum", "var"), [([0, 1], [1e308, 1e200])])
    before = contents(totals)
    for target in totals, copy.copy(totals), ct.Aggregator(size, ("sum", "var")).merge(totals):
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            target.update([2, 1], [1.0, 1.0])  # only the earlier value is extreme
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            target.merge(totals)
        assert contents(target) == before
    with pytest.warns(RuntimeWarning, match="overflow"):
        totals.update([0], [1e308])
    assert totals.update([2], [1.0]).result().sum[:3].tolist() == [np.inf, 1e200, 1]


@pytest.mark.parametrize("size", [3, 50_000])
def test_one_bad_number_in_a_large_batch_is_found(rng, size):
    totals = stream(size, "var", [([0, 1], [1.0, 2.0])])
    before, labels = contents(totals), rng.integers(0, 3, 20_000)
    values, weights = rng.choice([1, np.nan, np.inf], (2, 40_000), p=[0.98, 0.01, 0.01])[:, ::2]
    labels[-9:], values[-9:], weights[-9:] = 2, 1, 1
    options = {"where": np.isfinite(values + weights)}
    weights[-3] = -1
    with pytest.raises(ValueError, match="negative"):
        totals.update(labels, values, weights=weights, **options)
    values[-2] = -1e300
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        totals.update(labels, values, **options)
    assert contents(totals) == before


def test_a_large_batch_leaves_an_extreme_state_that_a_small_one_overflows():
    totals = stream(2, "var", [(np.zeros(1000, int), 1e200)])
    before = contents(totals)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        totals.update([1, 0], [1.0, 1.0])
    assert contents(totals) == before


def test_a_handler_that_runs_within_an_update_can_take_a_checkpoint():
    totals, copies = stream(1, ("sum", "count"), [([0], [1e308])]), []
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda *_: copies.append(copy.copy(totals))
        totals.update([0], [1e308])
    assert [contents(each) for each in copies] == [contents(totals)]


def test_a_result_that_overflows_reports_it_each_time():
    totals = stream(1, "sum", [([0, 0], np.float16([6e4, 6e4]))])
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert totals.result().item() == np.inf
    assert totals.result(dtype=np.float32).item() == 120_000


@each_size
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("step", ["update", "promote", "extreme", "merge"])
def test_an_error_at_any_call_leaves_all_of_a_batch_or_none(size, step, error):
    ops = ("sum", "var", "argmax")
    values = {"promote": [1j, 5], "extreme": [1e100, 5]}.get(step, [9.0, 5])
    start, other = stream(size, ops, [([0, 1], [1.0, 2.0])]), stream(size, ops, [([1, 4], values)])

    def act(totals):
        return totals.merge(other) if step == "merge" else totals.update([1, 4], values)

    outcomes, seen = {contents(start), contents(act(copy.copy(start)))}, set()
    for at in range(10**4):
        totals, lines = copy.copy(start), iter(range(at, -1, -1))

        def trace(frame, event, argument, lines=lines):
            if frame.f_code.co_flags & inspect.CO_GENERATOR:  # one that is closing cannot raise
                return None
            if event in ("call", "return") and next(lines, None) == 0:
                raise error
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            act(totals)
            break
        except error:
            pass
        finally:
            sys.settrace(previous)
        seen.add(contents(totals))
    assert seen == outcomes


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_a_failed_allocation_changes_nothing():
    malloc = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}
    failures = run_python("-m", "tests.streams.starved", **malloc).split()
    assert len(failures) == 8
    assert "0" not in failures


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_signal_during_a_large_batch(rng):
    labels, totals = rng.integers(0, 1000, 10**6), ct.Aggregator(1000, ("count", "last", "argmax"))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.03)
            for value in range(10**4):
                totals.update(labels, value)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    count, last, position = (each.numpy() for each in totals.result())
    done = count.sum() // len(labels)
    np.testing.assert_array_equal(count, done * np.bincount(labels))
    assert not done or set(last) == set(position // len(labels)) == {done - 1}


@each_size
def test_threads_share_an_aggregator(rng, size):
    totals, labels = ct.Aggregator(size, ("count", "sum")), rng.integers(0, size, (40, 2000))

    def work(k):
        totals.update(labels[k], np.ones(2000, "i1" if k < 20 else "f8"))
        count, total = totals.result()
        return int(count.sum()) % 2000 == 0 and bool((count == total).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(40)))
    assert totals.result().count.tolist() == np.bincount(labels.ravel(), minlength=size).tolist()


def test_merges_in_both_directions_do_not_wait_for_each_other():
    a, b = stream(2, "max", [([0], [1])]), stream(2, "max", [([1], [2])])

    def merge(pair):
        for _ in range(10):
            pair[0].merge(pair[1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(merge, [(a, b), (b, a), (a, a), (b, b)], timeout=60))
    assert a.result().tolist() == b.result().tolist() == [1, 2]


def test_memory_follows_the_batches(rng):
    tracemalloc.start()
    try:
        labels = rng.integers(0, 10**6, (2, 1000))
        totals = stream((10**6, 10**6), OPS, [(tuple(labels), rng.random(1000))] * 3)
        stored = contents(totals.merge(copy.copy(totals)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10**7
    assert len(stored) < 300 * 1000
    with pytest.raises(MemoryError, match="GiB"):
        totals.result()


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "median needs all", {"op": ("sum", "median")}),
        (ValueError, "nunique needs all", {"op": "nunique"}),
        (ValueError, "average", {"op": "average"}),
        (ValueError, "negative", {"size": -1}),
        (TypeError, "size", {"size": None}),
        (ValueError, "mode", {"mode": "ignore"}),
        (ValueError, "summation", {"summation": "kahan"}),
        (TypeError, "ddof", {"ddof": "1"}),
    ],
)
def test_bad_options_are_refused_at_once(error, message, arguments):
    with pytest.raises(error, match=message):
        ct.Aggregator(**{"size": 3} | arguments)


@pytest.mark.parametrize(
    "options", [{"size": 4}, {"op": "max"}, {"skipna": True}, {"summation": "serial"}], ids=str
)
def test_unlike_aggregators_do_not_merge(options):
    with pytest.raises(ValueError, match=f"differ in {next(iter(options))}"):
        ct.Aggregator(3).merge(ct.Aggregator(**{"size": 3} | options))
    with pytest.raises(TypeError, match="cannot merge a list"):
        ct.Aggregator(3).merge([])


def test_a_batch_on_a_gpu_is_refused(device):
    totals, values = ct.Aggregator(1), ct.ones(1, device=device)
    if values.is_cuda:
        with pytest.raises(NotImplementedError, match=r"cpu\(\)"):
            totals.update([0], values)
    assert totals.update([0], values.cpu()).result().tolist() == [1]
