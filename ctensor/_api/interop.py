"""The protocols through which NumPy, PyTorch, einops and Array API clients use tensors."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Collection
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._api import conversion, creation, joining
from ctensor._api.introspection import API_VERSIONS
from ctensor._api.ufunc import apply_at
from ctensor._array.dispatch import is_sparse, on_device, run_deferring
from ctensor._array.foreign_calls import take_over
from ctensor._array.tensor import TensorBase

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = ["register_einops"]

# Older versions may hand over `x[index]` as `x[index[0], index[1], ...]`.
KEEPS_SUBSCRIPTS_WHOLE = (2, 13)


# The functions that have kernels of our own, and which argument holds their data. On the CPU the
# rest run in NumPy, which is by definition right for every option.
OWN_KERNELS: dict[Any, int] = {
    np.take: 0,
    np.take_along_axis: 0,
    np.put: 0,
    np.put_along_axis: 0,
    np.bincount: 0,
    np.nonzero: 0,
    np.compress: 1,
    np.reshape: 0,
    np.ravel: 0,
}
# These too, whichever argument is a tensor: a sample may be a sequence of them.
BINNING = {np.histogram, np.histogram2d, np.histogramdd, np.digitize}
# The functions that read only the shape or the dtype, and so work on any device.
METADATA = {np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.common_type}

_namespace: ModuleType


def register_namespace(package: ModuleType) -> None:
    """Name the module that holds the public functions, which lies above this one."""
    global _namespace
    _namespace = package


def _accepts(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if not kwargs:
        return True
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # it has no signature to check
        pass
    return True


def _outline(value: Any) -> Any:
    """An ndarray with a tensor's shape and dtype, and none of its data."""
    if not isinstance(value, TensorBase):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _as_list(value: Any) -> Any:
    """Any other container of tensors as a list, in which they can be replaced."""
    if isinstance(value, np.ndarray):
        holds_objects = value.dtype == object and value.ndim == 1
    else:
        holds_objects = hasattr(value, "__len__") and not hasattr(type(value), "__array__")
    if not holds_objects or isinstance(value, list | tuple | type | np.dtype | str | dict):
        return value
    return list(value) if any(isinstance(item, TensorBase) for item in value) else value


def array_namespace(self: Tensor, /, *, api_version: str | None = None) -> Any:
    """The `ctensor` module, which implements the Array API standard."""
    if api_version is not None and api_version not in API_VERSIONS:
        known = ", ".join(API_VERSIONS)
        raise ValueError(f"Array API version {api_version!r} is not one of {known}")
    return _namespace


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    if any(map(is_sparse, inputs)):
        return NotImplemented
    if method == "at" and isinstance(inputs[0], TensorBase):
        return apply_at(ufunc, *inputs)
    return run_deferring(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


def array_function(
    self: Tensor,
    function: Any,
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if function in METADATA:
        return function(*map(_outline, args), **{k: _outline(v) for k, v in kwargs.items()})
    if not all(kind is np.ndarray or issubclass(kind, TensorBase) for kind in types):
        # The other library gets its turn, with ndarrays where there were tensors.
        args = tuple(map(_as_list, args))
        kwargs = {name: _as_list(value) for name, value in kwargs.items()}
        return NotImplemented if on_device(args) else run_deferring(function, args, kwargs)
    elsewhere = on_device(self, args, *kwargs.values())
    position = OWN_KERNELS.get(function, len(args))
    if (
        elsewhere
        or function in BINNING
        or (position < len(args) and isinstance(args[position], TensorBase))
    ):
        top_level = getattr(np, function.__name__, None) is function
        own = getattr(_namespace, function.__name__, None) if top_level else None
        if own is not None and not on_device(args, *kwargs.values()) and elsewhere:
            kwargs = {"device": self.device, **kwargs}
        if own is not None and _accepts(own, args, kwargs):
            return own(*args, **kwargs)
    if elsewhere:
        return run_deferring(function, args, kwargs)
    # Skipping the dispatch keeps a tensor inside some other container from coming back here.
    return run_deferring(getattr(function, "_implementation", function), args, kwargs)


def torch_function(
    cls: type,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Convert the operands of a PyTorch tensor's methods, operators and subscripts.

    Every other call goes as if this method were absent.
    """
    torch = sys.modules["torch"]
    if getattr(function, "__qualname__", "").partition(".")[0] not in ("Tensor", "TensorBase"):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))
    if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
        key = args[1]
        ambiguous = type(key) is tuple and all(isinstance(item, TensorBase) for item in key)
        if ambiguous and torch.__version__ < KEEPS_SUBSCRIPTS_WHOLE:
            raise TypeError("to index a PyTorch tensor, convert the index with torch.from_dlpack()")
    return take_over(function, args, kwargs or {})


class _EinopsOperations:
    """What einops asks of a backend, beyond the methods that it calls on the tensor itself."""

    framework_name = "ctensor"

    arange = staticmethod(creation.arange)
    concat = staticmethod(joining.concatenate)
    from_numpy = staticmethod(conversion.asarray)
    stack_on_zeroth_dimension = staticmethod(joining.stack)
    tile = staticmethod(joining.tile)

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, TensorBase)

    def to_numpy(self, x: Any) -> Any:
        return x.asnumpy()

    def is_float_type(self, x: Any) -> bool:
        return x.is_floating_point()

    def add_axis(self, x: Any, new_position: int) -> Any:
        return x.unsqueeze(new_position)

    def einsum(self, pattern: str, *operands: Any) -> Any:
        return operands[0].__array_namespace__().einsum(pattern, *operands)


@functools.cache
def _einops_backend() -> type:
    # einops finds its backends among the live subclasses of this class, so the cache keeps ours.
    base = importlib.import_module("einops._backends").AbstractBackend
    return type("CtensorBackend", (_EinopsOperations, base), {})


def register_einops() -> None:
    """Make `einops.rearrange` and its kin take tensors. `einops.array_api` does without this."""
    _einops_backend()
