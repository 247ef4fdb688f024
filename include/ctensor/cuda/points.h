// The part of the GPU path's C ABI that takes points on grids. See abi.h.
#pragma once

#include "ctensor/grid.h"

extern "C" {

// `refused` becomes the first point that its modes refuse, and then nothing is written; or else -1.
// A deposit may also give NEEDS_FLOAT64.
int ct_cuda_deposit(int device, const ct::Transfer* transfer, bool reproducible, int64_t* refused);
int ct_cuda_interpolate(int device, const ct::Transfer* transfer, int64_t* refused);
}
