"""Registers an operator with PyTorch, with its rules for shapes, derivatives and batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual

from ctensor._indexed.bounds import NegativeLabelError
from ctensor.torch._bridge import (
    drop_where_hint,
    hand_over,
    is_inexact,
    negative_index_error,
    new_result,
)
from ctensor.torch._internals import (
    apply_at_one_level,
    are_plain,
    at_one_level,
    below_autograd,
    following_tangents,
)

Derivatives: TypeAlias = Sequence[torch.Tensor | None]  # one for each operand
BatchAxes: TypeAlias = Sequence[Any]  # for each argument, the axis that vmap maps over, or None

LIBRARY = torch.library.Library("ctensor", "DEF")
# A kernel waits for the GPU, to report a bad index, so no CUDA graph can capture it.
TAGS = [
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "cudagraph_unsafe")
    if hasattr(torch.Tag, name)
]


class Step(NamedTuple):
    """What a backward pass knows of its call, besides the arguments."""

    needs: Sequence[bool]  # which operands need a gradient
    shapes: Sequence[Any]  # of the operands
    result: Any  # if the operator keeps it


class Operator:
    """One operator with one result. Each method ends with the arguments that `schema` lists.

    Only `run` sees data. The others may be traced, and differentiated again, so they are written
    with PyTorch's operators and ours.
    """

    name: str
    schema: str
    operands = 1  # so many leading arguments have derivatives
    dtype: torch.dtype | None = None  # of the result, unless it is the first argument's
    keeps_result = False
    starts_at_zero = False  # such a result takes untouched memory, which is zero already
    call: Callable[..., torch.Tensor]

    shape: Callable[..., Sequence[int]]
    run: Callable[..., object]  # (result, ...) fills our view of the result
    backward: Callable[..., Derivatives]  # (step, gradient, ...); an operand not kept is None
    tangent: Callable[..., torch.Tensor]  # (result, tangents, ...)

    def keeps(self, needs: Sequence[bool]) -> Sequence[bool]:
        """Which operands the backward pass reads. By default, the result is linear in each."""
        return (False,) if self.operands == 1 else (needs[1], needs[0])

    def fake(self, *args: Any) -> torch.Tensor:
        return args[0].new_empty(self.shape(*args), dtype=self.dtype)

    # As in PyTorch, overflow is not reported. Training with a scaled loss overflows on purpose.
    @np.errstate(all="ignore")
    def kernel(self, *args: Any) -> torch.Tensor:
        shape, dtype = self.shape(*args), self.dtype or args[0].dtype
        result, written = new_result(shape, dtype, args[0], self.starts_at_zero)
        try:
            self.run(written, *args)
        except NegativeLabelError as error:
            raise negative_index_error(error) from None
        except TypeError as error:
            drop_where_hint(error)
            raise
        return hand_over(result, written)

    def batch(self, size: int, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        """The results of a batch of calls, and their axis. By default, they are made one by one."""
        columns = [
            arg.unbind(axis) if isinstance(axis, int) else [arg] * size
            for arg, axis in zip(args, axes, strict=True)
        ]
        return torch.stack([self.call(*row) for row in zip(*columns, strict=True)]), 0


def batched(tensor: Any, axis: int | None, size: int, to: int) -> Any:
    """A tensor or None, with vmap's axis moved to `to`. Without one, it is repeated there."""
    if tensor is None:
        return None
    if axis is None:
        tensor, axis = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(axis, to)


