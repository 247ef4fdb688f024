cimport cython
from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.workers cimport Part, Workers, Workspace
from ctensor._cpu.groups.indices cimport Codes
from ctensor._cpu.groups.words cimport Extremes, Field, Rows


@cython.final
cdef class Bitmap:
    # For every 64 numbers, two entries: a bit for each, and then how many bits are set before them.
    cdef uint64_t[::1] pairs
    cdef int64_t words, count
    # What the parallel loops work on.
    cdef int64_t[::1] totals, listed
    cdef Codes codes

    cdef int tally(self, Workers workers) except -1
    cdef int64_t[::1] members(self, Workers workers)
    cdef void replace_by_ranks(self, Codes codes, Workers workers) noexcept


cdef class Marking(Lanes):
    cdef Bitmap bitmap

    cdef void read(self, int64_t first, int64_t[::1] numbers, Workspace space) noexcept nogil
    cdef Bitmap mark(self, Workers workers, int64_t items, int64_t span)


@cython.final
cdef class NarrowKeys(Marking):
    cdef Rows rows
    cdef Codes codes
    cdef vector[Extremes] extremes  # of each field, and while measuring of each part and field
    cdef vector[Field] outputs

    cdef bint rank(self, Workers workers) except -1
    cdef int write_keys(self, outputs, Workers workers) except -1

    cdef int64_t measure(self, int64_t count, Workers workers) except -1
    cdef void measure_part(self, Part part, Workspace space) noexcept nogil
    cdef void unpack(self, Part words, Workspace space) noexcept nogil
