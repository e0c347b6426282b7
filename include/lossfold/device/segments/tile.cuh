//! One tile of the list of all elements and ends.
#pragma once

#include <lossfold/device/segments/geometry.hpp>

namespace lossfold::detail {

//! The block reads the elements as any tile. Then each thread walks `Items` adjacent items of the list.
//! Elements and ends are counted within the tile.
template <int Items>
class segment_tile {
 public:
  static constexpr int size = Items * tuning::block_threads;

  //! Each end's offset from the tile's first element, and then one past them all. Each kernel declares its
  //! own, as in a debug build an array that several kernels name wastes their shared memory on padding.
  using storage = short[size + 1];

  index_t first_end;
  index_t first_element;
  int ends;
  int elements;

  //! Tile `number`, which has the ends from `begin` to before `end`. Whatever the offsets hold, it stays
  //! within the arrays.
  LOSSFOLD_DEVICE segment_tile(storage& places, const segment_offsets& offsets, index_t number, index_t begin,
                               index_t end)
      : first_end(begin), first_element(number * size - begin), places_(places), offsets_(offsets) {
    const index_t items = least(offsets.items() - number * size, size);
    is_valid_ = end >= begin && end - begin <= items;
    ends = is_valid_ ? static_cast<int>(end - begin) : 0;
    elements = is_valid_ ? static_cast<int>(items) - ends : 0;
  }

  //! The whole block calls it. False if the tile's offsets decrease or lie outside it.
  LOSSFOLD_DEVICE bool load_ends() {
    const bool are_sound = offsets_.is_wide ? load_places<true>() : load_places<false>();
    if (thread() == 0) places_[ends] = size + 1;
    if (__syncthreads_and(static_cast<int>(are_sound && is_valid_)) == 0) return false;
    const int first_item = ::min(thread() * Items, ends + elements);
    own_end_ = ends_among(first_item, places_, ends, elements);
    own_element_ = first_item - own_end_;
    return true;
  }

  //! Calls `at_element(element, next_end)` and `at_end(end)` along this thread's items. Returns whether it
  //! met an end. The whole warp calls it.
  template <class AtElement, class AtEnd>
  LOSSFOLD_DEVICE bool walk(const AtElement& at_element, const AtEnd& at_end) const {
    int end = own_end_;
    int element = own_element_;
    int place = places_[end];
    if (__all_sync(~0U, ::min(place, elements) >= element + Items)) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < Items; ++i) at_element(element + i, end);
      return false;
    }
    LOSSFOLD_UNROLL
    for (int i = 0; i < Items; ++i) {
      const bool closes = place <= element;
      if (closes) at_end(end);
      if (!closes && element < elements) at_element(element, end);
      end += int{closes};
      element += int{!closes};
      if (closes) place = places_[end];
    }
    return end != own_end_;
  }

  //! The first end that this thread meets, if it meets any.
  [[nodiscard]] LOSSFOLD_DEVICE int own_end() const { return own_end_; }

  //! Whether the thread that meets `end` has met the one before.
  [[nodiscard]] LOSSFOLD_DEVICE bool follows_another(int end) const {
    return end > 0 && static_cast<unsigned>(places_[end] + end) % Items >=
                          static_cast<unsigned>(places_[end] - places_[end - 1] + 1);
  }

  //! Of an offset, within the tile's elements or at one of their ends.
  [[nodiscard]] LOSSFOLD_DEVICE int place_of(index_t offset) const {
    return offset < first_element ? 0 : static_cast<int>(least(offset - first_element, elements));
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool has_segment(index_t segment) const {
    return segment >= 0 && segment < offsets_.ends - 1;
  }

 private:
  static LOSSFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_DEVICE bool load_places() const {
    constexpr int batch = 4;
    bool are_sound = true;
#pragma unroll 1
    for (int first = thread(); first < ends; first += batch * tuning::block_threads) {
      const index_t end = first_end + first;
      index_t found[batch] = {};
      index_t previous[batch] = {};
      LOSSFOLD_UNROLL
      for (int k = 0, ahead = 0; k < batch; ++k, ahead += tuning::block_threads) {
        if (first + ahead < ends) found[k] = offsets_.at<Wide>(end + ahead);
        if (first + ahead < ends && (k > 0 || end > 0)) previous[k] = offsets_.at<Wide>(end + ahead - 1);
      }
      LOSSFOLD_UNROLL
      for (int k = 0; k < batch; ++k) {
        const auto place = static_cast<stl::uint64_t>(found[k]) - first_element;
        const int i = first + k * tuning::block_threads;
        are_sound &= (i >= ends) | ((found[k] >= previous[k]) & (place <= static_cast<unsigned>(elements)));
        if (i < ends) places_[i] = static_cast<short>(place);
      }
    }
    return are_sound;
  }

  storage& places_;
  const segment_offsets& offsets_;
  bool is_valid_;
  int own_end_ = 0;
  int own_element_ = 0;
};

}  // namespace lossfold::detail
