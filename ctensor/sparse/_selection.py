"""SciPy's indexing of a CSR matrix, and Dirichlet conditions."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ctensor._array.calling.types import ArrayLike
from ctensor._array.convert import as_array, as_tensor, wrap, writable_target
from ctensor._array.tensor import host
from ctensor._cpu.backend import HOST
from ctensor.sparse._checks import cast, host_array, index_dtype, require_cpu
from ctensor.sparse._tensor import SparseBase

if TYPE_CHECKING:
    from ctensor._tensor import Tensor
    from ctensor.sparse._formats import COOTensor, CSRTensor

# What a key selects along one axis: a slice's range, or int64 indices within bounds.
Choice: TypeAlias = range | np.ndarray

# Selecting columns by an array keeps a table of all columns. Past this, unused ones are cut out.
COLUMNS_PER_ENTRY = 8
# Rows are searched from end to end until that would read every entry this many times.
SCANS_BEFORE_SORTING = 2


def read_indices(key: object, extent: int, name: str) -> np.ndarray:
    """Integers or a mask as private int64 indices, none of them negative."""
    array = as_array(key)
    if array.dtype.kind == "b":
        if array.shape != (extent,):
            raise IndexError(f"a mask of shape {array.shape} does not fit {extent} {name}s")
        return np.flatnonzero(array)
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "iu":
        given = type(key).__name__ if array.dtype.kind == "O" else array.dtype
        raise IndexError(f"{name} indices must be integers within 64 bits, or a mask, not {given}")
    low, high = (int(array.min()), int(array.max())) if array.ndim else (int(array),) * 2
    if low < -extent or high >= extent:
        at = int(array.argmin() if low < -extent else array.argmax())
        position = f", at position {at}," if array.ndim else ""
        raise IndexError(
            f"{name} index {array.flat[at]}{position} is out of bounds for size {extent}"
        )
    indices = array.astype(np.int64)
    if low < 0:
        np.add(indices, extent, out=indices, where=indices < 0)
    return indices


def read_key(key: object, shape: tuple[int, ...]) -> tuple[Choice, Choice, list[int]]:
    """The rows and the columns that `key` selects, and where its result gains an axis for None."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if len(parts) == 1 and (places := mask_places(parts[0], shape)) is not None:
        return *places, []
    named = sum(part is not None and part is not ... for part in parts)
    gaps = [at for at, part in enumerate(parts) if part is ...] or [len(parts)]
    if named > 2 or len(gaps) > 1:
        raise IndexError("a matrix takes at most two indices and one ellipsis")
    parts[gaps[0] : gaps[0] + 1] = [slice(None)] * (2 - named)
    choices: list[Choice] = []
    nones = []  # how many indices come before each
    for part in parts:
        if part is None:
            nones.append(len(choices))
        elif isinstance(part, slice):
            choices.append(range(shape[len(choices)])[part])
        else:
            choices.append(read_indices(part, shape[len(choices)], ("row", "column")[len(choices)]))
    rows, cols = choices
    # As in NumPy, an index array's axis goes before a None that parts it from the other index.
    after_rows = axes_of(rows) or (isinstance(cols, np.ndarray) and cols.ndim)
    axes_before = 0, after_rows, axes_of(rows) or axes_of(cols)
    return rows, cols, [min(axes_before[count], 1) for count in nones]


