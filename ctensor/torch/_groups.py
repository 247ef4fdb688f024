"""Differentiable operations on the groups along one axis.

Each backward pass is written with these operations too, so it can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch
from torch.autograd.function import FunctionCtx

from ctensor._array.convert import assign, new
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.bounds import STRICT, require_room
from ctensor._indexed.gather import take
from ctensor._indexed.groups.edges import group_softmax
from ctensor._indexed.integer_means import floor_means
from ctensor._indexed.plan import Plan
from ctensor._indexed.scatter import scatter_into
from ctensor._indexed.types import Mode, ScatterOp
from ctensor.torch._bridge import ours, theirs

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Groups(NamedTuple):
    labels: Tensor | Plan  # a vector, or its Plan without a source
    size: int
    axis: int

    def fold(self, members: torch.Tensor, op: ScatterOp) -> torch.Tensor:
        """Each group's sum or product, in the members' own dtype."""
        values = ours(members)
        shape = (*values.shape[: self.axis], self.size, *values.shape[self.axis + 1 :])
        require_room(math.prod(shape) * values.itemsize, (self.size,), False, values.device)
        table = new(shape, values.dtype, values.device, zeroed=op == "sum")
        if op == "prod":
            assign(table, 1)
        mode = self.labels.mode if isinstance(self.labels, Plan) else cast(Mode, STRICT)
        return theirs(scatter_into(table, self.labels, values, op, axis=self.axis, mode=mode))

    def counts(self, ndim: int) -> torch.Tensor:
        """Shaped to broadcast against a result with `ndim` axes."""
        if isinstance(self.labels, Plan):
            found = self.labels.counts
        else:
            found = aggregate(self.labels, 1, "count", size=self.size)
        return theirs(found).view(self.size, *[1] * (ndim - self.axis - 1))


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, members: torch.Tensor, groups: Groups) -> torch.Tensor:
        ctx.groups = groups
        return groups.fold(members, "sum")

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return Gather.apply(gradient, ctx.groups), None


class Gather(torch.autograd.Function):
    """Gives each member its group's value, and a dropped one 0."""

    @staticmethod
    def forward(ctx: FunctionCtx, table: torch.Tensor, groups: Groups) -> torch.Tensor:
        ctx.groups = groups
        if isinstance(groups.labels, Plan):
            return theirs(groups.labels.gather(ours(table), groups.axis))
        return theirs(take(ours(table), groups.labels, groups.axis))

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return Sum.apply(gradient, ctx.groups), None


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, members: torch.Tensor, groups: Groups) -> torch.Tensor:
        ctx.groups = groups
        ctx.save_for_backward(members)
        return groups.fold(members, "prod")

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        (members,), groups = ctx.saved_tensors, ctx.groups

        def summed_over_others(terms: torch.Tensor) -> torch.Tensor:
            return Gather.apply(Sum.apply(terms, groups), groups) - terms

        # The product of a member's fellows, with the zeros kept apart since they cannot be divided
        # out. A lone zero among them stays a factor, which the second derivative needs.
        is_zero = members == 0
        factors = members.masked_fill(is_zero, 1).conj()
        with np.errstate(over="ignore"):
            products, growth = Product.apply(factors, groups), None
        is_lost = products.isinf() | (products.abs() < torch.finfo(products.dtype).tiny)
        if is_lost.any():  # there, the magnitudes are multiplied apart, as logarithms
            is_scaled = (Gather.apply(is_lost.long(), groups) > 0) & factors.isfinite()
            scales = torch.where(is_scaled, factors.detach().abs(), 1)
            factors, growth = factors / scales, summed_over_others(scales.double().log2()).exp2()
            products = Product.apply(factors, groups)
        found = Gather.apply(gradient * products, groups) / factors
        if growth is not None:
            found = (found * growth).to(found.dtype)
        if is_zero.any():
            zeros = summed_over_others(is_zero.long())
            lone_zero = summed_over_others(members.masked_fill(~is_zero, 0)).conj()
            found = found.masked_fill((zeros > 0) & found.isinf(), 0)
            found = found * torch.where(zeros == 1, lone_zero, zeros == 0)
        return found, None


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, scores: torch.Tensor, groups: Groups) -> torch.Tensor:
        labels, size, axis = ctx.groups = groups
        shares = theirs(group_softmax(labels, ours(scores), size=size, axis=axis))
        ctx.save_for_backward(shares)
        return shares

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        (shares,) = ctx.saved_tensors
        weighted = gradient * shares
        totals = Gather.apply(Sum.apply(weighted, ctx.groups), ctx.groups)
        return weighted.addcmul_(shares, totals, value=-1), None


def mean_of(
    total: Callable[..., torch.Tensor], terms: list[torch.Tensor], counts: torch.Tensor
) -> torch.Tensor:
    """`total(*terms) / counts`. Integers round down, and an empty group keeps its sum."""
    counts = counts.clamp(min=1)
    if terms[0].is_floating_point() or terms[0].is_complex():
        return total(*terms).div(counts).to(terms[0].dtype)

    def exact_total(*digits: Tensor) -> Tensor:
        return ours(total(*(theirs(each).long() for each in digits)))

    given, most = list(map(ours, terms)), int(counts.sum()) + 1
    return theirs(floor_means(given, exact_total, ours(counts.long()), most, given[0].dtype))
