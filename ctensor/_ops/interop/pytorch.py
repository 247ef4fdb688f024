"""Tensors as the subscripts of PyTorch's tensors."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Collection
from typing import Any

from ctensor._base.convert import copy_of
from ctensor._base.tensor import TensorBase, is_readonly

# Older versions may hand over `x[index]` as `x[index[0], index[1], ...]`.
KEEPS_SUBSCRIPTS_WHOLE = (2, 13)


def torch_function(
    cls: type,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Convert the tensors in a subscript. Every other call goes as if this method were absent."""
    torch = sys.modules["torch"]
    if function not in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))
    key = args[1]
    ambiguous = type(key) is tuple and all(isinstance(item, TensorBase) for item in key)
    if ambiguous and torch.__version__ < KEEPS_SUBSCRIPTS_WHOLE:
        raise TypeError("to index a PyTorch tensor, convert the index with torch.from_dlpack()")
    return function(*map(_for_pytorch, args))


def _for_pytorch(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_for_pytorch, value))
    if type(value) is slice:
        bounds = value.start, value.stop, value.step
        return slice(*(None if x is None else operator.index(x) for x in bounds))
    if not isinstance(value, TensorBase):
        return value
    shareable = min(value.stride(), default=0) >= 0 and not is_readonly(value)
    return sys.modules["torch"].from_dlpack(value if shareable else copy_of(value))
