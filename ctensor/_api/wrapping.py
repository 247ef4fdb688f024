"""Turns NumPy's functions into functions on tensors, and tells type checkers their signatures.

    @wraps_numpy(np.kron, other="b")
    def kron(a: ArrayLike, b: ArrayLike) -> Tensor: ...

Such a `def` only declares the types. The call goes to NumPy with the caller's own arguments, so
their defaults and their errors are those of the installed version.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numpy.lib.array_utils import normalize_axis_tuple

from ctensor._array.calling.dialect import Decorator, dialects
from ctensor._array.calling.out import deliver
from ctensor._array.convert import as_tensor
from ctensor._array.dispatch import as_scalar, run

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def named_after(model: Callable[..., Any], function: Function) -> Function:
    """Give `function` the name and signature of NumPy's `model`, and a docstring that cites it."""
    module = (getattr(model, "__module__", None) or "numpy").partition("._")[0]
    function.__name__ = function.__qualname__ = model.__name__
    function.__module__ = module.replace("numpy", "ctensor")
    function.__doc__ = f"`{module}.{model.__name__}` for tensors, with the same arguments."
    function.__wrapped__ = model  # type: ignore[attr-defined]
    return function


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's `function`, taking and returning tensors."""

    def converting(*args: object, **keywords: Any) -> object:
        if type(keywords.get("axis")) is list:
            keywords["axis"] = tuple(keywords["axis"])
        return run(function, args, keywords)

    return named_after(function, converting)


def in_any_dialect(function: Callable[..., Any], **renames: str | int) -> Callable[..., Any]:
    """`on_tensors`, which also takes the other dialects' keywords."""
    return dialects(with_dim=None, **renames)(on_tensors(function))


def implemented_by(function: Callable[..., Any]) -> Decorator:
    """A decorator that replaces a declaration with `function`, which keeps the declared type."""
    return cast(Decorator, lambda declaration: function)


def wraps_numpy(function: Callable[..., Any], **renames: str | int) -> Decorator:
    """A decorator that replaces a declaration with NumPy's `function`, on tensors."""
    return implemented_by(in_any_dialect(function, **renames))


def typed_as(model: Function, function: Callable[..., Any]) -> Function:
    """`function`, which has the signature that was declared for `model`."""
    return cast(Function, function)


# PyTorch lets `dim` be 0 or -1 on a 0-d tensor, as if it were a vector of one element.


def _is_zero_d(args: tuple[object, ...]) -> bool:
    return bool(args) and (getattr(args[0], "ndim", 1) == 0 or isinstance(args[0], numbers.Number))


def _without_axis(part: Tensor) -> Tensor:
    return as_scalar(part.reshape(())) if part.shape == (1,) else part


def as_vector(function: Function) -> Function:
    """`function`, given a 0-d operand as a vector. Its results then lose that axis again."""

    @functools.wraps(function)
    def adapted(*args: Any, **keywords: Any) -> object:
        if not _is_zero_d(args):
            return function(*args, **keywords)
        out = keywords.pop("out", None)
        result = function(as_tensor(args[0])[None], *args[1:], **keywords)
        if isinstance(result, tuple):
            return deliver(type(result)(*map(_without_axis, result)), out)
        return deliver(_without_axis(result), out)

    return cast(Function, adapted)


def over_everything(reduce: Function) -> Function:
    """`reduce`, to which the one axis of a 0-d operand is the same as all axes."""

    def reducing(*args: Any, **keywords: Any) -> object:
        if _is_zero_d(args) and keywords.get("axis") is not None:
            normalize_axis_tuple(keywords.pop("axis"), 1, "dim")
        return reduce(*args, **keywords)

    return cast(Function, reducing)


def with_zero_d_dim(
    function: Callable[..., Any], adapt: Callable[[Callable[..., Any]], Callable[..., Any]]
) -> Callable[..., Any]:
    """`in_any_dialect`, with one of the adapters above for the calls that say `dim=`."""
    plain = on_tensors(function)
    return dialects(with_dim=adapt(plain))(plain)
