"""Copies between strided views of one dtype."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport View, item_size, offset_of
from ctensor._core.layout cimport count_of, is_dense


cdef int strided_copy(const View* target, const View* source) except -1:
    cdef int64_t size = item_size(target.dtype), position
    if is_dense(target, False) and is_dense(source, False):
        memcpy(target.data, source.data, size * count_of(target))
        return 0
    for position in range(count_of(target)):
        memcpy(
            target.data + size * offset_of(position, target.ndim, target.shape, target.strides),
            source.data + size * offset_of(position, source.ndim, source.shape, source.strides),
            size,
        )
    return 0
