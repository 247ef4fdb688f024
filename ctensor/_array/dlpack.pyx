"""DLPack on the host. NumPy makes and reads the capsules, and bfloat16 passes it as uint16."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport uint8_t

import numpy as np


cdef extern from "ctensor/cuda/dlpack.h" namespace "ct":
    cdef struct DlTensor:
        uint8_t type_code, type_bits

    cdef struct DlManaged:
        DlTensor tensor

    cdef struct DlVersioned:
        unsigned major
        DlTensor tensor


cdef enum:
    UNSIGNED = 1
    BRAIN_FLOAT = 4


cdef bint relabel(object capsule, int old, int new) except -1:
    """Change the type code of a capsule's 16-bit elements. False if they have another type."""
    cdef DlTensor* tensor = NULL
    cdef DlVersioned* versioned
    if PyCapsule_IsValid(capsule, "dltensor"):
        tensor = &(<DlManaged*> PyCapsule_GetPointer(capsule, "dltensor")).tensor
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <DlVersioned*> PyCapsule_GetPointer(capsule, "dltensor_versioned")
        tensor = &versioned.tensor if versioned.major == 1 else NULL
    if tensor == NULL or tensor.type_code != old or tensor.type_bits != 16:
        return False
    tensor.type_code = new
    return True


def capsule_of(array, /, **options):
    """`array.__dlpack__(**options)`, for bfloat16 too."""
    if array.dtype.kind != "V":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    relabel(capsule, UNSIGNED, BRAIN_FLOAT)
    return capsule


class _Lender:
    """Stands between NumPy and the owner of the memory."""

    def __init__(self, owner):
        self.owner, self.is_bfloat16 = owner, False

    def __dlpack__(self, **options):
        capsule = self.owner.__dlpack__(**options)
        self.is_bfloat16 = relabel(capsule, BRAIN_FLOAT, UNSIGNED)
        return capsule

    def __dlpack_device__(self):
        return self.owner.__dlpack_device__()


def array_over(owner):
    """`np.from_dlpack(owner)`, for bfloat16 too."""
    lender = _Lender(owner)
    array = np.from_dlpack(lender)
    if not lender.is_bfloat16:
        return array
    import ml_dtypes

    return array.view(ml_dtypes.bfloat16)
