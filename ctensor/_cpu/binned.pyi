# Nothing here is visible from Python; binned.pxd declares what Cython can use.
