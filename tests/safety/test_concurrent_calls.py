"""Several Python threads calling at once."""

import contextlib
import pickle
import threading
import time

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

# Enough updates for the kernels to release the GIL and start threads of their own.
UPDATES = 70_000


@pytest.mark.parametrize("bins", [10, 300_000])
def test_separate_targets_and_shared_inputs_give_right_results(rng, device, at_once, bins):
    labels, numbers = rng.integers(0, bins, UPDATES), rng.integers(0, 9, UPDATES).astype(float)
    index, values = (ct.tensor(array, device=device) for array in (labels, numbers))
    plan, sums = ct.Plan(index, bins), np.bincount(labels, numbers, bins)

    def work():
        for given in (index, plan) * 2:
            target = ct.scatter_into(ct.zeros(bins, device=device), given, values)
            assert_same(target, sums)
            found = ct.aggregate(given, values, ("sum", "argmax"), size=bins).sum
            assert_same(ct.take(found, index), sums[labels])
            assert_same(values[values > 4], numbers[numbers > 4])

    at_once(*[work] * 6)


def test_views_of_one_storage_that_do_not_overlap_lose_no_update(rng, at_once):
    shared, index = ct.zeros(1000, 4), rng.integers(0, 1000, UPDATES)

    def fill(column):
        return lambda: [ct.scatter_into(shared[:, column], index, 1.0) for _ in range(10)]

    at_once(*map(fill, range(4)))
    assert (shared.numpy() == 10 * np.bincount(index)[:, None]).all()


# Each sets the elements of its own half of a target to `turn`, from `turn - 1`.
OWN_HALF = {
    "deposit": lambda target, own, turn: ct.deposit(target, np.flatnonzero(own), order=0),
    "copyto": lambda target, own, turn: ct.copyto(target, turn, where=own),
    "putmask": lambda target, own, turn: ct.putmask(target, own, turn),
}


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f4"])
@pytest.mark.parametrize("write", OWN_HALF.values(), ids=OWN_HALF)
def test_a_write_through_a_copy_leaves_other_threads_elements_alone(at_once, write, dtype):
    target, is_first = np.zeros(UPDATES, dtype), np.arange(UPDATES) < UPDATES // 2

    def work(own):
        for turn in range(1, 40):
            write(target, own, turn)
            assert (target[own] == turn).all()

    at_once(lambda: work(is_first), lambda: work(~is_first))
    assert (target == 39).all()


ZEROS = np.zeros(UPDATES, np.int64)
# Each works on a tensor of zeros that is being given other shapes and storages, and gives only
# zeros back. Freed memory would hold something else.
USES = {
    "scatter target": lambda t: ct.scatter_into(t, ZEROS, 0),
    "scatter index": lambda t: ct.scatter_into(ct.zeros(1), t, 0.0),
    "scatter values": lambda t: ct.scatter_into(ct.zeros(1), ZEROS, t),
    "planned scatter": lambda t: ct.scatter_into(t, ct.Plan(np.arange(UPDATES), UPDATES), 0),
    "aggregate": lambda t: ct.aggregate(t, t, "max", size=1),
    "take table": lambda t: ct.take(t, np.arange(UPDATES), mode="wrap"),
    "take index": lambda t: ct.take(ZEROS, t),
    "take out": lambda t: ct.take(ZEROS, ZEROS, out=t),
    "plan": lambda t: ct.Plan(t, 1).gather([0]),
    "plan from keys": lambda t: ct.Plan.from_keys(t).keys,
    "factorize": lambda t: ct.factorize(t, sort=False)[0],
    "median": lambda t: ct.aggregate(t, t, "median", size=1, fill_value=0),
    "accumulate": lambda t: ct.accumulate(t, t, size=1),
    "subscript": lambda t: t[ZEROS],
    "assign": lambda t: t.__setitem__(..., ZEROS) or t,
    "mask": lambda t: t[t == 0],
    "masked fill": lambda t: t.masked_fill_(ZEROS == 0, 0),
    "nonzero": lambda t: ct.nonzero(t)[0],
    "clone": lambda t: t.clone(),
    "copy into": lambda t: t.copy_(ZEROS),
    "flatten": lambda t: t.T.flatten(),
    "cast": lambda t: t.float(),
    "arithmetic": lambda t: t + t,
    "join": lambda t: ct.concatenate([t, t]),
    "numpy": lambda t: t.numpy(),
    "buffer": memoryview,
    "dlpack": np.from_dlpack,
    "pickle": lambda t: pickle.loads(pickle.dumps(t)),
    "sparse": lambda t: t.to_coo().values,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_tensor_in_use_may_be_resized_and_reset(at_once, use):
    shared, done = ct.tensor(ZEROS), threading.Event()
    changes = [
        lambda: shared.resize_(3 * UPDATES),
        lambda: shared.set_(ct.tensor(ZEROS)),
        lambda: shared.resize_(2, 5),
        lambda: shared.set_(),
        lambda: shared.resize_(UPDATES),
    ]

    def change():
        while not done.is_set():
            for step in changes:
                step()
                np.full(UPDATES, -1)  # overwrites what was just freed
                done.wait(1e-4)

    def work():
        successes, deadline = 0, time.monotonic() + 60
        try:
            while time.monotonic() < deadline:
                with contextlib.suppress(IndexError, ValueError):
                    assert not np.asarray(use(shared)).any()
                    successes += 1
                if successes == 10:
                    return True
        finally:
            done.set()

    assert at_once(change, work, work) == [None, True, True]
