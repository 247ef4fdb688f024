"""Sparse tensors, and the repeated assembly of a sparse matrix."""

from ctensor import _names
from ctensor.sparse._formats import COOTensor, CSRTensor, RowTensor
from ctensor.sparse._pattern import SparsePattern
from ctensor.sparse._scipy import from_scipy

__all__ = ["COOTensor", "CSRTensor", "RowTensor", "SparsePattern", "from_scipy"]

_names.publish(globals())
