# Nothing here is visible from Python; copy.pxd declares what Cython can use.
