from ctensor._core.abi cimport View
from ctensor._core.storage cimport Strided
from ctensor._cpu.math.loops cimport LoopTable


cdef Strided run_direct(
    LoopTable table, int inputs, object first, object second, Strided target,
    Strided (*new_result)(View* layout, bint fortran),
)
cdef tuple run_broadcast(LoopTable table, tuple inputs, tuple outs)
