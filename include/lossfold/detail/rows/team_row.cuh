//! The `Row` (kernel.cuh) that a warp or blocks share, and hold in shared memory a chunk at a time.
//!
//! Each thread copies and reads only its own packets, so a sweep needs no barrier. A row of several chunks is
//! loaded again in every sweep. A part, in the access concept, is one packet.
#pragma once

#include <lossfold/detail/rows/absorb.cuh>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/rows/staging.cuh>
#include <lossfold/detail/rows/team.cuh>

namespace lossfold::detail {

template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>>
class team_row;

template <class Pass, int... Is, int... Gradients>
class team_row<Pass, indices<Is...>, indices<Gradients...>> {
 public:
  using team_type = row_team<typename Pass::sink_type::backend_type>;
  static constexpr bool sums_over_rows = true;
  static constexpr int min_blocks = tuning::row_min_blocks;

  LOSSFOLD_DEVICE team_row(const row_place<Pass>& place, team_type& team, bool /*exists*/, bool kept)
      : place_(place), team_(team) {
    if (geometry().alignment > 1) (find_head<Is>(), ...);
    chunk_ = place_of(0);
    if (kept) hold<all_rows>(0);
    if (geometry().ahead > 0 && team_.lane() == 0) prefetch_row(place_.task + geometry().ahead);
  }

  [[nodiscard]] LOSSFOLD_DEVICE index_t size() const { return geometry().nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE typename Pass::element at(index_t index) const {
    return place_.pass.template read<Operands>(place_.offsets, place_.strides, index, indices<Is...>{});
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_DEVICE auto reduce(const Formula& formula, const Term& term) {
    using term_type = decltype(term(typename Pass::element{}));
    using state = row_state_t<Reducer, term_type>;
    state total{};
    for_each_chunk<Formula::operands>([&](bool is_first_chunk) {
      auto own = Reducer::template identity<state>();
      const auto is_marked = [&](int offset) { return formula.marks({chunk_.first, offset}, slots); };
      const int tail = for_each_full_packet([&](int offset, int step) {
        if (is_marked(offset)) return;
        unpack<Formula::operands>(offset, step);
        term_type terms[slots];
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < slots; ++slot) terms[slot] = term(unmarked(part_[slot]));
        own = absorb<Reducer>(own, terms, {chunk_.first, offset});
      });
      const bool only_tail = chunk_.begin == 0 && !formula.marks({chunk_.first, 0}, chunk_.end);
      for_each_packet(only_tail ? tail : 0, [&](int offset, int step) {
        if (chunk_.is_full(offset) && !is_marked(offset)) return;
#pragma unroll 1
        for (int slot = ::max(chunk_.begin - offset, 0); slot < ::min(chunk_.end - offset, slots); ++slot) {
          const row_position position{chunk_.first, offset + slot};
          const term_type terms[] = {
              term(typename Pass::element{{{item_at<Is, Formula::operands>(step, slot)...}}, position})};
          own = absorb<Reducer>(own, terms, position);
        }
      });
      total = is_first_chunk ? own : row_combine<Reducer>{}(total, own);
    });
    return team_.template all_reduce<Reducer>(total);
  }

  template <class Run>
  LOSSFOLD_DEVICE void replay(const Run& run) {
    write_gradients<all_rows>(-T(0), run);
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool covers(index_t index) const {
    return part_[0].position.may_cover(index, slots);
  }

  template <class Formula, class Slopes>
  LOSSFOLD_DEVICE void add(const Formula& formula, const Slopes& slopes) {
    if (formula.marks(part_[0].position, slots)) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) gradients_[slot] = gradients_[slot] + slopes(part_[slot]);
    } else {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot)
        gradients_[slot] = gradients_[slot] + slopes(unmarked(part_[slot]));
    }
  }

