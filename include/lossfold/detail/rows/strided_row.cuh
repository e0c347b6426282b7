//! The `Row` (kernel.cuh) that an interleaved team reads from global memory in every sweep.
//!
//! It is for rows along a strided axis, and for rows that no other team can take. A part, in the access
//! concept, is a batch of consecutive elements, whose loads are in flight together.
#pragma once

#include <lossfold/detail/device/barriers.cuh>
#include <lossfold/detail/rows/absorb.cuh>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/rows/staging.cuh>

namespace lossfold::detail {

//! The team (kernel.cuh) in which adjacent threads belong to adjacent rows, so that their loads coalesce. A
//! team's threads lie `geometry.teams()` apart. The teams of a warp may diverge, so each has its own barrier.
class interleaved_team {
 public:
  LOSSFOLD_DEVICE interleaved_team(const row_geometry& geometry, const grid_scratch& /*scratch*/)
      : geometry_(geometry) {
    if (geometry.lane_bits == 0) return;
    if (lane() == 0) barrier().initialize(geometry.lanes());
    __syncthreads();
  }

  [[nodiscard]] LOSSFOLD_DEVICE int number() const { return thread_index() & (geometry_.teams() - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const {
    return (thread_index() << geometry_.lane_bits) / tuning::block_threads;
  }
  static LOSSFOLD_DEVICE int group() { return static_cast<int>(blockIdx.x); }
  static LOSSFOLD_DEVICE int rank() { return 0; }

  //! A butterfly through shared memory, 16 bytes at a time. A last round broadcasts lane 0's result.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    if (geometry_.lane_bits == 0) return state;
#pragma unroll 1
    for (int offset = tuning::block_threads / 2;; offset /= 2) {
      const bool is_last = offset < geometry_.teams();
      const State other = move_words<uint4>(state, [&](const uint4& words) {
        return exchange(words, is_last ? number() : thread_index() ^ offset);
      });
      if (is_last) return other;
      state = Reducer::combine(state, other);
    }
  }

  LOSSFOLD_DEVICE void synchronize() {
    if (geometry_.lane_bits == 0) return;
    barrier().arrive();
    barrier().wait(phase_++);
  }

 private:
  [[nodiscard]] LOSSFOLD_DEVICE phase_barrier& barrier() const {
    __shared__ phase_barrier barriers[tuning::block_threads / 2];
    return barriers[number()];
  }

  //! Double-buffered: a box is written again only after the next barrier, when all its readers are done.
  LOSSFOLD_DEVICE uint4 exchange(const uint4& words, int source) {
    __shared__ uint4 boxes[2][tuning::block_threads];
    uint4* const box = boxes[phase_ & 1U];
    box[thread_index()] = words;
    synchronize();
    return box[source];
  }

  const row_geometry& geometry_;
  unsigned phase_ = 0;
};

//! A block's rows are a few cache lines wide. This also prefetches the next block's lines into L2.
template <class T>
LOSSFOLD_DEVICE T load_with_neighbours(const T* item) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    unsigned bits = 0;
    asm volatile("ld.global.L2::256B.u32 %0, [%1];" : "=r"(bits) : "l"(item) : "memory");
    return same_bits<T>(bits);
  } else if constexpr (sizeof(T) == 2) {
    unsigned short bits = 0;
    asm volatile("ld.global.L2::256B.u16 %0, [%1];" : "=h"(bits) : "l"(item) : "memory");
    return same_bits<T>(bits);
  } else
#endif
  {
    return *item;
  }
}

template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>>
class strided_row;

template <class Pass, int... Is, int... Gradients>
class strided_row<Pass, indices<Is...>, indices<Gradients...>> {
 public:
  using team_type = interleaved_team;
  static constexpr bool sums_over_rows = rows_may_go_unheld<Pass>;
  static constexpr int min_blocks = tuning::strided_row_min_blocks;

  LOSSFOLD_DEVICE strided_row(const row_place<Pass>& place, team_type& team, bool /*exists*/, bool /*kept*/)
      : place_(place), team_(team) {}

