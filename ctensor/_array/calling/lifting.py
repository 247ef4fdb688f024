"""Turns a NumPy function into one on tensors: the step that every table in this package takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, DTypeLike
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import as_scalar, run
from ctensor._array.tensor import is_scalar
from ctensor._core.dtype import get_default_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class ValuesAndIndices(NamedTuple):
    """What `max(dim=)`, `sort(dim=)`, `topk` and their kin return."""

    values: Tensor
    indices: Tensor


ValuesAndIndices.__module__ = "ctensor"


class MinAndMax(NamedTuple):
    """What `aminmax` returns."""

    min: Tensor
    max: Tensor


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


def lifted(function: Callable[..., Any], **renames: str | int) -> Callable[..., Any]:
    """`on_tensors`, in any dialect. The stub of the module that lifts it states its types."""
    return dialects(with_dim=None, **renames)(on_tensors(function))


def at_top_level(function: Function) -> Function:
    """Name `ctensor` as the home of a function that NumPy keeps in a submodule."""
    function.__module__ = "ctensor"
    return function


def with_dtype(x: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    """`x` as a tensor of `dtype`, copied only if it has another. None keeps its own."""
    tensor = as_tensor(x)
    if dtype is None or tensor.dtype == dtype:
        return tensor
    converted = copy_of(tensor, dtype, order="K")
    return as_scalar(converted) if is_scalar(tensor) else converted


def floating(x: ArrayLike) -> Tensor:
    """`x` as a tensor, with booleans and integers turned into the default float."""
    tensor = as_tensor(x)
    return with_dtype(tensor, get_default_dtype()) if tensor.dtype.kind in "biu" else tensor


def at_least_single(tensor: Tensor) -> Tensor:
    """A float tensor, widened to float32 if exponentials would overflow its own dtype."""
    return with_dtype(tensor, np.float32) if tensor.itemsize < 4 else tensor
