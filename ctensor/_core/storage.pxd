cimport cython
from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Finalize, Scatter, View


cdef class Backend


@cython.final
@cython.no_gc
cdef class Storage:
    cdef char* data
    cdef int64_t byte_count
    cdef int dtype_code
    cdef bint readonly
    cdef Backend backend
    cdef object owner    # keeps `data` allocated
    cdef double item[2]  # room for one element of any dtype, which then needs no owner
    cdef object __weakref__

    cdef int write(self, int64_t start, values) except -1
    cdef object read(self, int64_t start, int64_t count)
    cdef int64_t position(self, key) except -1


@cython.no_gc
cdef class Strided:
    cdef View layout     # lies wholly inside `memory`
    cdef Storage memory
    cdef bint readonly   # true whenever memory.readonly is


cdef class Backend:
    cdef readonly object device
    cdef readonly bint is_host

    cdef Storage allocate(self, int64_t count, int dtype, bint zeroed)
    cdef int upload(self, char* target, const char* host, int64_t byte_count) except -1
    cdef int download(self, char* host, const char* source, int64_t byte_count) except -1
    cdef int copy(self, const View* target, const View* source) except -1
    cdef bint check(self, const Access* access) except -1
    cdef bint locate(self, const Access* access) except -1
    cdef bint gather(self, const Access* access) except -1
    cdef bint scatter(self, const Access* access, const Scatter* work) except -1
    cdef int reset(self, int reducer, char* states, int64_t count, const char* values) except -1
    cdef int merge(self, int reducer, char* states, int64_t count, const char* later) except -1
    cdef bint finalize(self, const Finalize* work) except -1


cdef Storage new_storage(
    Backend backend, char* data, int64_t byte_count, int dtype, object owner
)
cdef object foreign_owner(object owner)
cpdef Backend backend_for(object device)
