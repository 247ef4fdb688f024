"""Operators on the groups along one axis. A sum and a gather are each other's derivatives.

All start with the arguments `src, index, like, dim, form`. The result has the length of `like`
along `dim`, and _index.py says what the index means.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ctensor._array.convert import assign
from ctensor._indexed.access import as_index
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.bounds import STRICT, require_room
from ctensor._indexed.gather import gather
from ctensor._indexed.groups.edges import softmax_into
from ctensor._indexed.indexer import shaped
from ctensor._indexed.request import implied_size, parse
from ctensor._indexed.scatter import scatter, scatter_into
from ctensor.torch._bridge import drop_where_hint, extent, ours
from ctensor.torch._complex import divided, magnitude, times
from ctensor.torch._index import checked_offsets, lined_shape, read_groups, read_index, resized
from ctensor.torch._internals import are_plain
from ctensor.torch._operator import BatchAxes, Derivatives, Operator, Step, batched, register

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Groups(NamedTuple):
    """The arguments that follow `src`."""

    index: torch.Tensor
    like: torch.Tensor
    dim: int
    form: str

    def spread(self, table: torch.Tensor, length: int) -> torch.Tensor:
        """Give each of so many members its group's value, and a dropped one 0."""
        return group_gather(table, self.index, extent(length, table), self.dim, self.form)

    def totals(self, members: torch.Tensor) -> torch.Tensor:
        """Give each member its group's sum."""
        return self.spread(group_sum(members, *self), members.size(self.dim))

    def only_members(self, values: torch.Tensor) -> torch.Tensor:
        """`values`, with 0 for what a Plan drops."""
        if self.form != "dropping":
            return values
        index = self.index.view(lined_shape(self.index.shape, self.dim, values.ndim))
        return values.masked_fill(index < 0, 0)


