"""Makes each call the first of a new thread, under a cap on the address space that rises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ctensor as ct
from tests.safety.limits import succeeds

STEP = 50 << 10
INDEX = np.random.default_rng(0).integers(0, 50, 70_000)
FEW, VALUES, POINTS = INDEX[:300], np.ones(300), np.linspace(1, 8, 600).reshape(-1, 2)
PLAN, WIDE = ct.Plan(FEW, 50), ct.zeros(60, 4096)
MATRIX = ct.COOTensor(FEW.reshape(-1, 2), VALUES[::2], (50, 50))

CALLS = {
    "large scatter": lambda: ct.scatter_into(ct.zeros(50), INDEX, 1.0),
    "small scatter": lambda: ct.scatter_into(ct.zeros(50), FEW, 1.0),
    "planned scatter": lambda: ct.scatter_into(ct.zeros(50), PLAN, VALUES),
    "small aggregate": lambda: ct.aggregate(FEW, VALUES),
    "variance": lambda: ct.aggregate(FEW, VALUES, "var"),
    "median": lambda: ct.aggregate(FEW, VALUES, "median"),
    "bincount": lambda: ct.bincount(FEW),
    "take": lambda: ct.take(VALUES, FEW.astype(np.int16)),
    "transposing copy": lambda: WIDE[:, :40].copy_(ct.ones(40, 60).T),
    "plan": lambda: ct.Plan(FEW, 50).offsets,
    "factorize": lambda: ct.factorize(FEW)[0],
    "factorize floats": lambda: ct.factorize(VALUES)[0],
    "accumulate": lambda: ct.accumulate(FEW, VALUES),
    "softmax": lambda: ct.group_softmax(FEW, POINTS),
    "take_dot": lambda: ct.take_dot(POINTS, FEW, POINTS, FEW),
    "histogram": lambda: ct.histogram(POINTS, 9)[0],
    "deposit": lambda: ct.deposit(ct.zeros(10, 10), POINTS),
    "interpolate": lambda: ct.interpolate(ct.ones(10, 10), POINTS),
    "sparse": lambda: MATRIX.to_csr() @ VALUES[:50],
}


def fill_heap(blocks):
    while True:
        blocks.append(bytearray(STEP))


def first_call_succeeds(call, expected, spare):
    str(np.ones(3) / 3)  # NumPy's own thread-local memory must exist by then
    blocks, results = [bytearray(STEP)], []
    # The cap does not limit what is served from gaps in the heap, and their sizes are chance.
    assert not succeeds(lambda: fill_heap(blocks), 0)
    del blocks[0]  # room for the interpreter
    done = succeeds(lambda: results.append(call()), spare)
    assert not done or np.array_equal(results[0], expected, equal_nan=True)
    return done


def in_a_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    ct.set_num_threads(2)
    refusals = 0
    for call in CALLS.values():
        expected, spare = np.array(call()), STEP
        while not in_a_new_thread(first_call_succeeds, call, expected, spare):
            spare, refusals = spare + STEP, refusals + 1
    assert refusals >= len(CALLS)
    print("done")
