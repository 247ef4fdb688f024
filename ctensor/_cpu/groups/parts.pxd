# A parallel loop over consecutive parts of a range.

from libc.stdint cimport int64_t

from ctensor._core.threads cimport parallel_for, part_start, threads_for

cdef enum:
    PARTS_PER_THREAD = 4

cdef struct Cut:
    int64_t count
    int64_t parts
    int threads

cdef struct Part:
    int64_t first
    int64_t last
    int64_t number
    int worker

ctypedef void (*Visit)(void* context, Part part) noexcept nogil

cdef struct Sweep:
    Visit visit
    void* context
    Cut cut


cdef inline Cut cut_up(int64_t count, int64_t work) except *:
    """`count` items, which together cost as much as moving `work` elements."""
    cdef int threads = threads_for(work)
    return Cut(count, 1 if threads == 1 else PARTS_PER_THREAD * threads, threads)


cdef inline void visit_part(void* context, int64_t number, int worker) noexcept nogil:
    cdef const Sweep* job = <Sweep*> context
    cdef int64_t first = part_start(job.cut.count, job.cut.parts, number)
    cdef int64_t last = part_start(job.cut.count, job.cut.parts, number + 1)
    job.visit(job.context, Part(first, last, number, worker))


cdef inline void sweep(Visit visit, void* context, Cut cut) noexcept:
    """Visit every part, empty ones too, without the GIL."""
    cdef Sweep job
    job.visit, job.context, job.cut = visit, context, cut
    with nogil:
        parallel_for(visit_part, &job, cut.parts, cut.threads)
