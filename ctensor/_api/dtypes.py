"""The names of the dtypes. They are NumPy's own scalar types."""

import numpy as _np  # every other name here is exported

dtype = _np.dtype

bool = bool_ = _np.bool_
int8 = byte = _np.int8
int16 = short = _np.int16
int32 = _np.int32
int64 = long = _np.int64
int_ = intp = _np.intp
intc = _np.intc
uint = uintp = _np.uintp
uint8 = ubyte = _np.uint8
uint16 = _np.uint16
uint32 = _np.uint32
uint64 = _np.uint64
float16 = half = _np.float16
float32 = single = _np.float32
float64 = double = _np.float64
complex64 = csingle = _np.complex64
complex128 = cdouble = _np.complex128

# Only PyTorch has these three, so they have its widths and not those of Python's types.
int = _np.int32
float = _np.float32
cfloat = _np.complex64

generic = _np.generic
number = _np.number
integer = _np.integer
signedinteger = _np.signedinteger
unsignedinteger = _np.unsignedinteger
inexact = _np.inexact
floating = _np.floating
complexfloating = _np.complexfloating
