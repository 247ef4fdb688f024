"""How a result follows from reducer states, and its evaluation on each device."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import as_tensor, copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.views import stretched
from ctensor._core.overflow import report_overflow
from ctensor._cpu.scatter.results import write_results

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Formula(NamedTuple):
    """`values / max(divisor - ddof, 0)`, or its root. Both broadcast to the result's shape."""

    values: Tensor
    divisor: Tensor | None = None
    ddof: float = 0
    root: bool = False
    unsigned_zero: bool = False  # a sum starts from -0.0, where an empty bin must read 0.0


class Vacancy(NamedTuple):
    """The bins whose `tally` is below `least` get `fill`."""

    tally: Tensor
    least: float
    fill: Array

    def bins(self) -> Tensor:
        return call(np.less, self.tally, self.least)


def evaluate(
    formula: Formula, vacancy: Vacancy | None, shape: tuple[int, ...], dtype: DType
) -> Tensor:
    """The result as a tensor with a storage of its own, which may be that of `formula.values`."""
    values = formula.values
    if values.is_cuda or dtype.kind == "V":
        return step_by_step(formula, vacancy, shape, dtype)
    if values.dtype.kind == "c":
        formula = Formula(arithmetic(formula))
    out = formula.values if is_whole(formula.values, shape, dtype) else new(shape, dtype)
    if vacancy is not None:
        fill = as_tensor(vacancy.fill)
        overflowed = write_results(out, *formula, vacancy.tally, vacancy.least, fill)
    elif out is not formula.values or formula.divisor is not None or formula.unsigned_zero:
        overflowed = write_results(out, *formula, None, 0, None)
    else:
        return out
    if overflowed:
        confirm_overflow(formula.values, vacancy, out)
    return out


def confirm_overflow(values: Tensor, vacancy: Vacancy | None, result: Tensor) -> None:
    """Report it, unless it was in the states of bins that got the fill value."""
    spoiled = call(np.isinf, result)
    if result is not values:
        spoiled = spoiled & call(np.isfinite, values)
    if call(np.any, spoiled if vacancy is None else spoiled & ~vacancy.bins()):
        report_overflow(b"aggregate")


def is_whole(values: Tensor, shape: tuple[int, ...], dtype: DType) -> bool:
    return (values.shape, values.dtype, values.nbytes) == (shape, dtype, values.storage().nbytes)


def arithmetic(formula: Formula) -> Tensor:
    values, divisor, ddof, root, unsigned_zero = formula
    if unsigned_zero:
        values = call(np.add, values, 0, out=values)
    if divisor is None:
        return values
    freedom = call(np.maximum, call(np.subtract, divisor, ddof), 0.0) if ddof else divisor
    values = call(np.divide, values, freedom)
    if ddof < 0:
        values = call(np.where, call(np.equal, divisor, 0), np.nan, values)
    return call(np.sqrt, values) if root else values


def step_by_step(
    formula: Formula, vacancy: Vacancy | None, shape: tuple[int, ...], dtype: DType
) -> Tensor:
    result = arithmetic(formula)
    if not is_whole(result, shape, dtype):
        result = copy_of(stretched(result, shape), dtype)
    if vacancy is None:
        return result
    fill = copy_of(as_tensor(vacancy.fill), device=result.device)
    return call(np.where, vacancy.bins(), fill, result)
