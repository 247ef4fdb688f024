# Nothing here is visible from Python; row_sums.pxd declares what Cython can use.