  [[nodiscard]] LOSSFOLD_DEVICE index_t size() const { return place_.geometry.nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE typename Pass::element at(index_t index) const {
    return place_.pass.template read<Operands>(place_.offsets, place_.strides, index, indices<Is...>{});
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_DEVICE auto reduce(const Formula& /*formula*/, const Term& term) {
    using term_type = decltype(term(typename Pass::element{}));
    using state = typename Reducer::template state<T>;
    using wide = rebind_t<state, double>;
    const auto identity = Reducer::template identity<T>();
    auto total = static_cast<wide>(identity);
    index_t first = index_t{team_.lane()} * batch;
#pragma unroll 1
    while (first < size()) {
      state run = identity;
#pragma unroll 1
      for (int i = 0; i < tuning::strided_run && first + batch <= size(); ++i, first += stride()) {
        typename Pass::element elements[batch];
        load<Formula::operands>(first, elements);
        term_type terms[batch];
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < batch; ++slot) terms[slot] = term(elements[slot]);
        run = absorb<Reducer>(run, terms, {first, 0});
      }
#pragma unroll 1
      for (const bool is_tail = first + batch > size(); is_tail && first < size(); ++first) {
        const term_type terms[] = {term(at<Formula::operands>(first))};
        run = absorb<Reducer>(run, terms, {first, 0});
      }
      total = Reducer::combine(total, static_cast<wide>(run));
    }
    return team_.template all_reduce<Reducer>(static_cast<state>(total));
  }

  template <class Run>
  LOSSFOLD_DEVICE void replay(const Run& run) {
    write_gradients<Pass::evaluator::rows>(-T(0), run);
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool covers(index_t index) const {
    return part_[0].position.covers(index, batch);
  }

  template <class Formula, class Slopes>
  LOSSFOLD_DEVICE void add(const Formula& /*formula*/, const Slopes& slopes) {
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < batch; ++slot) gradients_[slot] = gradients_[slot] + slopes(part_[slot]);
  }

  LOSSFOLD_DEVICE void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) write_gradients<0>(T(0), [](strided_row& /*part*/) {});
  }

  static LOSSFOLD_DEVICE void finish() {}

 private:
  using T = typename Pass::compute_type;
  static constexpr int batch = tuning::strided_batch(sizeof(T), (int{Pass::template is_row<Is>} + ...));

  [[nodiscard]] LOSSFOLD_DEVICE int stride() const { return batch << place_.geometry.lane_bits; }

  //! Only the first `count` elements are read; the others are zero.
  template <operand_mask Operands>
  LOSSFOLD_DEVICE void load(index_t first, typename Pass::element (&elements)[batch],
                            int count = batch) const {
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < batch; ++slot) elements[slot] = {{}, {first, slot}};
    (load_operand<Is, Operands>(first, elements, count), ...);
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void load_operand([[maybe_unused]] index_t first,
                                    [[maybe_unused]] typename Pass::element (&elements)[batch],
                                    [[maybe_unused]] int count) const {
    if constexpr (Pass::template is_row<I, Operands>) {
      using item = typename row_place<Pass>::template item<I>;
      const index_t along = place_.strides[Pass::source_port(I)].along;
      const item* from = place_.template start_of<const item>(Pass::source_port(I)) + first * along;
      item items[batch] = {};
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < batch; ++slot, from += along) {
        if (slot < count) items[slot] = load_with_neighbours(from);
      }
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < batch; ++slot) elements[slot].items[I] = convert<T>(items[slot]);
    }
  }

  //! Runs backwards from the row's end, which the last sweep left in the cache.
  template <operand_mask Operands, class Run>
  LOSSFOLD_DEVICE void write_gradients(T zero, const Run& run) {
    // Another thread may still have to read, through `at`, an element that this one is about to overwrite.
    if (place_.geometry.overwrites_rows) team_.synchronize();
#pragma unroll 1
    for (index_t first = ((size() - 1) & -stride()) + team_.lane() * batch; first >= 0; first -= stride()) {
      const auto count = static_cast<int>(least(size() - first, batch));
      load<Operands>(first, part_, count);
      LOSSFOLD_UNROLL
      for (auto& slopes : gradients_) slopes = {{repeat<T, Gradients>(zero)...}};
      run(*this);
      (store<Gradients>(first, count), ...);
    }
  }

  template <int Gradient>
  LOSSFOLD_DEVICE void store(index_t first, int count) const {
    constexpr int array = Pass::gradient_port(Gradient);
    if constexpr (sums_over_rows) {
      if (place_.part(array) == role::per_output) {
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < batch; ++slot) {
          if (slot < count) place_.add_to_task(array, first + slot, gradients_[slot][Gradient]);
        }
      }
      if (place_.part(array) != role::store) return;
    }
    const index_t along = place_.strides[array].along;
    auto* to = place_.template start_of<typename row_place<Pass>::template gradient<Gradient>>(array) +
               first * along;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < batch; ++slot, to += along) {
      if (slot < count) put(to, 0, gradients_[slot][Gradient]);
    }
  }

  row_place<Pass> place_;
  team_type& team_;
  typename Pass::element part_[batch] = {};
  typename Pass::slopes gradients_[batch] = {};
};

}  // namespace lossfold::detail
