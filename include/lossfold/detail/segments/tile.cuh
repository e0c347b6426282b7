//! One tile of the list of all elements and ends.
#pragma once

#include <lossfold/detail/segments/geometry.hpp>

namespace lossfold::detail {

//! The block reads the elements as any tile, into slots. Each thread then owns `Items` adjacent slots, and
//! has a cut before each one where a segment ends. Elements and ends are counted within the tile.
template <int Items>
class segment_tile {
 public:
  static constexpr int size = Items * tuning::block_threads;
  static_assert(Items < 32, "a thread's cuts and steps are the bits of one word");

  //! Each kernel declares its own, as in a debug build an array that several kernels name wastes their shared
  //! memory on padding.
  struct storage {
    unsigned cuts[tuning::block_threads];     //!< Zero between tiles.
    short first_ends[tuning::block_threads];  //!< Of the threads that have a cut.
    short places[size];                       //!< The slot that each end precedes.

    //! The whole block calls it.
    LOSSFOLD_DEVICE void clear() {
      cuts[thread()] = 0;
      __syncthreads();
    }
  };

  index_t first_end;
  index_t first_element;
  int ends;
  int elements;

  //! Tile `number`, which has the ends from `begin` to before `end`. Whatever the offsets hold, it stays
  //! within the arrays.
  LOSSFOLD_DEVICE segment_tile(storage& shared, const segment_offsets& offsets, index_t number, index_t begin,
                               index_t end)
      : first_end(begin), first_element(number * size - begin), shared_(shared), offsets_(offsets) {
    const index_t items = least(offsets.items() - number * size, size);
    is_valid_ = end >= begin && end - begin <= items;
    ends = is_valid_ ? static_cast<int>(end - begin) : 0;
    elements = is_valid_ ? static_cast<int>(items) - ends : 0;
  }

  //! The whole block calls it. False if the tile's offsets decrease or lie outside it.
  LOSSFOLD_DEVICE bool load_ends() {
    const bool are_sound = offsets_.is_wide ? load_places<true>() : load_places<false>();
    if (__syncthreads_and(static_cast<int>(are_sound && is_valid_)) == 0) return false;
    cuts_ = shared_.cuts[thread()];
    shared_.cuts[thread()] = 0;
    return true;
  }

  //! Reduces this thread's slots. Leaves in each cut slot the state of the run before it, and returns that of
  //! the last run.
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

  //! Notes for each slot the end that follows it. The whole block calls it.
  LOSSFOLD_DEVICE void find_next_ends(short* next_ends) const {
#pragma unroll 1
    for (int end = thread(); end < ends; end += tuning::block_threads) {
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
  [[nodiscard]] LOSSFOLD_DEVICE int own_end() const { return shared_.first_ends[thread()]; }

  [[nodiscard]] LOSSFOLD_DEVICE int place(int end) const { return shared_.places[end]; }

  //! Whether none of the tile's elements is between `end` and the one before.
  [[nodiscard]] LOSSFOLD_DEVICE bool is_empty(int end) const {
    return place(end) == (end > 0 ? place(end - 1) : 0);
  }

  //! Whether `end` and the one before cut the slots of one thread.
  [[nodiscard]] LOSSFOLD_DEVICE bool follows_another(int end) const {
    return end > 0 && share_thread(place(end - 1), place(end));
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
  static LOSSFOLD_DEVICE int first_slot() { return thread() * Items; }
  static LOSSFOLD_DEVICE bool share_thread(unsigned earlier, unsigned later) {
    return later - earlier <= later % Items;
  }
  [[nodiscard]] LOSSFOLD_DEVICE bool is_cut(int i) const { return (cuts_ >> i & 1U) != 0; }

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_DEVICE bool load_places() const {
    constexpr int batch = 4;
    bool are_sound = true;
#pragma unroll 1
    for (int first = thread(); first < ends; first += batch * tuning::block_threads) {
      const index_t end = first_end + first;
      // Widened only later, or the loads would wait for each other.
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
