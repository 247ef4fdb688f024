"""The threaded Numba peer of rows S, G, I, P and A: loops that are shared out by hand.

Each thread runs a serial loop without the GIL. Labels are read as unsigned, which spares Numba its
test for negative ones, and private tables are kept from one call to the next.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bench import loops
from bench.loops import loop
from bench.machine import core_count

THREADS = core_count()
POOL = ThreadPoolExecutor(THREADS)
TILE = 16  # elements on each side of the square that a transposition copies at once

Loop = Callable[..., Any]


def on_every_thread(task: Callable[[int], Any]) -> list[Any]:
    others = [POOL.submit(task, thread) for thread in range(1, THREADS)]
    return [task(0), *(other.result() for other in others)]


def part(length: int, thread: int) -> slice:
    return slice(length * thread // THREADS, length * (thread + 1) // THREADS)


def unsigned(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "i" else array


def parts(arrays: tuple[np.ndarray, ...], thread: int) -> list[np.ndarray]:
    return [unsigned(array)[part(len(array), thread)] for array in arrays]


def private_tables(serial: Loop, merge: np.ufunc, target: np.ndarray, *updates: Any) -> Loop:
    """The first thread updates the target, and each other one a table that is then merged in."""
    tables = [target, *(np.empty_like(target) for _ in range(1, THREADS))]
    identity = -np.inf if merge is np.maximum else 0

    def update(thread: int) -> None:
        if thread:
            tables[thread].fill(identity)
        serial(tables[thread], *parts(updates, thread))

    def merge_part(thread: int) -> None:
        own = part(len(target), thread)
        for table in tables[1:]:
            merge(target[own], table[own], out=target[own])

    def run() -> np.ndarray:
        on_every_thread(update)
        on_every_thread(merge_part)
        return target

    return run


def owned_ranges(serial: Loop, target: np.ndarray, *updates: np.ndarray) -> Loop:
    """Every thread reads all the labels, and applies the updates to its own range of the target."""

    def update(thread: int) -> None:
        own = part(len(target), thread)
        serial(target[own], np.uint64(own.start), *map(unsigned, updates))

    def run() -> np.ndarray:
        on_every_thread(update)
        return target

    return run


@loop
def owned_updates(found, index, start, first, size):
    """List a block's updates that fall in a range. A branch here would be mispredicted."""
    count = np.uint64(0)
    for k in range(np.uint64(start), np.uint64(min(start + len(found), len(index)))):
        found[count] = k
        count += np.uint64(index[k] - first < np.uint64(size))
    return found[:count]


@loop
def add_owned(target, first, index, values):
    found = np.empty(1024, np.uint64)
    for start in range(0, len(index), len(found)):
        for k in owned_updates(found, index, start, first, len(target)):
            target[index[k] - first] += values[k]


@loop
def add_owned_pairs(target, first, i, j, values):
    found = np.empty(1024, np.uint64)
    for start in range(0, len(i), len(found)):
        for k in owned_updates(found, i, start, first, len(target)):
            target[i[k] - first, j[k]] += values[k]


@loop
def add_owned_rows(target, first, index, values):
    found = np.empty(1024, np.uint64)
    for start in range(0, len(index), len(found)):
        for k in owned_updates(found, index, start, first, len(target)):
            row = index[k] - first
            for column in range(values.shape[1]):
                target[row, column] += values[k, column]


@loop
def add_sorted_messages(target, first, starts, source, weights, features):
    for node in range(np.uint64(len(target))):
        for edge in range(starts[first + node], starts[first + node + np.uint64(1)]):
            other, weight = source[edge], weights[edge]
            for column in range(features.shape[1]):
                target[node, column] += weight * features[other, column]


def split_gather(serial: Loop, out: np.ndarray, table: np.ndarray, *keys: np.ndarray) -> None:
    on_every_thread(lambda k: serial(out[part(len(out), k)], table, *parts(keys, k)))


@loop
def compress_part(out, values, mask):
    """Every value is stored and only some are kept, so that no branch depends on the mask."""
    kept = k = np.uint64(0)
    while kept < np.uint64(len(out)):
        out[kept] = values[k]
        kept += np.uint64(mask[k])
        k += np.uint64(1)


def compress(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    counts = on_every_thread(lambda k: np.count_nonzero(mask[part(len(mask), k)]))
    starts = np.cumsum([0, *counts])
    out = np.empty(starts[-1], values.dtype)
    on_every_thread(
        lambda k: compress_part(out[starts[k] : starts[k + 1]], *parts((values, mask), k))
    )
    return out


@loop
def transpose_part(out, source, first, last):
    """Swap the last two of three axes, for the columns of `source` from `first` to `last`."""
    height = source.shape[1]
    for matrix in range(len(source)):
        for left in range(first, last, TILE):
            for top in range(0, height, TILE):
                for column in range(np.uint64(left), np.uint64(min(left + TILE, last))):
                    for row in range(np.uint64(top), np.uint64(min(top + TILE, height))):
                        out[matrix, column, row] = source[matrix, row, column]


def transpose(out: np.ndarray, matrices: np.ndarray) -> None:
    count, height, width = matrices.shape
    swapped = out.reshape(count, width, height)

    def copy(thread: int) -> None:
        own = part(width, thread)
        transpose_part(swapped, matrices, own.start, own.stop)

    on_every_thread(copy)


def statistics(index: np.ndarray, values: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    states = np.array(on_every_thread(lambda k: loops.summarize(*parts((index, values), k), size)))
    count, total, squares = states[..., :3].sum(0).T
    mean = total / count
    return mean, squares / count - mean * mean, states[..., 3].min(0), states[..., 4].max(0)


def argmax(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    found = on_every_thread(lambda k: loops.argmax(*parts((index, values), k), size))
    best, place = found[0]
    for thread, (other, position) in enumerate(found[1:], 1):
        place = np.where(other > best, position + part(len(index), thread).start, place)
        best = np.maximum(best, other)
    return place


@loop
def mark_triples(codes, seen, keys, side):
    for k in range(len(keys)):
        codes[k] = (keys[k, 0] * side + keys[k, 1]) * side + keys[k, 2]
        seen[codes[k]] = True


def factorize(keys: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct packed triples and each row's rank among them, from a table of those seen."""
    codes, seen = np.empty(len(keys), np.uint64), np.zeros(side**3, bool)

    def mark(thread: int) -> None:
        own_codes, own_keys = parts((codes, keys), thread)
        mark_triples(own_codes, seen, own_keys, np.uint64(side))

    on_every_thread(mark)
    split_gather(loops.take, codes, seen.cumsum(dtype=np.int32) - 1, codes)
    return np.flatnonzero(seen), codes
