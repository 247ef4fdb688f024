"""New tensors: filled with one value, evenly spaced, or the coordinates of a grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np

from ctensor._api.axes import broadcast_arrays
from ctensor._api.conversion import asarray, model_of
from ctensor._array.calling.arguments import (
    integers,
    on_host,
    placement,
    read_order,
    size_arguments,
    viewable,
    with_default_float,
    write_into,
)
from ctensor._array.calling.dialect import dialects, flag_at
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import (
    Array,
    ArrayLike,
    Casting,
    DeviceLike,
    DTypeLike,
    Order,
    Out,
    Real,
    ShapeLike,
    Target,
)
from ctensor._array.convert import (
    as_tensor,
    assign,
    cast_for_assignment,
    copy_of,
    new,
    same_labels,
    same_units,
    unmask,
)
from ctensor._array.dispatch import call
from ctensor._array.foreign import masked_error
from ctensor._array.tensor import TensorBase, host
from ctensor._array.views import permuted
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "arange", "c_", "copyto", "empty", "empty_like", "full", "full_like", "geomspace", "indices",
    "linspace", "logspace", "meshgrid", "mgrid", "ogrid", "ones", "ones_like", "r_", "zeros",
    "zeros_like",
]  # fmt: skip

# What may follow a first size: more sizes, then a dtype and an order.
SizeOrOption: TypeAlias = SupportsIndex | DTypeLike | None


Built = TypeVar("Built")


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
        if where is True:
            assign(target, values)
        elif target.is_cuda:
            assign(target, call(np.where, where, values, target))
        else:  # the other elements are not written, since another thread may own them
            wanted = np.asarray(call(np.where, where, True, False))
            np.copyto(host(target), host(values), where=wanted)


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


def _placed(
    values: Array, bounds: tuple[object, ...], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    """Values computed from `bounds`, on `device` or else where the bounds are."""
    if device is None:
        device = next((x.device for x in bounds if isinstance(x, TensorBase) and x.is_cuda), None)
    return asarray(with_default_float(values, bounds) if dtype is None else values, device=device)


@dialects(end="stop")
def arange(
    start: Real | None = None,
    stop: Real | None = None,
    step: Real | None = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    end: Real | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values from `start` (or 0) up to but not including `stop`, `step` apart."""
    dtype, device = placement(dtype, device, out, requires_grad)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() needs a stop")
    bounds = (0 if start is None else start, stop, 1 if step is None else step)
    numbers: list[Any] = [x[()] if type(x) is np.ndarray else x for x in map(on_host, bounds)]
    values = np.arange(*numbers, dtype=None if dtype is None else as_dtype(dtype))
    return deliver(_placed(values, bounds, dtype, device), out, resize=True)


def _spacing(start: ArrayLike, stop: ArrayLike | None, num: int | None) -> tuple[Any, Any, int]:
    if stop is None:
        raise TypeError("expected a stop")
    same_labels(start, stop)
    return on_host(start), on_host(stop), 50 if num is None else num


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    num: int | None = None,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    end: ArrayLike | None = None,
    steps: int | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor: ...
@overload
def linspace(*args: object, retstep: Literal[True], **others: object) -> tuple[Tensor, Tensor]: ...
@dialects(end="stop", steps="num")
def linspace(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    num: int | None = None,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    end: ArrayLike | None = None,
    steps: int | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`num` (50) evenly spaced values from `start` to `stop`; with `retstep`, their spacing too."""
    dtype, device = placement(dtype, device, out, requires_grad)
    low, high, num = _spacing(start, stop, num)
    values, step = np.linspace(low, high, num, endpoint, retstep=True, dtype=dtype, axis=axis)
    result = deliver(_placed(values, (start, stop), dtype, device), out, resize=True)
    return (result, asarray(step, device=result.device)[()]) if retstep else result


@dialects(end="stop", steps="num")
@flag_at(3, "endpoint", "base")
def logspace(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    num: int | None = None,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    end: ArrayLike | None = None,
    steps: int | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, stop, num)`. PyTorch's `base` needs its keyword."""
    dtype, device = placement(dtype, device, out, requires_grad)
    low, high, num = _spacing(start, stop, num)
    values = np.logspace(low, high, num, endpoint, on_host(base), dtype, axis)
    return deliver(_placed(values, (start, stop, base), dtype, device), out, resize=True)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    same_labels(start, stop)
    values = np.geomspace(on_host(start), on_host(stop), num, endpoint, dtype, axis)
    return _placed(values, (start, stop), dtype, device)


def _holds_arrays(items: Sequence[object]) -> bool:
    return len(items) > 1 and getattr(items[0], "ndim", 0) > 0


def meshgrid(
    *arrays: ArrayLike,
    copy: bool = True,
    sparse: bool = False,
    indexing: Literal["xy", "ij"] = "xy",
) -> tuple[Tensor, ...]:
    """One tensor of coordinates for each vector, over the grid that the vectors span.

    With "xy" the first two axes are swapped, as in a plot. PyTorch's default is "ij".
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    if len(arrays) == 1 and isinstance(arrays[0], list | tuple) and _holds_arrays(arrays[0]):
        raise TypeError(
            "meshgrid() of a list of vectors is ambiguous: write meshgrid(*vectors, indexing='ij') "
            "for PyTorch's grid, or meshgrid(concatenate(vectors)) for NumPy's single vector"
        )
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = tuple(
        viewable(array).reshape([-1 if d == axis else 1 for d in range(len(arrays))])
        for axis, array in zip(axes, arrays, strict=True)
    )
    if not sparse:
        grids = broadcast_arrays(*grids)
    return tuple(copy_of(grid) for grid in grids) if copy else grids


@overload
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: Literal[False] = False,
    *,
    device: DeviceLike | None = None,
) -> Tensor: ...
@overload
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    *,
    sparse: Literal[True],
    device: DeviceLike | None = None,
) -> tuple[Tensor, ...]: ...
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: bool = False,
    *,
    device: DeviceLike | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """A grid's coordinates along each axis: stacked, or if `sparse` a tuple that broadcasts."""
    if sparse:
        parts: tuple[np.ndarray, ...] = np.indices(dimensions, dtype, sparse=True)
        return tuple(asarray(part, device=device) for part in parts)
    return asarray(np.indices(dimensions, dtype), device=device)


class _Bracketed(Generic[Built]):
    def __init__(self, name: str, summary: str) -> None:
        self._build = getattr(np, name).__getitem__
        self.__doc__ = f"{summary}, as `numpy.{name}[...]` builds it. CPU only."

    def __getitem__(self, key: object) -> Built:
        return call(self._build, key)


mgrid: _Bracketed[Tensor] = _Bracketed("mgrid", "A dense grid from slices")
ogrid: _Bracketed[Tensor | tuple[Tensor, ...]] = _Bracketed(
    "ogrid", "A grid from slices, in parts that broadcast"
)
r_: _Bracketed[Tensor] = _Bracketed("r_", "Slices, numbers and tensors joined along the first axis")
c_: _Bracketed[Tensor] = _Bracketed("c_", "Slices and tensors joined as columns")
