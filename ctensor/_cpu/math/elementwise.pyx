"""Runs an inner loop over chunks of its operands.

The chunks follow from the sizes alone, and start at multiples of any vector's width. So an element
meets the same code in the loop, its vector body or its tail, as it would in one long call.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport item_size
from ctensor._core.dtype cimport dtype_of
from ctensor._core.threads cimport Task, parallel_for, threads_for
from ctensor._core.overflow cimport report_float_errors, take_float_errors
from ctensor._cpu.math.loops cimport MAX_OPERANDS, Inner, Loop, collect_float_errors
from ctensor._cpu.math.tuning cimport (
    BYTES_PER_WORK, MOST_TASKS, STREAMED_FROM, TASK_WORK, UNLOCKED_FROM,
)
from ctensor._cpu.common.recycling cimport start_recycling, stop_recycling
from ctensor._cpu.common.scratch cimport workspace

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct NpyIter:
        pass
    ctypedef int (*Advance "NpyIter_IterNextFunc*")(NpyIter* iterator) noexcept nogil

    enum:
        NPY_ITER_ALIGNED, NPY_ITER_ALLOCATE, NPY_ITER_BUFFERED, NPY_ITER_DELAY_BUFALLOC
        NPY_ITER_EXTERNAL_LOOP, NPY_ITER_GROWINNER, NPY_ITER_NO_BROADCAST, NPY_ITER_NO_SUBTYPE
        NPY_ITER_RANGED, NPY_ITER_READONLY, NPY_ITER_WRITEONLY

    ctypedef struct PyArrayObject:
        pass
    ctypedef struct PyArray_Descr:
        pass

    NpyIter* NpyIter_MultiNew(
        int count, PyArrayObject** operands, cnp.npy_uint32 flags, cnp.NPY_ORDER order,
        cnp.NPY_CASTING casting, cnp.npy_uint32* operand_flags, PyArray_Descr** dtypes,
    ) except NULL
    NpyIter* NpyIter_Copy(NpyIter* iterator) except NULL
    int NpyIter_Deallocate(NpyIter* iterator)
    cnp.npy_intp NpyIter_GetIterSize(NpyIter* iterator)
    PyArrayObject** NpyIter_GetOperandArray(NpyIter* iterator)
    Advance NpyIter_GetIterNext(NpyIter* iterator, char** message) except NULL
    # Given somewhere to put a message, a reset needs no GIL.
    int NpyIter_ResetToIterIndexRange(
        NpyIter* iterator, cnp.npy_intp start, cnp.npy_intp stop, char** message
    ) nogil
    char** NpyIter_GetDataPtrArray(NpyIter* iterator) nogil
    cnp.npy_intp* NpyIter_GetInnerStrideArray(NpyIter* iterator) nogil
    cnp.npy_intp* NpyIter_GetInnerLoopSizePtr(NpyIter* iterator) nogil


cdef extern from "ctensor/host/streaming.h" namespace "ct" nogil:
    void stream_out(void* target, const void* bytes)
    void finish_streaming()


cdef enum:
    CHUNK_MULTIPLE = 1024
    STREAMED_AT_ONCE = 256  # elements; so few that reading and writing overlap

cdef struct Job:
    Inner inner
    int operands
    int64_t count, chunk, tasks
    atomic[int] errors
    # Either one step for each operand,
    char** data
    const cnp.npy_intp* steps
    # or an iterator for each thread.
    NpyIter** iterators
    Advance advance
    atomic[int] failed


cdef int prepare(Job* job, Loop loop, int64_t count, int64_t cost) except -1:
    """Cut the work into chunks, and return the threads that they deserve."""
    cdef int64_t least = max(count // MOST_TASKS, TASK_WORK * BYTES_PER_WORK // cost)
    job.inner, job.operands, job.count = loop.inner, loop.operands, count
    job.chunk = (least // CHUNK_MULTIPLE + 1) * CHUNK_MULTIPLE
    job.tasks = max(1, (count + job.chunk // 2) // job.chunk)
    job.errors.store(0)
    job.failed.store(0)
    return min(threads_for(count // BYTES_PER_WORK * cost), job.tasks)


cdef inline int64_t end_of(const Job* job, int64_t task) noexcept nogil:
    return job.count if task == job.tasks - 1 else (task + 1) * job.chunk


cdef void run_chunk(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef char* data[MAX_OPERANDS]
    cdef cnp.npy_intp start = task * job.chunk, count = end_of(job, task) - start
    for k in range(job.operands):
        data[k] = job.data[k] + start * job.steps[k]
    take_float_errors()
    job.inner.function(data, &count, job.steps, job.inner.extra)
    collect_float_errors(&job.errors)


cdef inline void stream_bytes(char* target, const char* source, int64_t count) noexcept nogil:
    cdef int64_t k, whole = count - count % 16
    for k in range(0, whole, 16):
        stream_out(target + k, source + k)
    if whole < count:
        memcpy(target + whole, source + whole, count - whole)


cdef void stream_chunk(void* context, int64_t task, int _worker) noexcept nogil:
    """As `run_chunk`, but the loop writes into a buffer, from which the result is streamed."""
    cdef Job* job = <Job*> context
    cdef char* data[MAX_OPERANDS]
    cdef char* buffer = workspace().stage
    cdef int out = job.operands - 1, k
    cdef cnp.npy_intp start = task * job.chunk, stop = end_of(job, task), count
    take_float_errors()
    while start < stop:
        count = stop - start if stop - start < 2 * STREAMED_AT_ONCE else STREAMED_AT_ONCE
        for k in range(out):
            data[k] = job.data[k] + start * job.steps[k]
        data[out] = buffer
        job.inner.function(data, &count, job.steps, job.inner.extra)
        stream_bytes(job.data[out] + start * job.steps[out], buffer, count * job.steps[out])
        start += count
    finish_streaming()
    collect_float_errors(&job.errors)


cdef bint suits_streaming(Loop loop, const Job* job) noexcept:
    cdef int out = loop.inputs, k
    for k in range(loop.inputs):
        if job.data[k] == job.data[out]:  # its lines are read anyway
            return False
    return (
        loop.is_cheap and job.steps[out] == item_size(loop.dtypes[out])
        and job.count * job.steps[out] >= STREAMED_FROM and <size_t> job.data[out] % 16 == 0
    )


cdef int run_strided(Loop loop, char** data, const cnp.npy_intp* steps, int64_t count) except -1:
    """Run `loop` with one output, on operands of its own dtypes that have one step each."""
    cdef Job job
    cdef cnp.npy_intp whole = count
    if <double> count * loop.cost < UNLOCKED_FROM * BYTES_PER_WORK:
        take_float_errors()
        loop.inner.function(data, &whole, steps, loop.inner.extra)
        return report_float_errors(loop.name, take_float_errors())
    cdef int threads = prepare(&job, loop, count, loop.cost)
    job.data, job.steps = data, steps
    cdef Task task = stream_chunk if suits_streaming(loop, &job) else run_chunk
    with nogil:
        parallel_for(task, &job, job.tasks, threads)
    return report_float_errors(loop.name, job.errors.load())


cdef void run_range(void* context, int64_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef NpyIter* iterator = job.iterators[worker]
    cdef char* message = NULL
    take_float_errors()
    if not NpyIter_ResetToIterIndexRange(iterator, task * job.chunk, end_of(job, task), &message):
        job.failed.store(1)
        return
    cdef char** data = NpyIter_GetDataPtrArray(iterator)
    cdef cnp.npy_intp* steps = NpyIter_GetInnerStrideArray(iterator)
    cdef cnp.npy_intp* count = NpyIter_GetInnerLoopSizePtr(iterator)
    while True:
        job.inner.function(data, count, steps, job.inner.extra)
        if not job.advance(iterator):
            break
    collect_float_errors(&job.errors)


cdef NpyIter* new_iterator(Loop loop, list arrays) except NULL:
    """An iterator set up as a ufunc's is, so that it lays out new results in the same way."""
    cdef PyArrayObject* operands[MAX_OPERANDS]
    cdef PyArray_Descr* dtypes[MAX_OPERANDS]
    cdef cnp.npy_uint32 flags[MAX_OPERANDS]
    for k in range(loop.operands):
        array, dtype = arrays[k], dtype_of(loop.dtypes[k])
        operands[k] = NULL
        if array is not None:
            operands[k] = <PyArrayObject*> <PyObject*> array
        dtypes[k] = <PyArray_Descr*> <PyObject*> dtype
        flags[k] = NPY_ITER_ALIGNED | (
            NPY_ITER_READONLY if k < loop.inputs
            else NPY_ITER_WRITEONLY | NPY_ITER_ALLOCATE | NPY_ITER_NO_BROADCAST
            | NPY_ITER_NO_SUBTYPE
        )
    previous = start_recycling()
    try:
        return NpyIter_MultiNew(
            loop.operands, operands,
            NPY_ITER_EXTERNAL_LOOP | NPY_ITER_RANGED | NPY_ITER_BUFFERED | NPY_ITER_GROWINNER
            | NPY_ITER_DELAY_BUFALLOC,
            cnp.NPY_KEEPORDER, cnp.NPY_UNSAFE_CASTING, flags, dtypes,
        )
    finally:
        stop_recycling(previous)


