"""Element-wise arithmetic on sparse tensors, and the operators that reach it."""

# A sparse tensor passes for an ArrayLike, by an __array__ that raises. And where mypy checks these
# overloads, it takes Self for any format.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"

from __future__ import annotations

from numbers import Number
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

import numpy as np

from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Out
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, host
from ctensor._array.views import stretched
from ctensor._indexed.bounds import STRICT
from ctensor._indexed.gather import gather
from ctensor.sparse._checks import read_dense, require_cpu, require_same_device
from ctensor.sparse._duplicates import sum_duplicates
from ctensor.sparse._products import direct_product, matmul, merge_csr
from ctensor.sparse._tensor import SparseBase

if TYPE_CHECKING:
    from ctensor._tensor import Tensor
    from ctensor.sparse._formats import COOTensor, CSRTensor, RowTensor

Sparse: TypeAlias = "CSRTensor | COOTensor | RowTensor"

# The method that does a ufunc's work when the sparse operand is the first, and the second.
UFUNC_METHODS = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.divide: ("__truediv__",),
    np.matmul: ("__matmul__", "__rmatmul__"),
    np.negative: ("__neg__",),
    np.positive: ("__pos__",),
    np.absolute: ("__abs__",),
    np.conjugate: ("conj",),
}


class SparseTensor(SparseBase):
    """A sparse tensor with its arithmetic."""

    __slots__ = ()

    def __neg__(self) -> Self:
        return self._map(np.negative)

    def __pos__(self) -> Self:
        return self.copy()

    def abs(self) -> Self:
        """The magnitudes. Duplicates are summed first."""
        return self._without_duplicates()._map(np.absolute)

    __abs__ = abs

    def conj(self) -> Self:
        """The complex conjugate."""
        return self._map(np.conjugate) if self.dtype.kind == "c" else self.copy()

    @overload
    def __add__(self, other: Self | int) -> Self: ...
    @overload
    def __add__(self, other: Sparse) -> CSRTensor | COOTensor: ...
    @overload
    def __add__(self, other: ArrayLike) -> Tensor: ...
    def __add__(self, other: Sparse | ArrayLike) -> Self | Sparse | Tensor:
        return self._add(other, np.add)

    __radd__ = __add__

    @overload
    def __sub__(self, other: Self | int) -> Self: ...
    @overload
    def __sub__(self, other: Sparse) -> CSRTensor | COOTensor: ...
    @overload
    def __sub__(self, other: ArrayLike) -> Tensor: ...
    def __sub__(self, other: Sparse | ArrayLike) -> Self | Sparse | Tensor:
        return self._add(other, np.subtract)

    @overload
    def __rsub__(self, other: int) -> Self: ...
    @overload
    def __rsub__(self, other: ArrayLike) -> Tensor: ...
    def __rsub__(self, other: Sparse | ArrayLike) -> Self | Sparse | Tensor:
        return self._add(other, np.subtract, reflected=True)

    @overload
    def __mul__(self, other: Self) -> Self: ...
    @overload
    def __mul__(self, other: Sparse) -> CSRTensor | COOTensor: ...
    @overload
    def __mul__(self, other: ArrayLike) -> Self: ...
    def __mul__(self, other: Sparse | ArrayLike) -> Self | Sparse:
        if isinstance(other, SparseTensor):
            return combine_sparse(self, other, np.multiply)
        return self._scale(other, np.multiply)

    __rmul__ = __mul__

    @overload
    def multiply(self, other: Self) -> Self: ...
    @overload
    def multiply(self, other: Sparse) -> CSRTensor | COOTensor: ...
    @overload
    def multiply(self, other: ArrayLike) -> Self: ...
    def multiply(self, other: Sparse | ArrayLike) -> Self | Sparse:
        """SciPy's name for `self * other`. As there, a sparse row or column broadcasts too."""
        if isinstance(other, SparseTensor) and other.shape != self._shape:
            is_line = sum(extent != 1 for extent in other.shape) <= 1
            return self * (other.to_dense() if is_line else other)
        return self * other

    def __truediv__(self, other: ArrayLike) -> Self:
        return self._scale(other, np.divide)

    def __eq__(self, other: object) -> bool:
        if other is self:  # weak dictionaries ask
            return True
        # Python would compare identities, and so call equal matrices different.
        if isinstance(other, SparseTensor | TensorBase | np.ndarray | np.generic | Number):
            raise TypeError(
                "a sparse tensor has no element-wise comparison; compare its values, or call "
                "to_dense()"
            )
        return NotImplemented

    def __hash__(self) -> int:
        return object.__hash__(self)

    @overload
    def __matmul__(self, other: Sparse) -> CSRTensor: ...
    @overload
    def __matmul__(self, other: ArrayLike) -> Tensor: ...
    def __matmul__(self, other: Sparse | ArrayLike) -> CSRTensor | Tensor:
        return matmul(self, other)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return matmul(other, self)

    @overload
    def matmul(self, other: Sparse, out: None = None) -> CSRTensor: ...
    @overload
    def matmul(self, other: ArrayLike, out: Out = None) -> Tensor: ...
    def matmul(self, other: Sparse | ArrayLike, out: Out = None) -> CSRTensor | Tensor:
        """`self @ other`: dense if `other` is dense, and a CSRTensor if it is sparse.

        A dense product can overwrite `out`, which is returned. A CSRTensor allocates nothing for
        that if its indices have 32 or 64 bits, and its values, `other` and `out` are contiguous,
        do not overlap, and share a dtype: float32, float64, complex, or a 64-bit integer.
        """
        if out is not None:
            if direct_product(self, other, out) is not None:
                return out  # type: ignore[return-value]
            if isinstance(other, SparseBase):
                raise TypeError("a product of two sparse tensors is sparse, and takes no out")
        product = matmul(self, other)
        if product is NotImplemented:
            raise TypeError(f"cannot multiply a sparse tensor by a {type(other).__name__}")
        return deliver(product, out)

    dot = matmul
    mm = matmul
    mv = matmul

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        position = 0 if inputs[0] is self else 1
        names = UFUNC_METHODS.get(ufunc, ()) if method == "__call__" else ()
        if any(operand is self for operand in inputs) and position < len(names):
            if not options:
                return getattr(self, names[position])(*inputs[:position], *inputs[position + 1 :])
            in_place = options.keys() == {"out"} and options["out"][0] is inputs[0]
            if in_place and position == 1 and ufunc in (np.add, np.subtract):
                self._add_into(inputs[0], negate=ufunc is np.subtract)
                return inputs[0]
        raise TypeError(
            f"this use of {ufunc.__name__} is not available for a {type(self).__name__}; "
            "work on its values, or call to_dense()"
        )

    def _add(
        self, other: object, ufunc: np.ufunc, reflected: bool = False
    ) -> Self | Sparse | Tensor:
        negate = ufunc is np.subtract
        if isinstance(other, SparseTensor):
            return combine_sparse(self, other, ufunc)
        if type(other) is int and other == 0:  # what the built-in sum() starts from
            return -self if reflected else self.copy()
        dense = read_dense(other)
        if dense is None:
            return NotImplemented
        if dense.shape != self._shape:
            raise ValueError(
                f"cannot {ufunc.__name__} a sparse tensor of shape {self._shape} and a dense one "
                f"of shape {dense.shape}; call to_dense() to broadcast"
            )
        require_same_device(self, dense)
        total = copy_of(dense, result_dtype(ufunc, self, dense))
        if negate and not reflected:
            call(np.negative, total, out=total)
        self._add_into(total, negate=reflected)
        return total

    def _scale(self, other: object, ufunc: np.ufunc) -> Self:
        """Multiply or divide the stored values; what is not stored stays zero."""
        if isinstance(other, int | float | complex | np.generic):
            dtype = result_dtype(ufunc, self, other)
            return self._materialized()._values_as(dtype)._map(ufunc, other)
        dense = read_dense(other)
        if dense is None:
            return NotImplemented
        require_same_device(self, dense)
        source = self._materialized()._values_as(result_dtype(ufunc, self, dense))
        if dense.ndim == 0:
            return source._map(ufunc, dense)
        return source._map(ufunc, elements_at(dense, source))


