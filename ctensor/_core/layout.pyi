# Nothing here is visible from Python; layout.pxd declares what Cython can use.
