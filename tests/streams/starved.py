"""Updates and merges under a rising cap on the address space, as in tests/safety/starved.py."""

import copy

import numpy as np

import ctensor as ct
from tests.safety.limits import succeeds
from tests.streams.support import contents

SIZE, STEP = 200_000, 2**20
RNG = np.random.default_rng(0)


def batch(count, dtype=float):
    return RNG.integers(0, SIZE, count), RNG.lognormal(0, 9, count).astype(dtype)


def failures_before_success(start, call):
    before, after = contents(start), contents(call(copy.copy(start)))
    failures = 0
    while not succeeds(lambda: call(start), 2**17 + STEP * failures):
        assert contents(start) == before
        failures += 1
    assert contents(start) == after
    return failures


if __name__ == "__main__":
    ct.set_num_threads(1)
    for summation in "reproducible", "exact":
        totals = ct.Aggregator(SIZE, ("sum", "argmax"), summation=summation).update(*batch(3000))
        other = copy.copy(totals).update(*batch(20_000))
        for rows in batch(8000), batch(30_000), batch(100, complex):  # grow, fill, promote
            print(failures_before_success(totals, lambda each, rows=rows: each.update(*rows)))
        print(failures_before_success(totals, lambda each, other=other: each.merge(other)))
