"""Runs NumPy's element-wise inner loops on our threads.

`run_direct` and `run_broadcast` return None, having done nothing, for a call that is better left to
NumPy. That includes every call that NumPy would refuse, so the errors are NumPy's own.

The operands are cut into chunks that start at multiples of any vector's width. So an element meets
the same code in the loop, its vector body or its tail, as it would in one long call.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from ctensor._core.abi cimport (
    BFLOAT16, BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT8, View, item_size,
)
from ctensor._core.dtype cimport dtype_of, is_integer
from ctensor._core.layout cimport copy_view, count_of, is_dense, ranges_meet, strides_nest
from ctensor._core.overflow cimport report_float_errors, take_float_errors
from ctensor._core.storage cimport Storage, Strided
from ctensor._cpu.common.recycling cimport start_recycling, stop_recycling
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.math.loops cimport (
    MAX_OPERANDS, MOST_TASKS, PYTHON_COMPLEX, PYTHON_FLOAT, PYTHON_INT, TASK_WORK, Inner, Loop,
    LoopTable, collect_float_errors, read_view,
)

import numpy as np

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
    bint PyArray_CanCastTypeTo(PyArray_Descr* source, PyArray_Descr* target, cnp.NPY_CASTING rule)
    int PyArray_Pack(PyArray_Descr* dtype, void* item, object value) except -1


cdef extern from "ctensor/host/streaming.h" namespace "ct" nogil:
    void stream_bytes(void* target, const void* source, size_t count)
    void finish_streaming()


cdef enum:
    UNSUITED = -1             # the kind of an operand that only NumPy can take
    CAST_FIRST = 8192         # NumPy converts a vector up to this long before its loop starts
    CHUNK_MULTIPLE = 1024
    BYTES_PER_WORK = 24       # what an addition of float64 values moves
    UNLOCKED_FROM = 1 << 11   # work that repays releasing the GIL
    ITERATED_FROM = 1 << 16   # work that repays setting up an iterator
    STREAMED_FROM = 32 << 20  # bytes of a result that no cache would keep
    STREAMED_AT_ONCE = 256    # elements; so few that reading and writing overlap


cdef Strided run_direct(
    LoopTable table, int inputs, object first, object second, Strided target,
    Strided (*new_result)(View* layout, bint fortran),
):
    """A call of any size whose operands need neither converting nor broadcasting.

    The one or two `inputs` are `steady` tensors and Python numbers. `target` is None for a new
    result, and otherwise has no two elements in one place. No ndarray is made.
    """
    cdef const View* views[3]
    cdef int kinds[2]
    views[0] = views[1] = views[2] = NULL
    kinds[0] = kind_of(first, &views[0])
    kinds[1] = kind_of(second, &views[1]) if inputs == 2 else 0
    if kinds[0] == UNSUITED or kinds[1] == UNSUITED or inputs != table.inputs or table.outputs > 1:
        return None
    cdef Loop loop = safe_loop(table, kinds)
    if loop is None or views[0] == views[1] == NULL:
        return None

    cdef double numbers[2][2]
    cdef char* data[3]
    cdef cnp.npy_intp steps[3]
    for k in range(inputs):
        data[k], steps[k] = <char*> numbers[k], 0
        if views[k] == NULL and not store_number(data[k], second if k else first, loop, k):
            return None
    # No Python code runs from here until the layouts are read, so no tensor can be rebound.
    cdef Storage held_first = None if views[0] == NULL else (<Strided> first).memory
    cdef Storage held_second = None if views[1] == NULL else (<Strided> second).memory
    cdef Storage held_target = None if target is None else target.memory
    if target is not None:
        views[inputs] = &target.layout
        if target.readonly or not held_target.backend.is_host:
            return None
        # NumPy may turn such a call around, and some loops round differently going forwards.
        if target.layout.ndim == 1 and target.layout.strides[0] < 0:
            return None
    if (held_first is not None and not held_first.backend.is_host) or (
        held_second is not None and not held_second.backend.is_host
    ):
        return None

    # Every tensor but a 0-d input must have the shape and the memory order of the first.
    cdef const View* model = NULL
    cdef bint fortran = False
    for k in range(inputs + 1):
        if views[k] == NULL:
            continue
        if views[k].dtype != loop.dtypes[k]:
            return None
        data[k], steps[k] = views[k].data, item_size(loop.dtypes[k])
        if k < inputs and target is not None and overlaps_partly(views[k], &target.layout):
            return None
        if views[k].ndim == 0 and k < inputs:
            steps[k] = 0
            continue
        if model == NULL:
            model = views[k]
            fortran = model.ndim > 1 and not is_dense(model, False)
        if not same_shape(views[k], model):
            return None
        if model.ndim == 1:
            steps[k] *= views[k].strides[0]
        elif not is_dense(views[k], fortran):
            return None

    cdef cnp.npy_intp count = 1 if model == NULL else count_of(model)
    cdef View layout
    if count == 0:
        return None
    if target is None:
        layout.ndim = 0
        if model != NULL:
            copy_view(&layout, model)
        layout.dtype = loop.dtypes[inputs]
        target = new_result(&layout, fortran)
        data[inputs], steps[inputs] = layout.data, item_size(layout.dtype)
        if count == 1:  # clearing the flags first costs more than running again if one is set
            loop.inner.function(data, &count, steps, loop.inner.extra)
            if not take_float_errors():
                return target
    run_vectors(loop, data, steps, count)
    return target


cdef tuple run_broadcast(LoopTable table, tuple inputs, tuple outs):
    """A large call on ndarrays and numbers, with any strides and dtypes. Returns its outputs.

    `outs` has None for each result to allocate, or is None for all.
    """
    if outs is None:
        outs = (None,) * table.outputs
    if len(inputs) != table.inputs or len(outs) != table.outputs:
        return None
    cdef double count = broadcast_count(inputs + outs)
    if count < ITERATED_FROM // 8:  # left to NumPy whatever the loop costs
        return None
    cdef View views[MAX_OPERANDS]
    cdef int kinds[MAX_OPERANDS]
    cdef int k
    cdef list arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
    for k in range(table.inputs):
        if read_view(arrays[k], &views[k]):
            kinds[k] = views[k].dtype
        else:
            kinds[k] = number_kind(arrays[k])
            views[k].data = NULL
        if kinds[k] == UNSUITED:
            return None
    cdef Loop loop = safe_loop(table, kinds)
    if loop is None:
        return None

    cdef int64_t cost = loop.cost
    cdef bint buffered = False
    for k in range(table.inputs):
        if views[k].data == NULL:
            arrays[k] = np.empty((), dtype_of(loop.dtypes[k]))
            if not store_number(cnp.PyArray_BYTES(arrays[k]), inputs[k], loop, k):
                return None
        elif kinds[k] != loop.dtypes[k]:
            if not buffered and views[k].ndim <= 1 and count_of(&views[k]) <= CAST_FIRST:
                arrays[k] = arrays[k].astype(dtype_of(loop.dtypes[k]))
            else:
                buffered, cost = True, cost + 2 * item_size(loop.dtypes[k])
    arrays += outs
    for k in range(table.inputs, loop.operands):
        views[k].data = NULL
        if arrays[k] is not None and not can_write(loop, arrays[k], views, k):
            return None
    if count * cost < ITERATED_FROM * BYTES_PER_WORK:
        return None
    return run_iterators(loop, arrays, cost)


cdef inline Loop safe_loop(LoopTable table, const int* kinds):
    """The loop for these inputs, unless it might raise. A Python integer is checked beforehand."""
    cdef Loop loop = table.loop_for(kinds)
    return None if loop is not None and loop.refuses_negatives and kinds[1] != PYTHON_INT else loop


cdef inline int kind_of(object value, const View** view) noexcept:
    """Points `view` at the layout of a tensor."""
    cdef int kind = number_kind(value)
    if kind != UNSUITED or not isinstance(value, Strided):
        return kind
    view[0] = &(<Strided> value).layout
    cdef int dtype = (<Strided> value).layout.dtype
    return dtype if dtype != BFLOAT16 and (<Strided> value).memory.backend.is_host else UNSUITED


cdef inline int number_kind(object value) noexcept:
    if type(value) is float:
        return PYTHON_FLOAT
    if type(value) is int:
        return PYTHON_INT
    if type(value) is complex:
        return PYTHON_COMPLEX
    return BOOL if type(value) is bool else UNSUITED


cdef inline PyArray_Descr* descriptor(int dtype):
    cdef cnp.dtype found = dtype_of(dtype)  # which lives for ever
    return <PyArray_Descr*> <void*> found


cdef inline bint is_ordinary(double value, int dtype) noexcept:
    """Whether converting to `dtype` can neither overflow nor underflow."""
    if value == 0 or not isfinite(value):
        return True
    if dtype == FLOAT16:
        return 1e-4 < fabs(value) < 65000
    return 1e-37 < fabs(value) < 1e38 if dtype in (FLOAT32, COMPLEX64) else True


cdef bint store_number(char* item, object number, Loop loop, int position) except -1:
    """Convert a Python number for one of a loop's inputs. False if NumPy might have a remark."""
    cdef int dtype = loop.dtypes[position], overflow = 0, bits = 8 * item_size(dtype)
    cdef int64_t whole = 0
    cdef double real = 0, imaginary = 0
    if type(number) is float:
        real = <double> number
    elif type(number) is complex:
        real, imaginary = number.real, number.imag
    else:
        real = whole = PyLong_AsLongLongAndOverflow(number, &overflow)
        if overflow or (not is_integer(dtype) and fabs(real) >= 2.0 ** 53):
            return False
        if whole < 0 and position == 1 and loop.refuses_negatives:
            return False
        if is_integer(dtype) and dtype >= UINT8 and (whole < 0 or whole >> (bits - 1) > 1):
            return False
        if is_integer(dtype) and dtype < UINT8 and not -1 <= whole >> (bits - 1) <= 0:
            return False
    if dtype == FLOAT64:
        (<double*> item)[0] = real
    elif dtype == INT64:
        (<int64_t*> item)[0] = whole
    elif dtype == FLOAT32 and is_ordinary(real, dtype):
        (<float*> item)[0] = <float> real
    elif is_ordinary(real, dtype) and is_ordinary(imaginary, dtype):
        PyArray_Pack(descriptor(dtype), item, number)
    else:
        return False
    return True


