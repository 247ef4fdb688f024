# Nothing here is visible from Python; apply.pxd declares what Cython can use.
