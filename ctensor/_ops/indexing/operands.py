"""How the indexing adapters read their arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ctensor._base.convert import as_tensor, copy_of
from ctensor._base.tensor import TensorBase, require_writable
from ctensor._base.views import reshaped
from ctensor._ops.calling.types import ArrayLike, Target

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Written = TypeVar("Written", bound=Target)  # changed in place, and returned

ARRAYS = (TensorBase, np.ndarray)


def destination(target: Target) -> Any:
    """The writable Tensor or plain ndarray behind `target`. Basic keys give views of either."""
    if isinstance(target, TensorBase):
        require_writable(target)
        return target
    if not isinstance(target, np.ndarray):
        raise TypeError(f"can only write into a Tensor or an ndarray, not {type(target).__name__}")
    if not target.flags.writeable:
        raise ValueError("the destination is read-only")
    return np.asarray(target)


def as_operand(values: ArrayLike) -> Any:
    """`values` with a shape. Python scalars stay as they are, so that they suit any device."""
    return values if np.isscalar(values) else as_tensor(values)


def shape_of(operand: object) -> tuple[int, ...]:
    return getattr(operand, "shape", ())


def flat(tensor: Tensor) -> Tensor:
    """The elements in C order as a vector, which is a view if it can be."""
    view = reshaped(tensor, -1)
    return flat(copy_of(tensor)) if view is None else view
