// Folds for the reducers that only `aggregate` and the reductions use.
#include "ctensor/cuda/fold.h"

namespace ct::gpu {

void fold_statistics(const Task& task, const Segments& segments, Workspace& workspace) {
  fold_family<Family::STATISTICS>(task, segments, workspace);
}

}  // namespace ct::gpu
