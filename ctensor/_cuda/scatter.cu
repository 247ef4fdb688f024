// Chooses how a scatter runs, and prepares its updates for that method.
//
//   with a Plan                              fold along the Plan's sort
//   `fastest`, or the order cannot matter    atomics, unless they would be slower than the sort, or
//                                            would add too often to a cell of single precision
//   otherwise                                sort stably by bin, then fold
//
// All or nothing: the host learns whether the indices are valid, and takes all its scratch memory,
// before it queues the first kernel that writes to the caller's cells.
#include "ctensor/cuda/fold.h"

namespace ct::gpu {

void fold(const Task& task, const Segments& segments, Workspace& workspace) {
  fold_arithmetic(task, segments, workspace);
  fold_selection(task, segments, workspace);
  fold_statistics(task, segments, workspace);
}

namespace {

constexpr int64_t SORT_BYTES = 32;  // of scratch for each update, roughly

// Where each visit's values start, for a stream that no single stride describes.
struct FindRows {
  Integers order;
  Walk stream, source_walk;
  Elements source;
  bool source_is_grouped;  // it then has one entry for each visit
  int64_t source_size, source_stride;
  int64_t* rows;
  const int64_t* end;  // null, or the number of visits that `order` holds

  CT_DEVICE void operator()(int64_t visit) const {
    if (end && visit >= *end) return;
    const int64_t update = order[visit];
    int64_t row = stream(update);
    if (source.data) {
      const int64_t at[1] = {source_is_grouped ? visit : source_walk(update)};
      int64_t index[1];
      source.load(at, index);
      // An invalid source belongs to an update that is left out, or was rewritten since the check.
      const int64_t found = resolve(index[0], source_size, FROM_END);
      row += (found < 0 ? 0 : found) * source_stride;
    }
    rows[visit] = row;
  }
};

template <class Wide>
struct FindWeights {
  Integers order;
  Walk walk;
  Elements weights, target;
  const int64_t* end;

  CT_DEVICE void operator()(int64_t visit) const {
    if (end && visit >= *end) return;
    const int64_t at[1] = {walk(order[visit])};
    Wide weight[1];
    weights.load(at, weight);
    store_converted(target.data, target.dtype, visit, weight[0]);
  }
};

struct FindUnsorted {
  Integers keys;
  int64_t pairs;
  Findings* findings;

  CT_DEVICE void operator()(int64_t thread) const {
    if (findings->unsorted) return;
    const Batch<> batch(thread, pairs);
    int64_t next[BATCH], left[BATCH], right[BATCH];
    CT_EACH(u, BATCH) next[u] = batch.items[u] + 1;
    keys.load(batch.items, left);
    keys.load(next, right);
    CT_EACH(u, BATCH) if (left[u] > right[u]) report(findings->unsorted);
  }
};

// Keys equal to `bins` mark the updates that are left out.
Segments segments_of(Integers sorted_keys, int64_t count, int64_t bins, Workspace& workspace) {
  int64_t* offsets = workspace.take<int64_t>(std::min(bins, count) + 1);
  if (bins <= count) {
    find_offsets(sorted_keys, count, offsets, bins);
    return {bins, count, offsets, {}};
  }
  // A large table gets one segment for each visit instead, empty unless the visit starts a bin.
  launch(count + 1, CT_LAMBDA(int64_t visit) {
    const int64_t previous = visit ? sorted_keys[visit - 1] : -1;
    if (previous == bins) {
      offsets[visit] = bisect(0, visit, [&](int64_t at) { return sorted_keys[at] < bins; });
    } else if (visit == count || sorted_keys[visit] != previous) {
      offsets[visit] = visit;
    } else {
      offsets[visit] =
          bisect(visit, count, [&](int64_t at) { return sorted_keys[at] == previous; });
    }
  });
  return {count, count, offsets, sorted_keys};
}

class Scatterer {
 public:
  Scatterer(const Access& given, const Scatter& work, bool frugal, Workspace& workspace)
      : access(given),
        work(work),
        workspace(workspace),
        frugal(frugal),
        count(update_count(given)) {
    mask = take_per_element(access.where);
    element_weights = take_per_element(access.weights);
    // Packed cells have no float64 form, which a frugal `fastest` sum may need.
    packed = !mask && !element_weights && !(frugal && work.summation == FASTEST) && try_to_pack();
    width = slice_width(access);
  }

