from ctensor._cpu.scatter.divide cimport Divider


cdef Divider new_buckets()
