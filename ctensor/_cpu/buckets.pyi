# Nothing here is visible from Python; buckets.pxd declares what Cython can use.
