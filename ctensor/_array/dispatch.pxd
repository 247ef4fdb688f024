cdef bint involves_device(object value, int depth) except -1
cpdef bint is_sparse(object value) except -1
cdef object wrapped(object result)
cdef int require_target(object target) except -1
cdef object run_operator(object ufunc, object spelling, tuple operands)
cpdef object run(object function, tuple args, dict kwargs)
cpdef object run_politely(object function, tuple args, dict kwargs)
