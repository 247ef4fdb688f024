"""Names that have moved. This goes once its last users import them from their new homes."""

from typing import Any

from ctensor._core.storage import backend_for
from ctensor._indexed.access import as_index
from ctensor._indexed.indexer import PlanBase, shaped
from ctensor._indexed.request import parse_index

__all__ = ["PlanBase"]


def locate(indices: Any, sizes: Any, mode: Any, device: Any) -> Any:
    index = tuple(as_index(part, device=device) for part in indices)
    request, _ = parse_index(index, sizes, None, mode)
    return shaped(request.labels(), request.index_shape)


def backend_of(tensor: Any) -> Any:
    return backend_for(tensor.device)
