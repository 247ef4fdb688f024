# Nothing here is visible from Python; resolve.pxd declares what Cython can use.
