# Nothing here is visible from Python; group.pxd declares what Cython can use.
