"""The row format: some whole rows of a dense tensor."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from ctensor._base.convert import as_tensor, new
from ctensor._base.tensor import host
from ctensor._core.device import DeviceLike
from ctensor._tensor import Tensor
from ctensor.sparse import _checks as checks
from ctensor.sparse._coo import COOTensor
from ctensor.sparse._duplicates import sum_duplicates
from ctensor.sparse._operators import SparseTensor
from ctensor.sparse._products import rows_times_dense, scattered_product
from ctensor.sparse._tensor import SparseBase


class RowTensor(SparseTensor):
    """Some rows of a dense tensor, such as the gradient of an embedding table.

    Row `indices[k]` is `values[k]`, and the other rows are zero. Rows may come in any order, and
    duplicates mean their sum. `dense += rows` touches only those rows. The tensor shares the memory
    of the arrays that it is given.
    """

    __slots__ = ()
    __module__ = "ctensor"

    def __init__(
        self, indices: Any, values: Any, shape: Any, *, device: DeviceLike | None = None
    ) -> None:
        self._shape = checks.read_shape(shape, "RowTensor")
        self._values = checks.read_values(values, device)
        indices = checks.read_indices(indices, "indices", self.device, device is not None)
        checks.require_vector(indices, "indices")
        expected = (len(indices), *self._shape[1:])
        if self._values.shape == indices.shape == (0,):
            self._values = new(expected, self.dtype, self.device)
        if self._values.shape != expected:
            raise ValueError(
                f"values must have the shape {expected}, a row of shape {self._shape[1:]} for "
                f"each of the {len(indices)} indices, not {self._values.shape}"
            )
        self._structure = (indices,)
        self._validate()

    @classmethod
    def from_dense(cls, dense: Any) -> Self:
        """The rows of a dense tensor that are not all zero."""
        array = checks.host_array(dense, "conversion to a sparse tensor")
        shape = checks.read_shape(array.shape, "RowTensor")
        indices = np.flatnonzero(np.any(array != 0, axis=tuple(range(1, array.ndim))))
        return cls._of((as_tensor(indices),), as_tensor(array[indices]), shape)

    @property
    def dense_shape(self) -> tuple[int, ...]:
        """MindSpore's name for `shape`."""
        return self._shape

    def _validate(self) -> None:
        checks.require_in_bounds(self._structure, self._shape[:1], ("row",))

    def _coordinates(self) -> tuple[Tensor, ...]:
        self._validate()
        return self._structure

    def _times(self, dense: Tensor, transposed: bool = False) -> Tensor:
        if self.ndim == 1:
            return scattered_product(self, dense, transposed)
        return rows_times_dense(self, dense, transposed)

    def coalesce(self) -> Self:
        """A copy with sorted, distinct indices, and the duplicates' rows summed."""
        indices, values = sum_duplicates(self._coordinates()[0], self._values, self._shape)
        return self._of((indices,), values, self._shape)

    def to_rows(self) -> Self:
        """This tensor itself."""
        return self

    def to_coo(self) -> COOTensor:
        """Every element of the stored rows, zeros included, as an entry of a COOTensor."""
        checks.require_cpu(self, "to_coo")
        rows = host(self._coordinates()[0])
        block = self._values.shape
        dtype = checks.index_dtype(rows.dtype, max(self._shape[1:], default=1) - 1)
        indices = np.empty((self.ndim, math.prod(block)), dtype)
        if indices.size:
            for axis, place in enumerate(
                np.ix_(rows, *(np.arange(extent) for extent in block[1:]))
            ):
                indices[axis].reshape(block)[...] = place
        values = as_tensor(host(self._values).reshape(-1))
        return COOTensor._of((as_tensor(indices.T),), values, self._shape)


def rows_of(sparse: SparseBase) -> RowTensor:
    checks.require_cpu(sparse, "to_rows")
    rows, *others = sparse._coordinates()
    used, ranks = np.unique(host(rows), return_inverse=True)
    indices = np.stack([ranks, *map(host, others)], axis=1)
    block = COOTensor(indices, sparse._values, (len(used), *sparse.shape[1:]))
    return RowTensor._of((as_tensor(used),), block.to_dense(), sparse.shape)
