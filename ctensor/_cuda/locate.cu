// Checking and resolving indices, and the gather that follows them.
#include "ctensor/cuda/locate.h"

namespace ct::gpu {
namespace {

struct Locate {
  Locator locator;
  int64_t count;
  Integers target;
  int64_t absent;

  CT_DEVICE void operator()(int64_t thread) const {
    const Batch<> batch(thread, count);
    int64_t places[BATCH];
    bool found[BATCH];
    CT_EACH(u, BATCH) found[u] = true;
    locator.find(batch.items, places, found);
    if (!target.data) return;
    CT_EACH(u, BATCH) {
      if (batch.live[u]) {
        target.store(batch.items[u], found[u] ? places[u] : absent);
      }
    }
  }
};

struct CountRepeats {
  Locator locator;
  int64_t spacing;

  CT_DEVICE void operator()(int64_t sample) const {
    const int64_t updates[2] = {sample * spacing, sample * spacing + 1};
    int64_t places[2];
    bool found[2] = {true, true};
    locator.find(updates, places, found);
    if (found[0] && found[1] && places[0] == places[1]) atomic_add(&locator.findings->repeats, 1);
  }
};

// Replaces the terms by one that reads their sum, to make room for more.
void condense(Locator& locator, int64_t count, Workspace& workspace) {
  constexpr int64_t BIAS = int64_t{1} << 62;  // keeps a negative offset apart from SKIPPED
  const Integers sums{workspace.take(count, 8), true};
  locator.origin += BIAS;
  locate_all(locator, count, sums, SKIPPED);
  locator.origin = -BIAS;
  locator.base = Walk::line(0);
  locator.terms[0] = {{sums.data, INT64}, Walk::line(1), INT64_MAX, 1, DROP, nullptr};
  locator.term_count = 1;
}

Locator make_locator(const Access& access, const int64_t* base_strides, const int64_t* steps,
                     Workspace& workspace) {
  Locator locator{};
  locator.findings = Findings::take(workspace);
  locator.base = update_walk(access, base_strides, workspace);
  locator.where = access.where.data;
  if (locator.where) locator.where_walk = update_walk(access, access.where.strides, workspace);
  const auto add_term = [&](const Index& index, int64_t step, int mode) {
    if (locator.term_count == Locator::MAX_TERMS) {
      condense(locator, update_count(access), workspace);
    }
    locator.terms[locator.term_count++] = {{index.operand.data, index.operand.dtype},
                                           update_walk(access, index.operand.strides, workspace),
                                           index.size, step, mode == BINNED ? DROP : mode,
                                           mode == BINNED ? index.binning : nullptr};
  };
  for (int k = 0; k < access.index_count; ++k) {
    add_term(access.indices[k], steps[k], access.indices[k].mode);
  }
  if (access.source.operand.data) add_term(access.source, 0, access.source.mode);  // to check it
  return locator;
}

template <class Unit>
struct Gather {
  Locator locator;
  const Unit* table;
  Unit* stream;
  int64_t count;
  Divisor width;
  Walk table_columns, stream_rows, stream_columns;

