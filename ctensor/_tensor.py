"""The public Tensor class."""

from __future__ import annotations

from typing import Any

from ctensor._base.convert import as_tensor
from ctensor._base.operators import Operators
from ctensor._base.tensor import become, register_tensor_class
from ctensor._ops.indexing.methods import IndexingMethods
from ctensor._ops.math.methods import MathMethods
from ctensor._ops.structure.methods import StructureMethods


class Tensor(StructureMethods, MathMethods, IndexingMethods, Operators):
    """A strided view of a Storage."""

    __slots__ = ()
    __module__ = "ctensor"

    def __init__(self, data: Any) -> None:
        become(self, as_tensor(data))


register_tensor_class(Tensor)
