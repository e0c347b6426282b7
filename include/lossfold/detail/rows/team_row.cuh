//! The `Row` (kernel.cuh) that a warp or blocks share, and hold in shared memory.
//!
//! Each thread copies and reads only its own packets, so a sweep needs no barrier. If a thread has more
//! packets than it can hold, the last ones pass through buffers (`row_runs`). A sweep ends with the buffers
//! full, and the next one takes the runs in the opposite order. So it reads again only what was read last,
//! which L2 is likeliest to have. A part, in the access concept, is one packet.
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
    share_ = find_share();
    if (kept) (load<Is, all_rows>(0, geometry().held, 0), ...);
    if (geometry().ahead > 0 && team_.lane() == 0) prefetch_row(place_.task + geometry().ahead);
  }

  [[nodiscard]] LOSSFOLD_DEVICE index_t size() const { return geometry().nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE typename Pass::element at(index_t index) const {
    return place_.pass.template read<Operands>(place_.offsets, place_.strides, index, indices<Is...>{});
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_DEVICE auto reduce(const Formula& formula, const Term& term) {
    using term_type = typename Reducer::template term<T>;
    auto total = Reducer::template identity<T>();
    auto run = total;
    const auto add_packet = [&] {
      unpack<Formula::operands>();
      term_type terms[slots];
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) terms[slot] = term(unmarked(part_[slot]));
      const bool is_plain = share_.is_full(offset_) && !formula.marks({share_.first, offset_}, slots);
      if (stays_finite<Reducer>(run, terms) & is_plain) {
        run = absorb<Reducer, true>(run, terms, {share_.first, offset_});
        return;
      }
#pragma unroll 1
      for (int slot = ::max(share_.begin - offset_, 0); slot < ::min(share_.end - offset_, slots); ++slot) {
        const term_type one[] = {term(element_at<Formula::operands>(slot))};
        run = absorb<Reducer>(run, one, {share_.first, offset_ + slot});
      }
    };
    for_each_packet<all_rows>(add_packet, [&](bool is_first) {
      total = is_first ? run : Reducer::combine(total, run);
      run = Reducer::template identity<T>();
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
    typename Pass::slopes shares[slots];
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) shares[slot] = slopes(unmarked(part_[slot]));
    if (formula.marks(part_[0].position, slots)) {
#pragma unroll 1
      for (int marked = 0; marked < slots; ++marked) {
        if (!formula.marks({share_.first, offset_ + marked}, 1)) continue;
        const auto found = slopes(element_at<Formula::operands>(marked));
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < slots; ++slot) shares[slot] = slot == marked ? found : shares[slot];
      }
    }
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) gradients_[slot] = gradients_[slot] + shares[slot];
  }

  LOSSFOLD_DEVICE void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) write_gradients<0>(T(0), [](team_row& /*part*/) {});
  }

  static LOSSFOLD_DEVICE void finish() { wait_for_copies(); }

  //! Whether a thread of this block stores the gradients at a valid `index`.
  [[nodiscard]] LOSSFOLD_DEVICE bool is_in_block(index_t index) const {
    const index_t offset = index - (share_.first - team_.lane() * slots);
    return offset >= 0 && offset < geometry().steps * share_.stride();
  }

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
  using packet_of = packet<item_of<I>, slots>;

  //! This thread's packet number `place` in the shared memory of operand `I`.
  template <int I>
  [[nodiscard]] LOSSFOLD_DEVICE packet_of<I>* staged(int place) const {
    return staging_at<Pass, I, packet_of<I>>(geometry()) + (place * tuning::block_threads + thread_index());
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void seek([[maybe_unused]] int place) {
    if constexpr (Pass::template is_row<I, Operands>) current_[I] = staged<I>(place);
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void advance() {
    if constexpr (Pass::template is_row<I, Operands>)
      current_[I] = static_cast<const packet_of<I>*>(current_[I]) + tuning::block_threads;
  }

  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE Item* share_of(int array) const {
    return place_.template start_of<Item>(array) + share_.first * place_.strides[array].along;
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

  [[nodiscard]] LOSSFOLD_DEVICE row_share<slots> find_share() const {
    const int stride = slots << geometry().lane_bits;
    const int span = geometry().steps * stride;
    const index_t first = index_t{team_.rank()} * span + (team_.lane() * slots - head_);
    const index_t left = size() - first;
    return {first, geometry().lane_bits, first < 0 ? static_cast<int>(-first) : 0,
            left < 0 ? 0 : static_cast<int>(least(left, span))};
  }

  //! Prefetches this block's share of a later row into L2, so that DRAM stays busy while blocks compute.
  LOSSFOLD_DEVICE void prefetch_row(index_t row) const {
    if (row >= geometry().nest.rows) return;
    const Pass& pass = place_.pass;
    const auto offsets = geometry().nest.template offsets_at<Pass::port_count>(row, place_.strides);
    if (Pass::evaluator::keeps(pass.f, pass.numbers(offsets, typename Pass::source_indices{})))
      (prefetch<Is>(offsets[Pass::source_port(Is)] + share_.first), ...);
  }

  template <int I>
  LOSSFOLD_DEVICE void prefetch([[maybe_unused]] index_t offset) const {
    if constexpr (Pass::template is_row<I>) {
      const auto* first = place_.pass.template source<I>() + offset;
      if (place_.strides[Pass::source_port(I)].along == 1)
        prefetch_range(first + share_.begin, first + share_.end);
    }
  }

  //! Starts to copy the packets of the steps in `[low, high)` to this thread's places from `place` on.
  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void load([[maybe_unused]] int low, [[maybe_unused]] int high,
                            [[maybe_unused]] int place) const {
    if constexpr (Pass::template is_row<I, Operands>) {
      constexpr int array = Pass::source_port(I);
      share_.load(share_of<const item_of<I>>(array), place_.strides[array].along, low, high,
                  staged<I>(place));
    }
  }

  //! A sweep. Calls `visit()` with each packet as the current one, and `end_sum(is_first)` after every few
  //! runs and after the last.
  template <operand_mask Operands, class Visit, class EndSum>
  LOSSFOLD_DEVICE void for_each_packet(const Visit& visit, const EndSum& end_sum) {
    const row_runs& runs = geometry().runs;
    is_forward_ = !is_forward_;
    wait_for_copies();
#pragma unroll 1
    for (int done = 1;; ++done) {
      const int left = runs.count - done;
      const int run = is_forward_ ? done - 1 : left;
      const int stop = ::min(share_.end, runs.first_step(run + 1) * share_.stride());
      (seek<Is, Operands>(runs.place(run)), ...);
#pragma unroll 1
      for (offset_ = runs.first_step(run) * share_.stride(); offset_ < stop;
           offset_ += share_.stride(), (advance<Is, Operands>(), ...))
        visit();
      if (left == 0 || done % tuning::runs_per_sum == 0) end_sum(done <= tuning::runs_per_sum);
      if (left == 0) return;

      const int later = is_forward_ ? run + runs.buffers : run - runs.buffers;
      if (run > 0 && later > 0 && later < runs.count)
        (load<Is, Operands>(runs.first_step(later), runs.first_step(later + 1), runs.place(run)), ...);
      commit_copies<1>();
      if (runs.buffers == 1) wait_for_copies();
    }
  }

  template <int I, operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE T item_at([[maybe_unused]] int slot) const {
    if constexpr (Pass::template is_row<I, Operands>) {
      return convert<T>(static_cast<const item_of<I>*>(current_[I])[slot]);
    } else {
      return 0;
    }
  }

  //! One element of the current packet. Unlike `part_`, it may be chosen at run time.
  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE typename Pass::element element_at(int slot) const {
    return {{{item_at<Is, Operands>(slot)...}}, {share_.first, offset_ + slot}};
  }

  template <operand_mask Operands>
  LOSSFOLD_DEVICE void unpack() {
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) part_[slot] = {{}, {share_.first, offset_ + slot}};
    (unpack_operand<Is, Operands>(), ...);
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void unpack_operand() {
    if constexpr (Pass::template is_row<I, Operands>) {
      const auto items = *static_cast<const packet_of<I>*>(current_[I]);
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) part_[slot].items[I] = convert<T>(items[slot]);
    }
  }

  template <operand_mask Operands, class Run>
  LOSSFOLD_DEVICE void write_gradients(T zero, const Run& run) {
    // Another thread may still have to read, through `at`, an element that this one is about to overwrite.
    if (geometry().overwrites_rows) team_.synchronize();
    const auto targets = tuple_of(share_of<gradient_of<Gradients>>(Pass::gradient_port(Gradients))...);
    const bool in_packets[] = {stores_packets<Gradients>(detail::at<Gradients>(targets))...};
    const auto write_packet = [&] {
      unpack<Operands>();
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) gradients_[slot] = {{repeat<T, Gradients>(zero)...}};
      run(*this);
      (store<Gradients>(detail::at<Gradients>(targets), in_packets[Gradients] && share_.is_full(offset_)),
       ...);
    };
    for_each_packet<Operands>(write_packet, [](bool /*is_first*/) {});
  }

  template <int Gradient>
  [[nodiscard]] LOSSFOLD_DEVICE bool stores_packets(const gradient_of<Gradient>* target) const {
    constexpr int array = Pass::gradient_port(Gradient);
    return place_.part(array) == role::store && share_.is_in_packets(target, place_.strides[array].along);
  }

  template <int Gradient>
  LOSSFOLD_DEVICE void store(gradient_of<Gradient>* target, bool as_packet) const {
    constexpr int array = Pass::gradient_port(Gradient);
    values<T, slots> slopes;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) slopes[slot] = gradients_[slot][Gradient];

    if (as_packet) {
      put_packet<true>(target + offset_, slopes);
    } else if (place_.part(array) == role::store) {
      const index_t along = place_.strides[array].along;
      target += offset_ * along;
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot, target += along) {
        if (share_.has(offset_ + slot)) put(target, 0, slopes[slot]);
      }
    } else if (place_.part(array) == role::per_output) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        if (share_.has(offset_ + slot))
          place_.add_to_task(array, share_.first + offset_ + slot, slopes[slot]);
      }
    }
  }

  row_place<Pass> place_;
  team_type& team_;
  int head_ = 0;  //!< The elements between the start of the first packet and the start of the row.
  row_share<slots> share_{};
  // The current packet, in the row and in each operand's shared memory. With an index in place of the
  // pointers, the compiler would rebuild the addresses for each packet, and spill.
  int offset_ = 0;
  const void* current_[Pass::arity] = {};
  bool is_forward_ = false;  //!< Whether the latest sweep started with run 0.
  typename Pass::element part_[slots] = {};
  typename Pass::slopes gradients_[slots] = {};
};

}  // namespace lossfold::detail
