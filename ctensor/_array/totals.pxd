cdef object run_total(object function, tuple args, dict kwargs)
cdef object dot_of_vectors(object left, object right, const char* name)