def result_dtype(ufunc: np.ufunc, *operands: Any) -> np.dtype:
    """NumPy's choice, with Python's scalars weak. It raises where NumPy has no such loop."""
    samples = [
        np.empty(0, operand.dtype) if isinstance(operand, SparseBase | TensorBase) else operand
        for operand in operands
    ]
    return ufunc(*samples).dtype


def elements_at(dense: Tensor, sparse: SparseBase) -> Tensor:
    """The elements of `dense`, broadcast to the sparse tensor's shape, at its stored places."""
    padded = (1,) * (sparse.ndim - dense.ndim) + dense.shape
    if dense.ndim > sparse.ndim or any(
        extent not in (1, full) for extent, full in zip(padded, sparse.shape, strict=True)
    ):
        raise ValueError(
            f"a dense operand of shape {dense.shape} does not broadcast to the sparse tensor's "
            f"shape {sparse.shape}"
        )
    coordinates = sparse._coordinates()
    # Broadcasting `dense` itself could overflow its element count.
    indices = tuple(
        stretched(as_tensor(0), index.shape) if extent == 1 else index
        for index, extent in zip(coordinates, padded, strict=False)
    )
    return gather(stretched(dense, padded), indices, tuple(range(len(indices))), 0, mode=STRICT)


def combine_sparse(left: SparseTensor, right: SparseTensor, ufunc: np.ufunc) -> Any:
    """Add, subtract or multiply. The result is coalesced, and CSR if either operand is."""
    require_same_device(left, right)
    require_cpu(left, f"{ufunc.__name__} of two sparse tensors")
    if left.shape != right.shape:
        raise ValueError(
            f"cannot {ufunc.__name__} sparse tensors of shapes {left.shape} and {right.shape}"
        )
    dtype = result_dtype(ufunc, left, right)
    left, right = left._values_as(dtype), right._values_as(dtype)
    if left._IS_CSR or right._IS_CSR:
        return merge_csr(left.to_csr(), right.to_csr(), ufunc)
    if ufunc is np.subtract:
        right = right._of(right._structure, call(np.negative, right._values), right.shape)
    if type(left) is not type(right):
        left, right = left.to_coo(), right.to_coo()
    if ufunc is np.multiply:
        return multiply_entries(left.coalesce(), right.coalesce())
    indices = call(np.concatenate, [left.indices, right.indices])
    values = call(np.concatenate, [left.values, right.values])
    return left._of((indices,), values, left.shape).coalesce()


def multiply_entries(first: SparseTensor, second: SparseTensor) -> SparseTensor:
    """The product of two coalesced COO or row tensors, wherever both have an entry."""
    # Summing these labels leaves, at each place, its 1-based position in each operand, or 0.
    labels = np.zeros((first.nnz + second.nnz, 2), np.int64)
    labels[: first.nnz, 0] = np.arange(1, first.nnz + 1)
    labels[first.nnz :, 1] = np.arange(1, second.nnz + 1)
    indices = call(np.concatenate, [first.indices, second.indices])
    places, positions = map(host, sum_duplicates(indices, as_tensor(labels), first.shape))
    shared = positions.all(axis=1)
    in_first, in_second = (positions[shared] - 1).T
    values = host(first.values)[in_first] * host(second.values)[in_second]
    return first._of((as_tensor(places[shared]),), as_tensor(values), first.shape)