cdef inline bint same_shape(const View* a, const View* b) noexcept:
    if a.ndim != b.ndim:
        return False
    for d in range(a.ndim):
        if a.shape[d] != b.shape[d]:
            return False
    return True


cdef bint overlaps_partly(const View* operand, const View* out) noexcept:
    """Whether writing an element of `out` might change another element of `operand`."""
    if operand.data != out.data or operand.dtype != out.dtype or not same_shape(operand, out):
        return ranges_meet(operand, out)
    for d in range(out.ndim):
        if operand.strides[d] != out.strides[d] and out.shape[d] > 1:
            return True
    return False


cdef bint can_write(Loop loop, object out, View* views, int position) except -1:
    """Whether `out` can be operand `position`. The `views` before it have NULL data if absent."""
    cdef View* view = &views[position]
    if not (read_view(out, view) and cnp.PyArray_ISWRITEABLE(out) and strides_nest(view)):
        return False
    if not PyArray_CanCastTypeTo(
        descriptor(loop.dtypes[position]), descriptor(view.dtype), cnp.NPY_SAME_KIND_CASTING
    ):
        return False
    for k in range(position):
        if views[k].data != NULL and (
            overlaps_partly(&views[k], view) if k < loop.inputs else ranges_meet(&views[k], view)
        ):
            return False
    return True


