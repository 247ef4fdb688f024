"""Means of integers, rounded down, whose sums may not fit in 64 bits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.calling.types import DType
from ctensor._array.convert import copy_of
from ctensor._array.dispatch import call
from ctensor._array.tensor import host

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# Speed only: up to here, the overhead of a reduction exceeds its work.
FEW_TERMS = 4096


def floor_means(
    terms: Sequence[Tensor], total: Callable[..., Tensor], counts: Tensor, most: int, dtype: DType
) -> Tensor:
    """`total(*terms) // counts` as `dtype`. `total` adds up to `most` terms a cell, in int64.

    Large terms are cut into digits, whose sums fit, and those go through a long division.
    """
    reach = [limit for term in terms for limit in reach_of(term)]
    lowest, highest = min(reach), max(reach)
    if lowest < 0 and highest >= 2**63:
        raise OverflowError(
            f"no integer dtype holds a mean of {lowest} and {highest}; use astype()"
        )
    bits = 62 - most.bit_length()
    top = (max(-lowest, highest, 1).bit_length() - 1) // bits * bits
    if top == 0:
        means = call(np.floor_divide, total(*terms), counts)
    else:
        words = [term if term.itemsize == 8 else copy_of(term, np.int64) for term in terms]
        means, rest = call(np.divmod, total(*(word >> top for word in words)), counts)
        for shift in range(top - bits, -1, -bits):
            sums = total(*((word >> shift) & (2**bits - 1) for word in words))
            digits, rest = call(np.divmod, (rest << bits) + sums, counts)
            means = call(np.add, means << bits, digits)
    if highest >= 2**63:
        means = copy_of(means, np.uint64, order="K")
    least, greatest = limits_of(dtype)
    if lowest < least or greatest < highest:
        for mean in extremes(means):
            if not least <= mean <= greatest:
                raise OverflowError(f"the mean {mean} does not fit in a target of {dtype}")
    return copy_of(means, dtype, order="K")


def reach_of(terms: Tensor) -> tuple[int, int]:
    """Narrow terms are not worth a look."""
    return extremes(terms) if terms.itemsize == 8 else limits_of(terms.dtype)


@functools.cache
def limits_of(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def extremes(terms: Tensor) -> tuple[int, int]:
    if terms.numel() == 0:
        return 0, 0
    if terms.is_cuda or terms.numel() > FEW_TERMS:
        return int(call(np.min, terms)), int(call(np.max, terms))
    numbers = host(terms)
    return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())
