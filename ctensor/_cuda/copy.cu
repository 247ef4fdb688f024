// Strided copies. One that converts is an element-wise operation.
#include "ctensor/cuda/map.h"

namespace ct::gpu {
namespace {

template <class Unit>
struct Copy {
  Unit* target;
  const Unit* source;
  Walk target_walk, source_walk;
  int64_t count;

  CT_DEVICE void operator()(int64_t thread) const {
    const Batch<> batch(thread, count);
    int64_t from[BATCH] = {}, to[BATCH] = {};
    Unit values[BATCH];
    source_walk.advance(batch.items, from);
    CT_EACH(u, BATCH) values[u] = source[from[u]];
    target_walk.advance(batch.items, to);
    CT_EACH(u, BATCH) if (batch.live[u]) target[to[u]] = values[u];
  }
};

// Rewrites both views to count in pairs of elements, if they consist of whole pairs.
bool pair_up(int ndim, int64_t* shape, int64_t* const (&strides)[2]) {
  const int last = ndim - 1;
  if (last < 0 || shape[last] % 2 || strides[0][last] != 1 || strides[1][last] != 1) return false;
  for (int d = 0; d < last; ++d) {
    if (strides[0][d] % 2 || strides[1][d] % 2) return false;
  }
  for (int d = 0; d < last; ++d) strides[0][d] /= 2, strides[1][d] /= 2;
  shape[last] /= 2;
  return true;
}

void move(const View& target, const View& source, Workspace& workspace) {
  View views[2] = {target, source};
  sort_axes(views, 2);
  int64_t* shape = views[0].shape;
  int64_t* const strides[2] = {views[0].strides, views[1].strides};
  const int ndim = collapse(shape, strides, 2, 0, target.ndim, 0);
  const auto aligned_for = [&](int64_t bytes) {
    return is_aligned(target.data, bytes) && is_aligned(source.data, bytes);
  };
  int64_t bytes = item_size(target.dtype);
  while (bytes < 16 && aligned_for(2 * bytes) && pair_up(ndim, shape, strides)) bytes *= 2;
  const int64_t count = product(shape, ndim);
  with_unit(bytes, aligned_for(bytes), [&](auto unit) {
    using Unit = decltype(unit);
    launch(Batch<>::threads_for(count),
           Copy<Unit>{reinterpret_cast<Unit*>(target.data), reinterpret_cast<Unit*>(source.data),
                      Walk::over(ndim, shape, strides[0], workspace),
                      Walk::over(ndim, shape, strides[1], workspace), count});
  });
}

}  // namespace
}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_copy(int device, const View* target, const View* source) {
  return guarded(device, [&](Workspace& workspace) {
    if (target->dtype == source->dtype) return move(*target, *source, workspace);
    const CtCudaInput input{source, source->dtype, {}};
    map(Operation::positive, source->dtype, *target, &input, 1, workspace);
  });
}
