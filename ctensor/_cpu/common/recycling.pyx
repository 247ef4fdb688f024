"""Keeps the memory of large freed arrays for the next ones, which then need no fresh pages.

This is a NumPy memory handler in front of the default one. A block comes here at the moment when
NumPy would have freed it, so nothing can still refer to it.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.string cimport strcpy

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void* ctx, size_t size) noexcept
        void* (*calloc)(void* ctx, size_t count, size_t size) noexcept
        void* (*realloc)(void* ctx, void* data, size_t size) noexcept
        void (*free)(void* ctx, void* data, size_t size) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    PyObject* PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)


cdef enum:
    MOST_BYTES = 256 << 20
    MOST_BLOCKS = 16

cdef struct Block:
    void* data
    size_t size

cdef Block kept[MOST_BLOCKS]  # the oldest first
cdef int kept_count = 0
cdef size_t kept_size = 0
cdef object kept_lock = object()  # for those three
cdef PyDataMemAllocator system = (
    <PyDataMem_Handler*> PyCapsule_GetPointer(<object> PyDataMem_DefaultHandler, "mem_handler")
).allocator


cdef inline bint is_recycled(size_t size) noexcept:
    return <size_t> RECYCLED_FROM <= size <= <size_t> MOST_BYTES


cdef size_t block_size(size_t size) noexcept:
    """`size` rounded up by at most a sixteenth, so that similar arrays can share a block."""
    cdef size_t step = 1
    if not is_recycled(size):
        return size
    while step * 32 <= size:
        step *= 2
    return (size + step - 1) // step * step


cdef Block remove(int at) noexcept:
    global kept_count, kept_size
    cdef Block block = kept[at]
    cdef int k
    kept_count -= 1
    kept_size -= block.size
    for k in range(at, kept_count):
        kept[k] = kept[k + 1]
    return block


cdef void free_block(Block block) noexcept:
    system.free(system.ctx, block.data, block.size)


cdef void free_kept() noexcept:
    cdef Block oldest
    while True:
        with cython.critical_section(kept_lock):
            if kept_count == 0:
                return
            oldest = remove(0)
        free_block(oldest)


cdef void* take(void* _context, size_t size) noexcept:
    size = block_size(size)
    if is_recycled(size):
        with cython.critical_section(kept_lock):
            for at in reversed(range(kept_count)):  # the latest is the likeliest to be cached
                if kept[at].size == size:
                    return remove(at).data
    cdef void* data = system.malloc(system.ctx, size)
    if data == NULL:
        free_kept()
        data = system.malloc(system.ctx, size)
    return data


cdef void* take_zeroed(void* _context, size_t count, size_t size) noexcept:
    return system.calloc(system.ctx, block_size(count * size), 1)


cdef void* resize(void* _context, void* data, size_t size) noexcept:
    return system.realloc(system.ctx, data, block_size(size))


cdef void give_back(void* _context, void* data, size_t size) noexcept:
    global kept_count, kept_size
    if data == NULL or not is_recycled(size):
        system.free(system.ctx, data, size)
        return
    size = block_size(size)
    cdef Block oldest
    while True:
        with cython.critical_section(kept_lock):
            if kept_count < MOST_BLOCKS and kept_size + size <= <size_t> MOST_BYTES:
                kept[kept_count] = Block(data, size)
                kept_count += 1
                kept_size += size
                return
            oldest = remove(0)
        free_block(oldest)


cdef PyDataMem_Handler handler
strcpy(handler.name, "ctensor")
handler.version = 1
handler.allocator.malloc, handler.allocator.calloc = take, take_zeroed
handler.allocator.realloc, handler.allocator.free = resize, give_back
cdef object capsule = PyCapsule_New(&handler, "mem_handler", NULL)


cdef object start_recycling():
    """Recycle the arrays made from now until `stop_recycling`, which takes what this returns."""
    if PyDataMem_GetHandler() is not <object> PyDataMem_DefaultHandler:
        return None  # the program has chosen its own allocator
    return PyDataMem_SetHandler(capsule)


cdef int stop_recycling(object previous) except -1:
    if previous is not None:
        PyDataMem_SetHandler(previous)
    return 0


def kept_bytes():
    return kept_size


def release_kept():
    free_kept()
