cdef enum:
    LARGE_SUM = 1 << 16  # elements; smaller calls keep NumPy's bits, apart from the `nan` forms

cdef dict summing_functions()
cdef object run_sum(object function, str name, tuple args, dict keywords)
