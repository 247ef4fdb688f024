"""The three formats. Each converts to the other two, so they share a module."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import EllipsisType, ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, overload

import numpy as np

from ctensor._array.alignment import require_before_channels
from ctensor._array.calling.types import ArrayLike, DeviceLike, ShapeLike
from ctensor._array.convert import (
    as_tensor,
    copy_of,
    new,
    point_labels,
    same_labels,
    same_labels_from,
)
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._cpu.backend import HOST
from ctensor.sparse import _checks as checks
from ctensor.sparse import _selection as selection
from ctensor.sparse._duplicates import compress, stack_coordinates, sum_duplicates
from ctensor.sparse._operators import SparseTensor
from ctensor.sparse._products import (
    adjoint_product,
    direct_product,
    rows_times_dense,
    scattered_product,
)
from ctensor.sparse._tensor import densify, scatter_sum

if TYPE_CHECKING:
    from ctensor._cpu.backend import Multiplier
    from ctensor._tensor import Tensor

Integer: TypeAlias = int | np.integer[Any]
Result = TypeVar("Result")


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
        require_before_channels(point_labels(indices), values, 0)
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
        try:
            indptr, indices, values = compress(rows, cols, self._values, self._shape)
        except IndexError:
            self._validate()  # the kernel only knows that some index was bad; this names it
            raise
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

    # A transposed view has the arrays of its source. Code that pairs `_coordinates()` with
    # `_values` need not know that. Code that needs the rows calls `to_csr()` first.
    __slots__ = ("_kept", "_transposed")
    __module__ = "ctensor"
    _IS_CSR = True
    _kept: tuple[Tensor, Multiplier] | None  # from the last product: its values, and their kernel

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
        self._transposed, self._kept = False, None
        same_labels(indices, values)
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
    def _of(
        cls,
        structure: tuple[Tensor, ...],
        values: Tensor,
        shape: tuple[int, ...],
        transposed: bool = False,
    ) -> Self:
        matrix = object.__new__(cls)
        matrix._structure, matrix._values, matrix._shape = structure, values, shape
        matrix._transposed, matrix._kept = transposed, None
        return matrix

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
        return self._parts()[0]

    @property
    def nnz(self) -> int:
        """`len(values)`: the stored entries, counting duplicates and explicit zeros."""
        return len((self._without_duplicates() if self._transposed else self)._values)

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """What the kernels take for this matrix, or for its source if it is a view."""
        indptr, indices = self._structure
        return host(indptr), host(indices), host(self._values), self._shape[not self._transposed]

    def _run(self, kernel: Callable[..., Result], *arguments: Any) -> Result:
        """Call a kernel on `_arrays()`, and name the bad index if it meets one."""
        try:
            return kernel(self._arrays(), *arguments)
        except IndexError:
            self._validate()
            raise

    def _validate(self) -> None:
        if self.is_cuda or not HOST.csr_is_valid(self._arrays()):
            indptr, indices = self._structure
            checks.require_offsets(indptr, len(indices))
            checks.require_in_bounds((indices,), (self._shape[not self._transposed],), ("column",))

    def _is_canonical(self) -> bool:
        return not self.is_cuda and HOST.csr_is_canonical(self._arrays())

    def _coordinates(self) -> tuple[Tensor, ...]:
        if self._transposed:
            return self.T._coordinates()[::-1]
        self._validate()
        indptr, indices = self._structure
        dtype = checks.index_dtype(indices.dtype, self._shape[0] - 1)
        if not self.is_cuda:
            return as_tensor(self._run(HOST.csr_rows, dtype)), indices
        # An entry's row is the number of rows that end at or before it.
        ends = new((self.nnz + 1,), np.int64, self.device, zeroed=True)
        scatter_sum(ends, (indptr[1:],), 1)
        return checks.cast(call(np.cumsum, ends)[:-1], dtype), indices

    def _materialized(self) -> Self:
        return self._coalesced() if self._transposed else self

    def _replace_values(self, values: Tensor) -> None:
        self._require_own_values()
        self._values, self._kept = values, None

    def _require_own_values(self) -> None:
        if self._transposed:
            raise ValueError(
                "the values of a transposed view are read-only; write to those of the matrix that "
                "it views, or call to_csr() for a copy"
            )

    def _sharing_structure(self, values: Tensor) -> Self:
        return self._of(self._structure, values, self._shape, self._transposed)

    def _with_values(self, values: Tensor) -> Self:
        if self._transposed:
            return self._sharing_structure(values)._coalesced()
        return super()._with_values(values)

    def _without_duplicates(self) -> Self:
        if self._is_canonical():
            return self
        coalesced = self._coalesced()
        return self if coalesced.nnz == len(self._values) else coalesced

    def _coalesced(self) -> Self:
        """`coalesce()`, on any device."""
        offsets, index_dtype = (part.dtype for part in self._structure)
        if self._transposed:
            offsets = checks.index_dtype(index_dtype, len(self._values))
            index_dtype = checks.index_dtype(index_dtype, self._shape[1] - 1)
        if self.is_cuda:
            entries = self._entries().coalesce()
            rows, cols = entries._columns()
            counts = new((self._shape[0] + 1,), np.int64, self.device, zeroed=True)
            scatter_sum(counts[1:], (rows,), 1)
            indptr, indices, values = call(np.cumsum, counts), copy_of(cols), entries._values
        elif self._transposed:
            indptr, indices, values = map(as_tensor, self._run(HOST.csr_transpose, index_dtype))
        else:
            rows, cols = self._coordinates()
            indptr, indices, values = compress(rows, cols, self._values, self._shape)
        structure = checks.cast(indptr, offsets), checks.cast(indices, index_dtype)
        matrix = self._of(structure, values, self._shape)
        return matrix._without_duplicates() if self._transposed and not self.is_cuda else matrix

    def _entries(self) -> COOTensor:
        """The entries in the order in which they are stored."""
        coordinates = self._coordinates()
        dtype = max(axis.dtype for axis in coordinates)
        indices = stack_coordinates(checks.cast(axis, dtype) for axis in coordinates)
        return COOTensor._of((indices,), self._values, self._shape)

    def _as_scipy(self, module: ModuleType) -> Any:
        matrix = self.to_csr()
        matrix._validate()  # SciPy's loops trust the indices
        parts = tuple(part.numpy() for part in reversed(matrix._parts()))
        return module.csr_array(parts, shape=self._shape, copy=True)

    def _times(self, dense: Tensor, transposed: bool = False) -> Tensor:
        if self.is_cuda:
            return scattered_product(self, dense, transposed)
        matrix = self._sharing_structure(checks.cast(self._values, dense.dtype))
        return direct_product(matrix, dense, transposed=transposed)  # type: ignore[return-value]

    def _diagonal(self, offset: int, length: int) -> Tensor:
        if self._transposed:
            return self.T._diagonal(-offset, length)
        return selection.diagonal(self, offset, length)

    @overload
    def matvec(self, x: np.ndarray) -> np.ndarray: ...  # type: ignore[overload-overlap]
    @overload
    def matvec(self, x: ArrayLike) -> Tensor: ...
    def matvec(self, x: ArrayLike) -> Tensor | np.ndarray:
        """`self @ x`, by the name that SciPy's solvers call. An ndarray gives an ndarray."""
        product = direct_product(self, x)
        if product is None:
            product = self.matmul(as_tensor(x))
        return product.numpy() if isinstance(x, np.ndarray) else product

    @overload
    def rmatvec(self, x: np.ndarray) -> np.ndarray: ...  # type: ignore[overload-overlap]
    @overload
    def rmatvec(self, x: ArrayLike) -> Tensor: ...
    def rmatvec(self, x: ArrayLike) -> Tensor | np.ndarray:
        """The conjugate transpose times `x`, for SciPy's solvers. An ndarray gives an ndarray."""
        product = adjoint_product(self, as_tensor(x))
        return product.numpy() if isinstance(x, np.ndarray) else product

    matmat = matvec
    rmatmat = rmatvec

    def zero_rows_columns(self, dofs: ArrayLike, diagonal: ArrayLike = 1) -> Self:
        """Zero these rows and columns in place, and put `diagonal` where each pair crosses.

        `dofs` is integers or a mask, and `diagonal` one number or one for each of them. The pattern
        stays, so it must hold those diagonal entries. A refused call has changed nothing.
        """
        checks.require_cpu(self, "zero_rows_columns")
        selection.zero_rows_columns(self, dofs, diagonal)
        return self

    def coalesce(self) -> Self:
        """A copy with each row sorted and its duplicates summed. Explicit zeros are kept."""
        checks.require_cpu(self, "coalesce")
        return self.copy() if not self._transposed and self._is_canonical() else self._coalesced()

    def to_csr(self) -> Self:
        """This tensor itself. For a transposed view, a coalesced copy that is stored by rows."""
        return self._materialized()

    def to_coo(self) -> COOTensor:
        """The same entries, in the same order. They share the values, unless this is a view."""
        return self._materialized()._entries()

    @property
    def T(self) -> Self:
        """The transpose, as a view of the same arrays.

        Its `indptr`, `indices` and `values` are read-only copies, sorted anew on each access, and
        each row takes a search of the whole matrix. Call `to_csr()` before a loop that reads them.
        """
        view = self._of(self._structure, self._values, self._shape[::-1], not self._transposed)
        view._kept = self._kept
        return view

    @overload
    def __getitem__(self, key: tuple[Integer, Integer]) -> Tensor: ...
    @overload
    def __getitem__(
        self, key: Integer | tuple[Integer, slice] | tuple[slice, Integer]
    ) -> COOTensor: ...
    @overload
    def __getitem__(
        self, key: slice | EllipsisType | list[int] | list[bool] | tuple[slice, slice]
    ) -> Self: ...
    @overload
    def __getitem__(
        self, key: ArrayLike | tuple[slice, ArrayLike] | tuple[ArrayLike, slice]
    ) -> Self | COOTensor: ...
    @overload
    def __getitem__(self, key: tuple[object, ...]) -> Self | COOTensor | Tensor: ...
    def __getitem__(self, key: object) -> CSRTensor | COOTensor | Tensor:
        """A copy of what `key` selects, as in SciPy.

        A block is a CSRTensor, and part of one row or column a 1-D COOTensor. One element, or
        the elements at pairs of indices, come as a dense tensor.
        """
        checks.require_cpu(self, "indexing")
        return selection.read(self, key, COOTensor)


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
        same_labels_from(0, values, indices)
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
