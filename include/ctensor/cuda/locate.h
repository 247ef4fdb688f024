// Turns the indices of an Access into one number per update.
#pragma once

#include "ctensor/binning.h"
#include "ctensor/cuda/elements.h"

namespace ct::gpu {

// What kernels tell the host. Each field starts at zero.
struct Findings {
  int bad_index;
  int unsorted;
  int order_matters;
  int busy;
  int repeats;  // among the sampled pairs of neighbouring updates

  static Findings* take(Workspace& workspace);
};

CT_DEVICE void report(int& finding) {
  if (!finding) finding = 1;  // reading first keeps most writers off one memory word
}

// Waits for the stream, and fails with CT_CUDA_BAD_INDEX if that was found.
Findings collect(const Findings* findings);

// Computes origin + base(update) + the sum over terms of resolve(index at update) * step.
struct Locator {
  struct Term {
    Elements index;
    Walk walk;
    int64_t size, step;
    int mode;
    const Binning* binning;  // null unless the index holds coordinates
  };
  static constexpr int MAX_TERMS = 4;

  int64_t origin;
  Walk base;
  const char* where;
  Walk where_walk;
  int term_count;
  Term terms[MAX_TERMS];
  Findings* findings;

  // Clears `live` for each update that is masked, dropped or invalid.
  template <int N>
  CT_DEVICE void find(const int64_t (&updates)[N], int64_t (&places)[N], bool (&live)[N]) const {
    bool checked[N];
    CT_EACH(u, N) places[u] = origin, checked[u] = true;
    if (where) {
      int64_t at[N] = {};
      where_walk.advance(updates, at);
      CT_EACH(u, N) checked[u] = where[at[u]] != 0;
    }
    base.advance(updates, places);
    CT_NO_UNROLL
    for (int k = 0; k < term_count; ++k) {
      const Term& term = terms[k];
      int64_t at[N] = {}, index[N];
      term.walk.advance(updates, at);
      if (term.binning) CT_EACH(u, N) index[u] = bin_at(term.binning, term.index, at[u]);
      else term.index.load(at, index);
      CT_EACH(u, N) {
        if (CT_UNLIKELY(uint64_t(index[u]) >= uint64_t(term.size))) {
          index[u] = resolve_outlier(index[u], term.index.dtype, term.size, term.mode);
          if (index[u] == INVALID && checked[u]) report(findings->bad_index);
          if (index[u] < 0) live[u] = false;
        }
        places[u] += index[u] * term.step;
      }
    }
    CT_EACH(u, N) live[u] = live[u] && checked[u];
  }

  // A call, so that kernels over plain indices need no more registers.
  CT_DEVICE_CALL int64_t bin_at(const Binning* rule, Elements coordinates, int64_t at) {
    const int64_t offsets[1] = {at};
    int64_t bin;
    if (rule->spacing == INTEGRAL) {
      int64_t bits[1];
      coordinates.load(offsets, bits);
      bin = bin_of_integer(rule, bits[0], coordinates.dtype);
    } else {
      double x[1];
      coordinates.load(offsets, x);
      bin = bin_of(rule, x[0]);
    }
    return uint64_t(bin) < uint64_t(rule->count) ? bin : rule->outside;
  }

  CT_DEVICE_CALL int64_t resolve_outlier(int64_t index, int dtype, int64_t size, int mode) {
    return dtype == UINT64 ? resolve_unsigned(index, size, mode) : resolve(index, size, mode);
  }
};

inline int64_t update_count(const Access& access) {
  return product(access.shape, access.update_ndim);
}

inline int64_t slice_width(const Access& access) {
  return product(access.shape + access.update_ndim, access.ndim - access.update_ndim);
}

inline Walk update_walk(const Access& access, const int64_t* strides, Workspace& workspace) {
  return Walk::over(access.update_ndim, access.shape, strides, workspace);
}

inline Walk slice_walk(const Access& access, const int64_t* strides, Workspace& workspace) {
  const int first = access.update_ndim;
  return Walk::over(access.ndim - first, access.shape + first, strides + first, workspace);
}

// Finds each update's offset in the table.
Locator cell_locator(const Access& access, Workspace& workspace);

// The slices of the table that an access can reach, numbered densely from zero. A bin's number has
// as few bits as possible for the sort, and is never negative whatever the strides.
struct Bins {
  int64_t count;
  Walk cells;       // from a bin to its offset in the table
  Locator locator;  // from an update to its bin
};
Bins number_bins(const Access& access, Workspace& workspace);

// Whether so many updates share a bin with their neighbour that atomics would queue up. It judges
// by a sample, and waits for the stream.
bool is_crowded(const Locator& locator, int64_t count);

// Stores what `locator` finds, or `absent`. Without a target it only checks.
void locate_all(const Locator& locator, int64_t count, Integers target, int64_t absent);

// Rewrites `access` to count in runs of `factor` elements, if every slice consists of whole runs
// and every run starts a multiple of `factor` elements from the first.
bool widen(Access& access, int factor);

}  // namespace ct::gpu
