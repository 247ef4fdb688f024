from ctensor._array.tensor cimport TensorBase
from ctensor._cpu.math.loops cimport Family


cdef TensorBase run_direct(Family family, object first, object second, TensorBase target)
cdef object run_large(Family family, tuple inputs, tuple outs)
cdef object run_loop(Family family, tuple inputs, object out)
