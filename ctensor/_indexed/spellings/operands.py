"""How the indexing adapters read their arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ctensor._array import foreign
from ctensor._array.calling.types import Array, ArrayLike, DType, Target
from ctensor._array.convert import as_tensor, is_plain, same_labels, same_units, unmask
from ctensor._array.tensor import TensorBase, require_writable
from ctensor._indexed.access import as_index
from ctensor._indexed.indexer import shaped

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Written = TypeVar("Written", bound=Target)  # changed in place, and returned

ARRAYS = (TensorBase, np.ndarray)
SEQUENCES = (list, tuple)


def destination(target: Target) -> Any:
    """The writable Tensor or ndarray behind `target`. Basic keys give views of either.

    A mask or a unit stays with it, for `scatter` to check.
    """
    if isinstance(target, TensorBase):
        require_writable(target)
        return target
    if not isinstance(target, np.ndarray):
        return foreign.target_array(target)
    if not target.flags.writeable:
        raise ValueError("the destination is read-only")
    return target if type(target) is np.ndarray or is_annotated(target) else np.asarray(target)


def is_annotated(data: object) -> bool:
    """Whether `data` has a unit, or a mask that hides something."""
    return foreign.hidden_in(data) is not None or foreign.unit_of(data) is not None


def native(dtype: DType) -> DType:
    return dtype.newbyteorder("=")


def is_shareable(array: Array) -> bool:
    """Whether a tensor can lie over the array's memory."""
    evenly_spaced = not any(stride % array.itemsize for stride in array.strides)
    return array.dtype.isnative and array.flags.aligned and evenly_spaced


def as_operand(values: ArrayLike) -> Any:
    """`values` with a shape. Python scalars stay as they are, so that they suit any device.

    So do a mask and a unit, for `scatter` to honour.
    """
    if type(values) is np.ndarray:
        return as_tensor(values)
    if isinstance(values, TensorBase) or np.isscalar(values):
        return values
    if not is_plain(values) and is_annotated(values) and hasattr(values, "shape"):
        return values
    data, visible = unmask(values)
    return as_tensor(data) if visible is None else np.ma.array(data, mask=~visible)


def as_labels(index: ArrayLike) -> Any:
    """An integer tensor, or a masked array of integers for `scatter` to skip or refuse."""
    data, visible = unmask(index, nulls=True)
    labels = as_index(data)
    return labels if visible is None else np.ma.array(data, mask=~visible)


def as_table(data: ArrayLike, pick: Callable[..., Any], *args: Any, out: object = None) -> Any:
    """`data` for `pick(data, *args)`, which must read nothing that a mask hides.

    An ndarray stays one, since `gather` reads any layout without a copy.
    """
    if out is not None:
        same_units(data, out)
    values, visible = unmask(data)
    if visible is not None and not pick(visible, *args).all():
        raise foreign.masked_error(data)
    return values if type(values) is np.ndarray else as_tensor(values)


def keeping_labels(convert: Callable[[Any], Any], operand: ArrayLike) -> Any:
    """`convert(operand)`, unless it has pandas' or xarray's labels for `scatter` to check."""
    return operand if not is_plain(operand) and same_labels(operand) else convert(operand)


def shape_of(operand: Any) -> tuple[int, ...]:
    return np.shape(operand) if isinstance(operand, SEQUENCES) else getattr(operand, "shape", ())


def flat(tensor: Tensor) -> Tensor:
    """The elements in C order as a vector, which is a view if it can be."""
    return shaped(tensor, -1)
