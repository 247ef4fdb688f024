import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same


def test_a_plan_owns_its_data(device):
    index, source = ct.tensor([2, 0, 2], device=device), ct.tensor([1, 1, 0], device=device)
    plan = ct.Plan(index, 4, source=source)
    index[...] = source[...] = 99
    plan.counts[...] = 99
    assert (plan.size, plan.shape, plan.counts.tolist()) == (4, (3,), [1, 0, 2, 0])
    assert ct.aggregate(plan, ct.tensor([1, 10], device=device)).tolist() == [10, 0, 11, 0]
    assert ct.aggregate(plan, op="count").tolist() == [1, 0, 2, 0]
    with pytest.raises(AttributeError, match="immutable"):
        plan.size = 5


@pytest.mark.parametrize("bins", [3, 2049, 70_000, 3_000_000])
@pytest.mark.parametrize("sourced", [False, True])
def test_memory_is_bounded_and_members_stay_in_order(rng, device, threads, bins, sourced):
    threads(3)
    index, source = rng.integers(-1, bins, 200_000), rng.integers(0, 9, 200_000)
    options = {"source": source} if sourced else {}
    plan = ct.Plan(ct.tensor(index, device=device), bins, mode="drop", **options)
    assert plan.nbytes <= 16 * index.size + 16 * bins
    assert_same(plan.counts, np.bincount(index[index >= 0], minlength=bins))
    assert_same(plan._order.long(), np.argsort(index, kind="stable")[np.sum(index < 0) :])


def test_from_offsets_keeps_empty_segments(device):
    plan = ct.Plan.from_offsets(ct.tensor([0, 0, 2, 2, 5, 5], dtype=ct.int16, device=device))
    found = ct.aggregate(plan, ct.arange(1, 6, device=device), ("sum", "argmax"))
    assert (found.sum.tolist(), found.argmax.tolist()) == ([0, 3, 0, 12, 0], [-1, 1, -1, 4, -1])
    assert ct.aggregate(ct.Plan.from_offsets([0]), np.zeros(0)).shape == (0,)


def key_cases(rng):
    limits = np.iinfo(np.int64)
    extremes = np.array([limits.min, -1, 0, 7, limits.max])
    return {
        "vector": rng.integers(-5, 5, 100).astype(np.int8),
        "voxels": rng.integers(-20, 20, (150_000, 3)).astype(np.int32),
        "sparse": rng.integers(0, 2**40, 40_000)[rng.integers(0, 40_000, 100_000)],
        "too wide to pack": extremes[rng.integers(0, 5, (2000, 4))],
        "almost packs": rng.integers(0, 3, (2000, 3)) * 2**30,
        "unsigned": np.array([2**64 - 1, 0, 2**63, 5, 2**63], np.uint64),
        "strided": rng.integers(0, 3, (2, 50)).T,
        "narrow, at the limits": rng.integers(0, 4, (500, 2)) + np.array([-(2**63), 2**63 - 4]),
        "narrow and unsigned": rng.integers(2**63 - 3, 2**63 + 3, (500, 2), np.uint64),
        "constant": np.zeros((4, 2), int),
        "empty": np.zeros((0, 3), int),
    }


@pytest.mark.parametrize("name", key_cases(np.random.default_rng(0)))
def test_from_keys_matches_unique(rng, device, name):
    keys = key_cases(rng)[name]
    plan = ct.Plan.from_keys(ct.asarray(keys, device=device))
    distinct, counts = np.unique(keys, axis=0, return_counts=True)
    assert_same(plan.keys, distinct)
    assert_same(plan.counts, counts)
    assert_same(plan.gather(plan.keys), keys)


def test_gather_over_a_grid_fills_dropped_members(device):
    rows, columns = ct.tensor([[0, 1], [5, 1]], device=device), [2, -1]
    plan = ct.Plan((rows, columns), (2, 3), mode=("drop", "wrap"))
    table = ct.arange(12, device=device).reshape(2, 2, 3)
    assert plan.gather(table, axis=1, fill_value=-1).tolist() == [
        [[2, 5], [-1, 5]],
        [[8, 11], [-1, 11]],
    ]


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))]
)
def test_copies_are_whole(device, duplicate):
    index = ct.tensor([1, 7, 0], device=device)
    plan = duplicate(ct.Plan((index, index), (2, 2), source=[0, 0, -1], mode="drop"))
    assert (plan.size, plan.mode, plan.device) == ((2, 2), "drop", device)
    assert ct.aggregate(plan, ct.tensor([3, 4], device=device)).tolist() == [[4, 0], [0, 3]]
    assert duplicate(ct.Plan.from_keys(index)).keys.tolist() == [0, 1, 7]


def test_threads_share_a_plan(rng):
    index, values = rng.integers(0, 400_000, 300_000), rng.random((4, 300_000))
    plan = ct.Plan(index, 400_000)
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda row: ct.aggregate(plan, row, summation="serial"), values))
    for row, found in zip(values, sums, strict=True):
        assert_same(found, np.bincount(index, row, 400_000))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: ct.Plan([0, -1], 3), IndexError, "negative"),
        (lambda: ct.Plan([3], 3), IndexError, "index 3 at position 0"),
        (lambda: ct.Plan([0], 0, mode="wrap"), IndexError, "size 0"),
        (lambda: ct.Plan([0], 2**50), MemoryError, "size"),
        (lambda: ct.Plan([0, 1], 2, source=[0, 1, 2]), ValueError, "broadcast"),
        (lambda: ct.Plan.from_offsets([0, 2, 1]), ValueError, "falls from 2 to 1 at position 2"),
        (lambda: ct.Plan.from_offsets([1, 2]), ValueError, "start at 0"),
        (lambda: ct.Plan.from_offsets([]), ValueError, "non-empty"),
        (lambda: ct.Plan.from_offsets([0, 2**60]), MemoryError, "GiB"),
        (lambda: ct.Plan.from_keys([0.5]), TypeError, "keys must hold integers"),
        (lambda: ct.Plan.from_keys(np.zeros((2, 2, 2), int)), ValueError, r"\(n, d\)"),
        (lambda: ct.Plan([0], 2).gather([1, 2, 3]), ValueError, "size 2"),
        (lambda: ct.scatter_into(np.zeros(3), ct.Plan([0], 2), 1), ValueError, "size 2"),
        (lambda: ct.aggregate(ct.Plan([0], 2), size=3), ValueError, "conflicts"),
        (lambda: ct.aggregate(ct.Plan([0], 2), mode="drop"), ValueError, "conflicts"),
        (lambda: ct.aggregate(ct.Plan([0], 2, mode="drop"), mode="raise"), ValueError, "conflicts"),
        (
            lambda: ct.aggregate(ct.Plan([0], 2, source=[0]), [1, 2], source=[1]),
            ValueError,
            "conflicts",
        ),
        (lambda: ct.aggregate(ct.Plan([0], 2, source=[2]), [1, 2]), IndexError, "source 2"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_list_of_keys_may_span_uint64():
    assert ct.Plan.from_keys([2**64 - 1, 0, 2**64 - 1]).keys.tolist() == [0, 2**64 - 1]
