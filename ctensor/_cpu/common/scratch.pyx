"""Scratch: working memory that all the threads of a call share.

The operating system clears every page that it hands out, which can cost as much as the scatter
itself. So one buffer is kept between calls. A second caller at the same time gets its own.
"""

cimport cython
from libc.stdint cimport int64_t

import numpy as np

from ctensor._cpu.common.recycling import release_kept
from ctensor._cpu.common.workers import release_workspaces


cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #endif
    // Lets the system take the pages back if it runs short. False where that is not possible.
    static int offer_pages(char* data, size_t size) {
    #if defined(__linux__) && defined(MADV_FREE)
        const size_t huge = 2 << 20, skip = -(size_t) data % huge;
        return madvise(data + skip, (size - skip) / huge * huge, MADV_FREE) == 0;
    #else
        return 0;
    #endif
    }
    """
    bint offer_pages(char* data, size_t size)


cdef enum:
    ALIGNMENT = 128
    KEPT_BYTES = 32 << 20  # a larger buffer is kept only if the system may reclaim it

cdef Scratch spare = None
cdef object spare_lock = object()


@cython.final
cdef class Scratch:
    pass


cdef inline Scratch exchange_spare(Scratch scratch):
    global spare
    with cython.critical_section(spare_lock):
        scratch, spare = spare, scratch
    return scratch


cdef Scratch borrow_scratch(int64_t byte_count):
    cdef Scratch scratch = exchange_spare(None)
    if scratch is None or scratch.memory.shape[0] < byte_count + ALIGNMENT:
        scratch = Scratch.__new__(Scratch)
        scratch.memory = np.empty(byte_count + ALIGNMENT, np.uint8)
        scratch.data = <char*> &scratch.memory[-<size_t> &scratch.memory[0] % ALIGNMENT]
    scratch.used = byte_count
    return scratch


cdef void return_scratch(Scratch scratch) noexcept:
    if scratch.used <= KEPT_BYTES or offer_pages(scratch.data, scratch.used):
        exchange_spare(scratch)


def release_scratch(bint workspaces=False):
    """Free the kept memory, so that a measurement sees the next call allocate it."""
    exchange_spare(None)
    release_kept()
    if workspaces:
        release_workspaces()
