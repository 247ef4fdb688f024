from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

import numpy as np
import numpy.typing as npt

from ctensor._array.calling.types import ArrayLike, Axis, DTypeLike, Out, Scalar, ShapeLike, Target
from ctensor._indexed.aggregation import Aggregation
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.grid.edges import Time
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import Request
from ctensor._indexed.states import States
from ctensor._indexed.types import AggregateOp, Aggregates, Modes, Summation

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_Index: TypeAlias = ArrayLike | Plan | Bins
_Times: TypeAlias = npt.NDArray[np.datetime64 | np.timedelta64] | Time | Sequence[Time | None]
_Written = TypeVar("_Written", bound=Target)

class _Options(TypedDict, total=False):
    size: ShapeLike | None
    axis: Axis
    source: ArrayLike | None
    weights: ArrayLike | None
    where: ArrayLike | None
    mode: Modes
    summation: Summation
    fill_value: Scalar | Time | Sequence[Scalar | Time | None] | None
    dtype: DTypeLike | Sequence[DTypeLike | None] | None
    skipna: bool
    ddof: float
    min_count: int
    q: ArrayLike | None

# A result that is a time is an ndarray, and a count or a position is a Tensor.
@overload
def aggregate(
    index: _Index,
    values: _Times,
    op: AggregateOp | Sequence[AggregateOp] = "sum",
    *,
    out: Out | Sequence[Out] = None,
    **options: Unpack[_Options],
) -> Any: ...
@overload
def aggregate(
    index: _Index,
    values: ArrayLike = 1,
    op: AggregateOp = "sum",
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def aggregate(
    index: _Index,
    values: ArrayLike = 1,
    op: AggregateOp = "sum",
    *,
    out: _Written,
    **options: Unpack[_Options],
) -> _Written: ...
@overload
def aggregate(
    index: _Index,
    values: ArrayLike = 1,
    op: Sequence[AggregateOp] = ...,
    *,
    out: Sequence[Out] | None = None,
    **options: Unpack[_Options],
) -> Aggregates: ...
def aggregation_of(
    request: Request,
    op: str | Sequence[str],
    dtype: Any,
    fill_value: Any,
    skipna: bool,
    ddof: float,
    min_count: int,
    out_dtypes: Sequence[Any] | None,
) -> Aggregation: ...
def states_for(request: Request, aggregation: Aggregation) -> States: ...
def fold(request: Request, states: States, first_position: int = 0) -> States: ...
def relabelled(request: Request, labels: ArrayLike, count: int) -> Request: ...
