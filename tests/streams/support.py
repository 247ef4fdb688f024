"""What the tests of the Aggregator share."""

import io
import pickle

import numpy as np

import ctensor as ct
from tests.support import assert_same

OPS = (
    *("sum", "prod", "min", "max", "any", "all", "count", "mean", "var", "std", "first", "last"),
    *("argmin", "argmax", "logsumexp"),
)
# Every bin has its states in the first, and only the occupied ones in the second.
SIZES = [9, 150_000]


def assert_results(found, expected):
    """Equal, but for the rounding of the ops that do not compute with whole numbers."""
    assert found._fields == expected._fields
    for op, result, wanted in zip(found._fields, found, expected, strict=True):
        error = 50 * np.finfo(wanted.dtype).eps if op in ("var", "std", "logsumexp") else 0
        try:
            assert_same(result, wanted, rtol=error, atol=error)
        except AssertionError as failure:
            failure.add_note(op)
            raise


def stream(size, op, batches, **options):
    totals = ct.Aggregator(size, op, **options)
    for batch in batches:
        assert totals.update(*batch) is totals
    return totals


def contents(totals):
    """Equal only if every later result is."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True  # or the bytes would tell which strings are one object
    pickler.dump(totals)
    return file.getvalue()
