# Nothing here is visible from Python; load.pxd declares what Cython can use.
