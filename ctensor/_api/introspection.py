"""Questions about dtypes, and the Array API's inspection namespace."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy import promote_types

from ctensor._array.calling.types import DeviceLike
from ctensor._array.convert import as_array
from ctensor._array.foreign_calls import is_foreign
from ctensor._array.tensor import TensorBase
from ctensor._core.device import CPU
from ctensor._core.device import device as Device
from ctensor._core.dtype import get_default_dtype
from ctensor._cuda.loader import usable_device_count

__all__ = [
    "__array_api_version__",
    "__array_namespace_info__",
    "can_cast",
    "finfo",
    "iinfo",
    "isdtype",
    "issubdtype",
    "newaxis",
    "result_type",
]

__array_api_version__ = "2025.12"
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)
STANDARD_DTYPES = [np.dtype(np.dtype(letter).name) for letter in "?bhiqBHIQfdFD"]

newaxis = None


def _dtype_if_array(value: Any) -> Any:
    if isinstance(value, TensorBase | np.ndarray):
        return value.dtype
    return as_array(value).dtype if is_foreign(value) else value


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that NumPy's promotion gives these tensors, dtypes and Python numbers."""
    return np.result_type(*map(_dtype_if_array, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether a dtype, or a tensor's, casts to `to` under the rule `casting`."""
    return np.can_cast(_dtype_if_array(from_), to, casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of them."""
    return np.isdtype(dtype, kind)


def issubdtype(dtype: Any, parent: Any) -> bool:
    """Whether `dtype` lies at or below `parent` in NumPy's hierarchy of types."""
    return np.issubdtype(dtype, parent)


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of a tensor's."""
    return np.iinfo(_dtype_if_array(type))


class finfo:
    """The limits of a float or complex dtype, or of a tensor's. None means the default float.

    It has the attributes of `numpy.finfo`, as Python numbers.
    """

    def __init__(self, type: Any = None, /) -> None:
        dtype = np.dtype(get_default_dtype() if type is None else _dtype_if_array(type))
        # A bfloat16 dtype exists only once ml_dtypes is imported.
        source = sys.modules["ml_dtypes"] if dtype.name == "bfloat16" else np
        self._limits = source.finfo(dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._limits, name)
        return value.item() if isinstance(value, np.generic) else value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._limits.dtype,)

    def __repr__(self) -> str:
        return repr(self._limits)


class __array_namespace_info__:
    """What this Array API namespace supports."""

    __module__ = "ctensor"

    def capabilities(self) -> dict[str, Any]:
        """Which optional parts of the standard work."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        """The CPU."""
        return CPU

    def devices(self) -> tuple[Device, ...]:
        """The CPU and each usable GPU."""
        return (CPU, *(Device("cuda", index) for index in range(usable_device_count())))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, np.dtype[Any]]:
        """The dtype of each kind that constructors choose. Every device has the same."""
        Device(CPU if device is None else device)
        return {
            "real floating": get_default_dtype(),
            "complex floating": promote_types(get_default_dtype(), np.complex64),
            "integral": np.dtype(np.int64),
            "indexing": np.dtype(np.int64),
        }

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: Any = None
    ) -> dict[str, np.dtype[Any]]:
        """The standard's dtypes by name, or those of one `kind`. Every device has them all."""
        Device(CPU if device is None else device)
        return {d.name: d for d in STANDARD_DTYPES if kind is None or np.isdtype(d, kind)}
