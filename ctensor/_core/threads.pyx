"""How many threads a kernel gets, and the one parallel loop that all kernels share."""

from cpython.number cimport PyNumber_Index
from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t

import os

from ctensor._core.processors import cpu_quota, was_forked


cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define CT_HAS_OPENMP 1
    #else
    #define CT_HAS_OPENMP 0
    static int omp_get_max_threads() { return 1; }
    #endif
    static thread_local bool ct_caller_alone = false;
    """
    bint caller_alone "ct_caller_alone"
    const bint CT_HAS_OPENMP
    int omp_get_max_threads()


cdef extern from "ctensor/host/team.h" namespace "ct" nogil:
    int startable_threads(int wanted)


cdef enum:
    MAX_THREADS = 1024
    # Waking a thread costs about as much as moving this many elements.
    WORK_PER_THREAD = 32768

HAS_OPENMP = bool(CT_HAS_OPENMP)

cdef int chosen = 0
cdef int openmp_limit_when_chosen = 0
cdef int quota = min(cpu_quota() or MAX_THREADS, MAX_THREADS)
cdef bint environment_decides = bool(os.environ.get("OMP_NUM_THREADS"))
# libgomp waits forever for its parent's workers in a forked child, whoever started them.
cdef bint forked = was_forked()


def _enter_child():
    global forked
    forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_enter_child)


def get_num_threads():
    """The number of threads that a large call would use now."""
    cdef int openmp_limit = omp_get_max_threads()
    if forked or caller_alone or not CT_HAS_OPENMP:
        return 1
    if chosen:
        # A limit lowered since, as threadpoolctl does, still counts.
        return min(chosen, openmp_limit) if openmp_limit < openmp_limit_when_chosen else chosen
    if environment_decides:
        return min(openmp_limit, MAX_THREADS)
    if hasattr(os, "sched_getaffinity"):
        openmp_limit = min(openmp_limit, len(os.sched_getaffinity(0)))
    return min(openmp_limit, quota)


def set_num_threads(n):
    """Use up to `n` threads; None restores the default. Other libraries' pools are left alone."""
    global chosen, openmp_limit_when_chosen
    if n is not None and not 1 <= PyNumber_Index(n) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    chosen = 0 if n is None else PyNumber_Index(n)
    openmp_limit_when_chosen = omp_get_max_threads()


cdef class SingleThreaded:
    """A context in which this thread's calls start no others. Other threads are unaffected."""

    cdef bint before

    def __enter__(self):
        global caller_alone
        self.before, caller_alone = caller_alone, True

    def __exit__(self, *error):
        global caller_alone
        caller_alone = self.before


cdef int threads_for(int64_t work) except -1:
    """The threads worth using on `work` elements."""
    if work < 2 * WORK_PER_THREAD:
        return 1
    return min(<int64_t> get_num_threads(), work // WORK_PER_THREAD)


cdef void parallel_for(Task run, void* context, int64_t tasks, int threads) noexcept nogil:
    cdef int64_t task
    threads = startable_threads(min(threads, tasks))
    if threads <= 1:
        for task in range(tasks):
            run(context, task, 0)
    else:
        for task in prange(tasks, num_threads=threads, schedule="dynamic"):
            run(context, task, threadid())
