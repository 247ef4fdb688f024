from libc.stdint cimport int64_t, uint32_t

from ctensor._core.grid cimport Transfer
from ctensor._cpu.common.scratch cimport Scratch
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Workers, Workspace
from ctensor._cpu.grid.points cimport Batch
from ctensor._cpu.grid.tiles cimport Run, Tiling

# Where an array lies in `TiledPoints.words`. A memoryview of its own would cost a microsecond.
cdef struct Rows:
    int64_t first, step


cdef inline int64_t row_start(Rows rows, int64_t number) noexcept nogil:
    return rows.first + number * rows.step


cdef class TiledPoints(Segments):
    cdef Transfer whole
    cdef Transfer transfer  # the present round's points, and the present pass's channels
    cdef Tiling tiling
    cdef Workers workers
    cdef int64_t passes, round_points, chunk_points, piece_points
    cdef int64_t first_channel  # of the present pass
    cdef bint depositing
    cdef bint direct      # too few points to sort: they go straight to the grid
    cdef bint refused     # a task has met a point that its modes refuse
    cdef bint non_finite  # a task has put 0 in place of a value

    cdef Scratch scratch
    cdef uint32_t[::1] words  # all of the scratch. The buffers, records and heads hold reals.
    cdef Rows buffers
    # A row for each chunk; or for each worker, if there is one tile.
    cdef Rows records
    cdef Rows starts  # each bucket's first record, and then the chunk's length
    cdef Rows slots   # each point's key, and then its record. A deposit has a row for each worker.
    # A row for each worker, which holds the chunk that it is sorting.
    cdef Rows cursors
    cdef Rows heads   # the records without their values, in the points' order
    cdef Rows lists   # for the subclass
    cdef int64_t[::1] tile_starts  # the points in the tiles before each, and then all

    # A subclass gives these.
    cdef void run_round(self) noexcept nogil
    cdef void visit_piece(self, int64_t tile, int64_t piece, Workspace space) noexcept nogil
    cdef void apply_run(self, const Run* run, char* buffer) noexcept nogil
    cdef void apply_points(self, Batch* batch, int64_t count) noexcept nogil
    cdef void finish_chunk(self, int64_t row, Part points, Workspace space) noexcept nogil

    # It calls these, in this order.
    cdef int prepare(self, const Transfer* transfer, bint depositing, int64_t cell_bytes) except -1
    cdef int allocate(self, int64_t buffers, int64_t lists, int64_t list_length) except -1
    cdef int64_t run(self, bint checks_first) except -2
    cdef bint sort(self) noexcept nogil
    cdef void visit_pieces(self) noexcept nogil
    cdef void apply_piece(
        self, int64_t tile, int64_t piece, char* buffer, Workspace space
    ) noexcept nogil

    cdef int64_t points_in(self, int64_t tile) noexcept nogil
    cdef int64_t pieces_in(self, int64_t tile) noexcept nogil
    cdef uint32_t[::1] row(self, Rows rows, int64_t number, int64_t length) noexcept nogil
    cdef char* address(self, Rows rows, int64_t number) noexcept nogil
    cdef char* buffer(self, int64_t number) noexcept nogil

    cdef void choose_lengths(self) noexcept
    cdef int64_t first_refused(self, int64_t first, int64_t last, Workspace space) noexcept nogil
    cdef void check_part(self, Part points, Workspace space) noexcept nogil
    cdef void sort_chunk(self, Part chunk, Workspace space) noexcept nogil
    cdef void total_tiles(self, Part tiles, Workspace space) noexcept nogil
    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil
    cdef Run run_in(self, int64_t row, int64_t tile) noexcept nogil
