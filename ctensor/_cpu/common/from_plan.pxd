from libc.stdint cimport int64_t

from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.producer cimport Producer


cdef struct PlanProducer:
    Producer producer
    int64_t place  # of the latest block's first update
    bint numbered  # whether the kernel needs each update's own number

cdef void produce_from_plan(PlanProducer* self, bint as_runs, bint numbered) noexcept nogil
cdef void read_integers(const char* data, int dtype, Span span, int64_t* out) noexcept nogil
