"""Aggregators in PyTorch's format, as the tagged dicts that they also pickle as."""

from __future__ import annotations

from typing import Any

from ctensor._array.tensor import TensorBase
from ctensor._indexed.streams.aggregator import Aggregator
from ctensor._indexed.streams.stored import TAG
from ctensor.io._errors import BadFileError
from ctensor.io._nesting import DICTS, replace_leaves
from ctensor.io._pickles import Allowance


def is_tagged(obj: Any) -> bool:
    return type(obj) in DICTS and TAG in obj


def from_tagged(tagged: dict[Any, Any], allowance: Allowance | None) -> Aggregator[Any]:
    def pay_for(node: Any) -> Any:
        # Its arrays are read in full, and an expanded view can be of any length.
        if allowance is not None and isinstance(node, TensorBase | dict | list | tuple):
            allowance.spend(8 * node.numel() if isinstance(node, TensorBase) else len(node))
        return node

    aggregator: Aggregator[Any] = Aggregator.__new__(Aggregator)
    try:
        aggregator.__setstate__(replace_leaves(dict(tagged), pay_for))
    except ValueError as error:
        raise BadFileError(str(error)[:300]) from error
    return aggregator
