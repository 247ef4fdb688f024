"""The Tensor methods that fill a tensor, or make another like it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Final, ParamSpec

import numpy as np

from ctensor._api.creation import filled, sources, typed
from ctensor._array.calling.types import ArrayLike, Scalar
from ctensor._array.convert import assign
from ctensor._array.tensor import require_writable
from ctensor._core.storage import Storage

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

P = ParamSpec("P")


def _inheriting(function: Callable[P, Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    def create(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        for name in "dtype", "device":
            if keywords.get(name) is None:
                keywords[name] = getattr(self, name)
        return function(*args, **keywords)

    signature = inspect.signature(function)
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [first, *signature.parameters.values()]
    vars(create)["__signature__"] = signature.replace(parameters=parameters)
    create.__doc__ = f"`{function.__name__}`, by default with this tensor's dtype and device."
    return create


new_empty: Final = _inheriting(filled.empty)
new_full: Final = _inheriting(filled.full)
new_ones: Final = _inheriting(filled.ones)
new_tensor: Final = _inheriting(sources.tensor)
new_zeros: Final = _inheriting(filled.zeros)


def new(self: Tensor, *args: ArrayLike | Storage) -> Tensor:
    """A tensor of this dtype on this device, from the arguments of a typed constructor."""
    return typed.typed_tensor(args, self.dtype, self.device)


def copy_(self: Tensor, src: ArrayLike, non_blocking: bool = False) -> Tensor:
    """Overwrite the elements with `src`, which is broadcast and cast, from any device."""
    return filled.filled(self, src)


def fill(self: Tensor, value: Scalar) -> None:
    """Set every element to `value`."""
    if np.shape(value) != ():
        raise ValueError(f"the fill value must be a scalar, not of shape {np.shape(value)}")
    assign(self, value)


def fill_(self: Tensor, value: Scalar) -> Tensor:
    """Set every element to `value`, and return this tensor."""
    self.fill(value)
    return self


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero, and return this tensor."""
    return self.fill_(0)


def apply_(self: Tensor, function: Callable[[Any], Scalar]) -> Tensor:
    """Replace each element with `function` of it, which is called with a Python number."""
    require_writable(self)
    results = [function(value) for value in self.ravel().tolist()]
    return self.copy_(np.array(results, self.dtype).reshape(self.shape))
