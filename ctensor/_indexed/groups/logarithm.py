"""The logarithm that ends `logsumexp` and a log-softmax."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.convert import copy_of
from ctensor._array.dispatch import call
from ctensor._cpu.groups.logarithm import take_logarithms

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def log_of_totals(totals: Tensor) -> Tensor:
    """A new tensor. Real totals on a CPU get the same bits on every machine."""
    if totals.is_cuda or totals.dtype.kind == "c":
        return call(np.log, totals)
    result = copy_of(totals)
    take_logarithms(result)
    return result
