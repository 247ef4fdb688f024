"""Makes a method from a function, so that it has the function's parameters."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def derived(model: Function, method: Callable[..., Any], doc: str) -> Function:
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

    return derived(function, method, function.__doc__ or "")


def without_out(model: Callable[..., Any]) -> inspect.Signature:
    """The signature of an in-place method, whose `out` is the tensor itself."""
    kept = [p for p in inspect.signature(model).parameters.values() if p.name != "out"]
    return inspect.Signature(kept, return_annotation="Tensor")
