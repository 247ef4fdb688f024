"""Numbers the distinct rows of some columns: the compiled half of `factorize`."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int64_t, uint8_t
from libc.string cimport memcpy

from ctensor._cpu.common.loop cimport LOOKAHEAD, prefetch_at
from ctensor._cpu.common.recycling cimport start_recycling, stop_recycling
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.groups.hash cimport number_by_hashing
from ctensor._cpu.groups.indices cimport Codes
from ctensor._cpu.groups.rank cimport NarrowKeys
from ctensor._cpu.groups.words cimport Rows

import numpy as np

cnp.import_array()


@cython.final
cdef class Fetch:
    """`keys[:] = column[firsts]`, for items of any size."""

    cdef const char* column
    cdef char* keys
    cdef int64_t column_stride, key_stride, size
    cdef const int64_t[::1] firsts

    cdef int run(self, cnp.ndarray column, cnp.ndarray keys) except -1:
        self.column, self.column_stride = cnp.PyArray_BYTES(column), column.strides[0]
        self.keys, self.key_stride = cnp.PyArray_BYTES(keys), keys.strides[0]
        self.size = column.itemsize
        cdef int64_t count = self.firsts.shape[0]
        cdef Workers workers = workers_for(count * (4 + self.size // 8))
        with nogil:
            workers.split(<Task> Fetch.copy, self, count, workers.parts_for(count))
        return 0

    cdef void copy(self, Part part, Workspace space) noexcept nogil:
        cdef const int64_t[::1] firsts = self.firsts
        cdef const char* column = self.column
        cdef char* keys = self.keys
        cdef int64_t stride = self.column_stride, key_stride = self.key_stride, size = self.size, k
        for k in range(part.first, part.last):
            prefetch_at(column, firsts[min(k + LOOKAHEAD, part.last - 1)], stride)
            if size == 8:  # a constant size avoids the call
                memcpy(keys + k * key_stride, column + firsts[k] * stride, 8)
            else:
                memcpy(keys + k * key_stride, column + firsts[k] * stride, size)


cdef int number(list columns, Rows rows, Codes codes, sort, allocate) except -1:
    cdef Workers workers
    cdef NarrowKeys narrow
    if sort is not False and all([column.dtype.kind in "biumM" for column in columns]):
        workers, narrow = workers_for(rows.count * (rows.width + 1)), NarrowKeys(rows, codes)
        if narrow.rank(workers):
            outputs = allocate(narrow.bitmap.count)
            return narrow.write_keys(outputs, workers)
        workers = None  # hashing can reuse its Workspaces
    cdef Fetch fetch = Fetch()
    fetch.firsts = number_by_hashing(rows, codes, sort)
    for column, keys in zip(columns, allocate(fetch.firsts.shape[0]), strict=True):
        fetch.run(column, keys)
    return 0


def number_rows(list columns, const uint8_t[::1] masked, sort, bint dropna, allocate, bint wide):
    """Each row's code, as a new ndarray; -1 where it is masked or, with `dropna`, has NaN or NaT.

    `columns` are private vectors of one length, in native byte order: real numbers, dates or
    strings. The keys go into `allocate(count)`, a vector like each column. The codes are int32
    where that serves, unless `wide`. If `sort` is None, the keys come in the faster order.
    """
    cdef Rows rows = Rows(len(columns[0]), masked)
    for column in columns:
        rows.add_column(column, dropna)
    previous = start_recycling()
    try:
        codes = np.empty(rows.count, np.int64 if wide or rows.count > INT32_MAX else np.int32)
        if rows.count:
            number(columns, rows, Codes(codes), sort, allocate)
        else:
            allocate(0)
        return codes
    finally:
        stop_recycling(previous)
