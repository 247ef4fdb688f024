"""What the three sparse formats share: attributes, conversions and reductions."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self, SupportsIndex, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axes, DeviceLike, DType, DTypeLike, Out, Target
from ctensor._array.convert import as_tensor, copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._array.views import same_view
from ctensor._core.device import device as Device
from ctensor._core.dtype import as_dtype
from ctensor._indexed.bounds import STRICT
from ctensor._indexed.scatter import scatter
from ctensor.sparse._checks import (
    cast,
    item,
    on_host,
    read_values,
    require_cpu,
    require_same_device,
    scipy_sparse,
)
from ctensor.sparse._duplicates import (
    ROWS_PER_ENTRY,
    stack_coordinates,
    sum_duplicates,
    summing_dtype,
    total_dtype,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor
    from ctensor.sparse._formats import COOTensor, CSRTensor, RowTensor

WIDE_CELLS_PER_VALUE = 4  # beyond this, sorting the entries costs less than a wider dense tensor


class SparseBase(abc.ABC):
    """Index arrays, values and a shape. The arrays may be the caller's, and so may change."""

    __slots__ = ("__weakref__", "_shape", "_structure", "_values")
    _IS_CSR: ClassVar[bool] = False
    _structure: tuple[Tensor, ...]
    _values: Tensor
    _shape: tuple[int, ...]

    @classmethod
    def _of(cls, structure: tuple[Tensor, ...], values: Tensor, shape: tuple[int, ...]) -> Self:
        """Construct from private tensors that are known to fit together."""
        tensor = object.__new__(cls)
        tensor._structure, tensor._values, tensor._shape = structure, values, shape
        return tensor

    @abc.abstractmethod
    def _validate(self) -> None:
        """Raise ValueError if the index arrays hold anything invalid."""

    @abc.abstractmethod
    def _coordinates(self) -> tuple[Tensor, ...]:
        """Where each of the values lies on the leading axes, validated just now."""

    @abc.abstractmethod
    def _times(self, dense: Tensor, transposed: bool = False) -> Tensor:
        """`self @ dense`, or `self.T @ dense`, computed in the dtype of `dense`."""

    @abc.abstractmethod
    def coalesce(self) -> Self:
        """A copy with sorted indices and duplicates summed. Explicit zeros are kept."""

    @abc.abstractmethod
    def to_coo(self) -> COOTensor:
        """The same entries, in the same order, as a COOTensor."""

    def _materialized(self) -> Self:
        """This tensor, or a copy if it is a view whose arrays are not those that it shows."""
        return self

    def _is_canonical(self) -> bool:
        """True if a quick look shows the entries to be sorted and distinct."""
        return False

    def _replace_values(self, values: Tensor) -> None:
        self._values = values

    def _parts(self) -> tuple[Tensor, ...]:
        """Views of the index arrays and the values, which are read-only if they are a copy."""
        tensor = self._materialized()
        parts = (*tensor._structure, tensor._values)
        return tuple([same_view(part, tensor is not self) for part in parts])

    @property
    def indices(self) -> Tensor:
        """Where the values lie."""
        return self._parts()[-2]

    @property
    def values(self) -> Tensor:
        """The stored values. They can be edited in place, or replaced by others of their shape."""
        return self._parts()[-1]

    @values.setter
    def values(self, values: ArrayLike) -> None:
        replacement = read_values(values, None)
        require_same_device(self, replacement)
        if replacement.shape != self._values.shape:
            raise ValueError(
                f"values must keep the shape {self._values.shape}, not take {replacement.shape}"
            )
        self._replace_values(replacement)

    @property
    def data(self) -> Tensor:
        """SciPy's name for `values`."""
        return self.values

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.values = values

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor that this one stands for."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def nnz(self) -> int:
        """`len(values)`: the stored entries or rows, counting duplicates and explicit zeros."""
        return len(self._values)

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def itemsize(self) -> int:
        """Bytes per value."""
        return self._values.itemsize

    @property
    def device(self) -> Device:
        """Where the arrays are."""
        return self._values.device

    @property
    def is_sparse(self) -> bool:
        """True, where a Tensor says False."""
        return True

    @property
    def is_cuda(self) -> bool:
        """Whether the arrays are on a GPU."""
        return self._values.is_cuda

    def to_tuple(self) -> tuple[Any, ...]:
        """The constructor's arguments: the index arrays, the values and the shape."""
        return (*self._parts(), self._shape)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), self._materialized().to_tuple()

    def __sizeof__(self) -> int:
        parts = (*self._structure, self._values)
        return object.__sizeof__(self) + sum(part.__sizeof__() for part in parts)

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        parts = self._parts()
        summary = f"shape={self._shape}, nnz={len(parts[-1])}, dtype={self.dtype}"
        lines = [summary + (f", device='{self.device}'" if self.is_cuda else "")]
        names = ("indptr", "indices", "values") if self._IS_CSR else ("indices", "values")
        for name, part in zip(names, parts, strict=True):
            prefix = f"{opening}{name}="
            text = np.array2string(on_host(part), separator=", ", prefix=prefix, threshold=24)
            lines.append(f"{name}={text}")
        return opening + (",\n" + " " * len(opening)).join(lines) + ")"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} never turns dense silently; call to_dense() if you mean to. "
            "To combine it with one of SciPy's, convert one with ct.from_scipy() or to_scipy()"
        )

    def __bool__(self) -> NoReturn:
        raise ValueError("the truth value of a sparse tensor is ambiguous; test nnz or values")

    def _sharing_structure(self, values: Tensor) -> Self:
        return self._of(self._structure, values, self._shape)

    def _with_values(self, values: Tensor) -> Self:
        # SciPy sorts and prunes index arrays in place, so two tensors must not share them.
        structure = tuple(copy_of(part, order="K") for part in self._structure)
        return self._of(structure, values, self._shape)

    def _without_duplicates(self) -> Self:
        """This tensor if it has no duplicates, and otherwise a coalesced copy."""
        coalesced = self.coalesce()
        return self if coalesced.nnz == self.nnz else coalesced

    def _values_as(self, dtype: np.dtype) -> Self:
        """This tensor in `dtype`, sharing what it can.

        Duplicates are summed first where that matters: two True make True, and so 1 and not 2.
        """
        if dtype == self.dtype:
            return self
        harmless = np.can_cast(self.dtype, dtype) and (
            self.dtype.kind in "fc" or (self.dtype.kind in "iu" and self._sums_fit(dtype))
        )
        source = self if harmless else self._without_duplicates()
        return source._sharing_structure(cast(source._values, dtype))

    def _sums_fit(self, dtype: np.dtype) -> bool:
        """True if no sum of these integers' duplicates can wrap, or round in `dtype`.

        It only bounds the sums, which is much cheaper than sorting the entries.
        """
        if dtype.kind not in "iufc" or not self._values.numel():
            return False
        limit = int(np.iinfo(self.dtype).max)
        if dtype.kind in "fc":
            limit = min(limit, 2 ** (np.finfo(dtype).nmant + 1))
        largest = max(-item(call(np.min, self._values)), item(call(np.max, self._values)))
        if largest * len(self._values) <= limit:
            return True
        if self._IS_CSR or self._shape[0] > ROWS_PER_ENTRY * self.nnz:
            return False
        counts = new(self._shape[:1], np.int64, self.device, zeroed=True)
        scatter_sum(counts, self._coordinates()[:1], 1)
        return bool(largest * item(call(np.max, counts)) <= limit)

    def _map(self, function: Callable[..., Any], *operands: Any) -> Self:
        return self._with_values(call(function, self._values, *operands))

    def copy(self) -> Self:
        """A copy that shares no memory."""
        return self._with_values(copy_of(self._values))

    clone = copy

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """A copy with values of `dtype`. Duplicates that would change meaning are summed first."""
        dtype = as_dtype(dtype)
        if dtype == self.dtype:
            return self.copy() if copy else self
        converted = self._materialized()._values_as(dtype)
        return converted._with_values(converted._values)

    def to(
        self, device: DeviceLike | DType | type | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """This tensor on a device, in a dtype, or both; itself if nothing changes."""
        if dtype is None and isinstance(device, np.dtype | type):
            return self.astype(device, copy=False)
        source = self if dtype is None else self.astype(dtype, copy=False)
        target = self.device if device is None else Device(device)  # type: ignore[arg-type]
        if target == self.device:
            return source
        source = source._materialized()
        structure = tuple(copy_of(part, device=target, order="K") for part in source._structure)
        return self._of(structure, copy_of(source._values, device=target), self._shape)

    def cpu(self) -> Self:
        """This tensor in main memory."""
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None) -> Self:
        """This tensor on a GPU: the one named, else the one that it is on, else the first."""
        if device is None:
            device = self.device if self.is_cuda else 0
        if Device(device).type != "cuda":
            raise ValueError(f"{device!r} is not a CUDA device")
        return self.to(device)

    def to_dense(self) -> Tensor:
        """The dense tensor that this one stands for."""
        return densify(self._coordinates(), self._values, self._shape, self._is_canonical())

    def to_csr(self) -> CSRTensor:
        """This matrix as a CSRTensor, with sorted indices and duplicates summed."""
        return self.to_coo().to_csr()

    def toarray(
        self, order: Literal["C", "F"] | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """SciPy's name for `to_dense()`. As there, the result is an ndarray."""
        require_cpu(self, "toarray")
        if out is None:
            return np.asarray(self.to_dense().numpy(), order=order)
        if order is not None:
            raise ValueError("give order or out, not both")
        deliver(self.to_dense(), out)
        return out

    def tocsr(self, copy: bool = False) -> CSRTensor:
        """SciPy's name for `to_csr()`. With `copy`, the result shares no memory."""
        matrix = self.to_csr()
        return matrix.copy() if copy and matrix is self else matrix

    def tocoo(self, copy: bool | None = None) -> COOTensor:
        """SciPy's name for `to_coo()`. As there, a CSRTensor is copied unless `copy` is False."""
        entries = self.to_coo()
        return entries.copy() if (self._IS_CSR if copy is None else copy) else entries

    def to_rows(self) -> RowTensor:
        """A RowTensor that holds, in full and in order, each row that has an entry."""
        require_cpu(self, "to_rows")
        return self.to_coo()._as_rows()

    def to_scipy(self) -> Any:
        """A copy as SciPy's `csr_array` or `coo_array`."""
        # SciPy moves values as well as indices in place, so neither can be shared.
        require_cpu(self, "to_scipy")
        module = scipy_sparse()
        if self.itemsize == 2 and self.dtype.kind not in "iu":
            raise TypeError(f"SciPy has no sparse arrays of {self.dtype}; call astype('float32')")
        return self._as_scipy(module)

    def _as_scipy(self, module: ModuleType) -> Any:
        entries = self.to_coo()
        coordinates = tuple(axis.numpy() for axis in entries._coordinates())
        return module.coo_array((entries.values.numpy(), coordinates), self._shape, copy=True)

    @property
    def T(self) -> CSRTensor | COOTensor:
        """The transpose: a CSRTensor of a CSRTensor, and a COOTensor of the others."""
        return self.to_coo().T

    @overload
    def transpose(self: CSRTensor) -> CSRTensor: ...  # type: ignore[misc]
    @overload
    def transpose(self: COOTensor | RowTensor) -> COOTensor: ...  # type: ignore[misc]
    def transpose(self) -> CSRTensor | COOTensor:
        """`self.T`."""
        return self.T

    t = transpose

    @dialects
    def sum(
        self,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
    ) -> Tensor:
        """The sum over one axis, several or all, as a dense tensor of NumPy's result dtype."""
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)  # type: ignore[arg-type]
        dtype = np.empty(0, self.dtype).sum().dtype if dtype is None else as_dtype(dtype)
        wide = dtype if dtype.kind in "biu" else np.result_type(summing_dtype(dtype), np.float64)
        source = self._values_as(dtype)
        coordinates = source._coordinates()
        sparse_ndim = len(coordinates)
        kept = [d for d in range(self.ndim) if d not in axes]
        targets = tuple(coordinates[d] for d in kept if d < sparse_ndim)
        within = [d - sparse_ndim + 1 for d in axes if d >= sparse_ndim] + ([] if targets else [0])
        total = cast(source._values, wide)
        if within:
            total = call(np.sum, total, axis=tuple(within), dtype=wide)
        if targets:
            partial = total
            total = new([self._shape[d] for d in kept], wide, self.device, zeroed=True)
            scatter_sum(total, targets, partial)
        if keepdims:
            total = total[tuple(None if d in axes else slice(None) for d in range(self.ndim))]
        return cast(total, dtype) if out is None else deliver(total, out, casting="unsafe")

    def diagonal(self, offset: SupportsIndex = 0) -> Tensor:
        """A diagonal of this matrix, as a dense vector. Positive offsets lie above the main one."""
        require_cpu(self, "diagonal")
        self._require_matrix("diagonal")
        offset = operator.index(offset)
        length = max(min(self._shape[0] + min(offset, 0), self._shape[1] - max(offset, 0)), 0)
        return self._diagonal(offset, length)

    def _diagonal(self, offset: int, length: int) -> Tensor:
        entries = self if self._values.ndim == 1 else self.to_coo()
        rows, cols = map(host, entries._coordinates())
        chosen = np.flatnonzero(np.subtract(cols, rows) == offset)
        places = as_tensor(np.minimum(rows[chosen], cols[chosen]))
        return densify((places,), as_tensor(host(entries._values)[chosen]), (length,))

    def _require_matrix(self, operation: str) -> None:
        if self.ndim != 2:
            raise ValueError(f"{operation} needs 2 dimensions, but the shape is {self._shape}")

    def _add_into(self, dense: Target, negate: bool = False) -> None:
        """`dense += self`, or `-=`, for a Tensor or an ndarray. It is all or nothing."""
        if tuple(dense.shape) != self._shape:
            raise ValueError(
                f"cannot add a sparse tensor of shape {self._shape} into shape {tuple(dense.shape)}"
            )
        source = self._values_as(np.result_type(self.dtype, dense.dtype))
        scatter_sum(dense, source._coordinates(), source._values, negate=negate)


