"""Message passing and dot products on a graph's edges, without a row in memory for each edge."""

from __future__ import annotations

import math

import torch

from ctensor._indexed.groups.edges import common_shape
from ctensor._indexed.plan import Plan
from ctensor.torch._bridge import cast, computed_as, is_inexact, require_tensor
from ctensor.torch._edges import dots, send
from ctensor.torch._extremes import extremes, pick, winners
from ctensor.torch._groups import Groups, expanded, group_count
from ctensor.torch._plans import tensors_of
from ctensor.torch._scatter import Reduce, mean_of, reduced, require_reduce


def propagate(
    plan: Plan, x: torch.Tensor, weights: torch.Tensor | None = None, reduce: Reduce = "sum"
) -> torch.Tensor:
    """Send each node's row along its edges, and combine the messages that arrive at each node.

    The result is that of `scatter(weights * x[src], dst, 0, reduce=reduce)`, with gradients for
    `x` and `weights`. Only "mul", and a weighted mean of integers, store the messages.

    plan: the edges, as `ctensor.Plan(dst, nodes, source=src)`. The first backward pass sorts them
        by `src`, and keeps that order for as long as the Plan lives, so reuse the Plan.
    x: one row for each node that sends.
    weights: one for each edge. With more axes than `dst`, they broadcast against the messages, as
        `(edges, heads, 1)` does against `(edges, heads, width)`.
    reduce: as in `scatter`, so "mean" divides by the number of edges, not by their total weight.

    >>> plan = ct.Plan([0, 0, 1], 3, source=[1, 2, 0])  # the edges 1 -> 0, 2 -> 0 and 0 -> 1
    >>> ctt.propagate(plan, torch.tensor([1.0, 10.0, 100.0]))
    tensor([110.,   1.,   0.])
    """
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be a Plan(dst, size, source=src), not {type(plan).__name__}")
    require_tensor(x, "x")
    labels, source, bins = tensors_of(plan, x)
    if source is None:
        raise ValueError("the Plan has no source; make it as Plan(dst, size, source=src)")
    if x.ndim == 0:
        raise ValueError("x has no axes, but needs one row for each node that sends")
    dtype, factors = x.dtype, None
    if weights is not None:
        require_tensor(weights, "weights", x.device)
        dtype = product_dtype(x, weights)
        factors = per_edge(cast(weights, computed_as(dtype)), labels, x)
    require_reduce(reduce, dtype)
    groups = Groups(labels.flatten(), bins.flatten(), 0, "dropping")
    rows = cast(x, computed_as(dtype))
    try:
        result = pass_messages(rows, factors, groups, source.flatten(), reduce)
    except ValueError:
        if weights is not None:  # the operators know only the shape that `per_edge` gave them
            require_fitting(weights, labels, x)
        raise
    return cast(result if bins.ndim == 1 else result.unflatten(0, bins.shape), dtype)


def product_dtype(x: torch.Tensor, weights: torch.Tensor) -> torch.dtype:
    """`torch.result_type`, which torch.compile cannot trace."""
    if weights.ndim:
        return torch.promote_types(x.dtype, weights.dtype)
    return (x.new_empty(0) * weights.detach()).dtype


def per_edge(weights: torch.Tensor, labels: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """One axis of edges, and then one for each of a row's. Any of them may have length 1."""
    edges, row = labels.ndim, x.ndim - 1
    lined = weights[(..., *[None] * row)] if row and weights.ndim <= edges else weights
    if lined.ndim > edges + row:
        raise weights_error(weights, labels, x)
    if lined.ndim < edges + row:
        lined = lined[(None,) * (edges + row - lined.ndim)]
    if edges < 2:
        return lined if edges else lined[None]
    try:
        return expanded(lined, (*labels.shape, *lined.shape[edges:])).flatten(0, edges - 1)
    except RuntimeError:
        require_fitting(weights, labels, x)
        raise


def require_fitting(weights: torch.Tensor, labels: torch.Tensor, x: torch.Tensor) -> None:
    row = x.shape[1:] if weights.ndim > labels.ndim else ()
    pairs = zip(reversed(weights.shape), reversed((*labels.shape, *row)), strict=False)
    if any(n not in (1, m) for n, m in pairs):
        raise weights_error(weights, labels, x) from None


def weights_error(weights: torch.Tensor, labels: torch.Tensor, x: torch.Tensor) -> ValueError:
    return ValueError(
        f"weights of shape {tuple(weights.shape)} must broadcast to the edges, "
        f"{tuple(labels.shape)}, or to the messages, {(*labels.shape, *x.shape[1:])}"
    )


def pass_messages(
    x: torch.Tensor, weights: torch.Tensor | None, groups: Groups, source: torch.Tensor, reduce: str
) -> torch.Tensor:
    def total(terms: torch.Tensor) -> torch.Tensor:
        return send(terms, weights, groups.index, source, True, groups.like, False)

    if reduce == "sum" or reduce == "add":
        return total(x)
    if reduce == "mean" and (weights is None or is_inexact(x.dtype)):
        members = groups.index[(..., *[None] * (x.ndim - 1))]
        return mean_of(total, x, None, group_count(members, *groups))
    if weights is None and reduce != "mul":
        return extremes(x, *groups, source, reduce)
    if weights is None or reduce == "mul" or reduce == "mean":
        if weights is not None and reduce == "mean":
            x, weights = x.long(), weights.long()
        each = torch.arange(source.size(0), device=x.device)
        messages = send(x, weights, each, source, False, source, False)
        return reduced(messages, groups, reduce, None)

    edges = winners(x, *groups, source, reduce, weights)
    rows = source.long() % x.size(0)
    senders = pick(rows + 1, edges.flatten(), 0).view(edges.shape) - 1  # -1 for an empty group
    columns = torch.arange(math.prod(weights.shape[1:]), device=x.device).view(weights.shape[1:])
    places = edges.clamp(max=weights.size(0) - 1) * columns.numel() + columns
    factors = pick(weights.flatten(), places.masked_fill(senders < 0, -1).flatten(), 0)
    return pick(x, senders, 0) * factors.view(edges.shape)


def take_dot(a: torch.Tensor, i: torch.Tensor, b: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
    """Compute a dot product for each edge: `(a[i] * b[j]).sum(-1)`, without storing those rows.

    a, b: tensors with the same number of axes, at least two. The axes after the first broadcast,
        so `(nodes, heads, width)` gives a product for each head. Both get gradients.
    i, j: the rows of `a` and of `b` to multiply. They broadcast against each other, and negative
        numbers count from the end.

    >>> x = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    >>> ctt.take_dot(x, torch.tensor([0, 1]), x, torch.tensor([2, 2]))
    tensor([17., 39.])
    """
    require_tensor(a, "a")
    for tensor, name in ((i, "i"), (b, "b"), (j, "j")):
        require_tensor(tensor, name, a.device)
    if a.ndim != b.ndim or a.ndim < 2:
        raise ValueError(
            "a and b need the same number of axes, and at least two, but have shapes "
            f"{tuple(a.shape)} and {tuple(b.shape)}; the order is take_dot(a, i, b, j)"
        )
    dtype = torch.promote_types(a.dtype, b.dtype)
    dtype = dtype if is_inexact(dtype) else torch.int64
    try:
        i, j = torch.broadcast_tensors(i, j)
    except RuntimeError:
        common_shape("i and j", tuple(i.shape), tuple(j.shape))
        raise
    wide = computed_as(dtype)
    found = dots(cast(a, wide), cast(b, wide), i.flatten(), j.flatten(), False, [-1])
    return cast(found.view((*i.shape, *found.shape[1:-1])), dtype)
