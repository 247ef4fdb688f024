"""The Tensor methods of this topic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctensor._base.convert import as_tensor
from ctensor._base.indexed import take
from ctensor._ops.calling.dialect import any_dialect
from ctensor._ops.indexing import advanced, masks, numpy_style, torch_style
from ctensor._ops.indexing.operands import destination, flat

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class IndexingMethods:
    __slots__ = ()

    # Subscripts come here when the key is not basic.
    _get_advanced = advanced.read
    _set_advanced = advanced.write

    @any_dialect
    def take(
        self, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
    ) -> Tensor:
        """The slices along `axis` that `indices` names; with `axis=None`, elements in C order."""
        return take(self, indices, axis, out, mode)

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        """Assign `values`, repeated or cut to length, to the C-order positions `indices`."""
        numpy_style.put(self, indices, values, mode)

    def put_(self: Any, index: Any, source: Any, accumulate: bool = False) -> Tensor:
        """Write, or add, one element of `source` at each of the C-order positions `index`."""
        places, values = flat(numpy_style.as_numbers(index)), flat(as_tensor(source))
        if len(places) != len(values):
            raise ValueError(f"got {len(places)} positions, but {len(values)} values")
        numpy_style.put_flat(destination(self), places, values, "raise", accumulate)
        return self

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Tensor:
        """The slices along `axis` whose entry in the vector `condition` is true."""
        return masks.compress(condition, self, axis, out)

    argwhere = masks.argwhere
    flatnonzero = masks.flatnonzero
    nonzero = masks.nonzero
    bincount = numpy_style.bincount
    put_along_axis = numpy_style.put_along_axis
    take_along_axis = numpy_style.take_along_axis
    gather = torch_style.gather
    index_add = torch_style.index_add
    index_add_ = torch_style.index_add_
    index_copy = torch_style.index_copy
    index_copy_ = torch_style.index_copy_
    index_fill = torch_style.index_fill
    index_fill_ = torch_style.index_fill_
    index_put = torch_style.index_put
    index_put_ = torch_style.index_put_
    index_reduce = torch_style.index_reduce
    index_reduce_ = torch_style.index_reduce_
    index_select = torch_style.index_select
    masked_fill = torch_style.masked_fill
    masked_fill_ = torch_style.masked_fill_
    masked_scatter = torch_style.masked_scatter
    masked_scatter_ = torch_style.masked_scatter_
    masked_select = torch_style.masked_select
    scatter = torch_style.scatter
    scatter_ = torch_style.scatter_
    scatter_add = torch_style.scatter_add
    scatter_add_ = torch_style.scatter_add_
    scatter_reduce = torch_style.scatter_reduce
    scatter_reduce_ = torch_style.scatter_reduce_
    take_along_dim = torch_style.take_along_dim
