# Nothing here is visible from Python; slices.pxd declares what Cython can use.
