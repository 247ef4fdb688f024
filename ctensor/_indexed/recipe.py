"""The earlier interface to states.pyx, for the callers that have not moved to it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ctensor._array.views import view_of_storage
from ctensor._core.device import CPU
from ctensor._core.overflow import report_overflow
from ctensor._indexed import ops, states
from ctensor._indexed.ops import one_per_op, read_fill, read_min_count, read_ops
from ctensor._indexed.reduce import state_size

__all__ = ["one_per_op", "read_fill", "read_min_count", "read_ops"]


class Reducer(NamedTuple):
    name: str
    dtype: Any
    weighted: bool

    @property
    def size(self) -> int:
        return state_size(self.name, self.dtype)

    @property
    def fields(self) -> Any:
        picks = self.name in ("first", "last", "argmin", "argmax")
        return {"position": (ops.INT64, self.size - 8)} if picks else {}

    def read(self, table: Any, shape: tuple[int, ...]) -> Any:
        words = view_of_storage(table, ops.INT64, 0, (*shape, self.size // 8), None)
        return {"position": words[..., -1]}


class Recipe(NamedTuple):
    aggregation: Any
    wanted: Any

    @property
    def reducers(self) -> list[Reducer]:
        return [Reducer(r.name, r.dtype, r.weighted) for r in self.aggregation.reducers]

    @property
    def skip_nan(self) -> Any:
        return self.aggregation.skip_nan

    def cell_bytes(self) -> Any:
        return self.aggregation.cell_bytes

    def for_rows(self, _: Any) -> tuple[Recipe, bool]:
        rows = self.aggregation.for_rows(1, 2, False)
        counted = "count" in rows.ops or any(
            item.needs_counter for item in ops.with_plain_states(self.wanted, ops.FLOAT64, True)
        )
        return Recipe(rows, self.wanted), counted and rows.reducers[0].name != "count"

    def for_sifted_rows(self) -> Recipe:
        return Recipe(self.aggregation.for_rows(1, 2, True), self.wanted)

    def finish(self, tables: Any, shape: tuple[int, ...], counts: Any = None) -> Any:
        filled = states.adopt(self.aggregation, tables, shape, counts)  # type: ignore[attr-defined]
        results = filled.finalize()
        if filled.overflowed:
            report_overflow(b"aggregate")
        return results


def promoted_as(given: Any, tensor: Any) -> Any:
    if type(given) is int and given < 0:
        return np.dtype(np.int8)
    return given if tensor is None or type(given) in (int, float, complex) else tensor.dtype


def result_dtype(op: str, natural: Any, asked: Any, target: Any, device: Any) -> Any:
    if target is not None and target.device != device:
        raise ValueError(f"operands are on different devices, {device} and {target.device}")
    return ops.result_dtype(op, natural, asked, None if target is None else target.dtype)


def write_recipe(
    names: tuple[str, ...],
    values: Any,
    operands: list[Any],
    dtype: Any,
    fill_value: Any,
    skipna: bool,
    ddof: float,
    targets: Any = None,
    device: Any = CPU,
    fuse: bool = True,
    min_count: int = 0,
) -> Recipe:
    weights = product = None
    if operands[1] is not None:
        for operand in operands:
            ops.require_numbers(np.result_type(operand))
        weights, product = np.result_type(operands[1]), np.result_type(*operands)
    for target in targets or ():
        if target is not None and target.device != device:
            raise ValueError(f"operands are on different devices, {device} and {target.device}")
    outs = targets and [None if target is None else target.dtype for target in targets]
    wanted = ops.read_statistics(
        names, values, weights, product, dtype, fill_value, min_count, outs, -1
    )
    aggregation = states.Aggregation(wanted, values, bool(skipna), ops.read_ddof(ddof))
    return Recipe(aggregation if fuse else aggregation.for_any_order(), wanted)
