"""Float64 sums for a float32 or complex64 target, which are rounded into it once.

A cell that gets up to MOST_ADDITIONS updates is accurate without them (accuracy.h). So they cover
either the whole target, or only its busy places (census.pyx).
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport (
    COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, MAX_DIMS, SERIAL, Access, Scatter, collapse,
    offset_of,
)
from ctensor._core.layout cimport magnitude
from ctensor._core.reducers cimport ADDS, REDUCERS, find_reducer
from ctensor._core.storage cimport backend_for
from ctensor._cpu.common.blocks cimport elements_per_update
from ctensor._cpu.common.loop cimport BLOCK, choose
from ctensor._cpu.common.resolve cimport places_of
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace
from ctensor._cpu.scatter.census cimport MOST_ADDITIONS

cdef enum:
    TASK = 16 * BLOCK

cdef int REAL_SUM = find_reducer("sum", FLOAT64, FLOAT64, -1)
cdef int COMPLEX_SUM = find_reducer("sum", COMPLEX128, COMPLEX128, -1)


cdef bint may_drift(const Access* access, const Scatter* work) noexcept:
    """Whether it sums in single precision, and one cell could get too many updates for that."""
    cdef int reducer = work.reductions[0].reducer
    cdef int64_t most = 1
    if (
        REDUCERS[reducer].action != ADDS or REDUCERS[reducer].cell_dtype not in (FLOAT32, COMPLEX64)
        or work.summation == SERIAL
    ):
        return False
    for d in range(access.update_ndim):
        most *= 1 if access.table.strides[d] else access.shape[d]
    return most > MOST_ADDITIONS


cdef int64_t cell_count(const Access* access) noexcept:
    """How many cells the updates could reach."""
    cdef int64_t cells = elements_per_update(access)
    for d in range(access.update_ndim):
        cells *= access.shape[d] if access.table.strides[d] else 1
    for d in range(access.index_count):
        cells *= access.indices[d].size
    return cells


cdef WideSums wide_sums(const Access* access, const Scatter* work, int64_t[::1] listed):
    """Sums for the listed places, whose index the caller must then give; or for all, with None."""
    cdef WideSums wide = WideSums.__new__(WideSums)
    cdef Access* dense = &wide.access
    cdef bint is_complex = REDUCERS[work.reductions[0].reducer].cell_dtype == COMPLEX64
    wide.access, wide.work, wide.places, wide.listed = access[0], work[0], places_of(access), listed
    wide.target, wide.parts = <float*> work.reductions[0].cells, 1 + is_complex
    if listed is not None:  # outline one place, and let the places be the outermost axis
        dense.index_count, dense.indices[0].size, dense.indices[0].stride = 1, 1, INT64_MAX
        for d in range(dense.update_ndim):
            dense.table.strides[d] = 0
    make_dense(dense, &wide.outline)
    wide.width = cell_count(dense)
    if listed is not None:
        dense.indices[0].size = listed.shape[0]
    wide.work.fresh_cells = cell_count(dense)
    wide.sums = backend_for(None).allocate(wide.work.fresh_cells * wide.parts, FLOAT64, False)
    wide.work.reductions[0].reducer = COMPLEX_SUM if is_complex else REAL_SUM
    wide.work.reductions[0].cells = wide.sums.data
    return wide


cdef inline bint is_named(const double* sum) noexcept nogil:
    """A sum that got no update is still -0.0."""
    cdef uint64_t bits
    memcpy(&bits, sum, sizeof(bits))
    return bits != <uint64_t> 1 << 63


cdef inline void take_step(
    Step step, float* cells, int64_t stride, double* sums, int64_t parts, int64_t count
) noexcept nogil:
    """A cell that got no update is not written, since another thread may own it."""
    cdef float spare = -0.0
    cdef float* cell
    cdef double* sum
    cdef int64_t k
    for k in range(count):
        sum = &sums[k * parts]
        cell = <float*> choose(
            is_named(sum), <char*> cells, k * stride, sizeof(float), <char*> &spare
        )
        if step == ADD_TO_SUMS:
            sum[0] += cell[0]
        else:
            cell[0] = <float> (cells[k * stride] + sum[0] if step == ADD_TO_TARGET else sum[0])


@cython.final
cdef class WideSums:
    cdef void run(self, Step step, Workers workers) noexcept:
        self.step = step
        if self.work.fresh_cells <= TASK:  # letting go of the GIL would cost as much as the work
            self.run_cells(Part(0, 0, self.work.fresh_cells), workers.own)
            return
        with nogil:
            workers.chunks(<Task> WideSums.run_cells, self, self.work.fresh_cells, TASK)

    cdef void run_cells(self, Part cells, Workspace space) noexcept nogil:
        """One run of the last axis at a time."""
        cdef const Outline* outline = &self.outline
        cdef int64_t run = outline.shape[outline.ndim - 1], parts = self.parts, count, offset, part
        cdef int64_t stride = outline.strides[outline.ndim - 1] * parts
        cdef double* sums
        while cells.first < cells.last:
            sums = <double*> self.sums.data + cells.first * parts
            if not (is_named(sums) or is_named(sums + parts - 1)):  # its place may not even exist
                cells.first += 1
                continue
            count = min(cells.last - cells.first, run - cells.first % run)
            offset = offset_of(
                cells.first % self.width, outline.ndim, outline.shape, outline.strides
            )
            if self.listed is not None:
                offset += self.places.origin
                offset += self.listed[cells.first // self.width] * self.places.stride
            for part in range(parts):
                take_step(
                    self.step, self.target + offset * parts + part, stride, sums + part, parts,
                    count,
                )
            cells.first += count


cdef void make_dense(Access* access, Outline* outline) noexcept:
    """Give the table dense strides in the same axis order, and record the real ones."""
    cdef int64_t* strides[2 * MAX_DIMS]
    cdef int64_t step = 1
    cdef int64_t* stride
    cdef int64_t extent
    cdef int count = 0, at, d
    for d in range(access.index_count + access.ndim):
        if d < access.index_count:
            stride = &access.indices[d].stride
            extent = access.indices[d].size
        else:
            at = d - access.index_count
            stride = &access.table.strides[at]
            extent = access.shape[at]
            if at < access.update_ndim and stride[0] == 0:
                continue
        at = count
        while at and magnitude(strides[at - 1][0]) < magnitude(stride[0]):
            strides[at], outline.shape[at] = strides[at - 1], outline.shape[at - 1]
            at -= 1
        strides[at], outline.shape[at] = stride, extent
        count += 1
    for d in range(count - 1, -1, -1):
        outline.strides[d] = strides[d][0]
        strides[d][0] = step
        step *= outline.shape[d]
    strides[0] = outline.strides
    outline.ndim = collapse(outline.shape, strides, 1, 0, count, 0)
    if outline.ndim == 0:
        outline.ndim = outline.shape[0] = outline.strides[0] = 1
