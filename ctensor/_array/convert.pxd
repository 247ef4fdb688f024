from ctensor._array.tensor cimport TensorBase
from ctensor._core.storage cimport Backend


cpdef TensorBase as_tensor(object data)
cpdef TensorBase wrap(object result)
cdef TensorBase snapshot(object data)
cdef TensorBase duplicate(TensorBase source, int dtype, Backend backend)
cdef int transfer(TensorBase target, TensorBase source) except -1
cdef int require_distinct_elements(TensorBase tensor) except -1
cdef int require_device(TensorBase tensor, Backend backend) except -1
cpdef int assign(TensorBase target, object value) except -1
cpdef TensorBase cast_for_assignment(object value, TensorBase target)
cpdef TensorBase writable_target(object target)
cpdef int write_back(object target, TensorBase written) except -1
