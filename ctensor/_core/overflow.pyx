"""Reports a kernel's overflow as `numpy.errstate` directs, once its write is complete.

The processor's flag tells of it, which costs the loops nothing. Helper threads pass theirs to the
caller. NumPy clears the flag as it pleases, so none of its loops may run while one is watched.
"""

cimport numpy as cnp

import numpy as np

cnp.import_ufunc()


cdef extern from "numpy/ufuncobject.h":
    int PyUFunc_getfperr() nogil
    int PyUFunc_GiveFloatingpointErrors(const char* name, int errors) except -1


cdef dict ERRORS = {
    "divide by zero": NPY_FPE_DIVIDEBYZERO,
    "overflow": NPY_FPE_OVERFLOW,
    "underflow": NPY_FPE_UNDERFLOW,
    "invalid value": NPY_FPE_INVALID,
}


cdef int take_float_errors() noexcept nogil:
    """This thread's floating-point flags, as NumPy numbers them. They are cleared."""
    return PyUFunc_getfperr()


cdef int report_float_errors(const char* name, int errors) except -1:
    """Warn, raise, call or log, as `numpy.errstate` asks."""
    return PyUFunc_GiveFloatingpointErrors(name, errors) if errors else 0


cdef void watch_overflow() noexcept:
    take_float_errors()


cdef bint has_overflowed() noexcept:
    """Since `watch_overflow`."""
    return take_float_errors() & NPY_FPE_OVERFLOW != 0


cpdef int report_overflow(bytes name) except -1:
    return report_float_errors(name, NPY_FPE_OVERFLOW)


def watched(bytes name not None, kernel, *arguments):
    """`kernel(*arguments)`, with its overflow reported."""
    watch_overflow()
    result = kernel(*arguments)
    if has_overflowed():
        report_overflow(name)
    return result


cdef class Deferred:
    """A context that puts off floating-point errors, `when` true, and reports each once at its end.

    Without a name, they are only noted.
    """

    cdef bytes name
    cdef object state
    cdef list kinds

    def __cinit__(self, bytes name=None, *, bint when=True):
        self.name, self.kinds = name, []
        if when:
            kinds = self.kinds
            self.state = np.errstate(all="call", call=lambda kind, _: kinds.append(kind))

    @property
    def overflowed(self):
        return "overflow" in self.kinds

    def __enter__(self):
        if self.state is not None:
            self.state.__enter__()
        return self

    def __exit__(self, kind, error, traceback):
        if self.state is not None:
            self.state.__exit__(kind, error, traceback)
        if self.kinds and kind is None and self.name is not None:
            report_float_errors(self.name, sum([ERRORS[each] for each in set(self.kinds)]))
