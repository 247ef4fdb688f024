"""Ufuncs, `where` and `clip`. NumPy chooses the dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.convert import assign, copy_of, new
from ctensor._array.devices import (
    NUMBERS,
    common_device,
    finish,
    kernels,
    promoted,
    shape_of,
    single_out,
    typed,
    unsupported,
)
from ctensor._array.tensor import TensorBase
from ctensor._array.views import reinterpreted
from ctensor._cuda.loader import binding

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

OPERATIONS: dict[str, tuple[int, str]] = binding().operations()
SYNONYMS = {"fabs": "absolute", "float_power": "power", "radians": "deg2rad", "degrees": "rad2deg"}
COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
BOOL = np.dtype(bool)


def compute(name: str, dtype: Any, target: Tensor, *inputs: Any) -> Tensor:
    """target = name(*inputs), in `dtype`. An input may be the target, but not overlap it."""
    dtype = np.dtype(dtype)
    number, kinds = OPERATIONS[name]
    if dtype.kind not in kinds:
        raise unsupported(f"{name} of {dtype}")
    operands = [x if isinstance(x, TensorBase) else np.asarray(x, dtype) for x in inputs]
    kernels(target).map(number, dtype, target, operands)
    return target


def evaluate(name: str, dtype: Any, result_dtype: Any, *inputs: Any) -> Tensor:
    """`compute` into a new tensor."""
    result = new(broadcast_shape(inputs), result_dtype, common_device(inputs))
    return compute(name, dtype, result, *inputs)


def broadcast_shape(operands: Sequence[Any]) -> tuple[int, ...]:
    shapes = {shape_of(operand) for operand in operands} - {()}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def runs(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    return getattr(np, name, None) is ufunc and SYNONYMS.get(name, name) in OPERATIONS


def apply_ufunc(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Tensor:
    inputs, rest = operands[: ufunc.nin], operands[ufunc.nin :]
    target = single_out(rest or out)
    device = common_device([*inputs, target, where])
    shape = broadcast_shape([*inputs, target, where])
    if target is not None and shape != target.shape:
        raise ValueError(f"out has shape {target.shape}, but the operands broadcast to {shape}")
    if ufunc in COMPARISONS and dtype is None:
        ufunc, inputs = with_one_integer_type(ufunc, inputs)
    *loop, result_dtype = ufunc.resolve_dtypes(
        (*map(kind_for_promotion, inputs), None if target is None else target.dtype),
        signature=(*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype)),
        casting=casting,
    )
    inputs = tuple(map(exactly_as, inputs, loop))
    name = SYNONYMS.get(ufunc.__name__, ufunc.__name__)
    if name == "invert" and result_dtype == BOOL:
        name = "logical_not"
    if name == "power" and loop[1].kind == "i" and any_negative(inputs[1]):
        raise ValueError("Integers to negative integer powers are not allowed.")
    if target is not None and where is True and writes_directly(target, result_dtype, inputs):
        return compute(name, loop[0], target, *inputs)
    result = compute(name, loop[0], new(shape, result_dtype, device, fortran=order == "F"), *inputs)
    if target is not None and where is not True:
        result = select(where, typed(result, target.dtype), target)
    return finish(result, target)


def kind_for_promotion(operand: Any) -> Any:
    """Python's own numbers are weak: they adopt the other operand's precision."""
    return type(operand) if type(operand) in (int, float, complex) else promoted(operand)


def exactly_as(operand: Any, dtype: np.dtype[Any]) -> Any:
    """Kernels compute in at least `dtype`, so only a cast that changes values needs doing first."""
    if not isinstance(operand, TensorBase):
        return np.asarray(operand, dtype)[()]
    return operand if np.can_cast(operand.dtype, dtype) else copy_of(operand, dtype)


def with_one_integer_type(
    comparison: np.ufunc, inputs: tuple[Any, ...]
) -> tuple[np.ufunc, tuple[Any, ...]]:
    """The same comparison, for integers whose ranges no dtype covers."""
    if not all(type(x) is int or promoted(x).kind in "iu" for x in inputs):
        return comparison, inputs
    tensors = [x for x in inputs if isinstance(x, TensorBase)]
    if len(tensors) == 1:
        tensor, limits = tensors[0], np.iinfo(tensors[0].dtype)
        number = int(inputs[inputs[0] is tensor])
        if limits.min <= number <= limits.max:
            return comparison, tuple(
                x if x is tensor else tensor.dtype.type(number) for x in inputs
            )
        always = comparison(*(0 if x is tensor else 1 if number > 0 else -1 for x in inputs))
        return (np.equal if always else np.not_equal), (tensor, tensor)
    if not tensors or promoted(*inputs).kind != "f":
        return comparison, inputs
    # Signed against uint64: a negative number stands in as 0, and its opponent as 1.
    signed = next(x for x in inputs if x.dtype.kind == "i")
    negative = evaluate("less", np.int64, BOOL, signed, 0)
    return comparison, tuple(
        evaluate("where", np.uint64, np.uint64, negative, int(x is not signed), x) for x in inputs
    )


def any_negative(exponent: Any) -> bool:
    if not isinstance(exponent, TensorBase):
        return bool(exponent < 0)
    flags = evaluate("less", np.int64, BOOL, exponent, 0)
    return flags.numel() > 0 and len(kernels(flags).find_true(flags.reshape(-1))) > 0


def writes_directly(target: Tensor, dtype: np.dtype[Any], inputs: Sequence[Any]) -> bool:
    """Whether no thread would read an input that another has overwritten."""
    start = target.storage().data_ptr()
    end = start + target.storage().nbytes
    place = (target.data_ptr(), target.shape, target.strides, target.itemsize)
    for tensor in (x for x in inputs if isinstance(x, TensorBase)):
        storage = tensor.storage()
        meets = storage.data_ptr() < end and start < storage.data_ptr() + storage.nbytes
        if meets and (tensor.data_ptr(), tensor.shape, tensor.strides, tensor.itemsize) != place:
            return False
    return bool(target.dtype == dtype)


def select(condition: Any, x: Any, y: Any) -> Tensor:
    """`np.where` with three arguments."""
    dtype = promoted(x, y)
    common_device([condition, x, y])
    condition = bool(condition) if isinstance(condition, NUMBERS) else typed(condition, BOOL)
    return evaluate("where", dtype, dtype, condition, x, y)


def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    low, high = a_min if min is None else min, a_max if max is None else max
    if promoted(a).kind in "iu":
        limits = np.iinfo(promoted(a))
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if low is None and high is None:
        return finish(copy_of(a), out)
    if low is None or high is None:
        bound = (np.minimum, high) if low is None else (np.maximum, low)
        return apply_ufunc(bound[0], a, bound[1], out=out)
    dtype, target = promoted(a, low, high), single_out(out)
    if target is not None and not np.can_cast(dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot cast the result of clip from {dtype} to {target.dtype}")
    return finish(evaluate("clip", dtype, dtype, a, low, high), target)


def round_to(a: Tensor, decimals: int = 0, out: Any = None) -> Tensor:
    if a.dtype.kind in "iu" and decimals >= 0:
        return finish(copy_of(a), out)
    if decimals == 0:
        return apply_ufunc(np.rint, a, out=out)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    factor = 10.0 ** abs(decimals)
    whole = apply_ufunc(np.rint, apply_ufunc(there, a, factor))
    return finish(typed(apply_ufunc(back, whole, factor), a.dtype), out)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    device = common_device([a, b, rtol, atol])
    reference = new(shape_of(b), promoted(b if isinstance(b, TensorBase) else a, b, 1.0), device)
    assign(reference, b)
    distance = apply_ufunc(np.absolute, apply_ufunc(np.subtract, a, reference))
    close = (distance <= atol + rtol * abs(reference)) & apply_ufunc(np.isfinite, reference)
    close = close | (reference == a)
    return close | ((reference != reference) & (a != a)) if equal_nan else close


def divide_with_remainder(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    return apply_ufunc(np.floor_divide, a, b), apply_ufunc(np.remainder, a, b)


def real_parts(tensor: Tensor) -> Tensor:
    """A dense complex tensor as a real one with a last axis of two."""
    return reinterpreted(tensor[..., None], np.finfo(tensor.dtype).dtype)
