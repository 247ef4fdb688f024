"""The CPU as a Backend."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport Access, Finalize, Scatter, View, item_size
from ctensor._core.dtype cimport dtype_of
from ctensor._core.storage cimport Backend, Storage, Strided, new_storage
from ctensor._cpu.common.recycling cimport RECYCLED_FROM, start_recycling, stop_recycling
from ctensor._cpu.scatter.tables cimport finalize_states, merge_states, reset_states
from ctensor._cpu.math cimport elementwise
from ctensor._cpu.math.loops cimport LoopTable
from ctensor._cpu.move.copy cimport strided_copy
from ctensor._cpu.move.gather cimport run_gather
from ctensor._cpu.common.check cimport check_indices, locate_updates
from ctensor._cpu.common.check cimport largest_label as find_largest_label
from ctensor._cpu.scatter.run cimport run_scatter

from ctensor._core.device import CPU
from ctensor._core.storage import register_host
from ctensor._cpu.grid import deposit, extremes, interpolate, terms
from ctensor._cpu.groups import edges, factorize, quantiles, scan, slots, softmax, sort
from ctensor._cpu.math import dot, loops, reduce
from ctensor._cpu.move import mask
from ctensor._cpu.scatter import exact
from ctensor._cpu.sparse import csr, selection, triplets, with_dense, with_sparse

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    # Both take over a reference to the dtype.
    cnp.ndarray PyArray_Empty(int ndim, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)
    cnp.ndarray PyArray_Zeros(int ndim, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)


cdef enum:
    TINY_BYTES = 4096  # up to here, making an ndarray costs more than the work on it
    # From here, a tensor starts on a cache line, for streamed stores and states that fill a line.
    ALIGNED_FROM = 1 << 15
    LINE = 64


cdef class CpuBackend(Backend):
    def __cinit__(self):
        self.device = CPU
        self.is_host = True

    cdef Storage allocate(self, int64_t count, int dtype, bint zeroed):
        cdef int64_t size = count * item_size(dtype)
        if count == 1:
            single = new_storage(self, NULL, size, dtype, None)
            single.data = <char*> single.item  # zeroed, as in any new object
            return single
        if 0 < size <= TINY_BYTES and not zeroed:
            tiny = PyBytes_FromStringAndSize(NULL, size)  # nothing but the Storage ever sees it
            return new_storage(self, PyBytes_AS_STRING(tiny), size, dtype, tiny)
        # NumPy's allocator caches small blocks, asks for huge pages and reports to tracemalloc.
        cdef bint aligned = size >= ALIGNED_FROM and not zeroed
        cdef cnp.npy_intp extent = count + aligned * LINE // item_size(dtype)
        cdef cnp.dtype descr = dtype_of(dtype)
        cdef cnp.ndarray owner
        previous = start_recycling() if size >= RECYCLED_FROM and not zeroed else None
        try:
            Py_INCREF(descr)
            if zeroed:
                owner = PyArray_Zeros(1, &extent, descr, 0)
            else:
                owner = PyArray_Empty(1, &extent, descr, 0)
        finally:
            stop_recycling(previous)
        cdef char* data = cnp.PyArray_BYTES(owner)
        return new_storage(self, data + aligned * (-<size_t> data % LINE), size, dtype, owner)

    cdef int upload(self, char* target, const char* host, int64_t byte_count) except -1:
        memcpy(target, host, byte_count)
        return 0

    cdef int download(self, char* host, const char* source, int64_t byte_count) except -1:
        memcpy(host, source, byte_count)
        return 0

    cdef int copy(self, const View* target, const View* source) except -1:
        return strided_copy(target, source)

    cdef Strided run_direct(
        self, object table, int inputs, object first, object second, Strided target,
        Strided (*new_result)(View* layout, bint fortran),
    ):
        return elementwise.run_direct(<LoopTable> table, inputs, first, second, target, new_result)

    cdef tuple run_broadcast(self, object table, tuple inputs, tuple outs):
        return elementwise.run_broadcast(<LoopTable> table, inputs, outs)

    loop_tables = loops.LOOP_TABLES
    power_ufunc = staticmethod(loops.power_ufunc)
    reductions = reduce.REDUCTIONS | dot.DOT_PRODUCTS
    pack_mask = staticmethod(mask.PackedMask)

    cdef bint check(self, const Access* access) except -1:
        return check_indices(access)

    cdef bint locate(self, const Access* access) except -1:
        return locate_updates(access)

    cdef bint gather(self, const Access* access) except -1:
        return run_gather(access)

    cdef bint scatter(self, const Access* access, const Scatter* work) except -1:
        return run_scatter(access, work)

    cdef int reset(self, int reducer, char* states, int64_t count, const char* values) except -1:
        return reset_states(reducer, states, count, values)

    cdef int merge(self, int reducer, char* states, int64_t count, const char* later) except -1:
        return merge_states(reducer, states, count, later)

    cdef bint finalize(self, const Finalize* work) except -1:
        return finalize_states(work)

    exact_tables = exact.ExactTables
    bin_slots = slots.Slots

    cdef int64_t largest_label(self, const View* labels) except -2:
        return find_largest_label(labels)

    deposit = staticmethod(deposit.deposit)
    deposit_terms = staticmethod(terms.deposit_terms)
    interpolate = staticmethod(interpolate.interpolate)
    extremes = staticmethod(extremes.extremes)

    in_bounds = staticmethod(csr.in_bounds)
    csr_is_valid = staticmethod(csr.is_valid)
    csr_is_canonical = staticmethod(csr.is_canonical)
    csr_rows = staticmethod(csr.expand_rows)
    csr_multiplier = staticmethod(with_dense.Multiplier)
    csr_times_csr = staticmethod(with_sparse.times_sparse)
    csr_merge = staticmethod(with_sparse.merge)
    csr_select = staticmethod(selection.select)
    csr_locate = staticmethod(selection.locate)
    csr_clear = staticmethod(selection.clear_rows_columns)
    csr_transpose = staticmethod(triplets.transpose)
    sort_pairs = staticmethod(triplets.sort_pairs)
    sum_triplets = staticmethod(triplets.sum_triplets)

    group = staticmethod(sort.group)
    number_rows = staticmethod(factorize.number_rows)
    select_by_labels = staticmethod(quantiles.select_by_labels)
    select_in_order = staticmethod(quantiles.select_in_order)
    scan_by_table = staticmethod(scan.scan_by_table)
    scan_in_order = staticmethod(scan.scan_in_order)
    softmax_by_group = staticmethod(softmax.softmax_by_group)
    normalize = staticmethod(softmax.normalize)
    take_logarithms = staticmethod(softmax.take_logarithms)
    dot_rows = staticmethod(edges.dot_rows)
    winning_rows = staticmethod(edges.winning_rows)


HOST = CpuBackend()
register_host(HOST)
