"""The segments engine: visits sorted groups in pieces of about equal work, and splits long ones.

A group is split only at multiples of `length` from its own start. So a result's bits depend on
that group alone, and a piece never has more than `length` members of a group that may be split.
"""

from libc.stdint cimport int64_t

from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up

cdef enum:
    TASKS_PER_WORKER = 16


cdef class Segments:
    """A subclass gives `visit`. Call `cut`, and then `visit_all` once for each pass."""

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil:
        """Do one piece, which may be empty, of one of the independent columns."""

    cdef void cut(
        self, const int64_t* offsets, int64_t groups, int64_t length, bint splits
    ) noexcept nogil:
        """A group counts as one member more than it has, since an empty one takes time too."""
        self.offsets, self.groups, self.length, self.splits = offsets, groups, length, splits
        self.pieces = divide_up(offsets[groups] + groups, length)

    cdef Piece piece(self, int64_t number) noexcept nogil:
        cdef Piece piece
        piece.number = number
        piece.first_group, piece.first = self.boundary(number)
        piece.last_group, piece.last = self.boundary(number + 1)
        piece.starts_inside = piece.first > self.offsets[piece.first_group]
        piece.ends_inside = piece.last > self.offsets[piece.last_group]
        piece.last_group += piece.ends_inside
        return piece

    cdef void visit_all(self, Workers workers, int64_t columns) noexcept nogil:
        cdef int64_t visits = columns * self.pieces
        workers.split(
            <Task> Segments.visit_part, self, visits, min(visits, TASKS_PER_WORKER * workers.count)
        )

    cdef (int64_t, int64_t) boundary(self, int64_t number) noexcept nogil:
        """The group and the member at which a piece begins."""
        cdef const int64_t* offsets = self.offsets
        cdef int64_t work = number * self.length, group = 0, high = self.groups, middle
        while group < high:
            middle = (group + high + 1) // 2
            if offsets[middle] + middle <= work:
                group = middle
            else:
                high = middle - 1
        cdef int64_t within = work - offsets[group] - group
        if within == 0 or group == self.groups:
            return group, offsets[group]
        cdef int64_t member = offsets[group] + divide_up(within, self.length) * self.length
        if self.splits and member < offsets[group + 1]:
            return group, member
        return group + 1, offsets[group + 1]

    cdef void visit_part(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t k
        for k in range(part.first, part.last):
            self.visit(k // self.pieces, self.piece(k % self.pieces), space)
