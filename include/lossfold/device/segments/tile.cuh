//! One tile of the list of all elements and ends.
#pragma once

#include <lossfold/device/line_place.cuh>
#include <lossfold/device/segments/geometry.hpp>

namespace lossfold::detail {

//! The block reads the elements as any tile. Then each thread walks `Items` adjacent items of the list.
template <int Items>
class segment_tile {
 public:
  static constexpr int size = Items * tuning::block_threads;

  index_t first_end;
  index_t first_element;
  int ends;
  int elements;

  //! Whatever the offsets hold, the tile stays within the arrays.
  LOSSFOLD_DEVICE segment_tile(const segment_geometry& geometry, index_t tile)
      : first_end(geometry.ends_before[tile]),
        first_element(tile * size - first_end),
        offsets_(geometry.offsets) {
    const index_t items = least(offsets_.items() - tile * size, size);
    const index_t found = geometry.ends_before[tile + 1] - first_end;
    is_valid_ = found >= 0 && found <= items;
    ends = is_valid_ ? static_cast<int>(found) : 0;
    elements = is_valid_ ? static_cast<int>(items) - ends : 0;
  }

  //! The whole block calls it. False if the tile's offsets decrease or lie outside it.
  LOSSFOLD_DEVICE bool load_ends() {
    bool is_bad = !is_valid_;
#pragma unroll 4
    for (int i = static_cast<int>(threadIdx.x); i < ends; i += tuning::block_threads) {
      const index_t end = first_end + i;
      const index_t offset = offsets_[end];
      const index_t previous = offsets_[end > 0 ? end - 1 : 0];
      is_bad |= offset < previous || offset < first_element || offset > first_element + elements;
      places()[i] = static_cast<short>(offset - first_element);
    }
    if (threadIdx.x == 0) places()[ends] = size + 1;
    if (__syncthreads_or(static_cast<int>(is_bad)) != 0) return false;
    first_item_ = ::min(static_cast<int>(threadIdx.x) * Items, ends + elements);
    own_end_ = ends_among(first_item_, places(), ends, elements);
    return true;
  }

  //! Calls `at_element(element, end)` and `at_end(end)` along this thread's items. Both count within the
  //! tile, and an element's `end` is the next one.
  template <class AtElement, class AtEnd>
  LOSSFOLD_DEVICE void walk(const AtElement& at_element, const AtEnd& at_end) const {
    int end = own_end_;
    int element = first_item_ - own_end_;
    int place = places()[end];
    if (place >= element + Items && element + Items <= elements) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < Items; ++i) at_element(element + i, end);
      return;
    }
#pragma unroll 1
    for (int left = ::min(Items, ends + elements - first_item_); left > 0; --left) {
      if (place <= element) {
        at_end(end);
        place = places()[++end];
      } else {
        at_element(element++, end);
      }
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE int own_end() const { return own_end_; }

  //! Of an offset, within the tile's elements or at one of their ends.
  [[nodiscard]] LOSSFOLD_DEVICE int place_of(index_t offset) const {
    return offset < first_element ? 0 : static_cast<int>(least(offset - first_element, elements));
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool has_segment(index_t segment) const {
    return segment >= 0 && segment < offsets_.ends - 1;
  }

 private:
  //! Each end's offset from the tile's first element, and then one past them all.
  static LOSSFOLD_DEVICE short* places() {
    __shared__ short all[size + 1];
    return all;
  }

  const segment_offsets& offsets_;
  bool is_valid_;
  int first_item_ = 0;
  int own_end_ = 0;
};

}  // namespace lossfold::detail
