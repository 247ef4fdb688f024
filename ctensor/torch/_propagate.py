"""Message passing, `out[dst] = reduce(w * x[src])`, in which the messages are never stored.

Inside, the Plan is flat, features are (nodes, heads, width), and weights are (edges, heads).
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.autograd.function import FunctionCtx

from ctensor._array.convert import new
from ctensor._indexed.bounds import require_in_bounds
from ctensor._indexed.groups.edges import take_dot
from ctensor._indexed.plan import Plan
from ctensor._indexed.scatter import scatter_into
from ctensor.torch._bridge import (
    computed_as,
    ours,
    require_tensor,
    theirs,
    untraced,
)
from ctensor.torch._extremes import extremes, weighted_extremes
from ctensor.torch._groups import Gather, Groups, Product, Sum, mean_of
from ctensor.torch._plans import flattened, kept_edges, reversed_edges, source_of
from ctensor.torch._scatter import Reduce, require_reduce, require_same_device

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Gradients = tuple[torch.Tensor | None, torch.Tensor | None, None]


@untraced
def propagate(
    plan: Plan, x: torch.Tensor, weights: torch.Tensor | None = None, reduce: Reduce = "sum"
) -> torch.Tensor:
    """`scatter(weights * x[src], dst, 0, reduce=reduce)`, for `plan = Plan(dst, size, source=src)`.

    x: one row for each node that sends.
    weights: one for each edge. With more axes than `dst`, they broadcast against the messages, as
        `(edges, heads, 1)` does against `(edges, heads, width)`.
    reduce: as in `scatter`, so "mean" divides by the number of edges. Only "mul", and a weighted
        mean of integers, store the messages.

    The first backward pass sorts the edges by their source, and keeps that beside the Plan.
    """
    require_tensor(x, "x")
    require_graph(plan, x)
    if weights is not None:
        require_tensor(weights, "weights", x.device)
    dtype = x.dtype if weights is None else torch.result_type(x, weights)
    require_reduce(reduce, dtype)
    row, shape = x.shape[1:], (*plan._sizes, *x.shape[1:])
    edges = math.prod(plan.shape)
    if weights is not None:
        weights = per_edge(weights, plan.shape, row).to(computed_as(dtype, reduce))
    if kept_edges(plan) == 0 or x.numel() == 0:
        nothing = x[:0].sum() + (0 if weights is None else weights[:0].sum())  # it has a gradient
        return x.new_full(shape, reduce == "mul", dtype=dtype) + nothing.to(dtype)

    # The axes along which the weights vary become the heads, and the others the width.
    varies = [weights is not None and weights.size(d) > 1 for d in range(1, x.ndim)]
    axes = [0, *sorted(range(1, x.ndim), key=lambda d: not varies[d - 1])]
    heads = math.prod(extent for extent, chosen in zip(row, varies, strict=True) if chosen)
    features = x.to(computed_as(dtype, reduce)).permute(axes)
    result = send(
        plan if len(plan.shape) == len(plan._sizes) == 1 else flattened(plan),
        features.reshape(len(x), heads, -1),
        None if weights is None else weights.reshape(edges, heads),
        reduce,
    )
    result = result.view(-1, *features.shape[1:]).permute(np.argsort(axes).tolist())
    return result.contiguous().view(shape).to(dtype)


def require_graph(plan: Plan, x: torch.Tensor) -> None:
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be a Plan(dst, size, source=src), not {type(plan).__name__}")
    if plan._source is None:
        raise ValueError("the Plan has no source; make it as Plan(dst, size, source=src)")
    if x.ndim == 0:
        raise ValueError("x needs an axis of nodes")
    if plan._source_span > len(x):
        require_in_bounds(plan._source, plan.shape, None, len(x), "raise", "source", "axis 0 of x")
    require_same_device(plan, x)


def per_edge(weights: torch.Tensor, edges: tuple[int, ...], row: tuple[int, ...]) -> torch.Tensor:
    """One axis of edges, and then one for each of a row's, of its extent or 1."""
    lined = (*weights.shape, *[1] * (len(row) if weights.ndim <= len(edges) else 0))
    messages = (*edges, *row)
    lined = (1,) * (len(messages) - len(lined)) + lined
    if len(lined) > len(messages) or any(n not in (1, messages[d]) for d, n in enumerate(lined)):
        raise ValueError(
            f"weights of shape {tuple(weights.shape)} must broadcast to the edges, {edges}, or to "
            f"the messages, {messages}"
        )
    rest = lined[len(edges) :]
    return weights.view(lined).expand((*edges, *rest)).reshape(math.prod(edges), *rest)


def send(plan: Plan, x: torch.Tensor, weights: torch.Tensor | None, reduce: Reduce) -> torch.Tensor:
    if reduce == "min" or reduce == "max":
        if weights is None:
            return extremes(x, Groups(plan, plan._sizes[0], 0), reduce)
        return weighted_extremes(plan, x, weights[..., None], reduce)
    is_inexact = x.is_floating_point() or x.is_complex()
    if reduce == "mul" or (reduce == "mean" and weights is not None and not is_inexact):
        messages = Gather.apply(x, Groups(source_of(plan, len(x)), len(x), 0))
        messages = messages if weights is None else messages * weights[..., None]
        groups = Groups(plan._without_source(), plan._sizes[0], 0)
        if reduce == "mul":
            return Product.apply(messages, groups)
        return mean_of(lambda terms: Sum.apply(terms, groups), [messages], groups.counts(3))
    if reduce != "mean":
        return SumMessages.apply(x, weights, plan)
    counts = theirs(plan.counts)[:, None, None]
    return mean_of(lambda terms: SumMessages.apply(terms, weights, plan), [x], counts)


def factors_of(weights: torch.Tensor | None) -> Tensor | None:
    if weights is None:
        return None
    return ours(weights[:, 0] if weights.size(1) == 1 else weights[..., None])


class SumMessages(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, x: torch.Tensor, weights: torch.Tensor | None, plan: Plan
    ) -> torch.Tensor:
        ctx.plan, ctx.rows = plan, len(x)
        wants_x, wants_weights, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_weights else None, weights if wants_x else None)
        values = ours(x.contiguous())  # each row is read many times
        sums = new((*plan._sizes, *values.shape[1:]), values.dtype, values.device, zeroed=True)
        return theirs(scatter_into(sums, plan, values, weights=factors_of(weights)))

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> Gradients:
        x, weights = (None if saved is None else saved.conj() for saved in ctx.saved_tensors)
        of_x = of_weights = None
        if ctx.needs_input_grad[0]:
            of_x = SumMessages.apply(gradient, weights, reversed_edges(ctx.plan, ctx.rows))
        if ctx.needs_input_grad[1]:
            of_weights = DotEnds.apply(gradient, x, ctx.plan)
        return of_x, of_weights, None


class DotEnds(torch.autograd.Function):
    """For each edge and head, the dot product of its receiver's row and its sender's."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, receivers: torch.Tensor, senders: torch.Tensor, plan: Plan
    ) -> torch.Tensor:
        ctx.plan = plan
        ctx.save_for_backward(receivers, senders)
        dots = take_dot(ours(receivers), plan._labels, ours(senders), source_of(plan, len(senders)))
        if kept_edges(plan) < len(dots):
            dots[plan._labels < 0] = 0
        return theirs(dots)

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> Gradients:
        receivers, senders = (saved.conj() for saved in ctx.saved_tensors)
        return (
            SumMessages.apply(senders, gradient, ctx.plan),
            SumMessages.apply(receivers, gradient, reversed_edges(ctx.plan, len(senders))),
            None,
        )
