from libc.stdint cimport int64_t

# Runs one task. `worker` is below the thread count and names the thread's own scratch memory.
ctypedef void (*Task)(void* context, int64_t task, int worker) noexcept nogil

cdef int threads_for(int64_t work) except -1
cdef void parallel_for(Task run, void* context, int64_t tasks, int threads) noexcept nogil
cdef char* thread_memory() noexcept nogil  # 256 KiB of the calling thread's own


cdef inline int64_t part_start(int64_t total, int64_t parts, int64_t part) noexcept nogil:
    """Where part `part` begins when `total` items are cut into `parts` nearly equal runs."""
    return total // parts * part + min(part, total % parts)
