# Nothing here is visible from Python; leaves.pxd declares what Cython can use.
