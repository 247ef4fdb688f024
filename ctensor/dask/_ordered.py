"""The ops that need all of a bin's values together: order statistics, and weighted dates.

Each chunk's rows are dealt out to the result chunks. Dask's rechunk then joins the rows of each,
and cuts the kept axes finer if they would not fit in a chunk.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from ctensor._array.calling.types import DType
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.bounds import on_host
from ctensor._indexed.ops import ORDERED_OPS
from ctensor.dask._chunks import (
    Block,
    Graph,
    Operand,
    blocks_of,
    each_chunk,
    is_known,
    keys_of,
    read_array,
    rechunked,
    shape_of,
)
from ctensor.dask._layout import Layout, Link, with_sizes
from ctensor.dask._updates import Options, Reader, Updates

if TYPE_CHECKING:
    from dask.array import Array

ROW_BYTES = 16  # a value and its label


def ordered(updates: Updates, reader: Reader, options: Options) -> Array:
    """An array with the result's chunks, whose blocks are lists of one ndarray for each op."""
    from dask import config
    from dask.utils import parse_bytes

    if not is_known(*itertools.chain(*updates.chunks)):
        raise ValueError(
            f"{options.ops[0]} needs known chunk sizes; call compute_chunk_sizes() first"
        )
    limit, axis = parse_bytes(config.get("array.chunk-size")), reader.axis
    layout = updates.touches().for_values(updates.row, max(limit // ROW_BYTES, 1))
    # A result chunk that nothing touches gets one row in no bin, since rechunk drops empty chunks.
    lengths = [[link.labels for link in links] or [1] for links in layout.links]
    deal = partial(dealt_rows, updates, layout, tuple(itertools.chain(*lengths)))
    rows = deal(partial(read_rows, reader), reader.times.dtype if reader.times else reader.dtype)
    wanted: dict[int, Any] = {axis: tuple(map(sum, lengths))}
    if max(wanted[axis]) * updates.row * rows.dtype.itemsize > limit:
        wanted = dict.fromkeys(range(rows.ndim), "auto") | wanted
    rows = rechunked(rows, wanted)

    axes = tuple(range(rows.ndim))
    weights = Operand(None, None)
    if any(op not in ORDERED_OPS for op in options.ops):
        dtype = np.result_type(getattr(updates.weights, "dtype", updates.weights))
        factors = deal(partial(read_weights, reader), dtype)
        weights = Operand(rechunked(factors, dict(enumerate(rows.chunks))), axes)
    labels = Operand(dealt_labels(updates, layout, wanted[axis]), (axis,))
    inner = dict(enumerate(layout.sizes[1:], rows.ndim))
    return each_chunk(
        partial(select, axis, options),
        options.ops[0],
        (*axes[: axis + 1], *inner, *axes[axis + 1 :]),
        [Operand(rows, axes), weights, labels],
        new_axes=inner,
        adjust_chunks={axis: layout.chunks[0]},
    )


def dealt_rows(
    updates: Updates, layout: Layout, lengths: Block, read: Callable[..., object], dtype: DType
) -> Array:
    """What `read` gives, with one axis for those of the index, which has a chunk for each link."""
    chunks = each_chunk(read, "rows", updates.axes, updates.operands)
    graph = Graph("deal", [chunks], (*updates.before, lengths, *updates.after), dtype, layout)
    key_of = keys_of(chunks)
    pieces = [
        (partial(rows_within, updates.request.axis, span), link)
        for span, links in zip(layout.spans, layout.links, strict=True)
        for link in links or [Link(())]
    ]
    for before, after in itertools.product(blocks_of(updates.before), blocks_of(updates.after)):
        one_row = (*shape_of(updates.before, before), 1, *shape_of(updates.after, after))
        for at, (task, link) in enumerate(pieces):
            if not link.labels:
                graph.set_block((*before, at, *after), partial(np.zeros, one_row, dtype))
            else:
                graph.set_block((*before, at, *after), task, key_of((*before, *link.block, *after)))
    return graph.to_array()


def dealt_labels(updates: Updates, layout: Layout, lengths: Block) -> Array:
    """For each result chunk, the labels of its rows and the sizes of its bins."""
    labels = updates.operands[-1].data
    graph, key_of = Graph("labels", [labels], (lengths,), object, layout), keys_of(labels)
    for at, (span, links) in enumerate(zip(layout.spans, layout.links, strict=True)):
        shapes = [shape_of(updates.index_chunks, link.block) for link in links]
        task = partial(labels_within, span, layout.sizes_of(at), shapes)
        graph.set_block((at,), task, *(key_of(link.block) for link in links))
    return graph.to_array()


def read_rows(reader: Reader, *blocks: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """A chunk's labels, and a row of values for each. What is not wanted is masked."""
    with SingleThreaded():
        request = reader(*blocks)
        labels, rows, wanted = request.labels(), request.rows(), request.flat_where()
        values = on_host(request.flat_values()).astype(reader.dtype, copy=False)
    values = values if rows is None else values[:, on_host(rows)]
    values = values.view(reader.times.dtype) if reader.times else values
    values = values if wanted is None else np.ma.array(values, mask=~on_host(wanted))
    return on_host(labels), values.reshape(*request.before, len(labels), *request.after)


def read_weights(reader: Reader, *blocks: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """As `read_rows`, with a weight in the place of each value."""
    with SingleThreaded():
        request = reader(*blocks)
        labels, weights = on_host(request.labels()), np.asarray(read_array(blocks[1]))
    if weights.ndim <= len(request.index_shape):
        weights = weights.reshape(weights.shape + (1,) * len(request.after))
    weights = np.broadcast_to(weights, request.updates_shape)
    return labels, weights.reshape(*request.before, len(labels), *request.after)


def is_within(span: range, labels: NDArray[Any]) -> NDArray[np.bool_]:
    return (labels >= span.start) & (labels < span.stop)


def rows_within(axis: int, span: range, chunk: tuple[NDArray[Any], NDArray[Any]]) -> NDArray[Any]:
    labels, values = chunk
    picked = is_within(span, labels)
    return values if picked.all() else values.compress(picked, axis)


def labels_within(
    span: range, sizes: Block, shapes: list[Block], *blocks: NDArray[Any]
) -> tuple[NDArray[Any], Block]:
    whole = itertools.starmap(np.broadcast_to, zip(blocks, shapes, strict=True))
    found = [labels[is_within(span, labels)] - span.start for labels in whole]
    return np.concatenate(found) if found else np.array([-1]), sizes


def select(
    axis: int, options: Options, rows: NDArray[Any], weights: Any, bins: tuple[NDArray[Any], Block]
) -> list[NDArray[Any]]:
    labels, sizes = bins
    with SingleThreaded():
        results = aggregate(
            labels,
            rows,
            cast("Any", options.ops),
            size=math.prod(sizes),
            axis=axis,
            weights=weights,
            mode="drop",
            fill_value=options.fills,
            dtype=options.dtypes,
            skipna=options.skipna,
            min_count=options.min_count,
            q=options.q,
        )
    return [with_sizes(result, sizes, rows.ndim - axis - 1) for result in results]
