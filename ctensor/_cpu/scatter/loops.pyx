"""Compiles the loops of host/fold.h for every reducer. That is slow, so nothing else is here."""


cdef extern from "ctensor/host/fold.h":
    pass


cdef extern from "ctensor/reducer_list.h" nogil:
    """
    #define CT_LOOPS(name, ...) ct::loops_for<ct::name>(),
    static const ct::FoldLoops LOOPS[] = {CT_REDUCERS(CT_LOOPS)};
    """
    const FoldLoops* LOOPS


cdef const FoldLoops* loops_of(int reducer) noexcept nogil:
    return &LOOPS[reducer]
