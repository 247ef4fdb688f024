"""Compiles the loops of host/fold.h for every reducer. That is slow, so nothing else is here."""

from ctensor._core.reducers cimport REDUCERS
from ctensor._cpu.scatter.exact cimport exact_loops_of


cdef extern from "ctensor/host/fold.h" nogil:
    """
    #define CT_LOOPS(name, ...) ct::loops_for<ct::name>(),
    static const ct::FoldLoops LOOPS[] = {CT_REDUCERS(CT_LOOPS) CT_ONE_CALL_REDUCERS(CT_LOOPS)};
    """
    const FoldLoops* LOOPS


cdef const FoldLoops* loops_of(int reducer) noexcept nogil:
    return exact_loops_of(reducer) if REDUCERS[reducer].spills else &LOOPS[reducer]
