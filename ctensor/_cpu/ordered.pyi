# Nothing here is visible from Python; ordered.pxd declares what Cython can use.
