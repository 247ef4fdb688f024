"""How a Plan passes through PyTorch's graphs, which hold only tensors.

An operator gets copies of the Plan's labels and source, and those say all that it computes. When
it meets the very same tensors, it finds their Plan here. Any others, such as those of an exported
program that was saved and loaded, it checks and sorts again.
"""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ctensor._array.convert import copy_of, new
from ctensor._array.dispatch import call
from ctensor._indexed import indexer
from ctensor._indexed.bounds import require_in_bounds
from ctensor._indexed.indexer import shaped
from ctensor._indexed.plan import Plan
from ctensor.torch._bridge import ours

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Graph:
    """A flat Plan, and what gradients derive from it."""

    def __init__(self, plan: Plan, source: torch.Tensor | None) -> None:
        self.plan, self.groups, self.source = plan, plan._without_source(), source
        self.back: Plan | None = None

    def require_senders(self, rows: int) -> None:
        source = self.plan._source
        if source is not None and self.plan._source_span > rows:
            require_in_bounds(source, source.shape, None, rows, "raise", "source", "axis 0 of x")

    def senders(self, rows: int) -> Tensor:
        """The source in a table of that many rows, without negatives."""
        source = self.plan._source
        assert source is not None
        if len(source) == 0 or int(call(np.min, source)) >= 0:
            return source
        return call(np.remainder, source, np.int64(rows))

    def reversed(self, rows: int) -> Plan:
        """From the bins back to the `rows` rows that the source reads."""
        back, labels = self.back, self.plan._labels
        if back is None or back.size != rows:
            ends = self.senders(rows)
            if int(self.plan._offsets[-1]) < len(labels):
                ends = call(np.where, call(np.less, labels, 0), -1, ends)
                labels = call(np.maximum, labels, 0)
            back = self.back = Plan(ends, rows, source=labels, mode="drop")
        return back


# By the storage of the labels, which a backward pass may hold for longer than the caller's Plan.
GRAPHS: weakref.WeakKeyDictionary[Any, Graph] = weakref.WeakKeyDictionary()


def export(plan: Plan) -> tuple[Any, ...]:
    """What `Plan._torch_tensors` holds: labels, source or None, and a tensor of its size."""
    labels, source = plan._labels, plan._source
    parts = labels, source, new(plan._sizes, bool, plan.device, zeroed=True)
    # A tracer or a transform would take over the result of any of PyTorch's operators.
    with torch.inference_mode(False):
        tensors = tuple(None if part is None else theirs(copy_of(part)) for part in parts)
    flat = Plan._holding(
        shaped(labels, -1),
        plan._offsets,
        plan._order,
        None if source is None else shaped(source, -1),
        plan._source_span,
        (math.prod(plan._sizes),),
        ("drop",),
    )
    GRAPHS[tensors[0].untyped_storage()] = Graph(flat, tensors[1])  # type: ignore[union-attr]
    return tensors


indexer.export_to_torch = export


def theirs(tensor: Tensor) -> torch.Tensor:
    """The tests replace this, since PyTorch cannot share a pretend GPU's memory."""
    return torch.from_dlpack(tensor)


def tensors_of(plan: Plan, values: torch.Tensor) -> tuple[Any, ...]:
    tensors = plan._torch_tensors
    if tensors[0].device != values.device:
        raise ValueError(
            f"the Plan is on {tensors[0].device}, but the values are on {values.device}; use to()"
        )
    return tensors


def known_graph(labels: torch.Tensor, size: int) -> Graph | None:
    graph = GRAPHS.get(labels.untyped_storage())
    is_whole = graph is not None and labels.shape == graph.plan.shape and labels.is_contiguous()
    return graph if graph and is_whole and graph.plan.size == size else None


def graph_of(labels: torch.Tensor, source: torch.Tensor, size: int, rows: int) -> Graph:
    """Edges from `rows` senders to `size` bins. Those with a label outside the bins are dropped."""
    graph = known_graph(labels, size)
    if (
        graph is None
        or graph.source is None
        or (source.data_ptr(), source.shape) != (graph.source.data_ptr(), labels.shape)
        or not source.is_contiguous()
    ):
        graph = Graph(Plan(ours(labels), size, source=ours(source), mode="drop"), None)
    graph.require_senders(rows)
    return graph
