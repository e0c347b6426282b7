//! Finds the anchors (reductions.hpp) that are common to the threads of a warp.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/rows/exponentials.hpp>

namespace lossfold::detail {

//! Gives each thread the highest anchor of its aligned group of `lanes`. `members` is as for
//! `reduce_in_warp`.
template <class V>
LOSSFOLD_DEVICE V highest_in_warp(V anchor, int lanes, unsigned members) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (scalar::is_float<V>) {
    // `redux` takes only integers. Floats sort like them once a negative one's other bits are flipped.
    const auto flipped = [](int bits) { return bits < 0 ? bits ^ stl::numeric_limits<int>::max() : bits; };
    if (members == ~0U) return same_bits<V>(flipped(__reduce_max_sync(~0U, flipped(same_bits<int>(anchor)))));
  }
#endif
  LOSSFOLD_UNROLL
  for (int offset = tuning::warp_threads / 2; offset > 0; offset /= 2) {
    if (offset < lanes) anchor = raised(anchor, __shfl_xor_sync(members, anchor, offset));
  }
  return anchor;
}

template <class V, int Count>
LOSSFOLD_DEVICE values<V, Count> highest_in_warp(values<V, Count> anchors, int lanes, unsigned members) {
  LOSSFOLD_UNROLL
  for (V& anchor : anchors.items) anchor = highest_in_warp(anchor, lanes, members);
  return anchors;
}

}  // namespace lossfold::detail
