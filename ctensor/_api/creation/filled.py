"""New tensors that are filled with one value, or with none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from ctensor._api.creation.sources import asarray, model_of
from ctensor._array.calling.arguments import (
    integers,
    on_host,
    placement,
    read_order,
    size_arguments,
    write_into,
)
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import (
    ArrayLike,
    Casting,
    DeviceLike,
    DTypeLike,
    Order,
    Out,
    ShapeLike,
    Target,
)
from ctensor._array.convert import (
    as_tensor,
    assign,
    cast_for_assignment,
    new,
    same_labels,
    same_units,
    unmask,
)
from ctensor._array.dispatch import call
from ctensor._array.foreign import masked_error
from ctensor._array.tensor import TensorBase
from ctensor._array.views import permuted

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# What may follow a first size: more sizes, then a dtype and an order.
SizeOrOption: TypeAlias = SupportsIndex | DTypeLike | None


def filled(tensor: Tensor, value: ArrayLike) -> Tensor:
    """`tensor`, after `value`, from any device, has been broadcast over it."""
    if isinstance(value, TensorBase | np.ndarray):
        value = asarray(as_tensor(value), device=tensor.device)
    assign(tensor, value)
    return tensor


def _create(
    value: int | None,
    shape: ShapeLike | None,
    more: tuple[SizeOrOption, ...],
    size: ShapeLike | None,
    dtype: DTypeLike | None,
    order: Order | None,
    device: DeviceLike | None,
    out: Out,
    requires_grad: bool,
) -> Tensor:
    if more or size is not None or shape is None:
        shape, rest = size_arguments(() if shape is None else (shape, *more), size)
        kind, layout, *extra = (*rest, None, None)
        if len(extra) > 2 or (kind is not None and dtype is not None) or (layout and order):
            raise TypeError("expected at most one dtype and one order after the shape")
        dtype, order = dtype if kind is None else kind, order if layout is None else layout
    dtype, device = placement(dtype, device, out, requires_grad)
    tensor = new(shape, dtype, device, zeroed=value == 0, fortran=_is_fortran(order))
    return deliver(filled(tensor, value) if value else tensor, out, resize=True)


def _is_fortran(order: Order | None) -> bool:
    return read_order(order, "C", "CF") == "F"


def empty(
    shape: ShapeLike | None = None,
    *more: SizeOrOption,
    dtype: DTypeLike | None = None,
    order: Order | None = None,
    device: DeviceLike | None = None,
    size: ShapeLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor of shape `(2, 3)` or `2, 3`, whose values are whatever its memory held."""
    return _create(None, shape, more, size, dtype, order, device, out, requires_grad)


def zeros(
    shape: ShapeLike | None = None,
    *more: SizeOrOption,
    dtype: DTypeLike | None = None,
    order: Order | None = None,
    device: DeviceLike | None = None,
    size: ShapeLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor of zeros: `zeros((2, 3), dtype, order)` or `zeros(2, 3)`."""
    return _create(0, shape, more, size, dtype, order, device, out, requires_grad)


def ones(
    shape: ShapeLike | None = None,
    *more: SizeOrOption,
    dtype: DTypeLike | None = None,
    order: Order | None = None,
    device: DeviceLike | None = None,
    size: ShapeLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor of ones: `ones((2, 3), dtype, order)` or `ones(2, 3)`."""
    return _create(1, shape, more, size, dtype, order, device, out, requires_grad)


def full(
    shape: ShapeLike | None = None,
    fill_value: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    order: Order | None = "C",
    *,
    device: DeviceLike | None = None,
    size: ShapeLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor filled with `fill_value`, which also gives the default dtype."""
    shape, _ = size_arguments((), shape, size)
    if fill_value is None:
        raise TypeError("full() needs a fill_value")
    dtype, device = placement(dtype, device, out, requires_grad)
    if dtype is None:
        dtype = asarray(fill_value).dtype
    if device is None and isinstance(fill_value, TensorBase):
        device = fill_value.device
    tensor = new(shape, dtype, device, fortran=_is_fortran(order))
    return deliver(filled(tensor, fill_value), out, resize=True)


def copyto(
    dst: Target, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True
) -> None:
    """Copy `src`, broadcast, into `dst`, at the places where `where` holds."""
    same_units(dst, src)
    same_labels(src, where)
    data, visible = unmask(src)
    if visible is not None and np.logical_and(on_host(where), ~visible).any():
        raise masked_error(src)
    with write_into(dst) as target:
        np.copyto(np.empty((), target.dtype), _stand_in(data), casting)
        values = cast_for_assignment(data, target)
        assign(target, values if where is True else call(np.where, where, values, target))


def _stand_in(value: ArrayLike) -> Any:
    """A host scalar that NumPy's casting rules treat as they treat `value`."""
    return value if np.isscalar(value) else np.zeros((), as_tensor(value).dtype)


def _like(
    x: ArrayLike,
    dtype: DTypeLike | None,
    order: Order | None,
    shape: ShapeLike | None,
    device: DeviceLike | None,
    zeroed: bool = False,
) -> Tensor:
    model = model_of(x)
    shape = model.shape if shape is None else integers(shape)
    letter = read_order(order, "K")
    axes = list(range(len(shape)))
    if letter == "K" and len(shape) != model.ndim:
        letter = "C"
    if letter == "F" or (letter != "C" and model.is_contiguous("F") and not model.is_contiguous()):
        axes.reverse()
    elif letter == "K" and not model.is_contiguous():
        axes.sort(key=lambda axis: -abs(model.strides[axis]))
    result = new(
        [shape[axis] for axis in axes],
        model.dtype if dtype is None else dtype,
        model.device if device is None else device,
        zeroed=zeroed,
    )
    return permuted(result, [axes.index(axis) for axis in range(len(axes))])


@dialects
def empty_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: Order | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """An unfilled tensor with the shape, dtype, memory order and device of `x`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    return deliver(_like(x, dtype, order, shape, device), out, resize=True)


@dialects
def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: Order | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Zeros with the shape, dtype, memory order and device of `x`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    return deliver(_like(x, dtype, order, shape, device, zeroed=True), out, resize=True)


@dialects
def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: Order | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones with the shape, dtype, memory order and device of `x`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    return deliver(filled(_like(x, dtype, order, shape, device), 1), out, resize=True)


@dialects
def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Order | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """`fill_value` in the shape, dtype, memory order and device of `x`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    return deliver(filled(_like(x, dtype, order, shape, device), fill_value), out, resize=True)
