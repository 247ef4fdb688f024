from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

def small_aggregate(
    index: object,
    values: object,
    op: object,
    size: object,
    axis: object,
    skipna: object,
    ddof: object,
    min_count: object,
) -> Tensor | None: ...
def small_bincount(x: object, weights: object, minlength: object) -> Tensor | None: ...
def implied_size(index: Tensor) -> int: ...
def with_plain_scalars(data: object, depth: int) -> object: ...
