"""Numbers the distinct rows of some columns: the compiled half of `factorize`."""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport INT64, UINT32, View
from ctensor._core.dtype cimport code_of
from ctensor._cpu.common.loop cimport LOOKAHEAD, prefetch_at
from ctensor._cpu.common.recycling cimport start_recycling, stop_recycling
from ctensor._cpu.groups.hash cimport number_by_hashing
from ctensor._cpu.groups.parts cimport Part, cut_up, sweep
from ctensor._cpu.groups.rank cimport NarrowKeys, rank_narrow
from ctensor._cpu.groups.words cimport GLYPH_PAIR, OCTET, SHORT_OCTET, TOP_WORD, Field, Rows

import numpy as np

cnp.import_array()

cdef struct Fetch:
    const char* column
    int64_t stride
    char* keys
    int64_t key_stride
    int64_t size
    const int64_t* firsts


cdef void fetch_part(void* context, Part part) noexcept nogil:
    cdef Fetch f = (<Fetch*> context)[0]
    cdef int64_t k
    for k in range(part.first, part.last):
        prefetch_at(f.column, f.firsts[min(k + LOOKAHEAD, part.last - 1)], f.stride)
        if f.size == sizeof(uint64_t):
            memcpy(f.keys + k * f.key_stride, f.column + f.firsts[k] * f.stride, sizeof(uint64_t))
        else:
            memcpy(f.keys + k * f.key_stride, f.column + f.firsts[k] * f.stride, f.size)


cdef int64_t add_fields(Field* fields, cnp.ndarray column, bint dropna) except -1:
    """Returns how many it wrote: at most one for each 8 bytes of an item, and one more."""
    cdef Field field = Field(cnp.PyArray_BYTES(column), column.strides[0], INT64, False, 0)
    cdef int64_t left = column.itemsize, count = 0
    kind = column.dtype.kind
    if kind not in "SU":
        field.may_miss = dropna and kind in "fmM"
        if kind not in "mM":
            field.kind, field.missing = code_of(column.descr), TOP_WORD
        fields[0] = field
        return 1
    while True:
        if left >= 8:
            field.kind = OCTET if kind == "S" else GLYPH_PAIR
        else:
            field.kind = UINT32 if kind == "U" and left else SHORT_OCTET + left
        fields[count] = field
        field.data, left, count = field.data + 8, left - 8, count + 1
        if left <= 0:
            return count


cdef View view_of(cnp.ndarray array) except *:
    cdef View view
    view.data, view.ndim = cnp.PyArray_BYTES(array), 1
    view.dtype = INT64 if array.dtype.kind in "mM" else code_of(array.descr)
    view.shape[0], view.strides[0] = array.shape[0], array.strides[0] // array.itemsize
    return view


def number_rows(
    list columns, const uint8_t[::1] masked, bint sort, bint dropna, allocate, bint wide
):
    """Each row's code, as a new ndarray; -1 where it is masked or, with `dropna`, has NaN or NaT.

    `columns` are private vectors of one length, in native byte order: real numbers, dates or
    strings. The keys go into `allocate(count)`, a vector like each column. The codes are int32
    where that serves, unless `wide`.
    """
    previous = start_recycling()
    try:
        return number(columns, masked, sort, dropna, allocate, wide)
    finally:
        stop_recycling(previous)


cdef number(list columns, const uint8_t[::1] masked, bint sort, bint dropna, allocate, bint wide):
    cdef cnp.ndarray column, keys
    cdef int64_t count = len(columns[0])
    codes = np.empty(count, np.int64 if wide or count > INT32_MAX else np.int32)
    if count == 0:
        allocate(0)
        return codes
    most_fields = sum([column.itemsize // 8 + 1 for column in columns])
    field_memory = np.empty((most_fields, sizeof(Field)), np.uint8)
    cdef Field* fields = <Field*> cnp.PyArray_DATA(field_memory)
    cdef Rows rows = Rows(fields, 0, count, NULL, masked is not None)
    for column in columns:
        rows.width += add_fields(fields + rows.width, column, dropna)
    if masked is not None:
        rows.masked = &masked[0]
    for k in range(rows.width):
        rows.may_miss |= fields[k].may_miss
    cdef View numbers = view_of(codes)
    cdef NarrowKeys narrow = None
    if sort and not any([column.dtype.kind in "SU" for column in columns]):
        narrow = rank_narrow(&rows, &numbers)
    if narrow is not None:
        outputs = allocate(narrow.bitmap.count)
        targets = np.empty((len(outputs), sizeof(View)), np.uint8)
        for k, keys in enumerate(outputs):
            (<View*> cnp.PyArray_DATA(targets))[k] = view_of(keys)
        narrow.write(<View*> cnp.PyArray_DATA(targets))
        return codes
    cdef int64_t[::1] firsts = number_by_hashing(&rows, &numbers, sort)
    cdef Fetch job
    for column, keys in zip(columns, allocate(firsts.shape[0]), strict=True):
        job = Fetch(
            cnp.PyArray_BYTES(column), column.strides[0], cnp.PyArray_BYTES(keys), keys.strides[0],
            column.itemsize, &firsts[0],
        )
        sweep(fetch_part, &job, cut_up(firsts.shape[0], firsts.shape[0] * (4 + job.size // 8)))
    return codes
