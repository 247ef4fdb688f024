# The GPU's forms of the functions in ctensor/_cpu/edges. Part of binding.pyx.

cdef extern from "ctensor/cuda/abi.h" nogil:
    int ct_cuda_dot_rows(
        int device, const View* a, const View* i, const View* b, const View* j, const View* result
    )
    int ct_cuda_normalize(
        int device, const View* labels, const View* values, const View* peaks, const View* totals,
        const View* result,
    )


def dot_rows(
    Strided a not None, Strided i not None, Strided b not None, Strided j not None,
    Strided result not None,
):
    cdef int device = (<CudaBackend?> result.memory.backend).index
    with nogil:
        status = ct_cuda_dot_rows(
            device, &a.layout, &i.layout, &b.layout, &j.layout, &result.layout
        )
    return indices_were_valid(status)


def normalize(
    Strided labels not None, Strided values not None, Strided peaks, Strided totals,
    Strided result not None,
):
    cdef int device = (<CudaBackend?> result.memory.backend).index
    cdef const View* by_peak = <View*> NULL if peaks is None else &peaks.layout
    cdef const View* by_total = <View*> NULL if totals is None else &totals.layout
    with nogil:
        status = ct_cuda_normalize(
            device, &labels.layout, &values.layout, by_peak, by_total, &result.layout
        )
    require(status)
