"""Turns a NumPy function into one on tensors: the step that every table in this package takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ctensor._base.convert import as_tensor, assign, copy_of
from ctensor._base.dispatch import as_scalar, call, run
from ctensor._base.tensor import TensorBase, is_scalar
from ctensor._core.dtype import get_default_dtype
from ctensor._ops.calling.dialect import any_dialect

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class ValuesAndIndices(NamedTuple):
    """What `max(dim=)`, `sort(dim=)`, `topk` and their kin return."""

    values: Tensor
    indices: Tensor


ValuesAndIndices.__module__ = "ctensor"


def named_after(model: Callable[..., Any], function: Function) -> Function:
    """Give `function` the name and signature of NumPy's `model`, and a docstring that cites it."""
    module = (getattr(model, "__module__", None) or "numpy").partition("._")[0]
    function.__name__ = function.__qualname__ = model.__name__
    function.__module__ = module.replace("numpy", "ctensor")
    function.__doc__ = f"`{module}.{model.__name__}` for tensors, with the same arguments."
    function.__wrapped__ = model  # type: ignore[attr-defined]
    return function


def lifted_any(function: Callable[..., Any], *, plural: bool = False) -> Callable[..., Any]:
    """NumPy's `function` on tensors, in any dialect. With `plural`, `dim=` stands for `axes=`."""

    def on_tensors(*args: Any, **keywords: Any) -> Any:
        if "axis" in keywords:
            axis = keywords.pop("axis")
            keywords["axes" if plural else "axis"] = tuple(axis) if type(axis) is list else axis
        return run(function, args, keywords)

    return any_dialect(named_after(function, on_tensors))


def lifted(function: Callable[..., Any], *, plural: bool = False) -> Callable[..., Tensor]:
    """`lifted_any` for a function that always returns one array."""
    return lifted_any(function, plural=plural)


def at_top_level(function: Function) -> Function:
    """Name `ctensor` as the home of a function that NumPy keeps in a submodule."""
    function.__module__ = "ctensor"
    return function


def deliver(result: Any, out: Any) -> Any:
    """`result`, or `out` once it holds the result. Pairs go to pairs."""
    if out is None:
        return result
    if isinstance(result, tuple):
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise TypeError(f"out must be a tuple of {len(result)} tensors")
        for part, target in zip(result, out, strict=True):
            _require_fit(part, target)
        return type(result)(*map(deliver, result, out))
    _require_fit(result, out)
    if isinstance(out, TensorBase):
        assign(out, result)
    else:
        call(np.copyto, out, result)
    return out


def _require_fit(result: Tensor, out: Any) -> None:
    if not isinstance(out, TensorBase | np.ndarray):
        raise TypeError(f"out must be a tensor or an ndarray, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot store a result of dtype {result.dtype} as {out.dtype}")


def with_dtype(x: Any, dtype: Any) -> Tensor:
    """`x` as a tensor of `dtype`, copied only if it has another. None keeps its own."""
    tensor = as_tensor(x)
    if dtype is None or tensor.dtype == dtype:
        return tensor
    converted = copy_of(tensor, dtype, order="K")
    return as_scalar(converted) if is_scalar(tensor) else converted


def floating(x: Any) -> Tensor:
    """`x` as a tensor, with booleans and integers turned into the default float."""
    tensor = as_tensor(x)
    return with_dtype(tensor, get_default_dtype()) if tensor.dtype.kind in "biu" else tensor


def at_least_single(tensor: Tensor) -> Tensor:
    """A float tensor, widened to float32 if exponentials would overflow its own dtype."""
    return with_dtype(tensor, np.float32) if tensor.itemsize < 4 else tensor