class OnGroups(Operator):
    schema = "Tensor src, Tensor index, Tensor like, int dim, str form"

    def shape(self, src: Any, index: Any, like: Any, dim: int, *_: Any) -> Sequence[int]:
        return resized(src.shape, dim, like.size(0))

    def batch(self, size: int, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        src, index, like, dim, *rest = args
        if any(isinstance(axis, int) for axis in axes[2:]):
            return super().batch(size, axes, *args)
        src = batched(src, axes[0], size, 0)
        if axes[1] is not None or index.ndim != 1:
            index = batched(index, axes[1], 1, 0)
            index = index.reshape(index.size(0), *lined_shape(index.shape[1:], dim, src.ndim - 1))
        result = self.call(src, index, like, dim + 1, *rest)
        return result.expand(size, *result.shape[1:]), 0  # a count follows the index alone


class Sum(OnGroups):
    name = "sum"

    def run(self, result: Tensor, src: Any, index: Any, like: Any, dim: int, form: str) -> None:
        groups = read_groups(src, index, like.size(0), dim, form)
        op: Any = self.name
        assign(result, op == "prod")
        if labels := groups.by_element(src.shape):
            scatter(result, labels, dim, 0, ours(src), op, mode=groups.mode, along=True)
        else:
            labels, mode = groups.arguments()
            scatter_into(result, labels, ours(src), op, axis=groups.axis, mode=mode)

    def backward(self, step: Step, gradient: Any, src: Any, *how: Any) -> Derivatives:
        groups = Groups(*how)
        return (groups.spread(gradient, step.shapes[0][groups.dim]),)

    def tangent(self, result: Any, tangents: Derivatives, src: Any, *how: Any) -> torch.Tensor:
        return self.call(tangents[0], *how)


class Gather(OnGroups):
    """Here `src` has a value for each group, and the result one for each member."""

    name = "gather"

    def run(self, result: Tensor, src: Any, index: Any, like: Any, dim: int, form: str) -> None:
        groups = read_index(index, result.shape, src.size(dim), dim, form)
        fill = None if groups.mode is STRICT else np.zeros((), result.dtype)
        options: Any = {"mode": groups.mode, "out": result, "fill": fill}
        if labels := groups.by_element(result.shape):
            gather(ours(src), labels, dim, 0, along=True, **options)
        else:
            gather(ours(src), groups.arrays, groups.axis, groups.axis, **options)

    def backward(self, step: Step, gradient: Any, src: Any, index: Any, *how: Any) -> Derivatives:
        _, dim, form = how
        return (group_sum(gradient, index, extent(step.shapes[0][dim], gradient), dim, form),)

    tangent = Sum.tangent


class Product(Sum):
    name = "prod"

    def keeps(self, needs: Sequence[bool]) -> Sequence[bool]:
        return (True,)

    def backward(self, step: Step, gradient: Any, src: Any, *how: Any) -> Derivatives:
        groups = Groups(*how)
        return (times(groups.spread(gradient, src.size(groups.dim)), fellows(src, groups).conj()),)

    def tangent(self, result: Any, tangents: Derivatives, src: Any, *how: Any) -> torch.Tensor:
        return group_sum(times(tangents[0], fellows(src, Groups(*how))), *how)


def fellows(members: torch.Tensor, groups: Groups) -> torch.Tensor:
    """For each member, the product of the others in its group."""

    def summed_over_others(terms: torch.Tensor) -> torch.Tensor:
        return groups.totals(terms) - terms

    count, is_zero = members.size(groups.dim), members == 0
    has_zeros = may_hold(is_zero)  # they cannot be divided out, so they are kept apart
    factors = members.masked_fill(is_zero, 1) if has_zeros else members
    products = group_product(factors, *groups)
    is_lost = products.isinf() | (magnitude(products) < torch.finfo(products.dtype).tiny)
    if may_hold(is_lost):  # there, the magnitudes are multiplied apart, as logarithms
        is_scaled = groups.spread(is_lost, count) & factors.isfinite()
        scales = torch.where(is_scaled, magnitude(factors), 1)
        factors, growth = divided(factors, scales), summed_over_others(scales.double().log()).exp()
        found = divided(groups.spread(group_product(factors, *groups), count), factors)
        found = times(found, growth).to(members.dtype)
    else:
        found = divided(groups.spread(products, count), factors)
    if has_zeros:  # a lone zero stays a factor, which the second derivative needs
        zeros = summed_over_others(is_zero.long())
        lone_zero = summed_over_others(members.masked_fill(~is_zero, 0))
        found = found.masked_fill((zeros > 0) & found.isinf(), 0)
        found = times(found, torch.where(zeros == 1, lone_zero, zeros == 0))
    return found


def may_hold(mask: torch.Tensor) -> bool:
    """A traced graph must serve any data, so it takes every such branch."""
    return torch.compiler.is_compiling() or not are_plain(mask) or bool(mask.any())


class Count(OnGroups):
    """The members in each group, shaped to broadcast against their sums."""

    name, operands, dtype = "count", 0, torch.int64

    def shape(self, src: Any, index: Any, like: Any, dim: int, *_: Any) -> Sequence[int]:
        return resized(lined_shape(index.shape, dim, src.ndim), dim, like.size(0))

    def run(self, result: Tensor, src: Any, index: Any, like: Any, dim: int, form: str) -> None:
        members = resized(result.shape, dim, src.size(dim))
        if form == "offsets":
            lengths = np.diff(checked_offsets(index, members, len(like), dim))
            counts, axis = as_index(lengths, device=result.device), 0
        else:
            groups = read_index(index, members, len(like), dim, form)
            if groups.plan is None:
                counts = aggregate(groups.arrays, 1, "count", size=groups.sizes, mode=groups.mode)
            else:
                counts = groups.plan.counts
            axis = groups.axis
        assign(result, shaped(counts, (*counts.shape, *[1] * (result.ndim - axis - counts.ndim))))


class Softmax(OnGroups):
    """The result has the shape of `src`."""

    name, schema, keeps_result = "softmax", f"{OnGroups.schema}, bool log", True

    def shape(self, src: Any, *_: Any) -> Sequence[int]:
        return src.shape

    def run(self, result: Tensor, src: Any, index: Any, like: Any, *how: Any) -> None:
        dim, form, log = how
        groups = read_groups(src, index, len(like), dim, form)
        labels, mode = groups.arguments()
        request = parse(labels, ours(src), size=groups.sizes, axis=groups.axis, mode=mode)
        softmax_into(result, request, log)

    def backward(self, step: Step, gradient: Any, src: Any, *how: Any) -> Derivatives:
        groups, log = Groups(*how[:-1]), how[-1]
        if log:
            return (groups.only_members(gradient) - step.result.exp() * groups.totals(gradient),)
        weighted = gradient * step.result
        return (weighted - step.result * groups.totals(weighted),)

    def tangent(self, result: Any, tangents: Any, src: Any, *how: Any) -> torch.Tensor:
        groups, log = Groups(*how[:-1]), how[-1]
        shares = result.exp() if log else result
        change = tangents[0] - groups.totals(shares * tangents[0])
        return groups.only_members(change) if log else shares * change


class Reach(Operator):
    """An `extent` as long as the labels imply, or as the largest of the offsets."""

    name, schema, operands = "reach", "Tensor index, str form", 0

    def fake(self, *args: Any) -> torch.Tensor:
        return extent(torch.library.get_ctx().new_dynamic_size(), args[0])

    def kernel(self, *args: Any) -> torch.Tensor:
        index, form = args
        # Along an axis that was expanded, one place has all the labels.
        distinct = index[tuple(slice(None if step else 1) for step in index.stride())]
        try:
            labels = as_index(ours(distinct), "indptr" if form == "offsets" else "index")
        except TypeError as error:
            drop_where_hint(error)
            raise
        length = max(implied_size(labels) - (form == "offsets"), 0)
        require_room(length, (length,), True, labels.device)
        return extent(length, index)

    def batch(self, size: int, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        raise ValueError("under vmap, an index cannot decide the result's size; pass dim_size")


group_sum = register(Sum())
group_gather = register(Gather())
group_product = register(Product())
group_count = register(Count())
group_softmax = register(Softmax())
reach = register(Reach())


def expanded(values: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """`values.expand(shape)`, with a gradient whose bits ignore PyTorch's thread count."""
    if not (values.requires_grad and torch.is_grad_enabled()):
        return values.expand(shape)
    values = values[(None,) * (len(shape) - values.ndim)]
    for dim, length in enumerate(shape):
        if values.size(dim) == 1:
            zero = torch.zeros(1, dtype=torch.int64, device=values.device)
            values = group_gather(values, zero, extent(length, values), dim, "labels")
    return values.expand(shape)


def summed_to(values: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """`values.sum_to_size(shape)` for as many axes. PyTorch's own sums follow the thread count."""
    for dim, length in enumerate(shape):
        if length == 1 and values.size(dim) != 1:
            zero = torch.zeros(1, dtype=torch.int64, device=values.device)
            values = group_sum(values, zero, extent(1, values), dim, "labels")
    return values
