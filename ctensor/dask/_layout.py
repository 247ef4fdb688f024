"""Cuts a result along its bins, and finds the chunks of the input that each piece depends on."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array
from ctensor.dask._chunks import Block, Chunks, blocks_of
from ctensor.dask._partials import compacted

# Result chunks are joined until an input chunk touches no more than this many, on average.
MOST_LINKS = 3
# Of one result chunk. It is no setting, since the cuts decide the tree of merges, and so the bits.
MOST_CELLS = 1 << 23
# A cohort whose result chunks exceed that may span only so many times the bins of one member.
MOST_SPREAD = 4

Cohort = tuple[Block, ...]


class Link(NamedTuple):
    """An input chunk that touches a result chunk."""

    block: Block  # its place along the indexed axes
    labels: int = 0  # how many of its labels do
    bins: int = 0  # how many distinct bins those name


class Layout(NamedTuple):
    """A result's chunks along the bins. Only the first axis of a grid of bins is cut."""

    sizes: tuple[int, ...]
    cuts: list[int]  # from 0 to sizes[0]
    links: list[list[Link]]  # for each result chunk, in the order of the input

    @property
    def chunks(self) -> Chunks:
        widths = tuple(end - start for start, end in itertools.pairwise(self.cuts))
        return widths, *((size,) for size in self.sizes[1:])

    @property
    def spans(self) -> list[range]:
        """Each chunk's bins, numbered in C order."""
        inner = math.prod(self.sizes[1:])
        return [range(low * inner, high * inner) for low, high in itertools.pairwise(self.cuts)]

    def cohorts(self, row: int) -> list[list[Cohort]]:
        """Each result chunk's inputs, in groups that are merged once for all that need them.

        Input chunks that touch the same several result chunks are such a group. Otherwise Dask,
        which finishes one result chunk after another, would hold a piece of each until the last.
        """
        targets: dict[Block, list[int]] = defaultdict(list)
        bins: dict[Block, int] = defaultdict(int)
        for at, links in enumerate(self.links):
            for link in links:
                targets[link.block].append(at)
                bins[link.block] += link.bins
        groups: dict[Block, list[Block]] = defaultdict(list)
        for block in sorted(targets):
            groups[tuple(targets[block])].append(block)
        found: list[list[Cohort]] = [[] for _ in self.links]
        spans = self.spans
        for shared, blocks in groups.items():
            most = max(MOST_CELLS // max(row, 1), MOST_SPREAD * max(map(bins.__getitem__, blocks)))
            is_joined = len(shared) > 1 and sum(len(spans[at]) for at in shared) <= most
            for at in shared:
                found[at] += [tuple(blocks)] if is_joined else [(block,) for block in blocks]
        return list(map(sorted, found))

    def sizes_of(self, chunk: int) -> Block:
        return self.cuts[chunk + 1] - self.cuts[chunk], *self.sizes[1:]


def with_sizes(result: Any, sizes: Block, after: int) -> Array:
    """A task's result with `sizes` for its one axis of bins, which so many axes come `after`."""
    shape, axis = tuple(result.shape), result.ndim - after - 1
    return np.asarray(result).reshape(*shape[:axis], *sizes, *shape[axis + 1 :])


def whole_layout(sizes: tuple[int, ...], chunks: Chunks) -> Layout:
    """For labels that cannot be seen: one result chunk, which any input chunk may touch."""
    return Layout(sizes, [0, sizes[0]], [list(map(Link, blocks_of(chunks)))])


class Touches:
    """The bins that each chunk of labels touches, counted along the first axis of the bins."""

    def __init__(self, labels: Array, sizes: tuple[int, ...], chunks: Chunks) -> None:
        self.sizes, self.blocks = sizes, list(blocks_of(chunks))
        inner = max(math.prod(sizes[1:]), 1)
        starts = [list(itertools.accumulate(each, initial=0)) for each in chunks]
        bins, counts = [], []
        for block in self.blocks:
            slices = [slice(*each[at : at + 2]) for each, at in zip(starts, block, strict=True)]
            updates = math.prod(each.stop - each.start for each in slices)
            key = [slice(None) if n == 1 else s for n, s in zip(labels.shape, slices, strict=True)]
            part = labels[tuple(key)].ravel()[:updates]
            touched, codes = compacted(part)
            bins.append(touched // inner)
            repeats = updates // max(len(part), 1)
            counts.append(np.bincount(codes + 1, minlength=1)[1:] * repeats)
        # One entry for each chunk and bin, in that order.
        self.bins, self.counts = np.concatenate(bins), np.concatenate(counts)
        self.owners = np.repeat(np.arange(len(bins)), list(map(len, bins)))
        self.cuts = self.natural_cuts([each for each in bins if len(each)])

    def natural_cuts(self, bins: list[Array]) -> Array:
        """Cuts where input chunks begin, but none before the first has ended.

        So sorted labels give a result chunk for each input chunk, and random ones give just one.
        """
        cuts = np.unique([each[0] for each in bins]).astype(np.int64)
        cuts = cuts[cuts >= min((each[-1] for each in bins), default=0)]
        cuts = cuts[cuts > self.bins.min(initial=self.sizes[0])]
        while len(self.link_starts(cuts)[0]) > MOST_LINKS * len(bins):
            cuts = cuts[1::2]
        return cuts

    def link_starts(self, cuts: Array) -> tuple[Array, Array]:
        """Each link's first entry, and its result chunk."""
        targets = np.searchsorted(cuts, self.bins, "right")
        firsts = np.flatnonzero(np.diff(self.owners * (len(cuts) + 1) + targets, prepend=-1))
        return firsts, targets[firsts]

    def for_states(self, row: int) -> Layout:
        """Result chunks of at most `MOST_CELLS`, for bins of so many cells each."""
        width = max(MOST_CELLS // max(row * math.prod(self.sizes[1:]), 1), 1)
        ends = itertools.pairwise([0, *self.cuts, self.sizes[0]])
        return self.layout(np.concatenate([np.arange(*each, width) for each in ends])[1:])

    def for_values(self, row: int, most: int) -> Layout:
        """As `for_states`, but also cut after about every `most` labels."""
        cuts = np.array(self.for_states(row).cuts[:-1])
        bins, codes = compacted(self.bins)
        earlier = np.cumsum(np.bincount(codes + 1, self.counts, 1)).astype(np.int64)
        at_cut = earlier[np.searchsorted(bins, cuts)][np.searchsorted(cuts, bins, "right") - 1]
        fills = (earlier[:-1] - at_cut) // most
        return self.layout(np.union1d(cuts[1:], bins[1:][np.diff(fills) > 0]))

    def layout(self, cuts: Array) -> Layout:
        links: list[list[Link]] = [[] for _ in range(len(cuts) + 1)]
        firsts, targets = self.link_starts(cuts)
        labels, bins = np.add.reduceat(self.counts, firsts), np.diff(firsts, append=len(self.bins))
        for owner, target, *counts in np.c_[self.owners[firsts], targets, labels, bins].tolist():
            links[target].append(Link(self.blocks[owner], *counts))
        return Layout(self.sizes, [0, *cuts.tolist(), self.sizes[0]], links)
