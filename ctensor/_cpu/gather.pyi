# Nothing here is visible from Python; gather.pxd declares what Cython can use.
