"""The coordinate format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctensor._base.convert import as_tensor
from ctensor._base.views import reshaped
from ctensor._core.device import DeviceLike
from ctensor._tensor import Tensor
from ctensor.sparse import _checks as checks
from ctensor.sparse._duplicates import compress, stack_coordinates, sum_duplicates
from ctensor.sparse._operators import SparseTensor
from ctensor.sparse._products import scattered_product

if TYPE_CHECKING:
    from ctensor.sparse._csr import CSRTensor


class COOTensor(SparseTensor):
    """A sparse tensor of any number of dimensions, as a list of entries.

    Entry `k` has the value `values[k]` at the coordinates `indices[k]`, so `indices` has the shape
    `(nnz, ndim)`. The entries may come in any order, and duplicates mean their sum. The tensor
    shares the memory of the arrays that it is given.
    """

    __slots__ = ()
    __module__ = "ctensor"

    def __init__(
        self, indices: Any, values: Any, shape: Any, *, device: DeviceLike | None = None
    ) -> None:
        self._shape = checks.read_shape(shape, "COOTensor")
        self._values = checks.read_values(values, device)
        indices = checks.read_indices(indices, "indices", self.device, device is not None)
        if indices.shape == (0,):
            indices = reshaped(indices, (0, self.ndim))
        checks.require_vector(self._values, "values")
        if indices.shape[1:] != (self.ndim,):
            raise ValueError(
                f"indices must have the shape (nnz, ndim), here {(self.nnz, self.ndim)}, "
                f"not {indices.shape}"
            )
        checks.require_one_value_each(indices, self._values)
        self._structure = (indices,)
        self._validate()

    @classmethod
    def from_dense(cls, dense: Any) -> Self:
        """The non-zero elements of a dense tensor, in row-major order."""
        array = checks.host_array(dense, "conversion to a sparse tensor")
        shape = checks.read_shape(array.shape, "COOTensor")
        coordinates = np.nonzero(array)
        return cls._of((stack_coordinates(coordinates),), as_tensor(array[coordinates]), shape)

    def _columns(self) -> tuple[Tensor, ...]:
        return tuple(self._structure[0][:, axis] for axis in range(self.ndim))

    def _validate(self) -> None:
        names = ("row", "column") if self.ndim == 2 else [f"axis {d}" for d in range(self.ndim)]
        checks.require_in_bounds(self._columns(), self._shape, tuple(names))

    def _coordinates(self) -> tuple[Tensor, ...]:
        self._validate()
        return self._columns()

    def _times(self, dense: Tensor, transposed: bool = False) -> Tensor:
        return scattered_product(self, dense, transposed)

    def coalesce(self) -> Self:
        """A copy in row-major order, with duplicates summed. Explicit zeros are kept."""
        self._validate()
        indices, values = sum_duplicates(self._structure[0], self._values, self._shape)
        return self._of((indices,), values, self._shape)

    def to_coo(self) -> Self:
        """This tensor itself."""
        return self

    def to_csr(self) -> CSRTensor:
        """This matrix as a CSRTensor, with sorted indices and duplicates summed."""
        from ctensor.sparse._csr import CSRTensor

        checks.require_cpu(self, "to_csr")
        self._require_matrix("to_csr")
        rows, cols = self._columns()
        with self._explaining_bad_indices():
            indptr, indices, values = compress(rows, cols, self._values, self._shape)
        return CSRTensor._of((indptr, indices), values, self._shape)

    @property
    def T(self) -> Self:
        """The tensor with its axes reversed, as a view of the same arrays."""
        return self._of((self._structure[0][:, ::-1],), self._values, self._shape[::-1])
