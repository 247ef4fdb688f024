cdef enum:
    RECYCLED_FROM = 128 << 10  # bytes; below this, malloc reuses memory by itself

cdef object start_recycling()
cdef int stop_recycling(object previous) except -1