def densify(
    coordinates: tuple[Tensor, ...], values: Tensor, shape: tuple[int, ...], distinct: bool = False
) -> Tensor:
    """The dense tensor that has `values` at `coordinates`, with duplicates summed."""
    dtype = values.dtype if values.dtype == np.bool_ else summing_dtype(values.dtype)
    wide = total_dtype(dtype) if dtype.kind in "fc" and not distinct else dtype
    if wide != dtype and math.prod(shape) > WIDE_CELLS_PER_VALUE * values.numel():
        indices, values = sum_duplicates(stack_coordinates(coordinates), values, shape)
        coordinates, wide = tuple(indices[:, d] for d in range(len(coordinates))), dtype
    dense = new(shape, wide, values.device, zeroed=True)
    # In order, so that duplicates round exactly as they do in `coalesce`.
    scatter_sum(dense, coordinates, cast(values, dtype), summation="serial")
    return cast(cast(dense, dtype), values.dtype)


def scatter_sum(
    target: Target, coordinates: tuple[Tensor, ...], values: Tensor | int, **options: Any
) -> None:
    """Add `values` at `coordinates`, which address the target's leading axes."""
    axes = tuple(range(len(coordinates)))
    scatter(target, coordinates, axes, 0, values, "sum", mode=STRICT, **options)
