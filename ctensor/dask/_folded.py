"""The ops that fold values into states: one pass over each chunk, then fixed trees of merges."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ctensor._core.threads import SingleThreaded
from ctensor._indexed.aggregate import aggregation_of
from ctensor._indexed.aggregation import Aggregation
from ctensor._indexed.ops import OPS, Kind
from ctensor.dask._chunks import (
    Block,
    Graph,
    Operand,
    blocks_of,
    each_chunk,
    is_known,
    keys_of,
    recut,
    shape_of,
    starts_of,
)
from ctensor.dask._layout import Cohort, Layout, whole_layout, with_sizes
from ctensor.dask._partials import Merger, Partial, partial_of
from ctensor.dask._updates import Options, Reader, Updates

if TYPE_CHECKING:
    from dask.array import Array

# A Partial that more result chunks need is split first, so that a cluster sends it only once.
MOST_READERS = 2


def folded(updates: Updates, reader: Reader, options: Options) -> Array:
    """An array with the result's chunks, whose blocks are lists of one ndarray for each op."""
    if updates.index.is_located and is_known(*itertools.chain(*updates.before, *updates.after)):
        layout = updates.touches().for_states(updates.row)
    else:
        layout = whole_layout(updates.index.sizes, updates.index_chunks)
    inputs = layout.cohorts(updates.row)
    is_reordered = any(a[-1] > b[0] for each in inputs for a, b in itertools.pairwise(each))

    aggregation = aggregation_for(updates, reader, options)
    kinds = {OPS[op].kind for op in aggregation.ops}
    picks = bool(kinds & {Kind.POSITION, Kind.MEMBER})
    by_position = picks and (updates.is_interleaved or is_reordered)
    aggregation = (aggregation.for_any_order() if by_position else aggregation).for_parts()
    shape = tuple(map(sum, updates.index_chunks))
    renumbers = by_position or Kind.POSITION in kinds
    if renumbers and not is_known(*shape):
        raise ValueError(
            f"{', '.join(options.ops)} needs known chunk sizes; call compute_chunk_sizes() first"
        )

    places = [Operand(None, None)]
    if renumbers and updates.routing is not None:
        places = [recut(Operand(updates.routing.order, updates.indexed), updates.chunks)]
    elif renumbers or not updates.index.is_located:
        places += starts_of(updates.chunks, updates.indexed)
    task = Folder(reader, aggregation, shape if renumbers else None)
    partials = each_chunk(task, "aggregate-chunk", updates.axes, [*updates.operands, *places])
    merger = partial(Merger, aggregation, by_position=by_position)
    return merged(updates, partials, layout, inputs, merger, partial(finish, reader, options))


def aggregation_for(updates: Updates, reader: Reader, options: Options) -> Aggregation:
    request, (ops, dtypes, fills, skipna, ddof, min_count, _) = updates.request, options
    if reader.times:
        ops = reader.times.integer_ops
        aggregation = aggregation_of(request, ops, None, None, False, 0, 0, None)
    else:
        aggregation = aggregation_of(request, ops, dtypes, fills, skipna, ddof, min_count, None)
    before, _, after = request.extents
    # Every task needs the same states, and any chunk may turn out to have a mask.
    return aggregation.for_rows(before, after, True)


def merged(
    updates: Updates,
    partials: Array,
    layout: Layout,
    inputs: list[list[Cohort]],
    merger: Callable[[range], Merger],
    finish: Callable[..., object],
) -> Array:
    chunks = (*updates.before, *layout.chunks, *updates.after)
    graph = Graph("aggregate", [partials], chunks, object, layout.cuts, inputs, finish)
    key_of, corner = keys_of(partials), (0,) * len(layout.sizes[1:])
    numbers: dict[Cohort, int] = {}
    needs = [[numbers.setdefault(cohort, len(numbers)) for cohort in each] for each in inputs]
    readers = Counter(itertools.chain(*needs))
    merges, merge_all = list(map(merger, layout.spans)), merger(range(math.prod(layout.sizes)))
    for before, after in itertools.product(blocks_of(updates.before), blocks_of(updates.after)):
        kept = shape_of(updates.before, before), shape_of(updates.after, after)
        members = [[key_of((*before, *block, *after)) for block in cohort] for cohort in numbers]
        parts = [graph.tree(merge_all, keys, 1)[0] for keys in members]
        for at, (merge, needed) in enumerate(zip(merges, needs, strict=True)):
            split = partial(Partial.within, span=merge.span)
            keys = [
                graph.add("split", split, parts[k]) if readers[k] > MOST_READERS else parts[k]
                for k in needed
            ]
            task = partial(finish, merge, layout.sizes_of(at), *kept)
            graph.set_block((*before, at, *corner, *after), task, *graph.tree(merge, keys))
    return graph.to_array()


@dataclass(frozen=True)
class Folder:
    """The task for one chunk of the updates."""

    reader: Reader
    aggregation: Aggregation
    index_shape: Block | None  # the whole index's, if positions in it are needed

    def __call__(self, *blocks: Any) -> Partial:
        """After the reader's blocks come the updates' positions or None, and the chunk's starts."""
        count = 4 + len(self.reader.sizes)
        order, origin = blocks[count], tuple(start.item() for start in blocks[count + 1 :])
        try:
            with SingleThreaded():
                request = self.reader(*blocks[:count])
                found = partial_of(request, self.aggregation)
        except IndexError as error:
            start = f" that starts at {origin[0] if len(origin) == 1 else origin}" if origin else ""
            error.add_note(f"The position counts within the chunk{start}.")
            raise
        for positions in found.states.positions() if self.index_shape else ():
            if (occupied := positions >= 0).any():
                local = positions[occupied]
                moved = self.moved(local, request.index_shape, origin) if origin else order[local]
                positions[occupied] = moved
        return found

    def moved(self, positions: NDArray[np.int64], chunk: Block, origin: Block) -> Any:
        """Flat positions in a chunk, as flat positions in the whole index."""
        places = zip(np.unravel_index(positions, chunk), origin, strict=True)
        return np.ravel_multi_index([at + start for at, start in places], self.index_shape or ())


def finish(
    reader: Reader,
    options: Options,
    merger: Merger,
    sizes: Block,
    before: Block,
    after: Block,
    *parts: Partial,
) -> list[NDArray[Any]]:
    results = merger.results(before, after, *parts)
    if reader.times:
        found = dict(zip(reader.times.integer_ops, results, strict=True))
        results = reader.times.results(found, options.fills, options.dtypes, options.min_count)
    return [with_sizes(result, sizes, len(after)) for result in results]
