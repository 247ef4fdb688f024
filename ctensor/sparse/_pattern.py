"""Assembly of many matrices that have their entries in the same places."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.calling.types import ArrayLike, ShapeLike
from ctensor._array.convert import as_tensor, new, same_labels
from ctensor._array.tensor import host, require_writable
from ctensor._array.views import same_view
from ctensor._core.device import CPU, device
from ctensor.sparse import _checks as checks
from ctensor.sparse._duplicates import sort_pairs, sum_into_slots
from ctensor.sparse._formats import CSRTensor

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class SparsePattern:
    """The places of a list of triplets, analysed once so that `assemble` only has to add.

    `rows` and `cols` are integer arrays that broadcast together, and may repeat places. The pattern
    keeps no reference to them.
    """

    __slots__ = ("__weakref__", "_axis_labels", "_shape", "_slots", "_structure", "_values_shape")
    __module__ = "ctensor"

    def __init__(self, rows: ArrayLike, cols: ArrayLike, shape: ShapeLike) -> None:
        self._shape = checks.read_shape(shape, "SparsePattern", 2)
        self._axis_labels = same_labels(rows, cols)
        arrays = []
        for name, given in ("rows", as_tensor(rows)), ("cols", as_tensor(cols)):
            checks.require_cpu(given, "SparsePattern")
            arrays.append(host(checks.read_indices(given, name, CPU)))
        try:
            self._values_shape = np.broadcast_shapes(*(array.shape for array in arrays))
        except ValueError:
            raise ValueError(
                f"rows and cols differ in length, and their shapes {arrays[0].shape} and "
                f"{arrays[1].shape} do not broadcast"
            ) from None
        rows, cols = (np.broadcast_to(array, self._values_shape).reshape(-1) for array in arrays)
        checks.require_in_bounds((as_tensor(rows), as_tensor(cols)), self._shape, ("row", "column"))
        self._slots, *structure = sort_pairs(rows, cols, self._shape)
        # Every assembled matrix shares these two arrays.
        for array in structure:
            array.flags.writeable = False
        self._structure = checks.FrozenStructure(map(as_tensor, structure))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the assembled matrices."""
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of distinct places."""
        return self._slots.slot_count

    @property
    def indptr(self) -> Tensor:
        """The `indptr` of the assembled matrices, read-only."""
        return same_view(self._structure[0])

    @property
    def indices(self) -> Tensor:
        """The sorted `indices` of the assembled matrices, read-only."""
        return same_view(self._structure[1])

    @property
    def device(self) -> device:
        """Where the pattern is: always the CPU."""
        return CPU

    def assemble(self, values: ArrayLike, out: CSRTensor | None = None) -> CSRTensor:
        """The matrix with these values at the pattern's places, with duplicates summed in order.

        `values` broadcasts to the shape of `rows` and `cols`, or is that many values in a vector.
        `out`, a matrix with this structure, has its values overwritten and is returned. That
        allocates nothing if `values` is contiguous and has the dtype of `out`, other than bool or
        a 16-bit float.
        """
        if self._axis_labels:
            same_labels(self, values)
        flat = self._flatten(values)
        if out is None:
            out = CSRTensor._of(self._structure, new((self.nnz,), flat.dtype), self._shape)
        else:
            self._require_fits(out, flat.dtype)
        sum_into_slots(self._slots, flat, host(out._values))
        return out

    def _flatten(self, values: ArrayLike) -> np.ndarray:
        array = checks.host_array(values, "assemble")
        if array.shape in (self._values_shape, (self._slots.entry_count,)):
            return array.reshape(-1)
        try:
            return np.broadcast_to(array, self._values_shape).reshape(-1)
        except ValueError:
            raise ValueError(
                f"values of shape {array.shape} do not fit a pattern whose rows and cols have "
                f"the shape {self._values_shape}"
            ) from None

    def _require_fits(self, out: CSRTensor, dtype: np.dtype) -> None:
        if not isinstance(out, CSRTensor):
            raise TypeError(f"out must be a CSRTensor, not {type(out).__name__}")
        checks.require_cpu(out, "assemble")
        out._require_own_values()
        if out.shape != self._shape or not (
            out._structure is self._structure
            or all(map(np.array_equal, map(host, out._structure), map(host, self._structure)))
        ):
            raise ValueError("out does not have this pattern's structure; take it from assemble()")
        both_integers = dtype.kind in "iu" and out.dtype.kind in "iu"
        if not (both_integers or np.can_cast(dtype, out.dtype, "same_kind")):
            raise TypeError(f"cannot assemble {dtype} values into a matrix of {out.dtype}")
        require_writable(out._values)
        if out.nnz > 1 and out._values.stride(0) == 0:
            raise ValueError("the values of out share one place in memory; copy() it first")

    def __reduce__(self) -> tuple[type[SparsePattern], tuple[Tensor, Tensor, tuple[int, ...]]]:
        matrix = CSRTensor._of(self._structure, new((self.nnz,), np.bool_), self._shape)
        slots = self._slots.slots().reshape(self._values_shape)
        rows, cols = (as_tensor(host(axis)[slots]) for axis in matrix._coordinates())
        return type(self), (rows, cols, self._shape)

    def __sizeof__(self) -> int:
        structure = sum(part.__sizeof__() for part in self._structure)
        return object.__sizeof__(self) + structure + self._slots.nbytes

    def __repr__(self) -> str:
        triplets = self._slots.entry_count
        return f"SparsePattern(shape={self._shape}, nnz={self.nnz}, triplets={triplets})"
