"""The comparison that every other test relies on fails when it should."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

ONES = np.ones(2)
AS_IS = {"as_is": True}


def csr(indptr=(0, 1, 1), column=0, value=1.0, width=2):
    return ct.CSRTensor(list(indptr), [column], [value], (2, width))


DIFFERENCES = {
    "value": (ct.tensor([1.0, 1 + 2**-52]), ONES, {}),
    "dtype": (ct.ones(2, dtype=ct.float32), ONES, {"rtol": 1}),
    "shape": (ct.ones(1, 2), ONES, {"rtol": 1}),
    "broadcast scalar": (ct.ones(2), 1.0, {}),
    "ndarray for a tensor": (ONES, ONES, {}),
    "sparse for a tensor": (ct.eye(2).to_csr(), np.eye(2), {}),
    "tensor for a list": (ct.ones(2), [1.0, 1.0], {}),
    "length": ([ct.ones(2)], [ONES, ONES], {}),
    "later item": ([ct.ones(2), ct.zeros(2)], [ONES, ONES], {}),
    "device": ([ct.ones(2)], [ONES], {"device": "cuda:0"}),
    "nan": (ct.tensor([1, np.nan]), ONES, {"atol": 9}),
    "sign of zero": (ct.tensor(-0.0), 0.0, {"bits": True}),
    "sign of nan": (ct.tensor(-np.nan), np.nan, {"bits": True}),
    "past rtol": (ct.tensor(1.2), 1.0, {"rtol": 0.1}),
    "past atol": (ct.tensor(1 + 1e-8), 1.0, {"atol": 1e-9}),
    "close integers": (ct.tensor(101), 100, {"rtol": 0.1}),
    "tensor for an ndarray": (ct.ones(2), ONES, AS_IS),
    "ndarray": (-ONES, ONES, AS_IS),
    "tuple for a list": ((1,), [1], AS_IS),
    "type of a number": ([1], [1.0], AS_IS),
    "plain value": ("a", "b", AS_IS),
    "order of keys": ({1: 0, 2: 0}, {2: 0, 1: 0}, AS_IS),
    "nested tensor": ({1: ct.ones(2)}, {1: ct.zeros(2)}, AS_IS),
    "storage": (ct.Storage([1]), ct.Storage([2]), AS_IS),
    "storage dtype": (ct.Storage([1], "i1"), ct.Storage([1], "u1"), AS_IS),
    "sparse rows": (csr(indptr=(0, 0, 1)), csr(), AS_IS),
    "sparse columns": (csr(column=1), csr(), AS_IS),
    "sparse values": (csr(value=2.0), csr(), AS_IS),
    "sparse shape": (csr(width=3), csr(), AS_IS),
}


@pytest.mark.parametrize(("actual", "expected", "options"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_a_difference_is_found(actual, expected, options):
    with pytest.raises(AssertionError):
        assert_same(actual, expected, **options)


def test_what_counts_as_the_same(device):
    assert_same(ct.tensor([np.nan, -0.0], device=device), np.array([np.nan, 0]), device=device)
    assert_same((ct.tensor(1.05), ct.tensor(0.01)), [1.0, 0.0], rtol=0.1, atol=0.02)
    assert_same({"a": [csr(), ONES, None]}, {"a": [csr(), ONES, None]}, as_is=True, bits=True)
