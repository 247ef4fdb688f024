# Nothing here is visible from Python; lanes.pxd declares what Cython can use.
