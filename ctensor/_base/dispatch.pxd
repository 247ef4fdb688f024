cpdef object run(object function, tuple args, dict kwargs)
