# Nothing here is visible from Python; sort.pxd declares what Cython can use.
