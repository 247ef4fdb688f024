"""The three formats. Each converts to the other two, so they share a module."""

from __future__ import annotations

import math
from types import EllipsisType, ModuleType
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from ctensor._base.convert import as_tensor, copy_of, new
from ctensor._base.dispatch import call
from ctensor._base.tensor import host
from ctensor._base.views import same_view
from ctensor._cpu.sparse.csr import expand_rows, is_canonical
from ctensor._ops.calling.types import ArrayLike, DeviceLike, ShapeLike
from ctensor.sparse import _checks as checks
from ctensor.sparse._duplicates import compress, stack_coordinates, sum_duplicates
from ctensor.sparse._operators import SparseTensor
from ctensor.sparse._products import csr_times_dense, rows_times_dense, scattered_product
from ctensor.sparse._tensor import densify, scatter_sum

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class COOTensor(SparseTensor):
    """A sparse tensor of any number of dimensions, as a list of entries.

    Entry `k` has the value `values[k]` at the coordinates `indices[k]`, so `indices` has the shape
    `(nnz, ndim)`. The entries may come in any order, and duplicates mean their sum. The tensor
    shares the memory of the arrays that it is given.
    """

    __slots__ = ()
    __module__ = "ctensor"

    def __init__(
        self,
        indices: ArrayLike,
        values: ArrayLike,
        shape: ShapeLike,
        *,
        device: DeviceLike | None = None,
    ) -> None:
        self._shape = checks.read_shape(shape, "COOTensor")
        self._values = checks.read_values(values, device)
        indices = checks.read_indices(indices, "indices", self.device, device is not None)
        if indices.shape == (0,):
            indices = new((0, self.ndim), indices.dtype, self.device)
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
    def from_dense(cls, dense: ArrayLike) -> Self:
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
        checks.require_cpu(self, "to_csr")
        self._require_matrix("to_csr")
        rows, cols = self._columns()
        with self._explaining_bad_indices():
            indptr, indices, values = compress(rows, cols, self._values, self._shape)
        return CSRTensor._of((indptr, indices), values, self._shape)

    def _as_rows(self) -> RowTensor:
        rows, *others = self._coordinates()
        used, ranks = np.unique(host(rows), return_inverse=True)
        block = densify((as_tensor(ranks), *others), self._values, (len(used), *self._shape[1:]))
        return RowTensor._of((as_tensor(used),), block, self._shape)

    @property
    def T(self) -> Self:
        """The tensor with its axes reversed, as a view of the same arrays."""
        return self._of((self._structure[0][:, ::-1],), self._values, self._shape[::-1])


