"""How many threads a kernel gets, and the one parallel loop that all kernels share."""

from cpython.number cimport PyNumber_Index
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

from ctensor._core.processors import (
    cpu_quota, environment_count, stack_bytes, usable_cores, wait_policy,
)
from ctensor._core.threadpools import offer_control


cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define CT_HAS_OPENMP 1
    #else
    #define CT_HAS_OPENMP 0
    static int omp_get_max_threads() { return 1 << 30; }
    static int omp_get_num_procs() { return 1; }
    #endif
    """
    const bint CT_HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()


cdef extern from "ctensor/host/team.h" namespace "ct" nogil:
    cdef struct Ledger:
        int64_t caller, ideal
    cdef struct ThreadState:
        char* memory
        bint alone
        int pool_limit
        Ledger* ledger
    cdef struct Loop:
        Task run
        void* context
        int64_t first, last
        int threads
        void* effort
    cdef cppclass Team:
        void run(Loop loop)
        void run_timed(Loop loop, Ledger* ledger)
        bint resting()

    Team* team
    bint set_up_team(int64_t patience, size_t stack_bytes)
    ThreadState* thread_state()
    int64_t thread_nanoseconds()


cdef enum:
    MAX_THREADS = 1024
    # Waking a thread costs about as much as moving this many elements.
    WORK_PER_THREAD = 32768
    LONG_WORK = 1 << 22  # outlasts a time slice, so it gains even from threads that share cores

HAS_OPENMP = bool(CT_HAS_OPENMP)

cdef atomic[int] chosen_count  # 0 for the default
cdef atomic[int] openmp_limit_when_chosen
cdef int quota = min(cpu_quota() or MAX_THREADS, MAX_THREADS)
cdef int ceiling = min(environment_count("OMP_THREAD_LIMIT") or MAX_THREADS, MAX_THREADS)
cdef int from_environment = min(environment_count("OMP_NUM_THREADS") or 0, MAX_THREADS)


cdef inline ThreadState* own_state() except NULL:
    cdef ThreadState* state = thread_state()
    if state == NULL:
        raise MemoryError("cannot allocate this thread's working memory")
    return state


cdef int wanted_threads(int chosen) except -1:
    """The count before the limits that other libraries set."""
    if chosen or from_environment:
        return min(chosen or from_environment, ceiling)
    # Under OMP_PROC_BIND this thread is pinned, and only OpenMP remembers the other cores.
    return min(omp_get_num_procs() if CT_HAS_OPENMP else <int> usable_cores(), quota, ceiling)


cdef int current_threads(const ThreadState* state) except -1:
    if state.alone:
        return 1
    cdef int chosen = chosen_count.load()
    cdef int count = min(wanted_threads(chosen), state.pool_limit or MAX_THREADS)
    cdef int openmp_limit = omp_get_max_threads()
    # OpenMP's own limit, which PyTorch sets too, gives way to a later choice of ours.
    if chosen and openmp_limit >= openmp_limit_when_chosen.load():
        return count
    return min(count, openmp_limit)


def get_num_threads():
    """The number of threads that a large call would use now."""
    return current_threads(own_state())


def set_num_threads(n):
    """Use up to `n` threads; None restores the default. Other libraries' pools are left alone."""
    count = 0 if n is None else PyNumber_Index(n)
    if n is not None and not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    if count:
        own_state().pool_limit = 0
    # Each thread has its own limit, and the others' may still be the default.
    openmp_limit_when_chosen.store(
        min(omp_get_max_threads(), from_environment or omp_get_num_procs())
    )
    chosen_count.store(<int> count)


def _pool_size():
    return own_state().pool_limit or wanted_threads(chosen_count.load())


def _limit_pool(n):
    own_state().pool_limit = max(n, 1) if n < wanted_threads(chosen_count.load()) else 0


cdef class SingleThreaded:
    """A context in which this thread's calls start no others. Other threads are unaffected."""

    cdef bint before

    def __enter__(self):
        cdef ThreadState* state = own_state()
        self.before, state.alone = state.alone, True

    def __exit__(self, *error):
        own_state().alone = self.before


def projected_seconds(call):
    """The processor time of `call()` if each of its threads had a core, and memory kept up."""
    cdef ThreadState* state = own_state()
    cdef Ledger ledger = Ledger(0, 0)
    cdef Ledger* outer = state.ledger
    cdef int64_t start = thread_nanoseconds()
    state.ledger = &ledger
    try:
        call()
    finally:
        state.ledger = outer
    return (thread_nanoseconds() - start - ledger.caller + ledger.ideal) / 1e9


cdef int threads_for(int64_t work) except -1:
    """The threads worth using on `work` elements. From then on, `thread_memory` cannot fail."""
    cdef const ThreadState* state = own_state()
    if work < 2 * WORK_PER_THREAD:
        return 1
    if work < LONG_WORK and not (chosen_count.load() or from_environment) and team.resting():
        return 1
    return min(<int64_t> current_threads(state), work // WORK_PER_THREAD)


cdef void parallel_for(Task run, void* context, int64_t tasks, int threads) noexcept nogil:
    """Tasks must not wait for each other: any of them may run on the caller, in any order."""
    cdef Loop loop = Loop(run, context, 0, max(tasks, 0), min(threads, tasks), NULL)
    cdef ThreadState* state = thread_state() if loop.threads > 1 else <ThreadState*> NULL
    if state != NULL and state.ledger != NULL:
        team.run_timed(loop, state.ledger)
    else:
        team.run(loop)


cdef char* thread_memory() noexcept nogil:
    """NULL if there is no room for it, which a kernel that skips `threads_for` must handle."""
    cdef ThreadState* state = thread_state()
    return <char*> NULL if state == NULL else state.memory


# Nanoseconds for which an idle thread polls. The default spans the Python between two calls.
cdef int64_t patience = {"passive": 0, "active": 1_000_000_000}.get(wait_policy(), 200_000)
if not set_up_team(patience, stack_bytes() if CT_HAS_OPENMP else 0):
    raise ImportError("the process has used up its slots for thread-specific data")
offer_control(_pool_size, _limit_pool)
