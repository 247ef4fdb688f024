"""Makes Tensor methods from functions, so that they have the functions' parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, cast

from ctensor._api.wrapping import Function
from ctensor._array.calling.arguments import is_sealed
from ctensor._array.convert import assign, copy_of
from ctensor._array.tensor import become, require_writable

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

P = ParamSpec("P")


def _derived(model: Function, method: Callable[..., Any], doc: str) -> Function:
    """`method`, which passes its arguments on to `model`, as type checkers and `help` see it."""
    vars(method)["__wrapped__"], method.__doc__ = model, doc
    return cast(Function, method)


def too_many(name: str, count: int, advice: str = "") -> TypeError:
    """The error of a method that would have read its next argument as NumPy's `out`."""
    return TypeError(
        f"{name}() takes no more than {count} of its arguments by position; name the others, such "
        f"as out={advice}"
    )


def as_method(function: Function, count: int) -> Function:
    """`function` as a method that ndarray lacks, and that therefore has PyTorch's arguments.

    It takes `count` by position, and after them a boolean for `keepdim`.
    """

    def method(self: object, /, *args: Any, **keywords: Any) -> object:
        if len(args) > count and (len(args) > count + 1 or type(args[-1]) is not bool):
            raise too_many(method.__name__, count)
        if args and type(args[0]) is tuple and not args[0]:
            args = ([], *args[1:])  # PyTorch's spelling of all axes, where NumPy's tuple is none
        return function(self, *args, **keywords)

    return _derived(function, method, function.__doc__ or "")


def without_out(model: Callable[..., Any]) -> inspect.Signature:
    """The signature of an in-place method, whose `out` is the tensor itself."""
    kept = [p for p in inspect.signature(model).parameters.values() if p.name != "out"]
    return inspect.Signature(kept, return_annotation="Tensor")


def in_place(function: Function, adapt: Callable[[Function], Function] | None = None) -> Function:
    """`function` with the tensor as its `out`. `adapt` wraps the function first."""
    run = function if adapt is None else adapt(function)

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return run(self, *args, out=self, **keywords)

    vars(method)["__signature__"] = without_out(function)
    method.__doc__ = f"`ctensor.{function.__name__}` in place; returns this tensor."
    return cast(Function, method)


def overwriting(function: Function) -> Function:
    """A method that assigns the result of `function` to the tensor."""

    def overwrite(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        assign(self, function(self, *args, **keywords))
        return self

    return _derived(function, overwrite, f"`{function.__name__}` in place.")


def rebinding(name: str, view: Function) -> Function:
    """A method that makes the tensor itself the view that `view` returns."""

    def rebind(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        if is_sealed(self):
            require_writable(self)
        return become(self, view(self, *args, **keywords))

    return _derived(view, rebind, f"Make this tensor the view that `{name}` gives. No data moves.")


def copying(view: Function) -> Function:
    """A method that copies where the function `view` would share memory."""

    def copied(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        result = view(self, *args, **keywords)
        return copy_of(result) if result.storage() is self.storage() else result

    doc = f"The function `{view.__name__}`, but always a copy, as in PyTorch."
    return _derived(view, copied, doc)


def inheriting(function: Callable[P, Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """A constructor as a method such as `new_zeros`."""

    def create(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        for name in "dtype", "device":
            if keywords.get(name) is None:
                keywords[name] = getattr(self, name)
        return function(*args, **keywords)

    signature = inspect.signature(function)
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [first, *signature.parameters.values()]
    vars(create)["__signature__"] = signature.replace(parameters=parameters)
    create.__doc__ = f"`{function.__name__}`, by default with this tensor's dtype and device."
    return create
