"""The public Tensor class."""

from __future__ import annotations

from typing import Any

from ctensor._base.operators import Operators
from ctensor._base.tensor import become, register_tensor_class
from ctensor._core.sizes import Size
from ctensor._ops.calling.arguments import integers, one_of
from ctensor._ops.creation.initial import initial_tensor
from ctensor._ops.indexing.methods import IndexingMethods
from ctensor._ops.math.methods import MathMethods
from ctensor._ops.shape.methods import StructureMethods


class Tensor(StructureMethods, MathMethods, IndexingMethods, Operators):
    """A strided view of a Storage: an offset, a shape, strides and a dtype.

    `Tensor(data, dtype=None, device=None)` infers the dtype as NumPy does, and shares an array's
    memory when the dtype matches. `Tensor(3)` is the scalar 3, while `Tensor(2, 3)`,
    `Tensor(other.size())` and `Tensor(shape=(2, 3))` are zeros of that shape. `Tensor(storage)`
    views a whole Storage, and `Tensor()` is an empty vector.
    """

    __slots__ = ()
    __module__ = "ctensor"

    def __init__(
        self,
        *args: Any,
        dtype: Any = None,
        device: Any = None,
        data: Any = None,
        shape: Any = None,
        input_data: Any = None,
    ) -> None:
        data = one_of(data, input_data, "data and input_data")
        if data is not None or shape is not None:
            if args or (data is not None and shape is not None):
                raise TypeError("Tensor() takes either data or a shape")
            args = (data if shape is None else Size(integers(shape)),)
        become(self, initial_tensor(args, dtype, device))


register_tensor_class(Tensor)
