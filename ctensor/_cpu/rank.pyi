# Nothing here is visible from Python; rank.pxd declares what Cython can use.