class CSRTensor(SparseTensor):
    """A sparse matrix, stored row by row.

    Row `i` has the values `values[indptr[i]:indptr[i + 1]]`, in the columns that the same slice of
    `indices` names. A row's entries may come in any order, and duplicates mean their sum. The
    tensor shares the memory of the arrays that it is given.
    """

    __slots__ = ()
    __module__ = "ctensor"
    _IS_CSR = True

    def __init__(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        values: ArrayLike,
        shape: ShapeLike,
        *,
        device: DeviceLike | None = None,
    ) -> None:
        self._shape = checks.read_shape(shape, "CSRTensor", 2)
        self._values = checks.read_values(values, device)
        indptr = checks.read_indices(indptr, "indptr", self.device, device is not None)
        indices = checks.read_indices(indices, "indices", self.device, device is not None)
        for name, part in ("indptr", indptr), ("indices", indices), ("values", self._values):
            checks.require_vector(part, name)
        if len(indptr) != self._shape[0] + 1:
            raise ValueError(
                f"indptr must have the length {self._shape[0] + 1} for {self._shape[0]} rows, "
                f"not {len(indptr)}"
            )
        checks.require_one_value_each(indices, self._values)
        self._structure = (indptr, indices)
        self._validate()

    @classmethod
    def from_dense(cls, dense: ArrayLike) -> Self:
        """The non-zero elements of a dense matrix."""
        tensor = as_tensor(dense)
        shape = checks.read_shape(tensor.shape, "CSRTensor", 2)
        entries = COOTensor.from_dense(tensor)
        rows, cols = entries._columns()
        indptr = np.searchsorted(host(rows), np.arange(shape[0] + 1))
        return cls._of((as_tensor(indptr), copy_of(cols)), entries._values, shape)

    @property
    def indptr(self) -> Tensor:
        """Where each row starts in `indices` and `values`, and then where the last one ends."""
        return same_view(self._structure[0])

    def _validate(self) -> None:
        indptr, indices = self._structure
        checks.require_offsets(indptr, self.nnz)
        checks.require_in_bounds((indices,), self._shape[1:], ("column",))

    def _is_canonical(self) -> bool:
        indptr, indices = map(host, self._structure)
        with self._explaining_bad_indices():
            return is_canonical(indptr, indices, self._shape[1])

    def _coordinates(self) -> tuple[Tensor, ...]:
        self._validate()
        indptr, indices = self._structure
        dtype = checks.index_dtype(indices.dtype, self._shape[0] - 1)
        if not self.is_cuda:
            return as_tensor(expand_rows(host(indptr), host(indices), dtype)), indices
        # An entry's row is the number of rows that end at or before it.
        ends = new((self.nnz + 1,), np.int64, self.device, zeroed=True)
        scatter_sum(ends, (indptr[1:],), 1)
        return checks.cast(call(np.cumsum, ends)[:-1], dtype), indices

    def _without_duplicates(self) -> Self:
        if not self.is_cuda:
            return self if self._is_canonical() else super()._without_duplicates()
        entries = self.to_coo()._without_duplicates()
        if entries.nnz == self.nnz:
            return self
        rows, cols = entries._columns()
        counts = new((self._shape[0] + 1,), np.int64, self.device, zeroed=True)
        scatter_sum(counts[1:], (rows,), 1)
        indptr = checks.cast(call(np.cumsum, counts), self.indptr.dtype)
        return self._of((indptr, copy_of(cols, self.indices.dtype)), entries._values, self._shape)

    def _as_scipy(self, module: ModuleType) -> Any:
        # SciPy sorts and merges entries in place when it merely reads them, so it may share only a
        # matrix on which that has nothing to do.
        shared = self._is_canonical()
        if not shared:
            self._validate()
        parts = (self.values.numpy(), self.indices.numpy(), self.indptr.numpy())
        return module.csr_array(parts, shape=self._shape, copy=not shared)

    def _times(self, dense: Tensor, transposed: bool = False) -> Tensor:
        if self.is_cuda or (transposed and dense.ndim == 2):
            return scattered_product(self, dense, transposed)
        return csr_times_dense(self, dense, transposed)

    def coalesce(self) -> Self:
        """A copy with each row sorted and its duplicates summed. Explicit zeros are kept."""
        checks.require_cpu(self, "coalesce")
        if self._is_canonical():
            return self.copy()
        rows, cols = self._coordinates()
        indptr, indices, values = compress(rows, cols, self._values, self._shape)
        return self._of((checks.cast(indptr, self.indptr.dtype), indices), values, self._shape)

    def to_csr(self) -> Self:
        """This tensor itself."""
        return self

    def to_coo(self) -> COOTensor:
        """The same entries, in the same order, as a COOTensor that shares the values."""
        rows, cols = self._coordinates()
        indices = stack_coordinates([rows, checks.cast(cols, rows.dtype)])
        return COOTensor._of((indices,), self._values, self._shape)

    @property
    def T(self) -> Self:
        """The transpose, as a new CSRTensor with sorted indices and duplicates summed."""
        checks.require_cpu(self, "T")
        rows, cols = self._coordinates()
        indptr, indices, values = compress(cols, rows, self._values, self._shape[::-1])
        return self._of((indptr, indices), values, self._shape[::-1])

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> COOTensor: ...
    @overload
    def __getitem__(self, key: slice | EllipsisType | list[int] | list[bool]) -> Self: ...
    @overload
    def __getitem__(self, key: ArrayLike | tuple[object, ...]) -> Self | COOTensor: ...
    def __getitem__(self, key: object) -> Self | COOTensor:
        """A copy of the rows that a slice, integers or a mask select.

        One integer gives its row as a 1-D COOTensor.
        """
        checks.require_cpu(self, "row selection")
        rows = row_key(key)
        indptr, indices = map(host, self._structure)
        starts, stops = (np.asarray(ends[rows], np.int64) for ends in (indptr[:-1], indptr[1:]))
        if starts.ndim > 1:
            raise IndexError(f"the rows to select must have 1 dimension, not {starts.ndim}")
        if np.any((starts < 0) | (stops < starts) | (stops > self.nnz)):
            self._validate()
            raise IndexError("indptr changed during the call")
        lengths = np.reshape(stops - starts, -1)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        chosen = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        cols, values = indices[chosen], host(self._values)[chosen]
        if starts.ndim == 0:
            return COOTensor(cols[:, None], values, self._shape[1:])
        offsets = offsets.astype(checks.index_dtype(indptr.dtype, len(chosen)))
        return type(self)(offsets, cols, values, (len(lengths), self._shape[1]))


class RowTensor(SparseTensor):
    """Some rows of a dense tensor, such as the gradient of an embedding table.

    Row `indices[k]` is `values[k]`, and the other rows are zero. Rows may come in any order, and
    duplicates mean their sum. `dense += rows` touches only those rows. The tensor shares the memory
    of the arrays that it is given.
    """

    __slots__ = ()
    __module__ = "ctensor"

    def __init__(
        self,
        indices: ArrayLike,
        values: ArrayLike,
        shape: ShapeLike,
        *,
        device: DeviceLike | None = None,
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
    def from_dense(cls, dense: ArrayLike) -> Self:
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

    @property
    def T(self) -> COOTensor:
        """The tensor with its axes reversed, as a COOTensor."""
        return self.to_coo().T


def row_key(key: object) -> Any:
    """The part of `key` that selects rows, ready for NumPy."""
    rows, *rest = key or (...,) if isinstance(key, tuple) else (key,)
    whole = len(rest) < 2 and all(
        part is ... or (isinstance(part, slice) and part == slice(None)) for part in rest
    )
    if not whole or rows is None:
        raise IndexError(
            "a CSRTensor selects whole rows only; for columns use a.T[columns].T, "
            "and for one element a[i].to_dense()[j]"
        )
    if isinstance(rows, slice) or rows is ...:
        return rows
    array = np.asarray(rows)
    if array.dtype.kind == "u" and array.size and array.max() > checks.LARGEST_INDEX:
        raise IndexError(f"row {array.max()} is out of bounds")
    return array if array.size or array.dtype.kind == "b" else array.astype(np.int64)
