"""PyTorch lets `dim` be 0 or -1 on a 0-d tensor, as if it were a vector of one element."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numpy.lib.array_utils import normalize_axis_tuple

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.lifting import on_tensors
from ctensor._array.calling.out import deliver
from ctensor._array.convert import as_tensor
from ctensor._array.dispatch import as_scalar

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def _is_zero_d(args: tuple[object, ...]) -> bool:
    return bool(args) and (getattr(args[0], "ndim", 1) == 0 or isinstance(args[0], numbers.Number))


def _without_axis(part: Tensor) -> Tensor:
    return as_scalar(part.reshape(())) if part.shape == (1,) else part


def as_vector(function: Function) -> Function:
    """`function`, given a 0-d operand as a vector. Its results then lose that axis again."""

    @functools.wraps(function)
    def lifting(*args: Any, **keywords: Any) -> object:
        if not _is_zero_d(args):
            return function(*args, **keywords)
        out = keywords.pop("out", None)
        result = function(as_tensor(args[0])[None], *args[1:], **keywords)
        if isinstance(result, tuple):
            return deliver(type(result)(*map(_without_axis, result)), out)
        return deliver(_without_axis(result), out)

    return cast(Function, lifting)


def over_everything(reduce: Function) -> Function:
    """`reduce`, to which the one axis of a 0-d operand is the same as all axes."""

    def reducing(*args: Any, **keywords: Any) -> object:
        if _is_zero_d(args) and keywords.get("axis") is not None:
            normalize_axis_tuple(keywords.pop("axis"), 1, "dim")
        return reduce(*args, **keywords)

    return cast(Function, reducing)


def lifted_along(
    function: Callable[..., Any], adapt: Callable[[Callable[..., Any]], Callable[..., Any]]
) -> Callable[..., Any]:
    """`lifted`, with one of the adapters above for the calls that say `dim=`."""
    plain = on_tensors(function)
    return dialects(with_dim=adapt(plain))(plain)