  void run() {
    reset_fresh_cells();
    if (access.grouping.offsets && !access.where.data && !moves_with_updates()) {
      return follow_plan();
    }
    const Bins bins = number_bins(access, workspace);
    if (has_nothing_to_read()) return check(bins);
    if (!try_atomics(bins)) sort_and_fold(bins);
  }

 private:
  Access access;
  const Scatter& work;
  Workspace& workspace;
  bool frugal;  // whether to sort only where the result needs it
  int64_t count, width;
  bool packed;
  const PerElement *mask, *element_weights;

  // Moves an operand out of the access, if it differs within an update.
  const PerElement* take_per_element(Operand& operand) {
    const auto moves = [](int64_t stride) { return stride != 0; };
    if (!operand.data ||
        std::none_of(operand.strides + access.update_ndim, operand.strides + access.ndim, moves)) {
      return nullptr;
    }
    const PerElement described{{operand.data, operand.dtype},
                               update_walk(access, operand.strides, workspace),
                               slice_walk(access, operand.strides, workspace)};
    PerElement* on_device = workspace.take<PerElement>(1);
    upload(on_device, &described, sizeof described);
    operand.data = nullptr;
    return on_device;
  }

  bool try_to_pack() {
    const Reduction& only = work.reductions[0];
    if (work.reduction_count != 1 || work.skip_nan || work.negate) return false;
    const int dtype = REDUCERS[only.reducer].value_dtype;
    if (REDUCERS[only.reducer].action != ADDS || (dtype != FLOAT32 && dtype != FLOAT64)) return false;
    if (access.stream.dtype != dtype) return false;
    if (!is_aligned(access.stream.data, 16) || !is_aligned(only.cells, 16)) return false;
    // Shared memory takes no packed atomics, and serves a small table better than they do.
    const bool small = access.index_count == 1 && !access.grouping.offsets &&
        access.indices[0].size * slice_width(access) * item_size(dtype) <= limits().shared_bytes;
    return !(small && work.summation == FASTEST) && widen(access, int(16 / item_size(dtype)));
  }

  bool moves_with_updates() const {
    for (int d = 0; d < access.update_ndim; ++d) {
      if (access.table.strides[d] && access.shape[d] > 1) return true;
    }
    return false;
  }

  bool has_nothing_to_read() const { return access.source.operand.data && !access.source.size; }

  void check(const Bins& bins) {
    locate_all(bins.locator, count, {}, SKIPPED);
    collect(bins.locator.findings);
  }

  void reset_fresh_cells() {
    for (int r = 0; work.fresh_cells && r < work.reduction_count; ++r) {
      fill_identity(work.reductions[r].reducer, work.reductions[r].cells, work.fresh_cells);
    }
  }

  // `end` is given with a Plan's order, which leaves out the dropped updates.
  Updates updates_in(Integers order, const int64_t* end = nullptr) {
    const Walk rows = update_walk(access, access.stream.strides, workspace);
    Updates updates{{access.stream.data, access.stream.dtype}, order, rows.outer_stride,
                    slice_walk(access, access.stream.strides, workspace), order, nullptr,
                    work.skip_nan, work.negate, mask};
    const Operand& source = access.source.operand;
    if (!source.data && !rows.inner_count) {
      if (!rows.outer_stride) updates.rows = {};
      return updates;
    }
    FindRows body{order, rows, {}, {}, false, 0, 0, workspace.take<int64_t>(count), end};
    if (source.data) {
      body.source_walk = update_walk(access, source.strides, workspace);
      body.source_is_grouped = end && access.grouping.source;
      const char* data = body.source_is_grouped ? access.grouping.source : source.data;
      body.source = {const_cast<char*>(data), source.dtype};
      body.source_size = access.source.size;
      body.source_stride = access.source.stride;
    }
    launch(count, body);
    updates.rows = {reinterpret_cast<char*>(body.rows), true};
    updates.row_stride = 1;
    return updates;
  }

  const char* weights_in(Integers order, int dtype, const int64_t* end) {
    const Operand& given = access.weights;
    const Walk walk = update_walk(access, given.strides, workspace);
    if (!order.data && !walk.inner_count && walk.outer_stride == 1 && given.dtype == dtype) {
      return given.data;
    }
    const Elements weights{given.data, given.dtype};
    const Elements target{workspace.take(count, item_size(dtype)), dtype};
    const auto convert_through = [&](auto wide) {
      launch(count, FindWeights<decltype(wide)>{order, walk, weights, target, end});
    };
    if (given.dtype == UINT64) convert_through(uint64_t{});
    else if (given.dtype < UINT64) convert_through(int64_t{});
    else convert_through(Complex<double>{});
    return target.data;
  }