  LOSSFOLD_DEVICE void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) write_gradients<0>(T(0), [](team_row& /*part*/) {});
  }

  static LOSSFOLD_DEVICE void finish() { wait_for_copies(); }

 private:
  using T = typename Pass::compute_type;
  static constexpr int slots = row_tile<Pass>::slots;
  static constexpr operand_mask all_rows = Pass::evaluator::rows;

  template <int I>
  using item_of = typename row_place<Pass>::template item<I>;
  template <int Gradient>
  using gradient_of = typename row_place<Pass>::template gradient<Gradient>;

  [[nodiscard]] LOSSFOLD_DEVICE const row_geometry& geometry() const { return place_.geometry; }

  template <int I>
  [[nodiscard]] LOSSFOLD_DEVICE packet<item_of<I>, slots>* staged(int step) const {
    return staging_at<Pass, I, packet<item_of<I>, slots>>(geometry()) +
           (step * tuning::block_threads + thread_index());
  }

  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE Item* chunk_of(int array) const {
    return place_.template start_of<Item>(array) + chunk_.first * place_.strides[array].along;
  }

  static LOSSFOLD_DEVICE typename Pass::element unmarked(typename Pass::element element) {
    element.position.may_be_marked = false;
    return element;
  }

  template <int I>
  LOSSFOLD_DEVICE void find_head() {
    if constexpr (Pass::template is_row<I>) {
      if (geometry().aligned_port != Pass::source_port(I)) return;
      const auto address =
          reinterpret_cast<stl::uintptr_t>(place_.template start_of<item_of<I>>(Pass::source_port(I)));
      head_ = static_cast<int>(address / sizeof(item_of<I>) & (geometry().alignment - 1));
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE chunk_place<slots> place_of(int chunk) const {
    const int stride = slots << geometry().lane_bits;
    const int span = geometry().steps * stride;
    const index_t first =
        (index_t{chunk} * geometry().blocks + team_.rank()) * span + (team_.lane() * slots - head_);
    const index_t left = size() - first;
    return {first, stride, first < 0 ? static_cast<int>(-first) : 0,
            left < 0 ? 0 : static_cast<int>(least(left, span))};
  }

  //! Prefetches this block's share of a later row into L2, so that DRAM stays busy while blocks compute.
  LOSSFOLD_DEVICE void prefetch_row(index_t row) const {
    if (row >= geometry().nest.rows) return;
    const Pass& pass = place_.pass;
    const auto offsets = geometry().nest.template offsets_at<Pass::port_count>(row, place_.strides);
    if (Pass::evaluator::keeps(pass.f, pass.numbers(offsets, typename Pass::source_indices{})))
      (prefetch<Is>(offsets[Pass::source_port(Is)] + chunk_.first), ...);
  }

  template <int I>
  LOSSFOLD_DEVICE void prefetch([[maybe_unused]] index_t offset) const {
    if constexpr (Pass::template is_row<I>) {
      const auto* first = place_.pass.template source<I>() + offset;
      if (place_.strides[Pass::source_port(I)].along == 1)
        prefetch_range(first + chunk_.begin, first + chunk_.end);
    }
  }

  //! Makes a chunk current, and starts to copy those of its `Operands` that are not held yet.
  template <operand_mask Operands>
  LOSSFOLD_DEVICE void hold(int chunk) {
    if (chunk != current_) {
      current_ = chunk;
      chunk_ = place_of(chunk);
      held_ = 0;
    }
    (load<Is, Operands>(), ...);
    held_ |= Operands;
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void load() const {
    if constexpr (Pass::template is_row<I, Operands>) {
      constexpr int array = Pass::source_port(I);
      if ((held_ >> I & 1U) == 0)
        chunk_.load(chunk_of<const item_of<I>>(array), place_.strides[array].along, staged<I>(0));
    }
  }

  //! Starts with the chunk that is held. So sweeps alternate in direction, and find the next chunks in L2.
  template <operand_mask Operands, class Visit>
  LOSSFOLD_DEVICE void for_each_chunk(const Visit& visit) {
    const int direction = current_ == 0 ? 1 : -1;
#pragma unroll 1
    for (int i = 0; i < geometry().chunks; ++i) {
      hold<Operands>(i == 0 ? current_ : current_ + direction);
      wait_for_copies();
      visit(i == 0);
    }
  }

  template <class Visit>
  LOSSFOLD_DEVICE void for_each_packet(int step, const Visit& visit) const {
#pragma unroll 1
    for (int offset = step * chunk_.stride; offset < chunk_.end; offset += chunk_.stride, ++step)
      visit(offset, step);
  }

  //! Returns the step after the last full packet.
  template <class Visit>
  LOSSFOLD_DEVICE int for_each_full_packet(const Visit& visit) const {
    int step = chunk_.begin > 0 ? 1 : 0;
#pragma unroll 1
    for (int offset = step * chunk_.stride; offset <= chunk_.end - slots; offset += chunk_.stride, ++step)
      visit(offset, step);
    return step;
  }

  template <int I, operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE T item_at([[maybe_unused]] int step, [[maybe_unused]] int slot) const {
    if constexpr (Pass::template is_row<I, Operands>) {
      return convert<T>(reinterpret_cast<const item_of<I>*>(staged<I>(step))[slot]);
    } else {
      return 0;
    }
  }

  template <operand_mask Operands>
  LOSSFOLD_DEVICE void unpack(int offset, [[maybe_unused]] int step) {
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) part_[slot] = {{}, {chunk_.first, offset + slot}};
    (unpack_operand<Is, Operands>(step), ...);
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void unpack_operand([[maybe_unused]] int step) {
    if constexpr (Pass::template is_row<I, Operands>) {
      const auto items = *staged<I>(step);
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) part_[slot].items[I] = convert<T>(items[slot]);
    }
  }

  template <operand_mask Operands, class Run>
  LOSSFOLD_DEVICE void write_gradients(T zero, const Run& run) {
    // Another thread may still have to read, through `at`, an element that this one is about to overwrite.
    if (geometry().overwrites_rows) team_.synchronize();
    for_each_chunk<Operands>([&](bool /*is_first_chunk*/) {
      const auto targets = tuple_of(chunk_of<gradient_of<Gradients>>(Pass::gradient_port(Gradients))...);
      const unsigned starts[] = {
          (stores_packets<Gradients>(detail::at<Gradients>(targets)) ? chunk_.full_starts() : 0)...};
      for_each_packet(0, [&](int offset, int step) {
        unpack<Operands>(offset, step);
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < slots; ++slot) gradients_[slot] = {{repeat<T, Gradients>(zero)...}};
        run(*this);
        (store<Gradients>(detail::at<Gradients>(targets),
                          static_cast<unsigned>(offset - chunk_.begin) < starts[Gradients], offset),
         ...);
      });
    });
  }

  template <int Gradient>
  [[nodiscard]] LOSSFOLD_DEVICE bool stores_packets(const gradient_of<Gradient>* target) const {
    constexpr int array = Pass::gradient_port(Gradient);
    return place_.part(array) == role::store && place_.strides[array].along == 1 &&
           is_aligned<packet<gradient_of<Gradient>, slots>>(target);
  }

  template <int Gradient>
  LOSSFOLD_DEVICE void store(gradient_of<Gradient>* target, bool as_packet, int offset) const {
    constexpr int array = Pass::gradient_port(Gradient);
    values<T, slots> slopes;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) slopes[slot] = gradients_[slot][Gradient];
    const auto items = packet<gradient_of<Gradient>, slots>::converted(slopes);

    if (as_packet) {
      store_packet<true>(target + offset, items);
    } else if (place_.part(array) == role::store) {
      const index_t along = place_.strides[array].along;
      target += offset * along;
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot, target += along) {
        if (chunk_.has(offset + slot)) *target = items[slot];
      }
    } else if (place_.part(array) == role::per_output) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        if (chunk_.has(offset + slot)) place_.add_to_task(array, chunk_.first + offset + slot, slopes[slot]);
      }
    }
  }

  row_place<Pass> place_;
  team_type& team_;
  int head_ = 0;  //!< The elements between the start of the first packet and the start of the row.
  int current_ = 0;
  operand_mask held_ = 0;
  chunk_place<slots> chunk_{};
  typename Pass::element part_[slots] = {};
  typename Pass::slopes gradients_[slots] = {};
};

}  // namespace lossfold::detail
