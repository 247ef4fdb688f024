// Folds for sums and products.
#include "ctensor/cuda/fold.h"

namespace ct::gpu {

void fold_arithmetic(const Task& task, const Segments& segments, Workspace& workspace) {
  const bool is_single = REDUCERS[task.reducer].value_dtype == FLOAT32;
  if (!task.packed) fold_family<Family::ARITHMETIC>(task, segments, workspace);
  else if (is_single) fold_with<PackedSum<float>>(task, segments, workspace);
  else fold_with<PackedSum<double>>(task, segments, workspace);
}

}  // namespace ct::gpu
