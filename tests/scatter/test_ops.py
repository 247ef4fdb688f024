"""Each op's record agrees with the kernels and with the types that users see."""

import inspect
import pickle
from typing import get_args

import numpy as np
import pytest

import ctensor as ct
from ctensor._indexed import types
from ctensor._indexed.ops import OPS, ORDERED_OPS
from ctensor._indexed.types import Aggregates

CALLS = {
    "scatter_into": lambda mode: ct.scatter_into(ct.zeros(2), [0], 1, mode=mode),
    "aggregate": lambda mode: ct.aggregate([0], size=2, mode=mode),
    "take": lambda mode: ct.take([1, 2], [0], mode=mode),
    "Plan": lambda mode: ct.Plan([0], 2, mode=mode),
}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex128"])
@pytest.mark.parametrize("name", OPS)
def test_an_empty_bin_gives_the_recorded_value(name, dtype):
    result = ct.aggregate([1], np.ones(1, dtype), name).numpy()
    expected = np.array(OPS[name].empty_value(result.dtype), result.dtype)
    assert np.array_equal(result[0], expected, equal_nan=True)


def test_the_types_name_every_op_of_aggregate():
    attributes = [name for name in inspect.get_annotations(Aggregates) if name[0] != "_"]
    assert list(get_args(types.AggregateOp)) == attributes == [*OPS, *ORDERED_OPS]


@pytest.mark.parametrize(
    ("option", "alias"), [("op", types.ScatterOp), ("summation", types.Summation)]
)
def test_the_types_name_every_choice_of_scatter_into(option, alias):
    with pytest.raises(ValueError, match=f"expected one of {', '.join(get_args(alias))}$"):
        ct.scatter_into(ct.zeros(2), [0], 1, **{option: "smu"})


def test_a_named_result_has_only_its_own_ops():
    result = pickle.loads(pickle.dumps(ct.aggregate([0, 0], [1, 2], ("count", "max"))))
    assert (result.count.tolist(), result.max.tolist()) == ([2], [2])
    assert isinstance(result, Aggregates) and not hasattr(result, "sum")


@pytest.mark.parametrize("mode", ["_strict", ("_strict",), None], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_only_public_modes_are_accepted(name, mode):
    with pytest.raises(ValueError, match="unknown mode"):
        CALLS[name](mode)
