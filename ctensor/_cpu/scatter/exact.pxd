from ctensor._cpu.scatter.loops cimport FoldLoops


cdef const FoldLoops* exact_loops_of(int reducer) noexcept nogil
