from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, Target
from ctensor._array.tensor import TensorBase
from ctensor._indexed.excerpts import Excerpt
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import Request
from ctensor._indexed.types import Modes, ScatterOp, Summation

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_Target = TypeVar("_Target", bound=Target)

def scatter_into(
    target: _Target,
    index: ArrayLike | Plan | Bins,
    values: ArrayLike,
    op: ScatterOp = "sum",
    *,
    axis: Axis = 0,
    source: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mode: Modes = "raise",
    summation: Summation = "reproducible",
) -> _Target: ...
def scatter(
    target: object,
    indices: Sequence[object],
    axes: int | Sequence[int],
    position: int,
    values: object,
    op: str,
    *,
    mode: object = ...,
    summation: str = "reproducible",
    weights: object = None,
    where: object = None,
    source: object = None,
    along: bool = False,
    assigning: bool = False,
    negate: bool = False,
    ufunc: np.ufunc | None = None,
) -> None: ...
def sum_by_label(labels: Tensor, weights: object, minlength: int, where: object) -> Tensor: ...
def parse_scatter(
    target: object,
    indices: Sequence[object],
    axes: Sequence[int],
    position: int,
    values: object,
    op: str,
    along: bool,
) -> Request: ...
def scatter_again(request: Request, cells: TensorBase, values: object, op: str) -> None: ...
def excerpt_for(target: object, request: Request) -> tuple[Excerpt, Request]: ...
def write_changes(excerpt: Excerpt, before: TensorBase, after: TensorBase) -> None: ...
