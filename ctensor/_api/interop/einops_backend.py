"""Makes einops' top-level functions take tensors."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ctensor._api.creation import sources, spaced
from ctensor._api.shape import joining
from ctensor._array.tensor import TensorBase


class _Operations:
    """What einops asks of a backend, beyond the methods that it calls on the tensor itself."""

    framework_name = "ctensor"

    arange = staticmethod(spaced.arange)
    concat = staticmethod(joining.concatenate)
    from_numpy = staticmethod(sources.asarray)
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
def _backend() -> type:
    # einops finds its backends among the live subclasses of this class, so the cache keeps ours.
    base = importlib.import_module("einops._backends").AbstractBackend
    return type("CtensorBackend", (_Operations, base), {})


def register_einops() -> None:
    """Make `einops.rearrange` and its kin take tensors. `einops.array_api` does without this."""
    _backend()
