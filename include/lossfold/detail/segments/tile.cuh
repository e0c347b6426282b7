//! Where the segments end within one tile of the segment kernel.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/segments/geometry.hpp>

namespace lossfold::detail {

//! The states of the tile's elements lie in slots of shared memory, and each thread owns `Items` consecutive
//! slots. A cut is a slot before which a segment ends. Elements and ends are numbered within the tile.
template <int Items>
class segment_tile {
 public:
  static constexpr int size = Items * tuning::block_threads;
  static_assert(Items < 32, "a thread's cuts and steps are the bits of one word");

  //! The tile's shared memory. Each kernel declares its own, because a debug build wastes shared memory on
  //! padding for an array that several kernels use.
  struct storage {
    unsigned cuts[tuning::block_threads];     //!< One bit for each slot. Zero between tiles.
    short first_ends[tuning::block_threads];  //!< The end at each thread's first cut, if any.
    short places[size];                       //!< The slot that each end precedes.

    //! The whole block must call it.
    LOSSFOLD_DEVICE void clear() {
      cuts[thread_index()] = 0;
      __syncthreads();
    }
  };

  index_t first_end;
  index_t first_element;
  int ends;
  int elements;

  //! Tile `number`, which has the ends `[begin, end)`. Even invalid offsets keep it within the arrays.
  LOSSFOLD_DEVICE segment_tile(storage& shared, const segment_offsets& offsets, index_t number, index_t begin,
                               index_t end)
      : first_end(begin), first_element(number * size - begin), shared_(shared), offsets_(offsets) {
    const index_t items = least(offsets.items() - number * size, size);
    is_valid_ = end >= begin && end - begin <= items;
    ends = is_valid_ ? static_cast<int>(end - begin) : 0;
    elements = is_valid_ ? static_cast<int>(items) - ends : 0;
  }

  //! Returns false if the tile's offsets decrease or lie outside the tile. The whole block must call it.
  LOSSFOLD_DEVICE bool load_ends() {
    const bool are_sound = offsets_.is_wide ? load_places<true>() : load_places<false>();
    if (__syncthreads_and(static_cast<int>(are_sound && is_valid_)) == 0) return false;
    cuts_ = shared_.cuts[thread_index()];
    shared_.cuts[thread_index()] = 0;
    return true;
  }

  //! Reduces the runs between this thread's cuts. Each cut gets the state of the run before it, and the state
  //! of the last run is returned.
  template <class Sink, class State>
  LOSSFOLD_DEVICE State reduce_runs(const Sink& sink, State* slots) const {
    auto run = sink.template identity<State>();
    LOSSFOLD_UNROLL
    for (int i = 0; i < Items; ++i) {
      State& slot = slots[first_slot() + i];
      const State next = slot;
      if (is_cut(i)) slot = run;
      run = sink(is_cut(i) ? sink.template identity<State>() : run, next);
    }
    return run;
  }

  //! Finds for each slot the first end that follows it. The whole block must call it.
  LOSSFOLD_DEVICE void find_next_ends(short* next_ends) const {
#pragma unroll 1
    for (int end = thread_index(); end < ends; end += tuning::block_threads) {
      if (!is_empty(end)) next_ends[place(end) - 1] = static_cast<short>(end);
    }
    __syncthreads();
    int next = partition_point<2>(0, ends, [&](int end) { return place(end) < first_slot() + Items; });
    LOSSFOLD_UNROLL
    for (int i = Items - 1; i >= 0; --i) {
      next_ends[first_slot() + i] = static_cast<short>(next);
      if (i > 0 && is_cut(i)) next = next_ends[first_slot() + i - 1];
    }
    __syncthreads();
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool has_cut() const { return cuts_ != 0; }

  //! The end at this thread's first cut.
  [[nodiscard]] LOSSFOLD_DEVICE int own_end() const { return shared_.first_ends[thread_index()]; }

  [[nodiscard]] LOSSFOLD_DEVICE int place(int end) const { return shared_.places[end]; }

  //! Whether none of the tile's elements is between `end` and the previous end.
  [[nodiscard]] LOSSFOLD_DEVICE bool is_empty(int end) const {
    return place(end) == (end > 0 ? place(end - 1) : 0);
  }

  //! Whether `end` and the previous end cut the slots of the same thread.
  [[nodiscard]] LOSSFOLD_DEVICE bool follows_another(int end) const {
    return end > 0 && share_thread(place(end - 1), place(end));
  }

  //! The slot of the element at `offset`, clamped to `[0, elements]`.
  [[nodiscard]] LOSSFOLD_DEVICE int place_of(index_t offset) const {
    return offset < first_element ? 0 : static_cast<int>(least(offset - first_element, elements));
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool has_segment(index_t segment) const {
    return segment >= 0 && segment < offsets_.ends - 1;
  }

 private:
  static LOSSFOLD_DEVICE int first_slot() { return thread_index() * Items; }
  static LOSSFOLD_DEVICE bool share_thread(unsigned earlier, unsigned later) {
    return later - earlier <= later % Items;
  }
  [[nodiscard]] LOSSFOLD_DEVICE bool is_cut(int i) const { return (cuts_ >> i & 1U) != 0; }

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_DEVICE bool load_places() const {
    constexpr int batch = 4;
    bool are_sound = true;
#pragma unroll 1
    for (int first = thread_index(); first < ends; first += batch * tuning::block_threads) {
      const index_t end = first_end + first;
      // The offsets are widened only after all are loaded, so that the loads overlap.
      segment_offsets::stored<Wide> own[batch] = {};
      segment_offsets::stored<Wide> before[batch] = {};
      LOSSFOLD_UNROLL
      for (int k = 0, ahead = 0; k < batch; ++k, ahead += tuning::block_threads) {
        if (first + ahead < ends) own[k] = offsets_.read<Wide>(end + ahead);
        if (first + ahead < ends && (k > 0 || end > 0)) before[k] = offsets_.read<Wide>(end + ahead - 1);
      }
      LOSSFOLD_UNROLL
      for (int k = 0, i = first; k < batch; ++k, i += tuning::block_threads) {
        if (i >= ends) break;
        const index_t found = offsets_.widen(own[k]);
        const index_t previous = offsets_.widen(before[k]);
        const auto place = static_cast<stl::uint64_t>(found) - first_element;
        const bool is_sound = found >= previous && place <= static_cast<unsigned>(elements);
        are_sound &= is_sound;
        if (is_sound)
          mark(i, static_cast<unsigned>(place), static_cast<stl::uint64_t>(previous) - first_element);
      }
    }
    return are_sound;
  }

  LOSSFOLD_DEVICE void mark(int end, unsigned place, unsigned previous_place) const {
    shared_.places[end] = static_cast<short>(place);
    if (end == 0 || place != previous_place) atomicOr(&shared_.cuts[place / Items], 1U << place % Items);
    if (end == 0 || !share_thread(previous_place, place))
      shared_.first_ends[place / Items] = static_cast<short>(end);
  }

  storage& shared_;
  const segment_offsets& offsets_;
  bool is_valid_;
  unsigned cuts_ = 0;
};

}  // namespace lossfold::detail
