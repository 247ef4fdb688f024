"""How many threads a kernel gets, and the OpenMP region in which they run.

The region stays open from one call to the next, and `host/scheduler.h` hands its threads the tasks.
"""

from cpython.number cimport PyNumber_Index
from cython.parallel cimport parallel, threadid
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

import sys
import threading

from ctensor._core.processors import (
    cpu_quota, environment_count, stack_bytes, usable_cores, wait_policy,
)
from ctensor._version import __version__


cdef extern from "Python.h":
    bint PyGILState_Check() nogil


cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define CT_HAS_OPENMP 1
    #else
    #define CT_HAS_OPENMP 0
    static int omp_get_max_threads() { return 1 << 30; }
    static int omp_get_num_procs() { return 1; }
    static int omp_get_num_threads() { return 1; }
    #endif
    """
    const bint CT_HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_num_threads()


cdef extern from "ctensor/host/thread_pool.h" namespace "ct" nogil:
    cdef struct Loop:
        Task run
        void* context
        int64_t first, last
        int threads
    cdef cppclass Team:
        pass
    cdef cppclass ThreadPool:
        void run(Loop loop)
        void join(Team* team, int number, int count)
        void launch_plain_threads(Team* team, int count)

    ThreadPool* pool
    void create_pool(
        void (*launch)(Team*, int) noexcept nogil, int64_t spin_time, size_t stack_bytes
    ) except +


cdef extern from "ctensor/host/profile.h" namespace "ct" nogil:
    const bint CT_PROFILE "CT_PROFILE"
    atomic[int64_t] projected_difference
    int64_t thread_nanoseconds()
    void run_profiled(Loop loop)


cdef enum:
    MAX_THREADS = 1024
    WORK_PER_THREAD = 32768  # waking a thread costs about as much as moving this many elements

HAS_OPENMP = bool(CT_HAS_OPENMP)
HAS_PROFILE = bool(CT_PROFILE)


class _Limits(threading.local):
    single = False      # inside SingleThreaded
    threadpoolctl = 0   # its cap, or 0


cdef object limits = _Limits()
cdef atomic[int] chosen_count  # by set_num_threads, or 0
cdef atomic[int] openmp_limit_when_chosen
cdef atomic[int] known_to_threadpoolctl
cdef int quota = min(cpu_quota() or MAX_THREADS, MAX_THREADS)
cdef int ceiling = min(environment_count("OMP_THREAD_LIMIT") or MAX_THREADS, MAX_THREADS)
cdef int from_environment = min(environment_count("OMP_NUM_THREADS") or 0, MAX_THREADS)


cdef void launch_team(Team* team, int count) noexcept nogil:
    """Runs on the team's leader, a thread that Python does not know."""
    # With subinterpreters, Python tells every thread that it has the GIL, and `parallel` would try
    # to release it.
    if not CT_HAS_OPENMP or PyGILState_Check():
        pool.launch_plain_threads(team, count)
        return
    with parallel(num_threads=count):
        pool.join(team, threadid(), omp_get_num_threads())


cdef void parallel_for(Task run, void* context, int64_t tasks, int threads) noexcept nogil:
    cdef Loop loop = Loop(run, context, 0, max(tasks, 0), min(threads, tasks))
    if CT_PROFILE and loop.threads > 1:
        run_profiled(loop)
    else:
        pool.run(loop)


cdef int threads_for(int64_t work) except -1:
    """The threads worth using on `work` elements."""
    if work < 2 * WORK_PER_THREAD:
        return 1
    return min(<int64_t> allowed_threads(), work // WORK_PER_THREAD)


cdef int wanted_threads() except -1:
    """The count before the limits that other libraries set."""
    cdef int chosen = chosen_count.load()
    if chosen or from_environment:
        return min(chosen or from_environment, ceiling)
    # Under OMP_PROC_BIND this thread is pinned, and only OpenMP remembers the other cores.
    return min(omp_get_num_procs() if CT_HAS_OPENMP else <int> usable_cores(), quota, ceiling)


cdef int allowed_threads() except -1:
    register_with_threadpoolctl()
    if limits.single:
        return 1
    cdef int count = min(wanted_threads(), <int> limits.threadpoolctl or MAX_THREADS)
    cdef int openmp_limit = omp_get_max_threads()
    # OpenMP's own limit, which PyTorch sets too, gives way to a later choice of ours.
    if chosen_count.load() and openmp_limit >= openmp_limit_when_chosen.load():
        return count
    return min(count, openmp_limit)


def get_num_threads():
    """The number of threads that a large call would use now."""
    return allowed_threads()


def set_num_threads(n):
    """Use up to `n` threads; None restores the default. Other libraries' pools are left alone."""
    count = 0 if n is None else PyNumber_Index(n)
    if n is not None and not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    register_with_threadpoolctl()
    if count:
        limits.threadpoolctl = 0
    # Each thread has its own limit, and the others' may still be the default.
    openmp_limit_when_chosen.store(
        min(omp_get_max_threads(), from_environment or omp_get_num_procs())
    )
    chosen_count.store(<int> count)


cdef class SingleThreaded:
    """A context in which this thread's calls start no others. Other threads are unaffected."""

    cdef bint before

    def __enter__(self):
        self.before, limits.single = limits.single, True

    def __exit__(self, *error):
        limits.single = self.before


cdef int register_with_threadpoolctl() except -1:
    """Only if the user has imported it, since its import changes the environment."""
    module = None if known_to_threadpoolctl.load() else sys.modules.get("threadpoolctl")
    if module is None or not hasattr(module, "register") or known_to_threadpoolctl.exchange(1):
        return 0

    class Controller(module.LibController):
        def get_num_threads(self):
            return limits.threadpoolctl or wanted_threads()

        def set_num_threads(self, n):
            limits.threadpoolctl = max(n, 1) if n < wanted_threads() else 0

        def get_version(self):
            return __version__

    Controller.user_api, Controller.internal_api = "openmp", "ctensor"
    Controller.filename_prefixes, Controller.check_symbols = ("threads.",), ("PyInit_threads",)
    module.register(Controller)
    return 0


def projected_seconds(call):
    """The processor time of `call()` if each of its threads had a core, and memory kept up."""
    if not CT_PROFILE:
        raise RuntimeError("projected_seconds needs a build with CTENSOR_PROFILE=1")
    cdef int64_t start = thread_nanoseconds() + projected_difference.load()
    call()
    return (thread_nanoseconds() + projected_difference.load() - start) / 1e9


# Nanoseconds for which an idle thread polls. The default spans the Python between two calls.
cdef int64_t spin_time = {"passive": 0, "active": 1_000_000_000}.get(wait_policy(), 200_000)
create_pool(launch_team, spin_time, stack_bytes() if CT_HAS_OPENMP else 0)
register_with_threadpoolctl()
