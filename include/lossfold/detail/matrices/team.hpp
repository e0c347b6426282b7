//! Steps whose items take a block of threads on a GPU, and one thread on the host.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! An action for `for_each_team` is called with an item and its `scratch`, by each thread of the team.
struct team {
#if defined(__CUDA_ARCH__)
  static LOSSFOLD_HD int lane() { return static_cast<int>(threadIdx.x); }
  static LOSSFOLD_HD int lanes() { return static_cast<int>(blockDim.x); }
  static LOSSFOLD_HD void meet() { __syncthreads(); }
#else
  static LOSSFOLD_HD int lane() { return 0; }
  static LOSSFOLD_HD int lanes() { return 1; }
  static LOSSFOLD_HD void meet() {}
#endif
};

//! One team replaces each of `count` items by the sum of those before it, and appends the sum of all.
struct prefix_sums {
  static constexpr int parts = 256;
  using scratch = index_t[parts];

  index_t* items;
  index_t count;

  LOSSFOLD_HD void operator()(index_t /*item*/, scratch& totals) const {
    const index_t length = ceil_div(count, parts);
    for (int part = team::lane(); part < parts; part += team::lanes()) {
      index_t total = 0;
      for (index_t i = part * length; i < least(count, (part + 1) * length); ++i) total += items[i];
      totals[part] = total;
    }
    team::meet();
    for (int part = team::lane(); part < parts; part += team::lanes()) {
      index_t before = 0;
      for (int earlier = 0; earlier < part; ++earlier) before += totals[earlier];
      for (index_t i = part * length; i < least(count, (part + 1) * length); ++i) {
        const index_t item = items[i];
        items[i] = before;
        before += item;
      }
      if (part == parts - 1) items[count] = before;
    }
  }
};

}  // namespace lossfold::detail