cdef list run_broadcast(Loop loop, list arrays, int64_t cost):
    """Run `loop` on non-empty ndarrays of any dtypes and strides, and return its outputs.

    An output that is None is allocated. No output may overlap another operand, except exactly.
    """
    cdef Job job
    cdef int threads = 0
    cdef char* message = NULL
    cdef NpyIter* original = new_iterator(loop, arrays)
    job.iterators = NULL
    try:
        threads = prepare(&job, loop, NpyIter_GetIterSize(original), cost)
        job.advance = NpyIter_GetIterNext(original, NULL)
        job.iterators = <NpyIter**> PyMem_Calloc(threads, sizeof(NpyIter*))
        if job.iterators == NULL:
            raise MemoryError
        for worker in range(threads):
            job.iterators[worker] = NpyIter_Copy(original) if worker < threads - 1 else original
            # An empty range allocates the buffers, so that nothing can fail once writing starts.
            if not NpyIter_ResetToIterIndexRange(job.iterators[worker], 0, 0, &message):
                raise MemoryError
        with nogil:
            parallel_for(run_range, &job, job.tasks, threads)
        outputs = [
            <object> <PyObject*> NpyIter_GetOperandArray(original)[k]
            for k in range(loop.inputs, loop.operands)
        ]
    finally:
        for worker in range(threads - 1 if job.iterators != NULL else 0):
            NpyIter_Deallocate(job.iterators[worker])
        PyMem_Free(job.iterators)
        NpyIter_Deallocate(original)
    if job.failed.load():
        raise RuntimeError(f"NumPy's iterator failed in {loop.name.decode()}")
    report_float_errors(loop.name, job.errors.load())
    return outputs