def mask_places(key: object, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows and columns where a dense or sparse 2-D mask is true; None for any other key."""
    mask = key if isinstance(key, SparseBase) else None
    if mask is None and not isinstance(key, slice | int):
        array = as_array(key)
        if array.ndim == 2 and array.dtype.kind == "b":
            mask = as_tensor(array).to_coo()
    if mask is None:
        return None
    if mask.dtype.kind != "b" or mask.shape != shape:
        raise IndexError(
            f"a mask must be boolean and of shape {shape}, not {mask.dtype} of shape {mask.shape}"
        )
    require_cpu(mask, "indexing by a sparse mask")
    entries = mask.to_coo().coalesce()
    rows, cols = host(entries.indices)[host(entries.values)].T.astype(np.int64)
    return rows, cols


def axes_of(choice: Choice) -> int:
    return 1 if isinstance(choice, range) else choice.ndim


def read(matrix: CSRTensor, key: object, vector: type[COOTensor]) -> CSRTensor | COOTensor | Tensor:
    """`matrix[key]`. `vector` is the class of a sparse result of one dimension."""
    rows, cols, new_axes = read_key(key, matrix.shape)
    if isinstance(rows, range) or isinstance(cols, range):
        ndim = axes_of(rows) + axes_of(cols)
    else:
        try:
            shape = np.broadcast_shapes(rows.shape, cols.shape)
        except ValueError:
            raise IndexError(
                f"rows of shape {rows.shape} and columns of shape {cols.shape} do not pair up; "
                "for all their crossings, use a[np.ix_(rows, cols)]"
            ) from None
        ndim = len(shape)
    if ndim + len(new_axes) > 2:
        raise IndexError(f"the result would have {ndim + len(new_axes)} dimensions, not 2 or fewer")

    if isinstance(rows, np.ndarray) and isinstance(cols, np.ndarray):
        crossed = rows.shape[1:] == (1,) and cols.shape[:-1] in ((), (1,))
        if not crossed and (ndim != 1 or rows.ndim == cols.ndim):  # pairs, not a block
            pairs = (np.broadcast_to(choice, shape).reshape(-1) for choice in (rows, cols))
            found = np.expand_dims(elements(matrix, *pairs).reshape(shape), new_axes[:1])
            if found.ndim + len(new_axes[1:]) == 2:
                return matrix.from_dense(np.atleast_2d(found))
            if new_axes:
                return vector.from_dense(found)
            return wrap(found[()])

    block = submatrix(matrix, rows, cols)
    if ndim == 2:
        return block
    is_row = axes_of(rows) == 0
    if new_axes:
        return block if is_row == (new_axes == [0]) else block.T.to_csr()
    places = block._structure[1] if is_row else block._coordinates()[0]
    return vector._of((places[:, None],), block._values, (block.shape[is_row],))


def submatrix(matrix: CSRTensor, rows: Choice, cols: Choice) -> CSRTensor:
    """A copy of the entries where these rows and columns cross, in the order that they had."""
    if matrix._transposed:
        # Only the chosen entries are sorted: by ascending column, as the view's rows show them.
        ascending: Choice
        if isinstance(cols, range):
            step = 1 if cols.step > 0 else -1
            ascending, cols = cols[::step], range(len(cols))[::step]
        else:
            ascending, cols = np.unique(cols.reshape(-1), return_inverse=True)
        matrix = submatrix(matrix.T, ascending, rows).T.to_csr()
        rows = range(matrix.shape[0])
    if isinstance(rows, range):
        rows = rows.start + np.arange(len(rows)) * (rows.step if len(rows) > 1 else 1)
    rows, cols = rows.reshape(-1), cols if isinstance(cols, range) else cols.reshape(-1)
    offsets_dtype, dtype = (part.dtype for part in matrix._structure)
    if not isinstance(cols, range) and matrix.shape[1] > COLUMNS_PER_ENTRY * (
        matrix.nnz + len(cols)
    ):
        block = submatrix(matrix, rows, range(matrix.shape[1]))
        indptr, indices = block._structure
        used, ranks = np.unique(np.concatenate([cols, host(indices)]), return_inverse=True)
        structure = indptr, as_tensor(ranks[len(cols) :])
        matrix = matrix._of(structure, block._values, (len(rows), len(used)))
        rows, cols = np.arange(len(rows)), ranks[: len(cols)]
    if not (isinstance(cols, range) and cols.step > 0):  # or else the numbers only fall
        dtype = index_dtype(dtype, len(cols) - 1)
    indptr, indices, values = map(as_tensor, matrix._run(HOST.csr_select, rows, cols, dtype))
    indptr = cast(indptr, index_dtype(offsets_dtype, len(values)))
    return matrix._of((indptr, indices), values, (len(rows), len(cols)))


def elements(matrix: CSRTensor, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """The element at each pair of a row and a column, which lie within bounds."""
    if matrix._transposed:
        return elements(matrix.T, cols, rows)
    indptr = host(matrix._structure[0])
    ascending = len(rows) > SCANS_BEFORE_SORTING and (
        (indptr[1:].take(rows) - indptr.take(rows)).sum() > SCANS_BEFORE_SORTING * matrix.nnz
    )
    if ascending and not matrix._is_canonical():
        matrix = matrix.coalesce()
    return values_at(matrix, rows, cols, ascending)


def values_at(
    matrix: CSRTensor, rows: np.ndarray, cols: np.ndarray, ascending: bool = False
) -> np.ndarray:
    positions = matrix._run(HOST.csr_locate, rows, cols, ascending)
    if not matrix.nnz:
        return np.zeros(len(rows), matrix.dtype)
    found = host(matrix._values)[np.maximum(positions, 0)]
    if len(rows) and positions.min() < 0:
        found[positions < 0] = 0
        repeated = np.flatnonzero(positions < -1)
        if len(repeated):
            summed = submatrix(matrix, rows[repeated], range(matrix.shape[1])).coalesce()
            found[repeated] = elements(summed, np.arange(len(repeated)), cols[repeated])
    return found


def diagonal(matrix: CSRTensor, offset: int, length: int) -> Tensor:
    if not length:
        return as_tensor(np.empty(0, matrix.dtype))
    rows, cols = (np.arange(first, first + length) for first in (max(-offset, 0), max(offset, 0)))
    return as_tensor(values_at(matrix, rows, cols))


def zero_rows_columns(matrix: CSRTensor, dofs: ArrayLike, diagonal: ArrayLike) -> None:
    """The change is symmetric, so it is the same on the arrays of a transposed view."""
    size = matrix.shape[0]
    if matrix.shape[1] != size:
        raise ValueError(f"zero_rows_columns needs a square matrix, not {matrix.shape}")
    values = host(writable_target(matrix._values))
    rows = read_indices(dofs, size, "row")
    entries = read_diagonal(diagonal, rows.shape, matrix.dtype).reshape(-1)
    rows = rows.reshape(-1)
    positions = matrix._run(HOST.csr_locate, rows, rows, False)
    stored = positions != -1
    if len(lacking := rows[~stored & (entries != 0)]):
        raise ValueError(
            f"row {lacking[0]} stores no diagonal entry, and the pattern must stay as it is; "
            "add explicit zeros on the diagonal when you build the matrix"
        )
    fixed = np.zeros(size, bool)
    fixed[rows] = True
    matrix._run(HOST.csr_clear, fixed.view(np.uint8))
    values[np.where(positions < -1, -2 - positions, positions)[stored]] = entries[stored]


def read_diagonal(diagonal: ArrayLike, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A private copy of `diagonal` in this shape and dtype, which must not lose its meaning."""
    given = host_array(diagonal, "zero_rows_columns")
    exact = dtype.kind in "biu"
    if (given.dtype.kind == "c" and dtype.kind != "c") or (exact and given.dtype.kind not in "biu"):
        raise TypeError(f"cannot put a {given.dtype} diagonal into a matrix of {dtype}")
    entries = given.astype(dtype)
    if exact and (entries != given).any():
        raise OverflowError(f"the diagonal {given[entries != given][0]} does not fit {dtype}")
    try:
        return np.broadcast_to(entries, shape)
    except ValueError:
        raise ValueError(
            f"diagonal must be one number or have the shape {shape} of the dofs, not {given.shape}"
        ) from None