  CT_DEVICE void operator()(int64_t thread) const {
    Batch<> batch(thread, count);
    int64_t updates[BATCH], columns[BATCH], cells[BATCH], items[BATCH] = {};
    Unit values[BATCH] = {};
    width.split(batch.items, updates, columns);
    locator.find(updates, cells, batch.live);
    if (width.value > 1) table_columns.advance(columns, cells);
    CT_EACH(u, BATCH) if (batch.live[u]) values[u] = table[cells[u]];
    stream_rows.advance(updates, items);
    if (width.value > 1) stream_columns.advance(columns, items);
    CT_EACH(u, BATCH) if (batch.live[u]) stream[items[u]] = values[u];
  }
};

template <class Unit>
void gather_as(const Access& access, const Locator& locator, Workspace& workspace) {
  const int64_t count = product(access.shape, access.ndim);
  launch(Batch<>::threads_for(count),
         Gather<Unit>{locator, reinterpret_cast<const Unit*>(access.table.data),
                      reinterpret_cast<Unit*>(access.stream.data), count,
                      Divisor::of(slice_width(access)),
                      slice_walk(access, access.table.strides, workspace),
                      update_walk(access, access.stream.strides, workspace),
                      slice_walk(access, access.stream.strides, workspace)});
}

bool can_be_invalid(const Index& index) {
  return index.size == 0 || index.mode == FROM_END || index.mode == STRICT;
}

void gather(Access access, Workspace& workspace) {
  const auto aligned_for = [&](int64_t bytes) {
    return is_aligned(access.table.data, bytes) && is_aligned(access.stream.data, bytes);
  };
  int64_t bytes = item_size(access.table.dtype);
  while (bytes < 16 && aligned_for(2 * bytes) && widen(access, 2)) bytes *= 2;
  const Locator locator = cell_locator(access, workspace);
  with_unit(bytes, aligned_for(bytes),
            [&](auto unit) { gather_as<decltype(unit)>(access, locator, workspace); });
  if (std::any_of(access.indices, access.indices + access.index_count, can_be_invalid)) {
    collect(locator.findings);
  }
}

}  // namespace

Findings* Findings::take(Workspace& workspace) {
  Findings* findings = workspace.take<Findings>(1);
  set_bytes(findings, 0, sizeof(Findings));
  return findings;
}

Findings collect(const Findings* findings) {
  Findings found;
  download(&found, findings, sizeof found);
  if (found.bad_index) throw Failure{CT_CUDA_BAD_INDEX};
  return found;
}

Locator cell_locator(const Access& access, Workspace& workspace) {
  int64_t steps[MAX_DIMS];
  for (int k = 0; k < access.index_count; ++k) steps[k] = access.indices[k].stride;
  return make_locator(access, access.table.strides, steps, workspace);
}

Bins number_bins(const Access& access, Workspace& workspace) {
  // A bin's digits are the indices, and the update axes along which the table moves.
  struct Digit {
    int64_t extent, stride, *step;
  };
  int64_t base_strides[MAX_DIMS] = {}, steps[MAX_DIMS] = {};
  std::vector<Digit> digits;
  for (int d = 0; d < access.update_ndim; ++d) {
    const int64_t stride = access.table.strides[d];
    if (stride && access.shape[d] > 1) {
      digits.push_back({access.shape[d], stride, base_strides + d});
    }
  }
  for (int k = 0; k < access.index_count; ++k) {
    const Index& index = access.indices[k];
    if (index.size > 1) digits.push_back({index.size, index.stride, steps + k});
  }
  if (digits.size() > MAX_DIMS) throw Failure{CT_CUDA_INTERNAL_ERROR};
  std::sort(digits.begin(), digits.end(),
            [](const Digit& a, const Digit& b) { return std::abs(a.stride) > std::abs(b.stride); });
  int64_t shape[MAX_DIMS], strides[MAX_DIMS], count = 1;
  for (int d = int(digits.size()) - 1; d >= 0; --d) {
    shape[d] = digits[d].extent;
    strides[d] = digits[d].stride;
    *digits[d].step = count;
    count *= shape[d];
  }
  return {count, Walk::over(int(digits.size()), shape, strides, workspace),
          make_locator(access, base_strides, steps, workspace)};
}

void locate_all(const Locator& locator, int64_t count, Integers target, int64_t absent) {
  launch(Batch<>::threads_for(count), Locate{locator, count, target, absent});
}

bool is_crowded(const Locator& locator, int64_t count) {
  // One pair in 2,048 repeats when a bin draws 2% of the updates, which is when sorting wins.
  const int64_t samples = std::min<int64_t>(count / 2, 1 << 15);
  launch(samples, CountRepeats{locator, count / samples});
  return collect(locator.findings).repeats > samples / 2048;
}

bool widen(Access& access, int factor) {
  const int last = access.ndim - 1;
  if (last < access.update_ndim || access.shape[last] % factor) return false;
  if (access.table.strides[last] != 1 || access.stream.strides[last] != 1) return false;
  std::vector<int64_t*> strides;
  for (int d = 0; d < last; ++d) {
    strides.push_back(access.table.strides + d);
    strides.push_back(access.stream.strides + d);
  }
  for (int k = 0; k < access.index_count; ++k) strides.push_back(&access.indices[k].stride);
  if (access.source.operand.data) strides.push_back(&access.source.stride);
  for (const int64_t* stride : strides) {
    if (*stride % factor) return false;
  }
  for (int64_t* stride : strides) *stride /= factor;
  access.shape[last] /= factor;
  return true;
}

}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_check(int device, const Access* access) {
  return guarded(device, [&](Workspace& workspace) {
    const int64_t zeros[MAX_DIMS] = {};
    const Locator locator = make_locator(*access, zeros, zeros, workspace);
    locate_all(locator, update_count(*access), {}, SKIPPED);
    collect(locator.findings);
  });
}

int ct_cuda_locate(int device, const Access* access) {
  return guarded(device, [&](Workspace& workspace) {
    const Locator locator = cell_locator(*access, workspace);
    const Integers cells = Integers::of(access->stream.data, access->stream.dtype);
    locate_all(locator, update_count(*access), cells, SKIPPED);
    collect(locator.findings);
  });
}

int ct_cuda_gather(int device, const Access* access) {
  return guarded(device, [&](Workspace& workspace) { gather(*access, workspace); });
}
