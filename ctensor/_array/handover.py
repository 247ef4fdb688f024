"""Hands a call that mixes our tensors with PyTorch's over to PyTorch, which keeps its graph."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from ctensor._array import pytorch
from ctensor._array.convert import copy_of
from ctensor._array.tensor import TensorBase, is_readonly


def take_over(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`function` called with PyTorch's tensors in place of ours."""
    torch = sys.modules["torch"]
    given = (*args, *keywords.values())
    # Autograd keeps operands for its backward pass, and would not notice if ctensor changed them.
    must_copy = any(pytorch.is_tensor(value) and pytorch.is_recording(value) for value in given)
    args = _converted(args, must_copy)
    if getattr(function, "__name__", "") in ("matmul", "__matmul__") and len(args) == 2:
        # PyTorch promotes in every operator but this one, and its default float is not ours.
        dtype = torch.promote_types(args[0].dtype, args[1].dtype)
        args = tuple(operand.to(dtype) for operand in args)
    named = {name: _converted(value, must_copy) for name, value in keywords.items()}
    return function(*args, **named)


def _converted(value: Any, must_copy: bool) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_converted(item, must_copy) for item in value)
    if type(value) is slice:
        bounds = value.start, value.stop, value.step
        return slice(*(None if x is None else operator.index(x) for x in bounds))
    if not isinstance(value, TensorBase):
        return value
    shareable = min(value.stride(), default=0) >= 0 and not is_readonly(value) and not must_copy
    return sys.modules["torch"].from_dlpack(value if shareable else copy_of(value))
