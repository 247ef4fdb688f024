// Folds for assignment, extremes, counts and the bitwise operations.
#include "ctensor/cuda/fold.h"

namespace ct::gpu {

void fold_selection(const Task& task, const Segments& segments, Workspace& workspace) {
  fold_family<Family::SELECTION>(task, segments, workspace);
}

}  // namespace ct::gpu