  Task task_for(int r, Updates updates, const Walk& rows, const int64_t* end = nullptr) {
    return task_for(work.reductions[r], updates, rows, end);
  }

  Task task_for(const Reduction& reduction, Updates updates, const Walk& rows, const int64_t* end) {
    if (reduction.weighted && access.weights.data) {
      updates.weights = weights_in(updates.order, REDUCERS[reduction.reducer].value_dtype, end);
    }
    if (reduction.weighted) updates.element_weights = element_weights;
    return {reduction.reducer, packed, work.summation, work.in_order, Divisor::of(width), updates,
            {reduction.cells, rows, slice_walk(access, access.table.strides, workspace)}};
  }

  void follow_plan() {
    if (!work.trusted && access.source.operand.data) check(number_bins(access, workspace));
    if (has_nothing_to_read()) return;
    const Grouping& grouping = access.grouping;
    const Index& index = access.indices[0];
    const int64_t* end = grouping.offsets + index.size;
    const Updates updates = updates_in(Integers::of(grouping.order, grouping.order_dtype), end);
    for (int r = 0; index.size && r < work.reduction_count; ++r) {
      fold(task_for(r, updates, Walk::line(index.stride), end),
           {index.size, count, grouping.offsets, {}}, workspace);
    }
  }

  // False if the scatter needs a sort; the cells are then as they were.
  bool try_atomics(const Bins& bins) {
    bool tentative = false, adds = false;
    for (int r = 0; r < work.reduction_count; ++r) {
      const Atomics kind = atomics_for(work.reductions[r].reducer);
      if (kind == Atomics::UNSUPPORTED) return false;
      if (kind == Atomics::FLOAT_SUM && work.summation != FASTEST) return false;
      tentative |= kind == Atomics::FLOAT_EXTREME && work.summation != FASTEST;
      adds |= kind == Atomics::FLOAT_SUM || kind == Atomics::INTEGER_SUM;
    }
    const int64_t row_bytes =
        width * (packed ? 16 : REDUCERS[work.reductions[0].reducer].state_size);
    // Private cells cost three passes over the table, and save the pass that checks the indices.
    bool staged = !work.fresh_cells && work.reduction_count == 1 &&
                  bins.count <= (tentative ? 4 * count : count / 4 / width);
    const int first = work.reductions[0].reducer;
    const bool drifts = (first == SumF32Id || first == SumC64Id) && count > MOST_ADDITIONS;
    if (drifts && frugal) staged = false;
    bool widens = drifts && staged && !packed;
    if (drifts && !widens && has_busy_bin(bins, count, workspace)) {
      // Atomics queue up at a busy cell, so a float64 copy is only for lack of room to sort.
      if (!frugal || 2 * row_bytes * bins.count > SORT_BYTES * count) return false;
      staged = widens = true;
    }
    const bool is_large = count >= 8192 * limits().multiprocessors;
    if (adds && is_large && !frugal && bins.count * row_bytes > limits().shared_bytes) {
      if (is_crowded(bins.locator, count)) return false;
      // Each atomic that misses the cache moves a whole sector of memory in and out.
      if (bins.count * row_bytes > limits().cache_bytes && count >= bins.count / 2) {
        if (!tentative && can_sort_values() && !(widens && has_busy_bin(bins, count, workspace))) {
          apply_by_region(bins);
          return true;
        }
        if (row_bytes >= 64) return false;
      }
    }
    if (!work.fresh_cells && !staged) {
      if (tentative) return false;
      if (!work.trusted && !drifts) check(bins);
    }
    const Updates updates = updates_in({});
    if (staged) {
      Reduction only = work.reductions[0];
      if (widens) only.reducer = first == SumF32Id ? SumF64Id : SumC128Id;
      return apply_staged(task_for(only, updates, bins.cells, nullptr), bins, tentative, widens);
    }
    for (int r = 0; r < work.reduction_count; ++r) {
      apply_atomically(task_for(r, updates, bins.cells), bins, count);
    }
    if (!work.fresh_cells) return true;
    if (!(collect(bins.locator.findings).order_matters && tentative)) return true;
    reset_fresh_cells();
    return false;
  }

