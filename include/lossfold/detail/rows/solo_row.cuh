//! The `Row` (kernel.cuh) that one thread holds in shared memory and reduces alone.
//!
//! If a warp's rows lie end to end, they move together: the warp copies that stretch in coalesced packets,
//! and writes the gradients back in the same way. A part, in the access concept, is one element.
#pragma once

#include <lossfold/detail/rows/absorb.cuh>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/rows/staging.cuh>

namespace lossfold::detail {

//! The team (kernel.cuh) of one thread.
struct solo_team {
  LOSSFOLD_DEVICE solo_team(const row_geometry& /*geometry*/, const grid_scratch& /*scratch*/) {}

  static LOSSFOLD_DEVICE int number() { return thread_index(); }
  static LOSSFOLD_DEVICE int lane() { return 0; }
  static LOSSFOLD_DEVICE int group() { return static_cast<int>(blockIdx.x); }
  static LOSSFOLD_DEVICE int rank() { return 0; }
  static LOSSFOLD_DEVICE void synchronize() {}
};

template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>,
          class = typename Pass::evaluator::row_variables>
class solo_row;

template <class Pass, int... Is, int... Gradients, int... Variables>
class solo_row<Pass, indices<Is...>, indices<Gradients...>, indices<Variables...>> {
 public:
  using team_type = solo_team;
  static constexpr bool sums_over_rows = false;
  static constexpr int min_blocks = tuning::row_min_blocks;

  LOSSFOLD_DEVICE solo_row(const row_place<Pass>& place, team_type& /*team*/, bool exists, bool kept)
      : place_(place), all_exist_(__all_sync(~0U, exists) != 0) {
    const bool all_kept = __all_sync(~0U, kept) != 0;
    (load<Is>(kept, all_kept), ...);
    wait_for_copies();
    __syncwarp();
  }

