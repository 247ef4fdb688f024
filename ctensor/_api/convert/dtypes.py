"""The names of the dtypes. They are NumPy's own scalar types."""

import numpy as np

dtype = np.dtype

bool = bool_ = np.bool_
int8 = byte = np.int8
int16 = short = np.int16
int32 = np.int32
int64 = long = np.int64
int_ = intp = np.intp
intc = np.intc
uint = uintp = np.uintp
uint8 = ubyte = np.uint8
uint16 = np.uint16
uint32 = np.uint32
uint64 = np.uint64
float16 = half = np.float16
float32 = single = np.float32
float64 = double = np.float64
complex64 = csingle = np.complex64
complex128 = cdouble = np.complex128

# Only PyTorch has these three, so they have its widths and not those of Python's types.
int = np.int32
float = np.float32
cfloat = np.complex64

generic = np.generic
number = np.number
integer = np.integer
signedinteger = np.signedinteger
unsignedinteger = np.unsignedinteger
inexact = np.inexact
floating = np.floating
complexfloating = np.complexfloating
