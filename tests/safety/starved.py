"""Repeats a call under a cap on the address space, raised step by step until the call succeeds.

So each of its large allocations fails in turn. Run as a script, since the cap covers the process.
"""

import numpy as np

import ctensor as ct
from tests.safety.limits import succeeds

LENGTH = 1_000_000
STEP = 2**19
LEAST = 2**17  # for the interpreter
INDEX = np.random.default_rng(0).integers(0, LENGTH, LENGTH)
VALUES = np.ones(LENGTH)
MASK = INDEX % 2 == 0
SWAPPED_INDEX = INDEX.astype(INDEX.dtype.newbyteorder())
FEW_BINS = INDEX % 30_000
PLAN = ct.Plan(INDEX, LENGTH)
ROWS = ct.COOTensor(INDEX.reshape(-1, 2), VALUES[::2], (LENGTH, LENGTH))

CALLS = {
    "scatter": lambda t: ct.scatter_into(t[:30_000], FEW_BINS, VALUES),
    "scatter of itself": lambda t: ct.scatter_into(t, INDEX, t, "set"),
    "scatter by a swapped index": lambda t: ct.scatter_into(t, SWAPPED_INDEX, 1),
    "scatter in float16": lambda t: ct.scatter_into(t.view(ct.float16)[3::4], INDEX, 1),
    "planned scatter": lambda t: ct.scatter_into(t, PLAN, t, weights=VALUES),
    "new plan": lambda t: ct.scatter_into(t, ct.Plan(INDEX, LENGTH), VALUES),
    "plan from keys": lambda t: ct.Plan.from_keys(INDEX),
    "aggregate": lambda t: ct.aggregate(INDEX, VALUES, "mean", fill_value=0, out=t),
    "factorize": lambda t: ct.factorize(VALUES, INDEX),
    "median": lambda t: ct.aggregate(INDEX, VALUES, "median", fill_value=0, out=t),
    "accumulate": lambda t: ct.accumulate(FEW_BINS, VALUES, out=t),
    "take": lambda t: ct.take(t, INDEX, out=t),
    "assignment": lambda t: t.__setitem__(INDEX, t),
    "masked assignment": lambda t: t.__setitem__(MASK, t[MASK] + 1),
    "overlapping copy": lambda t: t.copy_(t[::-1]),
    "scatter_reduce": lambda t: t.scatter_reduce_(0, INDEX, VALUES, "mean", include_self=False),
    "index_add": lambda t: t.index_add_(0, INDEX, t, alpha=2),
    "resize": lambda t: t.resize_(2 * LENGTH),
    "sparse": lambda t: t.copy_(ROWS.to_csr() @ VALUES),
}


def failures_before_success(name, call):
    start = np.arange(float(LENGTH))
    expected, target = ct.tensor(start), ct.tensor(start)
    call(expected)  # also starts the threads: libgomp ends a process that has no room for them
    failures = 0
    while not succeeds(lambda: call(target), LEAST + STEP * failures):
        assert np.array_equal(target.numpy(), start), f"{name} failed, and changed its target"
        failures += 1
    assert np.array_equal(target.numpy(), expected.numpy(), equal_nan=True), f"{name} went wrong"
    return failures


if __name__ == "__main__":
    ct.set_num_threads(2)
    for name, call in CALLS.items():
        print(f"{name}: {failures_before_success(name, call)}", flush=True)
