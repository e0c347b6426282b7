//! A pass with `segments`, and the division of its work that the GPU and the host share.
//!
//! Each offset is called an end: end `j` closes segment `j - 1`. Elements before the first end or after the
//! last are in no segment. As in a merge-path algorithm, elements and ends are merged in order into one list
//! of items, which is cut into equal shares. So the segments' lengths do not affect the balance.
#pragma once

#include <lossfold/detail/core/pass.hpp>
#include <lossfold/detail/core/signature.hpp>

namespace lossfold::detail {

struct segment_offsets {
  const void* data;
  index_t ends;  //!< The number of offsets.
  index_t elements;
  bool is_wide;  //!< 64 bits each, not 32.
  bool is_signed;

  template <bool Wide>
  using stored = stl::conditional_t<Wide, index_t, stl::int32_t>;

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_HD stored<Wide> read(index_t end) const {
#if defined(__CUDA_ARCH__)
    return static_cast<const stored<Wide>*>(data)[end];
#else
    stored<Wide> found = 0;  // memcpy, as the array may hold another integer type of this size.
    memcpy(&found, static_cast<const stored<Wide>*>(data) + end, sizeof(found));
    return found;
#endif
  }

  [[nodiscard]] static LOSSFOLD_HD index_t widen(index_t offset) { return offset; }
  [[nodiscard]] LOSSFOLD_HD index_t widen(stl::int32_t offset) const {
    return offset & (is_signed ? index_t{-1} : index_t{0xFFFFFFFF});
  }

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_HD index_t at(index_t end) const {
    return widen(read<Wide>(end));
  }

  [[nodiscard]] LOSSFOLD_HD index_t operator[](index_t end) const {
    return is_wide ? at<true>(end) : at<false>(end);
  }

  [[nodiscard]] LOSSFOLD_HD index_t items() const { return elements + ends; }
};

//! As `std::partition_point`, over the indices from `low` to `high`. If they are not partitioned, the result
//! is still in that range. Each round makes `Ways - 1` independent tests, so that their loads overlap.
template <int Ways, class Index, class Test>
LOSSFOLD_HD Index partition_point(Index low, Index high, const Test& passes) {
  while (low < high) {
    const Index step = (high - low) / Ways + 1;
    int passed = 0;
    LOSSFOLD_UNROLL
    for (int way = 1; way < Ways; ++way) {
      const Index probe = low + way * step - 1;
      passed += static_cast<int>(passes(probe < high ? probe : low)) & static_cast<int>(probe < high);
    }
    low += passed * step;
    high = step <= high - low ? low + step - 1 : high;
  }
  return low;
}

//! How many of the list's first `items` are ends. Even for invalid offsets, that prefix has no more elements
//! and no more ends than exist.
LOSSFOLD_HD index_t ends_among(index_t items, const segment_offsets& offsets) {
  constexpr int ways = 4;
  const index_t low = items > offsets.elements ? items - offsets.elements : 0;
  const index_t high = items < offsets.ends ? items : offsets.ends;
  if (offsets.is_wide)
    return partition_point<ways>(low, high, [&](index_t end) { return offsets.at<true>(end) < items - end; });
  return partition_point<ways>(low, high, [&](index_t end) { return offsets.at<false>(end) < items - end; });
}

//! The states of the segments that a share of the list has in common with its neighbours.
template <class State>
struct segment_carry {
  State head;  //!< Of the elements before the share's first end. Valid only if `has_end`.
  State tail;  //!< Of the elements after its last end, or of all its elements if it has no end.
  bool has_end;
};

//! Writes the outputs of the segment that `end` closes.
template <class Sink>
LOSSFOLD_HD void close_segment(const Sink& sink, const index_t* strides, index_t end,
                               const typename Sink::state& state) {
  values<index_t, Sink::channel_count> offsets{};
  LOSSFOLD_UNROLL
  for (int channel = 0; channel < Sink::channel_count; ++channel)
    offsets[channel] = (end - 1) * strides[channel];
  if (end > 0) sink.finish(role::per_output, state, offsets);
}

//! A `Pass` whose `per_output` channels have one element for each segment. So do the sources that `Signature`
//! marks, and a summary's if `OutputIsSegmented`. The last operand is a mask, which the executor clears for
//! the elements in no segment. This type is also the tag for `code_for`.
template <class Pass, class Signature, bool OutputIsSegmented>
struct segment_pass {
  using pass = Pass;
  static constexpr bool may_store_value = !OutputIsSegmented;
  static constexpr int mask = Signature::arity - 1;

  template <int Source>
  static LOSSFOLD_HD constexpr bool is_segmented() {
    if constexpr (Source < Signature::arity + Signature::scaled) {
      return is_instance_of<one_per_segment, typename Signature::template argument<Source>::element>;
    } else {
      return OutputIsSegmented;
    }
  }
};

}  // namespace lossfold::detail
