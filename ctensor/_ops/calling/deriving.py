"""Makes a method from a function, so that it has the function's parameters."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def derived(model: Function, method: Callable[..., Any], doc: str) -> Function:
    """`method`, which passes its arguments on to `model`, as type checkers and `help` see it."""
    vars(method)["__wrapped__"], method.__doc__ = model, doc
    return cast(Function, method)


def without_out(model: Callable[..., Any]) -> inspect.Signature:
    """The signature of an in-place method, whose `out` is the tensor itself."""
    kept = [p for p in inspect.signature(model).parameters.values() if p.name != "out"]
    return inspect.Signature(kept, return_annotation="Tensor")
