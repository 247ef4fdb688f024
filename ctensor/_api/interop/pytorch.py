"""Tensors among the arguments of PyTorch's functions and operators."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from typing import Any

from ctensor._array.handover import take_over
from ctensor._array.tensor import TensorBase

# Older versions may hand over `x[index]` as `x[index[0], index[1], ...]`.
KEEPS_SUBSCRIPTS_WHOLE = (2, 13)


def torch_function(
    cls: type,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Convert the operands of a PyTorch tensor's methods, operators and subscripts.

    Every other call goes as if this method were absent.
    """
    torch = sys.modules["torch"]
    if getattr(function, "__qualname__", "").partition(".")[0] not in ("Tensor", "TensorBase"):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))
    if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
        key = args[1]
        ambiguous = type(key) is tuple and all(isinstance(item, TensorBase) for item in key)
        if ambiguous and torch.__version__ < KEEPS_SUBSCRIPTS_WHOLE:
            raise TypeError("to index a PyTorch tensor, convert the index with torch.from_dlpack()")
    return take_over(function, args, kwargs or {})
