"""What the arguments of `Tensor(...)` mean, and PyTorch's classes for one dtype each."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ctensor._api.conversion import asarray, converted, model_of
from ctensor._api.creation import empty
from ctensor._array.calling.arguments import integers, is_integer, size_arguments
from ctensor._array.calling.types import ArrayLike, DeviceLike, DType, DTypeLike, Order, ShapeLike
from ctensor._array.convert import new
from ctensor._array.tensor import TensorBase
from ctensor._array.views import view_of_storage
from ctensor._core.dtype import set_default_dtype
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "is_complex", "is_floating_point", "is_storage",
    "ndarray", "set_default_tensor_type",
]  # fmt: skip

# The word in each class name, as in "torch.FloatTensor".
WORDS = {
    "bool": "Bool",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "uint8": "Byte",
    "uint16": "UInt16",
    "uint32": "UInt32",
    "uint64": "UInt64",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "Float",
    "float64": "Double",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
}


def initial_tensor(
    arguments: tuple[Any, ...], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    """The tensor for: nothing, sizes, a Size, a Storage or data, each with an optional dtype."""
    if not arguments:
        return new(0, dtype, device)
    source, rest = arguments[0], arguments[1:]
    if rest and is_integer(source) and is_integer(rest[0]):
        shape, rest = size_arguments(arguments)
        source = Size(integers(shape))
    if len(rest) + (dtype is not None) > 1 or (rest and is_integer(rest[0])):
        raise TypeError("expected either data or sizes, and at most one dtype")
    dtype = rest[0] if rest else dtype
    if isinstance(source, Size):
        return new(source, dtype, device, zeroed=True)
    if isinstance(source, Storage):
        whole = view_of_storage(source, source.dtype, 0, len(source))
        return converted(whole, dtype, device, copy=False)
    return asarray(source, dtype, device=device)


def typed_tensor(arguments: tuple[Any, ...], dtype: DTypeLike, device: DeviceLike | None) -> Tensor:
    """As `Tensor(...)`, but a lone integer is a size, and a Storage takes `set_`'s arguments."""
    if len(arguments) == 1 and isinstance(arguments[0], int | np.integer):
        arguments = (Size(arguments),)
    if len(arguments) > 2 and isinstance(arguments[0], Storage):
        return initial_tensor(arguments[:1], dtype, device).set_(*arguments)
    return initial_tensor(arguments, dtype, device)


class TensorType(type):
    """A class that makes plain Tensors, and counts every CPU tensor of its dtype as an instance."""

    dtype: DType

    def __call__(cls, *args: ArrayLike | Storage, device: DeviceLike | None = None) -> Tensor:
        return typed_tensor(args, cls.dtype, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, TensorBase)
            and not instance.is_cuda
            and instance.dtype == cls.dtype
        )


def _tensor_type(dtype: str) -> TensorType:
    namespace = {
        "dtype": np.dtype(dtype),
        "__module__": "ctensor",
        "__doc__": f"A tensor of {dtype}: from data, zeroed from sizes, over a Storage, or empty.",
    }
    return TensorType(f"{WORDS[dtype]}Tensor", (), namespace)


BoolTensor: TensorType = _tensor_type("bool")
CharTensor: TensorType = _tensor_type("int8")
ShortTensor: TensorType = _tensor_type("int16")
IntTensor: TensorType = _tensor_type("int32")
LongTensor: TensorType = _tensor_type("int64")
ByteTensor: TensorType = _tensor_type("uint8")
HalfTensor: TensorType = _tensor_type("float16")
FloatTensor: TensorType = _tensor_type("float32")
DoubleTensor: TensorType = _tensor_type("float64")


class _AnyTensorType(type):
    def __call__(
        cls, shape: ShapeLike, dtype: DTypeLike | None = None, *, order: Order | None = None
    ) -> Tensor:
        return empty(shape, dtype, order)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, TensorBase)


class ndarray(metaclass=_AnyTensorType):
    """NumPy's name for the class: every Tensor is an instance, and calling it is `empty`."""


def _bfloat16() -> DType:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def bfloat16() -> DType:
    """The value of `ctensor.bfloat16`, which `hasattr` must not find without its package."""
    try:
        return _bfloat16()
    except ImportError:
        message = "bfloat16 needs the ml_dtypes package: pip install ml_dtypes"
        raise AttributeError(message) from None


def _read_type(kind: TensorType | DTypeLike) -> tuple[DTypeLike, str | None]:
    """The dtype, and any kind of device, that a class, a class name or a dtype stands for."""
    if isinstance(kind, TensorType):
        return kind.dtype, "cpu"
    if not (isinstance(kind, str) and kind.endswith("Tensor")):
        return kind, None
    module, _, name = kind.rpartition(".")
    for dtype, word in WORDS.items():
        if name == f"{word}Tensor" and module.removesuffix(".cuda") in ("", "torch", "ctensor"):
            place = "cuda" if module.endswith(".cuda") else "cpu"
            return _bfloat16() if dtype == "bfloat16" else dtype, place
    raise ValueError(f"unknown tensor type {kind!r}; expected a name like 'torch.FloatTensor'")


def set_default_tensor_type(t: TensorType | str) -> None:
    """Set the default float from a class such as `FloatTensor`, or a name: "torch.FloatTensor"."""
    dtype, place = _read_type(t)
    if place == "cuda":
        raise ValueError("the default device is always the CPU; pass device= to the constructors")
    if place is None:
        raise TypeError(f"expected a tensor class or its name, not {t!r}; see set_default_dtype")
    set_default_dtype(dtype)


@overload
def type_method(self: Tensor, dtype: None = None, non_blocking: bool = False) -> str: ...
@overload
def type_method(self: Tensor, dtype: DTypeLike, non_blocking: bool = False) -> Tensor: ...
def type_method(
    self: Tensor, dtype: DTypeLike | None = None, non_blocking: bool = False
) -> str | Tensor:
    """The name of this tensor's type; or, given a dtype, a class or a name, the tensor as that."""
    if dtype is None:
        return f"ctensor.{'cuda.' if self.is_cuda else ''}{WORDS[self.dtype.name]}Tensor"
    dtype, place = _read_type(dtype)
    return converted(self, dtype, None if place == self.device.type else place)


def cast_method(name: str, dtype: str) -> Callable[[Tensor], Tensor]:
    """A method such as `float()`."""

    def cast(self: Tensor) -> Tensor:
        return converted(self, _bfloat16() if dtype == "bfloat16" else dtype)

    cast.__name__ = cast.__qualname__ = name
    cast.__doc__ = f"This tensor if its dtype is {dtype}, otherwise a copy in {dtype}."
    return cast


def is_floating_point(input: ArrayLike) -> bool:
    """Whether the dtype is a real floating-point one."""
    return "float" in model_of(input).dtype.name


def is_storage(obj: object) -> bool:
    """Whether `obj` is a Storage."""
    return isinstance(obj, Storage)


def is_complex(input: ArrayLike) -> bool:
    """Whether the dtype is complex."""
    return model_of(input).dtype.kind == "c"
