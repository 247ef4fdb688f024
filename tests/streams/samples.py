"""The Aggregators in tests/io/fixtures. Never rewrite those files.

`python -m tests.streams.samples STEM [CASE ...]` writes new ones.
"""

import pickle
import sys

import numpy as np

import ctensor as ct
from tests.io.support import FIXTURES
from tests.streams.support import OPS

LABELS = np.array([4, 0, 4, 2, 0, 4])
NUMBERS = np.array([3, -2, 7, 0, 5, 1])
# Too far apart for the terms of an exact sum, so that it has digits.
SPREAD = np.array([1e150, -1e-200, 0.1, 2.0**60, -1e150, 1e-100])
EXACT = {"op": ("sum", "mean", "var", "std", "max"), "summation": "exact"}
DATES = ("min", "mean", "last", "argmax")

# By name: the options of the Aggregator, its values, and the other operands of its update.
CASES = {
    "floats": ({"op": OPS, "skipna": True, "ddof": 1}, np.where(NUMBERS, NUMBERS / 4, np.nan), {}),
    "float32": ({"op": "max", "mode": "clip"}, np.float32(NUMBERS), {}),
    "int16": ({"op": OPS}, np.int16(NUMBERS), {}),
    "int64": ({"op": OPS[2:]}, NUMBERS + 2**62, {}),
    "complex": ({"op": OPS}, NUMBERS * (1 + 2j), {}),
    "weighted": ({"op": OPS}, NUMBERS, {"weights": NUMBERS**2}),
    "rows": (
        {"op": OPS, "summation": "serial"},
        NUMBERS[:, None] * np.ones((2, 1, 3)),
        {"axis": 1},
    ),
    "dates": ({"op": DATES}, (NUMBERS + 10**18).astype("M8[ns]"), {}),
    "durations": ({"op": ("sum", "max"), "skipna": True}, NUMBERS.astype("m8[s]"), {}),
    "exact": (EXACT, SPREAD, {}),
    "exact int64": (EXACT, NUMBERS + 2**62, {}),
    "exact complex": (EXACT, SPREAD[:, None] * [1, 2 - 1j], {}),
    "exact weighted": (EXACT, SPREAD, {"weights": NUMBERS**2 / 7}),
}


def checkpoint(cases):
    totals = {
        name: ct.Aggregator(5, **options).update(LABELS, values, **operands)
        for name, (options, values, operands) in cases.items()
    }
    bins = ct.Aggregator(2).update(ct.Bins([1], [0, 1, 2]))
    return {"totals": totals, "bins": bins, "new": ct.Aggregator((2, 3)), "done": ["a.nc"]}


if __name__ == "__main__":
    stem, *names = sys.argv[1:]
    saved = checkpoint({name: CASES[name] for name in names or CASES})
    ct.save(saved, FIXTURES / f"{stem}.pth")
    (FIXTURES / f"{stem}.pickle").write_bytes(pickle.dumps(saved, 4))
