"""Two operators on the edges of a graph, which are each other's derivatives.

Edge `k` joins row `index[k]` of the receivers to row `source[k]` of the senders. If `planned`,
these are a Plan's labels and source, and a negative label drops its edge. Any other negative
counts from the end. The axes after the first are as many in both operands, and broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from ctensor._array.views import permuted, stretched
from ctensor._indexed.access import as_index
from ctensor._indexed.groups.edges import common_shape, dots_into
from ctensor._indexed.indexer import shaped
from ctensor._indexed.scatter import scatter_into
from ctensor.torch._bridge import extent, ours
from ctensor.torch._groups import summed_to
from ctensor.torch._operator import BatchAxes, Derivatives, Operator, Step, batched, register
from ctensor.torch._plans import graph_of

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def common_row(first: torch.Tensor, second: torch.Tensor | None) -> list[int]:
    other = first if second is None else second
    return [b if a == 1 else a for a, b in zip(first.shape[1:], other.shape[1:], strict=True)]


def require_weights(weights: torch.Tensor, messages: Sequence[int]) -> None:
    if any(n not in (1, m) for n, m in zip(weights.shape, messages, strict=True)):
        raise ValueError(
            f"weights of shape {tuple(weights.shape)} must broadcast to the messages, {messages}"
        )


def summed_rows(gradient: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Undoes the broadcasting of a table's rows. Its length may be unknown while it is traced."""
    return summed_to(gradient, (0, *shape[1:]))


class OnEdges(Operator):
    operands = 2

    def tangent(self, result: Any, tangents: Any, first: Any, second: Any, *how: Any) -> Any:
        pairs = (tangents[0], second), (first, tangents[1])
        terms = [self.call(*pairs[k], *how) for k in range(2) if tangents[k] is not None]
        return sum(terms[1:], terms[0])

    def batch(self, size: int, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        if any(isinstance(axis, int) for axis in axes[2:]):
            return super().batch(size, axes, *args)
        first, second = (batched(args[k], axes[k], 1, 1) for k in range(2))
        return self.call(first, second, *args[2:]), 1


class Send(OnEdges):
    """Each receiver's sum of `weights[k] * x[source[k]]`. If `back`, the receivers send."""

    name, starts_at_zero = "send", True
    schema = (
        "Tensor x, Tensor? weights, Tensor index, Tensor source, bool planned, Tensor like, "
        "bool back"
    )

    def shape(self, x: Any, weights: Any, *how: Any) -> Sequence[int]:
        return (how[3].size(0), *common_row(x, weights))

    def run(self, result: Tensor, x: Any, weights: Any, *how: Any) -> None:
        index, source, planned, _, back = how
        row, factors = result.shape[1:], None
        if weights is not None:
            require_weights(weights, (len(index), *row))
            factors = ours(weights)
            if math.prod(weights.shape[1:]) == 1:
                factors = shaped(factors, len(weights))
        values = stretched(ours(x.contiguous()), (len(x), *row))  # each row is read many times
        if not planned:
            targets, rows = map(ours, (source, index) if back else (index, source))
            scatter_into(result, targets, values, source=rows, weights=factors)
        elif back:
            plan = graph_of(index, source, len(x), len(result)).reversed(len(result))
            if len(x):  # or else every edge is dropped
                scatter_into(result, plan, values, weights=factors)
        else:
            plan = graph_of(index, source, len(result), len(x)).plan
            scatter_into(result, plan, values, weights=factors)

    def backward(self, step: Step, gradient: Any, x: Any, weights: Any, *how: Any) -> Derivatives:
        *edges, _, back = how
        (of_x, of_weights), (x_shape, weights_shape) = (None, None), step.shapes
        if step.needs[0]:
            factors = None if weights is None else weights.conj()
            found = send(gradient, factors, *edges, extent(x_shape[0], gradient), not back)
            of_x = summed_rows(found, x_shape)
        if step.needs[1]:
            ends = (x.conj(), gradient) if back else (gradient, x.conj())
            summed = [d - len(x_shape) for d in range(1, len(x_shape)) if weights_shape[d] == 1]
            of_weights = summed_to(dots(*ends, *edges, summed), weights_shape[:1])
        return of_x, of_weights


class Dots(OnEdges):
    """`a[index] * b[source]`, summed over some axes, which count from the end and keep length 1."""

    name = "dots"
    schema = "Tensor a, Tensor b, Tensor index, Tensor source, bool planned, int[] summed"

    def shape(self, a: Any, b: Any, index: Any, *how: Any) -> Sequence[int]:
        row = common_row(a, b)
        return (index.size(0), *[1 if d - len(row) in how[-1] else n for d, n in enumerate(row)])

    def run(self, result: Tensor, a: Any, b: Any, *how: Any) -> None:
        index, source, planned, summed = how
        row = common_shape("the rows of a and b", tuple(a.shape[1:]), tuple(b.shape[1:]))
        order = sorted(range(-len(row), 0), key=lambda d: d in summed)
        heads, width = math.prod(result.shape[1:]), math.prod(row[d] for d in summed)

        def as_heads(table: torch.Tensor) -> Tensor:
            whole = stretched(ours(table), (len(table), *row))
            moved = permuted(whole, (0, *[d + table.ndim for d in order]))
            return shaped(moved, (len(table), heads, width))

        rows, columns, kept = as_index(ours(index), "i"), as_index(ours(source), "j"), len(index)
        if planned:
            plan = graph_of(index, source, len(a), len(b)).plan
            rows, kept = plan._labels, int(plan._offsets[-1])
        if kept:
            dots_into(shaped(result, (len(index), heads)), as_heads(a), rows, as_heads(b), columns)
        if kept < len(index):
            result[rows < 0] = 0

    def backward(self, step: Step, gradient: Any, a: Any, b: Any, *how: Any) -> Derivatives:
        def towards(k: int, other: torch.Tensor) -> torch.Tensor:
            like = extent(step.shapes[k][0], gradient)
            found = send(other.conj(), gradient, *how[:-1], like, k == 1)
            # Along a summed axis on which the other table has length 1, so has `found`.
            wide = [n if found.size(d) == 1 else -1 for d, n in enumerate(step.shapes[k]) if d]
            return summed_rows(found.expand(-1, *wide), step.shapes[k])

        return towards(0, b) if step.needs[0] else None, towards(1, a) if step.needs[1] else None


send = register(Send())
dots = register(Dots())