  // One pass of the sort, on the bins' top bits, brings together the updates of each region of the
  // table. The atomics then find their cells in the cache.
  void apply_by_region(const Bins& bins) {
    Integers keys = Integers::take(count, bins.count, workspace);
    locate_all(bins.locator, count, keys, bins.count);
    collect(bins.locator.findings);
    const Updates updates = sort(keys, bins.count, std::max(bits_for(bins.count) - 8, 0));
    Bins sorted{bins.count, bins.cells, {}};
    sorted.locator.findings = bins.locator.findings;
    sorted.locator.terms[sorted.locator.term_count++] = {
        {keys.data, keys.wide ? INT64 : INT32}, Walk::line(1), bins.count, 1, DROP};
    for (int r = 0; r < work.reduction_count; ++r) {
      apply_atomically(task_for(r, updates, bins.cells), sorted, count);
    }
  }

  bool apply_staged(const Task& task, const Bins& bins, bool tentative, bool widens) {
    const int64_t state_bytes = REDUCERS[task.reducer].state_size;
    const int64_t states = bins.count * width * (packed ? 16 / state_bytes : 1);
    Task staging = task;
    staging.cells = {workspace.take(states, state_bytes), Walk::line(width), Walk::line(1)};
    fill_identity(task.reducer, staging.cells.data, states);
    apply_atomically(staging, bins, count);
    if (collect(bins.locator.findings).order_matters && tentative) return false;
    (widens ? merge_wide_sums : merge_states)(task, staging.cells.data, bins.count);
    return true;
  }

  // Whether the sort can carry the values themselves, which saves reading them at random later.
  bool can_sort_values() {
    for (int r = 0; r < work.reduction_count; ++r) {
      if (REDUCERS[work.reductions[r].reducer].keeps_position) return false;
    }
    const int64_t bytes = item_size(access.stream.dtype);
    const Walk rows = update_walk(access, access.stream.strides, workspace);
    return width == 1 && !packed && !access.source.operand.data && !access.weights.data &&
           !rows.inner_count && rows.outer_stride == 1 && (bytes == 4 || bytes == 8) &&
           is_aligned(access.stream.data, bytes);
  }

  Updates sort(Integers& keys, int64_t bins, int first_bit = 0) {
    const Integers unsorted = keys;
    keys = Integers::take(count, bins, workspace);
    if (can_sort_values()) {
      const int bytes = int(item_size(access.stream.dtype));
      Updates updates = updates_in({});
      updates.values.data = workspace.take(count, bytes);
      sort_pairs(unsorted, keys, access.stream.data, updates.values.data, bytes, count,
                 bits_for(bins), first_bit);
      return updates;
    }
    const Integers numbers = Integers::take(count, count, workspace);
    const Integers order = Integers::take(count, count, workspace);
    enumerate(numbers, count);
    sort_pairs(unsorted, keys, numbers.data, order.data, order.item_bytes(), count, bits_for(bins));
    return updates_in(order);
  }

  void sort_and_fold(const Bins& bins) {
    Integers keys = Integers::take(count, bins.count, workspace);
    locate_all(bins.locator, count, keys, bins.count);
    launch(Batch<>::threads_for(count - 1), FindUnsorted{keys, count - 1, bins.locator.findings});
    const bool unsorted = collect(bins.locator.findings).unsorted;
    const Updates updates = unsorted ? sort(keys, bins.count) : updates_in({});
    const Segments segments = segments_of(keys, count, bins.count, workspace);
    for (int r = 0; r < work.reduction_count; ++r) {
      fold(task_for(r, updates, bins.cells), segments, workspace);
    }
  }
};

void reduce(const View& source, int reducer, char* states, Workspace& workspace) {
  const int64_t count = source.shape[0], width = product(source.shape + 1, source.ndim - 1);
  fill_identity(reducer, states, width);
  if (!count || !width) return;
  const Walk columns = Walk::over(source.ndim - 1, source.shape + 1, source.strides + 1, workspace);
  const Updates updates{{source.data, source.dtype}, {}, source.strides[0], columns, {}, nullptr,
                        false, false};
  fold({reducer, false, REPRODUCIBLE, false, Divisor::of(width), updates,
        {states, Walk::line(0), Walk::line(1)}},
       {1, count, nullptr, {}}, workspace);
}

}  // namespace

}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_scatter(int device, const Access* access, const Scatter* work) {
  const auto attempt = [&](bool frugal) {
    return guarded(device, [&](Workspace& workspace) {
      Scatterer(*access, *work, frugal, workspace).run();
    });
  };
  const int status = attempt(false);
  return status == CT_CUDA_OUT_OF_MEMORY ? attempt(true) : status;
}

int ct_cuda_reduce(int device, const View* source, int reducer, char* states) {
  return guarded(device,
                 [&](Workspace& workspace) { reduce(*source, reducer, states, workspace); });
}
