# Points on grids. Both functions return a refused point, and then write nothing, or else -1.

from ctensor._core.cloud cimport Cloud, GridCall


cdef extern from "ctensor/cuda/points.h" nogil:
    int ct_cuda_deposit(int device, const Cloud* cloud, bint reproducible, int64_t* refused)
    int ct_cuda_interpolate(int device, const Cloud* cloud, int64_t* refused)


def deposit(GridCall call not None, int device, bint reproducible):
    cdef int64_t refused = -1
    with nogil:
        status = ct_cuda_deposit(device, &call.cloud, reproducible, &refused)
    require(status)
    return refused


def interpolate(GridCall call not None, int device):
    cdef int64_t refused = -1
    with nogil:
        status = ct_cuda_interpolate(device, &call.cloud, &refused)
    require(status)
    return refused