  [[nodiscard]] LOSSFOLD_DEVICE index_t size() const { return place_.geometry.nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE typename Pass::element at(index_t index) const {
    const auto offset = static_cast<int>(index);
    return {{{item_at<Is, Operands>(offset)...}}, {0, offset}};
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_DEVICE auto reduce(const Formula& /*formula*/, const Term& term) {
    using term_type = decltype(term(typename Pass::element{}));
    auto total = Reducer::template identity<T>();
#pragma unroll 2
    for (int i = 0; i < length(); ++i) {
      const term_type terms[] = {term(at<Formula::operands>(i))};
      total = absorb<Reducer>(total, terms, {0, i});
    }
    return total;
  }

  template <class Run>
  LOSSFOLD_DEVICE void replay(const Run& run) {
    write_gradients<Pass::evaluator::rows>(-T(0), run);
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool covers(index_t index) const { return part_.position.covers(index); }

  template <class Formula, class Slopes>
  LOSSFOLD_DEVICE void add(const Formula& /*formula*/, const Slopes& slopes) {
    gradients_ = gradients_ + slopes(part_);
  }

  LOSSFOLD_DEVICE void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) write_gradients<0>(T(0), [](solo_row& /*part*/) {});
  }

  LOSSFOLD_DEVICE void finish() const {
    __syncwarp();
    (store_together<Gradients, Variables>(), ...);
    __syncwarp();
  }

  //! Where a replay stores the first element of a gradient, and its stride there.
  template <int Gradient>
  [[nodiscard]] LOSSFOLD_DEVICE auto gradient_target() const {
    return target_of<Gradient, ((Gradients == Gradient ? Variables : 0) + ...)>();
  }

 private:
  using T = typename Pass::compute_type;
  static constexpr int slots = row_tile<Pass>::slots;

  template <int I>
  using item_of = typename row_place<Pass>::template item<I>;
  template <int Gradient>
  using gradient_of = typename row_place<Pass>::template gradient<Gradient>;

  static LOSSFOLD_DEVICE int lane() { return static_cast<int>(threadIdx.x % tuning::warp_threads); }
  [[nodiscard]] LOSSFOLD_DEVICE int length() const { return static_cast<int>(size()); }

  template <int I, class Item = item_of<I>>
  [[nodiscard]] LOSSFOLD_DEVICE Item* staged(int index) const {
    const row_geometry& geometry = place_.geometry;
    return staging_at<Pass, I, Item>(geometry) +
           (thread_index() * geometry.thread_pitch + index * geometry.element_pitch);
  }

  template <int I, operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE T item_at([[maybe_unused]] int index) const {
    if constexpr (Pass::template is_row<I, Operands>) {
      return convert<T>(*staged<I>(index));
    } else {
      return 0;
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool moves_together(int array) const {
    return array < 64 && (place_.geometry.together >> array & 1U) != 0;
  }

  //! The start of the warp's rows in global memory.
  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE Item* stretch_of(int array) const {
    return place_.template start_of<Item>(array) - lane() * length();
  }

  //! The same in shared memory, given this thread's row there.
  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE packet<Item, slots>* shared_stretch(Item* own) const {
    return reinterpret_cast<packet<Item, slots>*>(own - lane() * place_.geometry.thread_pitch);
  }

  [[nodiscard]] LOSSFOLD_DEVICE int stretch_packets() const {
    return length() * (tuning::warp_threads / slots);
  }

  //! Where packet `i` of a stretch lies in shared memory, whose rows may be padded.
  [[nodiscard]] LOSSFOLD_DEVICE int padded(int i) const {
    return i + static_cast<int>(__umulhi(i, place_.geometry.row_reciprocal));
  }

  //! Calls `move(global, shared)` for this thread's share of a stretch's packets.
  template <class Item, class Global, class Move>
  LOSSFOLD_DEVICE void move_together(Global* stretch, Item* own, const Move& move) const {
    auto* const shared = shared_stretch(own);
#pragma unroll 1
    for (int i = lane(); i < stretch_packets(); i += tuning::warp_threads)
      move(stretch + i * slots, shared + padded(i));
  }

  //! `load` for code before sm_80, which has no asynchronous copies.
  template <int I>
  LOSSFOLD_DEVICE void load_in_batches(bool kept, bool all_kept) const {
    using item = item_of<I>;
    constexpr int array = Pass::source_port(I);
    if (all_kept && moves_together(array)) {
      const auto* const stretch = reinterpret_cast<const packet<item, slots>*>(stretch_of<const item>(array));
      auto* const shared = shared_stretch(staged<I>(0));
      const auto nth = [](int turn) { return lane() + turn * tuning::warp_threads; };
      copy_in_batches((stretch_packets() - lane() + tuning::warp_threads - 1) / tuning::warp_threads,
                      [&](int turn) { return shared + padded(nth(turn)); },
                      [&](int turn) { return stretch + nth(turn); });
    } else if (kept) {
      const item* const from = place_.template start_of<const item>(array);
      copy_in_batches(
          length(), [&](int i) { return staged<I>(i); },
          [&](int i) { return from + i * place_.strides[array].along; });
    }
  }

  template <int I>
  LOSSFOLD_DEVICE void load([[maybe_unused]] bool kept, [[maybe_unused]] bool all_kept) const {
    if constexpr (Pass::template is_row<I> && !copies_asynchronously) {
      load_in_batches<I>(kept, all_kept);
    } else if constexpr (Pass::template is_row<I>) {
      using item = item_of<I>;
      constexpr int array = Pass::source_port(I);
      if (all_kept && moves_together(array)) {
        move_together(stretch_of<const item>(array), staged<I>(0),
                      [](const item* from, packet<item, slots>* to) {
                        start_copy(to, reinterpret_cast<const packet<item, slots>*>(from));
                      });
      } else if (kept) {
        const item* from = place_.template start_of<const item>(array);
#pragma unroll 4
        for (int i = 0; i < length(); ++i, from += place_.strides[array].along)
          start_copy(staged<I>(i), from);
      }
    }
  }

  //! Whether the warp stores this gradient as one stretch, after staging it in its operand's shared memory.
  template <int Gradient, int Variable>
  [[nodiscard]] LOSSFOLD_DEVICE bool leaves_together() const {
    return sizeof(gradient_of<Gradient>) == sizeof(item_of<Variable>) &&
           !accumulates<gradient_of<Gradient>> && all_exist_ && moves_together(Pass::gradient_port(Gradient));
  }

  template <int Gradient, int Variable>
  LOSSFOLD_DEVICE void store_together() const {
    using item = gradient_of<Gradient>;
    if (leaves_together<Gradient, Variable>()) {
      move_together(stretch_of<item>(Pass::gradient_port(Gradient)), staged<Variable, item>(0),
                    [](item* to, const packet<item, slots>* from) { store_packet<true>(to, *from); });
    }
  }

  template <operand_mask Operands, class Run>
  LOSSFOLD_DEVICE void write_gradients(T zero, const Run& run) {
    auto targets = tuple_of(target_of<Gradients, Variables>()...);
#pragma unroll 2
    for (int i = 0; i < length(); ++i) {
      part_ = at<Operands>(i);
      gradients_ = {{repeat<T, Gradients>(zero)...}};
      run(*this);
      (detail::at<Gradients>(targets).append(gradients_[Gradients]), ...);
    }
  }

  //! Where the next element of a gradient goes, in shared or global memory.
  template <class Item>
  struct target {
    Item* next;
    index_t stride;

    LOSSFOLD_DEVICE void append(T slope) {
      put(next, 0, slope);
      next += stride;
    }
  };

  template <int Gradient, int Variable>
  [[nodiscard]] LOSSFOLD_DEVICE target<gradient_of<Gradient>> target_of() const {
    using item = gradient_of<Gradient>;
    constexpr int array = Pass::gradient_port(Gradient);
    if (leaves_together<Gradient, Variable>()) return {staged<Variable, item>(0), 1};
    return {place_.template start_of<item>(array), place_.strides[array].along};
  }

  row_place<Pass> place_;
  bool all_exist_;
  typename Pass::element part_{};
  typename Pass::slopes gradients_{};
};

}  // namespace lossfold::detail
