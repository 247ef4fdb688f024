# Nothing here is visible from Python; scatter.pxd declares what Cython can use.