class Derivative(torch.autograd.Function):
    """Joins a finished result to its arguments, at one level of PyTorch's transforms."""

    rules: Operator

    @classmethod
    def forward(cls, ctx: Any, call: list[Any], *args: Any) -> torch.Tensor:
        result, _, has_graph = ctx.call = call
        ctx.set_materialize_grads(False)
        rules, needs = cls.rules, ctx.needs_input_grad[1:]
        if has_graph and True in needs:
            cls.require_constant(needs)
            count, kept = rules.operands, rules.keeps(needs)
            tensors, ctx.others = [result if rules.keeps_result else None], list(args)
            for at, arg in enumerate(args):
                if isinstance(arg, torch.Tensor):
                    ctx.others[at] = None
                    tensors.append(arg if at >= count or kept[at] else None)
                else:
                    tensors.append(None)
            ctx.shapes = [None if arg is None else arg.shape for arg in args[:count]]
            ctx.save_for_backward(*tensors)
        return result

    @classmethod
    def backward(cls, ctx: Any, gradient: torch.Tensor | None) -> Derivatives:
        rules, needs = cls.rules, ctx.needs_input_grad[1:]
        found: Derivatives = ()
        if gradient is not None:
            result, *saved = ctx.saved_tensors
            args = [b if a is None else a for a, b in zip(saved, ctx.others, strict=True)]
            found = rules.backward(Step(needs, ctx.shapes, result), gradient, *args)
        return (None, *found, *[None] * (len(needs) - len(found)))

    @classmethod
    def jvp(cls, ctx: Any, _: None, *tangents: torch.Tensor | None) -> torch.Tensor:
        cls.require_constant([tangent is not None for tangent in tangents])
        result, args, _ = ctx.call
        with following_tangents(True):
            primals = [
                arg if tangent is None else unpack_dual(arg, level=0).primal
                for arg, tangent in zip(args, tangents, strict=True)
            ]
            return cls.rules.tangent(result, tangents[: cls.rules.operands], *primals)

    @classmethod
    def require_constant(cls, varies: Sequence[bool]) -> None:
        count = cls.rules.operands
        if True in varies[count:]:
            name = cls.rules.schema.split(", ")[varies.index(True, count)].split()[-1]
            raise TypeError(f"{cls.rules.name} has no derivative by {name}; pass its detach()")


def register(rules: Operator) -> Callable[..., torch.Tensor]:
    """Define `torch.ops.ctensor.<name>`, and return a function that does what it does."""
    name = rules.name
    LIBRARY.define(f"{name}({rules.schema}) -> Tensor", tags=TAGS)
    operator = getattr(torch.ops.ctensor, name).default
    derivative: Any = type(type(rules).__name__, (Derivative,), {"rules": rules})
    apply = apply_at_one_level(derivative)
    places = [at for at, part in enumerate(rules.schema.split(", ")) if part.startswith("Tensor")]

    def attach(result: torch.Tensor, args: Sequence[Any]) -> torch.Tensor:
        if not (rules.operands and is_inexact(result.dtype)):
            return result
        call = [result, args, torch.is_grad_enabled()]
        try:
            return apply(call, *args)
        finally:
            call.clear()  # the result's own node holds it

    # After a graph break, torch.compile would try to trace the kernels themselves.
    @torch.compiler.disable
    def differentiate(*args: Any) -> torch.Tensor:
        with below_autograd():
            result = operator(*args)
        with at_one_level():
            return attach(result, args)

    @torch.compiler.disable
    def call_eagerly(*args: Any) -> torch.Tensor:
        """The dispatcher is slow beside a small call, so it is left out where it would be idle."""
        tensors = [args[at] for at in places if args[at] is not None]
        if not are_plain(*tensors):
            return operator(*args)
        is_recording = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        return attach(rules.kernel(*args), args) if is_recording else rules.kernel(*args)

    def call(*args: Any) -> torch.Tensor:
        return operator(*args) if torch.compiler.is_compiling() else call_eagerly(*args)

    def batch(info: Any, axes: BatchAxes, *args: Any) -> tuple[torch.Tensor, int]:
        return rules.batch(info.batch_size, axes, *args)

    LIBRARY.impl(name, differentiate, "Autograd")
    LIBRARY.impl(name, torch.compiler.disable(rules.kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, rules.fake, lib=LIBRARY)
    torch.library.register_vmap(operator, batch, lib=LIBRARY)
    rules.call = call
    return call
