from libc.stdint cimport int64_t

from ctensor._cpu.common.workers cimport Part, Workers, Workspace

# The members from `first` up to `last`, which belong to the groups from `first_group` up to
# `last_group`. Its first group may have begun in an earlier piece, and its last may go on.
cdef struct Piece:
    int64_t number
    int64_t first, last
    int64_t first_group, last_group
    bint starts_inside, ends_inside


cdef class Segments:
    cdef const int64_t* offsets  # group g has the members from offsets[g] up to offsets[g + 1]
    cdef int64_t groups, length, pieces
    cdef bint splits

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil

    cdef void cut(
        self, const int64_t* offsets, int64_t groups, int64_t length, bint splits
    ) noexcept nogil
    cdef Piece piece(self, int64_t number) noexcept nogil
    cdef void visit_all(self, Workers workers, int64_t columns) noexcept nogil

    cdef (int64_t, int64_t) boundary(self, int64_t number) noexcept nogil
    cdef void visit_part(self, Part part, Workspace space) noexcept nogil