cdef double broadcast_count(tuple operands) noexcept:
    """How many elements the ndarrays among these broadcast to, if they do."""
    cdef int64_t extents[MAX_DIMS]
    cdef int known = 0, ndim, d
    cdef double count = 1
    for operand in operands:
        ndim = cnp.PyArray_NDIM(<cnp.ndarray> operand) if cnp.PyArray_Check(operand) else 0
        if ndim > MAX_DIMS:
            return 0
        for d in range(ndim):
            if d >= known or extents[d] == 1:
                extents[d] = cnp.PyArray_DIM(<cnp.ndarray> operand, ndim - 1 - d)
        known = max(known, ndim)
    for d in range(known):
        count *= extents[d]
    return count


@cython.no_gc
cdef class ChunkedLoop:
    """An inner loop over `count` elements, with a task for each chunk of them."""

    cdef Inner inner
    cdef int operands
    cdef int64_t count, chunk, tasks
    cdef atomic[int] errors  # the floating-point flags of all the tasks

    @cython.final
    cdef Workers prepare(self, Loop loop, int64_t count, int64_t cost):
        cdef int64_t least = max(count // MOST_TASKS, TASK_WORK * BYTES_PER_WORK // cost)
        self.inner, self.operands, self.count = loop.inner, loop.operands, count
        self.chunk = (least // CHUNK_MULTIPLE + 1) * CHUNK_MULTIPLE
        self.tasks = max(1, (count + self.chunk // 2) // self.chunk)
        self.errors.store(0)
        cdef Workers workers = workers_for(count // BYTES_PER_WORK * cost)
        workers.count = min(workers.count, self.tasks)
        return workers

    @cython.final
    cdef inline int64_t end_of(self, int64_t task) noexcept nogil:
        """The last chunk takes a short rest too, which the loop might treat differently alone."""
        return self.count if task == self.tasks - 1 else (task + 1) * self.chunk


@cython.final
@cython.no_gc
cdef class VectorLoop(ChunkedLoop):
    """For operands of the loop's own dtypes that have one step each. The last is the output."""

    cdef char** data
    cdef const cnp.npy_intp* steps

    cdef void run(self, Part part, Workspace _space) noexcept nogil:
        cdef char* data[MAX_OPERANDS]
        cdef cnp.npy_intp start = part.number * self.chunk, count = self.end_of(part.number) - start
        for k in range(self.operands):
            data[k] = self.data[k] + start * self.steps[k]
        take_float_errors()
        self.inner.function(data, &count, self.steps, self.inner.extra)
        collect_float_errors(&self.errors)

    cdef void stream(self, Part part, Workspace space) noexcept nogil:
        """As `run`, but the loop writes into a buffer, from which the result is streamed."""
        cdef char* data[MAX_OPERANDS]
        cdef int out = self.operands - 1, k
        cdef cnp.npy_intp start = part.number * self.chunk, stop = self.end_of(part.number), count
        cdef char* buffer = <char*> &space.stage[0]
        take_float_errors()
        while start < stop:
            count = stop - start if stop - start < 2 * STREAMED_AT_ONCE else STREAMED_AT_ONCE
            for k in range(out):
                data[k] = self.data[k] + start * self.steps[k]
            data[out] = buffer
            self.inner.function(data, &count, self.steps, self.inner.extra)
            stream_bytes(self.data[out] + start * self.steps[out], buffer, count * self.steps[out])
            start += count
        finish_streaming()
        collect_float_errors(&self.errors)


cdef bint suits_streaming(Loop loop, VectorLoop kernel) noexcept:
    """Stores that bypass the caches save reading the result's lines first.

    That pays for a cheap loop with a dense, aligned result that is too large for the caches, and
    that is not also an input.
    """
    cdef int out = loop.inputs, k
    for k in range(loop.inputs):
        if kernel.data[k] == kernel.data[out]:
            return False
    return (
        loop.is_cheap and kernel.steps[out] == item_size(loop.dtypes[out])
        and kernel.count * kernel.steps[out] >= STREAMED_FROM
        and <size_t> kernel.data[out] % 16 == 0
    )


cdef int run_vectors(Loop loop, char** data, const cnp.npy_intp* steps, int64_t count) except -1:
    cdef cnp.npy_intp whole = count
    if <double> count * loop.cost < UNLOCKED_FROM * BYTES_PER_WORK:
        take_float_errors()
        loop.inner.function(data, &whole, steps, loop.inner.extra)
        return report_float_errors(loop.name, take_float_errors())
    cdef VectorLoop kernel = VectorLoop.__new__(VectorLoop)
    cdef Workers workers = kernel.prepare(loop, count, loop.cost)
    kernel.data, kernel.steps = data, steps
    cdef Task task = <Task> VectorLoop.run
    if suits_streaming(loop, kernel):
        task = <Task> VectorLoop.stream
    with nogil:
        workers.each(task, kernel, kernel.tasks)
    return report_float_errors(loop.name, kernel.errors.load())


@cython.final
@cython.no_gc
cdef class IteratorLoop(ChunkedLoop):
    """For any other operands, through a copy of NumPy's iterator for each worker."""

    cdef vector[NpyIter*] iterators
    cdef Advance advance
    cdef atomic[int] failed

    def __dealloc__(self):
        for iterator in self.iterators:
            NpyIter_Deallocate(iterator)

    cdef void run(self, Part part, Workspace space) noexcept nogil:
        cdef NpyIter* iterator = self.iterators[space.worker]
        cdef char* message = NULL
        take_float_errors()
        if not NpyIter_ResetToIterIndexRange(
            iterator, part.number * self.chunk, self.end_of(part.number), &message
        ):
            self.failed.store(1)
            return
        cdef char** data = NpyIter_GetDataPtrArray(iterator)
        cdef cnp.npy_intp* steps = NpyIter_GetInnerStrideArray(iterator)
        cdef cnp.npy_intp* count = NpyIter_GetInnerLoopSizePtr(iterator)
        while True:
            self.inner.function(data, count, steps, self.inner.extra)
            if not self.advance(iterator):
                break
        collect_float_errors(&self.errors)


cdef NpyIter* new_iterator(Loop loop, list arrays) except NULL:
    """An iterator set up as a ufunc's is, so that it lays out new results in the same way."""
    cdef PyArrayObject* operands[MAX_OPERANDS]
    cdef PyArray_Descr* dtypes[MAX_OPERANDS]
    cdef cnp.npy_uint32 flags[MAX_OPERANDS]
    for k in range(loop.operands):
        array = arrays[k]
        operands[k] = <PyArrayObject*> (<PyObject*> NULL if array is None else <PyObject*> array)
        dtypes[k] = descriptor(loop.dtypes[k])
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


cdef tuple run_iterators(Loop loop, list arrays, int64_t cost):
    """An output that is None is allocated. None may overlap another operand, except exactly."""
    cdef IteratorLoop kernel = IteratorLoop.__new__(IteratorLoop)
    cdef char* message = NULL
    kernel.iterators.resize(1)
    cdef NpyIter* original = new_iterator(loop, arrays)
    kernel.iterators[0] = original
    cdef Workers workers = kernel.prepare(loop, NpyIter_GetIterSize(original), cost)
    kernel.advance = NpyIter_GetIterNext(original, NULL)
    kernel.failed.store(0)
    kernel.iterators.resize(workers.count)
    for worker in range(1, workers.count):
        kernel.iterators[worker] = NpyIter_Copy(original)
    for iterator in kernel.iterators:
        # An empty range allocates the buffers, so that nothing can fail once writing starts.
        if not NpyIter_ResetToIterIndexRange(iterator, 0, 0, &message):
            raise MemoryError
    with nogil:
        workers.each(<Task> IteratorLoop.run, kernel, kernel.tasks)
    if kernel.failed.load():
        raise RuntimeError(f"NumPy's iterator failed in {loop.name.decode()}")
    report_float_errors(loop.name, kernel.errors.load())
    return tuple([
        <object> <PyObject*> NpyIter_GetOperandArray(original)[k]
        for k in range(loop.inputs, loop.operands)
    ])
