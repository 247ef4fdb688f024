"""How the indexing adapters read their arguments and write their results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ctensor._base.convert import as_tensor, assign, copy_of, writable_target, write_back
from ctensor._base.tensor import TensorBase, require_writable
from ctensor._base.views import reshaped

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Target = TypeVar("Target")  # a Tensor or an ndarray, written in place

ARRAYS = (TensorBase, np.ndarray)


def destination(target: Any) -> Any:
    """The writable Tensor or plain ndarray behind `target`. Basic keys give views of either."""
    if isinstance(target, TensorBase):
        require_writable(target)
        return target
    if not isinstance(target, np.ndarray):
        raise TypeError(f"can only write into a Tensor or an ndarray, not {type(target).__name__}")
    if not target.flags.writeable:
        raise ValueError("the destination is read-only")
    return np.asarray(target)


def overwrite(target: Any, result: Tensor) -> None:
    """Copy a finished result into a destination, which is how several steps become one write."""
    tensor = writable_target(target)
    if tensor.shape != result.shape:
        raise ValueError(f"out has shape {tensor.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, tensor.dtype, "same_kind"):
        raise TypeError(f"cannot write {result.dtype} into an out of {tensor.dtype}")
    assign(tensor, result)
    write_back(target, tensor)


def as_operand(values: Any) -> Any:
    """`values` with a shape. Python scalars stay as they are, so that they suit any device."""
    return values if np.isscalar(values) else as_tensor(values)


def shape_of(operand: Any) -> tuple[int, ...]:
    return getattr(operand, "shape", ())


def flat(tensor: Tensor) -> Tensor:
    """The elements in C order as a vector, which is a view if it can be."""
    view = reshaped(tensor, -1)
    return flat(copy_of(tensor)) if view is None else view
