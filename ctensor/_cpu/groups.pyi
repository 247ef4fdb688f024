# Nothing here is visible from Python; groups.pxd declares what Cython can use.
