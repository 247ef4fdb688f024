"""New tensors that are filled with one value, or with none."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor, assign, cast_for_assignment, new
from ctensor._base.dispatch import call
from ctensor._base.tensor import TensorBase
from ctensor._base.views import permuted
from ctensor._ops.calling.arguments import (
    ArrayLike,
    Device,
    DTypeLike,
    ShapeLike,
    constructor,
    integers,
    named_operand,
    one_of,
    read_order,
    size_arguments,
    write_into,
)
from ctensor._ops.creation.sources import asarray

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def filled(tensor: Tensor, value: ArrayLike) -> Tensor:
    """`tensor`, after `value`, from any device, has been broadcast over it."""
    if isinstance(value, TensorBase | np.ndarray):
        value = asarray(value, device=tensor.device)
    assign(tensor, value)
    return tensor


def _allocate(
    shape: ShapeLike,
    dtype: DTypeLike,
    order: str | None,
    device: Device,
    zeroed: bool = False,
) -> Tensor:
    return new(shape, dtype, device, zeroed=zeroed, fortran=read_order(order, "C", "CF") == "F")


def _shaped(name: str, value: int | None, summary: str) -> Callable[..., Tensor]:
    def create(
        shape: ShapeLike = None,
        *more: Any,
        dtype: DTypeLike = None,
        order: str | None = None,
        device: Device = None,
        size: ShapeLike = None,
    ) -> Tensor:
        if more or size is not None or shape is None:
            shape, rest = size_arguments(() if shape is None else (shape, *more), size)
            if len(rest) > 2:
                raise TypeError(f"{name}() takes only a dtype and an order after the shape")
            rest += (None, None)
            dtype = one_of(rest[0], dtype, "a positional and a keyword dtype")
            order = one_of(rest[1], order, "a positional and a keyword order")
        tensor = _allocate(shape, dtype, order, device, zeroed=value == 0)
        return filled(tensor, value) if value else tensor

    create.__name__ = create.__qualname__ = name
    create.__doc__ = (
        f"A new tensor {summary}.\n\n"
        f"Call it as `{name}((2, 3), dtype=None, order='C', device=None)` or `{name}(2, 3)`."
    )
    return constructor(create)


empty = _shaped("empty", None, "whose values are whatever its memory held")
zeros = _shaped("zeros", 0, "of zeros")
ones = _shaped("ones", 1, "of ones")


@constructor
def full(
    shape: ShapeLike = None,
    fill_value: ArrayLike = None,
    dtype: DTypeLike = None,
    order: str | None = "C",
    *,
    device: Device = None,
    size: ShapeLike = None,
) -> Tensor:
    """A new tensor filled with `fill_value`, which also gives the default dtype."""
    shape, _ = size_arguments((), shape, size)
    if fill_value is None:
        raise TypeError("full() needs a fill_value")
    if dtype is None:
        dtype = asarray(fill_value).dtype
    if device is None and isinstance(fill_value, TensorBase):
        device = fill_value.device
    return filled(_allocate(shape, dtype, order, device=device), fill_value)


def copyto(
    dst: ArrayLike, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True
) -> None:
    """Copy `src`, broadcast, into `dst`, at the places where `where` holds."""
    with write_into(dst) as target:
        np.copyto(np.empty((), target.dtype), _stand_in(src), casting)
        values = cast_for_assignment(src, target)
        assign(target, values if where is True else call(np.where, where, values, target))


def _stand_in(value: ArrayLike) -> Any:
    """A host scalar that NumPy's casting rules treat as they treat `value`."""
    return value if np.isscalar(value) else np.zeros((), as_tensor(value).dtype)


def _like(
    x: ArrayLike,
    dtype: DTypeLike,
    order: str | None,
    shape: ShapeLike,
    device: Device,
    zeroed: bool = False,
) -> Tensor:
    model = asarray(x)
    shape = model.shape if shape is None else integers(shape)
    order = read_order(order, "K")
    axes = list(range(len(shape)))
    if order == "F" or (order != "C" and model.is_contiguous("F") and not model.is_contiguous()):
        axes.reverse()
    elif order == "K" and len(shape) == model.ndim and not model.is_contiguous():
        axes.sort(key=lambda axis: -abs(model.strides[axis]))
    result = new(
        [shape[axis] for axis in axes],
        model.dtype if dtype is None else dtype,
        model.device if device is None else device,
        zeroed=zeroed,
    )
    return permuted(result, [axes.index(axis) for axis in range(len(axes))])


def _alike(name: str, value: int | None, summary: str) -> Callable[..., Tensor]:
    def create(
        x: ArrayLike,
        /,
        dtype: DTypeLike = None,
        order: str | None = "K",
        subok: bool = True,
        shape: ShapeLike = None,
        *,
        device: Device = None,
    ) -> Tensor:
        tensor = _like(x, dtype, order, shape, device, zeroed=value == 0)
        return filled(tensor, value) if value else tensor

    create.__name__ = create.__qualname__ = name
    create.__doc__ = f"{summary} with the shape, dtype, memory order and device of `x`."
    return named_operand(constructor(create))


empty_like = _alike("empty_like", None, "An unfilled tensor")
zeros_like = _alike("zeros_like", 0, "Zeros")
ones_like = _alike("ones_like", 1, "Ones")


@named_operand
@constructor
def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike = None,
    *,
    device: Device = None,
) -> Tensor:
    """`fill_value` in the shape, dtype, memory order and device of `x`."""
    return filled(_like(x, dtype, order, shape, device), fill_value)
