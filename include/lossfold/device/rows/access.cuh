//! A row on a GPU, as `row_context` reaches it. A part is one packet of a thread.
#pragma once

#include <cuda/std/type_traits>

#include <lossfold/detail/core/row_pass.hpp>
#include <lossfold/detail/core/row_reducers.hpp>
#include <lossfold/device/rows/staging.cuh>
#include <lossfold/device/rows/team.cuh>

namespace lossfold::detail {

//! Keeps a rare branch from being turned into choices, which every packet would pay for.
LOSSFOLD_DEVICE void keep_branch() { asm volatile(""); }

template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>,
          class = typename Pass::evaluator::row_variables>
class device_row;

template <class Pass, int... Is, int... Gradients, int... Variables>
class device_row<Pass, indices<Is...>, indices<Gradients...>, indices<Variables...>> {
 public:
  using team_type = row_team<typename Pass::sink_type::backend_type>;

  //! The whole warp calls it. Unless `reads`, it touches nothing of the row.
  LOSSFOLD_DEVICE device_row(const Pass& pass, const row_geometry& geometry, const row_strides* strides,
                             team_type& team, const typename Pass::offsets& offsets, index_t task,
                             bool is_first, bool reads)
      : pass_(pass),
        geometry_(geometry),
        strides_(strides),
        team_(team),
        offsets_(offsets),
        task_(task),
        is_first_(is_first) {
    if (geometry.alignment > 1) (find_head<Is>(), ...);
    chunk_ = place_of(0);
    if constexpr (Pass::evaluator::reads_rows) {
      if (geometry.together) (load_together<Is>(__ballot_sync(~0U, reads)), ...);
      if (reads) hold<all_rows>(0);
      if (geometry.together) {
        wait_for_copies();
        __syncwarp();
      }
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE index_t size() const { return geometry_.nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE typename Pass::element at(index_t index) const {
    return pass_.template read<Operands>(offsets_, strides_, index, indices<Is...>{});
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_DEVICE auto reduce(const Formula& formula, const Term& term) {
    using state = row_state_t<Reducer, decltype(term(typename Pass::element{}))>;
    const auto identity = Reducer::template identity<state>();
    const row_combine<Reducer> combine;
    state total = identity;
    for_each_chunk<Formula::operands>([&](bool is_first_chunk) {
      state own = identity;
      for_each_packet<Formula::operands>([&](int offset, int /*staged*/) {
        decltype(term(part_[0])) terms[slots];
        for_each_element(formula, [&](int slot, const auto& element) { terms[slot] = term(element); });
        own = absorb<Reducer>(own, terms, offset);
      });
      total = is_first_chunk ? own : combine(total, own);
    });
    return team_.all_reduce(total, identity, combine);
  }

  template <class Run>
  LOSSFOLD_DEVICE void replay(const Run& run) {
    write_gradients<all_rows>(-T(0), run);
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool covers(index_t index) const {
    return part_[0].position.covers(index, slots);
  }

  template <class Formula, class Slopes>
  LOSSFOLD_DEVICE void add(const Formula& formula, const Slopes& slopes) {
    for_each_element(formula, [&](int slot, const auto& element) {
      gradients_[slot] = gradients_[slot] + slopes(element);
    });
  }

  //! For a row that is dropped.
  LOSSFOLD_DEVICE void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) write_gradients<0>(T(0), [](device_row& /*part*/) {});
  }

  //! The whole warp calls it, once its rows are done.
  LOSSFOLD_DEVICE void finish([[maybe_unused]] bool exists) const {
    if (!geometry_.together) return;
    __syncwarp();
    (store_together<Gradients, Variables>(__ballot_sync(~0U, exists)), ...);
    __syncwarp();
  }

 private:
  using T = typename Pass::compute_type;
  using tile = row_tile<Pass>;
  static constexpr int slots = tile::slots;
  static constexpr operand_mask all_rows = Pass::evaluator::rows;

  template <int I>
  using item_of =
      cuda::std::remove_const_t<cuda::std::remove_pointer_t<typename Pass::source_types::template item<I>>>;
  template <int Gradient>
  using gradient_of = cuda::std::remove_pointer_t<typename Pass::gradient_types::template item<Gradient>>;

  //! This thread's first packet of operand `I` in shared memory.
  template <int I, class Item = item_of<I>>
  [[nodiscard]] LOSSFOLD_DEVICE packet<Item, slots>* staged() const {
    extern __shared__ uint4 staging[];
    auto* const region = reinterpret_cast<unsigned char*>(staging) +
                         tile::template staged_before<I> * geometry_.staged_packets();
    return reinterpret_cast<packet<Item, slots>*>(region) +
           static_cast<int>(threadIdx.x) * geometry_.thread_pitch;
  }

  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE Item* row_of(int array) const {
    return typed<Item*>(pass_.sink.ports[array]) + offsets_[array];
  }

  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE staged_array<Item, slots> chunk_of(int array) const {
    return {row_of<Item>(array) + chunk_.first * strides_[array].along, strides_[array].along};
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool goes_together(int array) const {
    return geometry_.together && strides_[array].along == 1 && strides_[array].across[0] == size();
  }

  //! Such a gradient waits in its operand's place in shared memory.
  template <int Gradient, int Variable>
  [[nodiscard]] LOSSFOLD_DEVICE bool leaves_together() const {
    return sizeof(gradient_of<Gradient>) == sizeof(item_of<Variable>) &&
           goes_together(Pass::gradient_port(Gradient));
  }

  template <int I>
  LOSSFOLD_DEVICE void find_head() {
    if constexpr (Pass::template is_row<I>) {
      if (geometry_.aligned_port != Pass::source_port(I)) return;
      const auto address = reinterpret_cast<cuda::std::uintptr_t>(row_of<item_of<I>>(Pass::source_port(I)));
      head_ = static_cast<int>(address / sizeof(item_of<I>) & (geometry_.alignment - 1));
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE chunk_place<slots> place_of(int chunk) const {
    const int stride = slots << geometry_.lane_bits;
    const int span = geometry_.steps * stride;
    const index_t first =
        (index_t{chunk} * geometry_.blocks + team_.rank()) * span + (team_.lane() * slots - head_);
    const index_t left = size() - first;
    return {first, stride, first < 0 ? static_cast<int>(-first) : 0,
            left < 0 ? 0 : static_cast<int>(least(left, span))};
  }

  template <int I>
  LOSSFOLD_DEVICE void load_together([[maybe_unused]] unsigned rows) {
    if constexpr (Pass::template is_row<I>) {
      constexpr int array = Pass::source_port(I);
      if (!goes_together(array)) return;
      staged<I>()[geometry_.steps - 1] = {};
      __syncwarp();
      move_together(geometry_, rows, row_of<const item_of<I>>(array), staged<I>(),
                    [](const auto* global, auto* shared) { start_copy(shared, global); });
      held_ |= 1U << I;
    }
  }

  template <int Gradient, int Variable>
  LOSSFOLD_DEVICE void store_together(unsigned rows) const {
    using item = gradient_of<Gradient>;
    if (!leaves_together<Gradient, Variable>()) return;
    move_together(geometry_, rows, row_of<item>(Pass::gradient_port(Gradient)), staged<Variable, item>(),
                  [](item* global, const item* shared) { *global = *shared; });
  }

  //! Makes a chunk current, and starts to copy what is missing of its `Operands`.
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
      if ((held_ >> I & 1U) == 0)
        chunk_of<const item_of<I>>(Pass::source_port(I)).load(chunk_, staged<I>(), geometry_.step_pitch);
    }
  }

  //! Starts with the chunk that is held, so sweeps run to and fro, and find their next chunks in the cache.
  template <operand_mask Operands, class Visit>
  LOSSFOLD_DEVICE void for_each_chunk(const Visit& visit) {
    const int direction = current_ == 0 ? 1 : -1;
#pragma unroll 1
    for (int i = 0; i < geometry_.chunks; ++i) {
      hold<Operands>(i == 0 ? current_ : current_ + direction);
      wait_for_copies();
      visit(i == 0);
    }
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_DEVICE void unpack([[maybe_unused]] int place) {
    if constexpr (Pass::template is_row<I, Operands>) {
      const auto items = staged<I>()[place];
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) part_[slot].items[I] = convert<T>(items[slot]);
    }
  }

  //! Calls `visit(offset, place in shared memory)` with each packet of the chunk in `part_`.
  template <operand_mask Operands, class Visit>
  LOSSFOLD_DEVICE void for_each_packet(const Visit& visit) {
#pragma unroll 1
    for (int offset = 0, place = 0; offset < chunk_.end;
         offset += chunk_.stride, place += geometry_.step_pitch) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) part_[slot] = {{}, {chunk_.first, offset + slot}};
      (unpack<Is, Operands>(place), ...);
      visit(offset, place);
    }
  }

  //! Where a warp has several rows, some thread nearly always has a mark, and a branch would only add work.
  template <class Formula, class Visit>
  LOSSFOLD_DEVICE void for_each_element([[maybe_unused]] const Formula& formula, const Visit& visit) const {
    const auto visit_all = [&](bool may_be_marked) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        typename Pass::element element = part_[slot];
        element.position.may_be_marked = may_be_marked;
        visit(slot, element);
      }
    };
    if constexpr (Formula::has_marks) {
      if (geometry_.has_own_warps && !formula.marks(part_[0].position, slots)) return visit_all(false);
    }
    visit_all(true);
  }

  //! Adds a packet's terms to `state`.
  template <class Reducer, class State, class Term>
  LOSSFOLD_DEVICE State absorb(State state, Term (&terms)[slots], int offset) const {
    const bool is_full = chunk_.is_full(offset);
    T anchor = state[0];
    State lifted[slots];
    if constexpr (Reducer::anchored) {
      if (!is_full) {
        keep_branch();
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < slots; ++slot) {
          if (!chunk_.has(offset + slot)) terms[slot][0] = -scalar::infinity<T>();  // It lifts to nothing.
        }
      }
      LOSSFOLD_UNROLL
      for (const Term& term : terms) anchor = raised(anchor, term[0]);
      state = Reducer::rebase(state, anchor);
      if constexpr (cuda::std::is_same_v<Term, values<float, 1>>) {
        if (anchor < scalar::infinity<T>()) {
          LOSSFOLD_UNROLL
          for (int slot = 0; slot < slots; ++slot) lifted[slot] = Reducer::lift_finite(terms[slot], anchor);
          return Reducer::merge(state, fold<slots>(lifted, row_merge<Reducer>{}));
        }
      }
    }
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot)
      lifted[slot] = Reducer::lift(terms[slot], anchor, part_[slot].position);
    if (!Reducer::anchored && !is_full) {
      keep_branch();
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        if (!chunk_.has(offset + slot)) lifted[slot] = Reducer::template identity<State>();
      }
    }
    return Reducer::merge(state, fold<slots>(lifted, row_merge<Reducer>{}));
  }

  template <operand_mask Operands, class Run>
  LOSSFOLD_DEVICE void write_gradients(T zero, const Run& run) {
    // Another thread may still have to pick an element that this one is about to overwrite.
    if (geometry_.overwrites_rows) team_.synchronize();
    for_each_chunk<Operands>([&](bool /*is_first_chunk*/) {
      const auto targets = tuple_of(packet_target<Gradients, Variables>()...);
      for_each_packet<Operands>([&](int offset, int place) {
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < slots; ++slot) gradients_[slot] = {{repeat<T, Gradients>(zero)...}};
        run(*this);
        (store<Gradients, Variables>(detail::at<Gradients>(targets), offset, place), ...);
      });
    });
  }

  //! Where the chunk's whole packets go, or null if they go element by element.
  template <int Gradient, int Variable>
  [[nodiscard]] LOSSFOLD_DEVICE gradient_of<Gradient>* packet_target() const {
    constexpr int array = Pass::gradient_port(Gradient);
    const auto chunk = chunk_of<gradient_of<Gradient>>(array);
    const bool is_direct =
        pass_.sink.ports[array].part == role::store && !leaves_together<Gradient, Variable>();
    return is_direct && chunk.moves_packets() ? chunk.first : nullptr;
  }

  template <int Gradient, int Variable>
  LOSSFOLD_DEVICE void store(gradient_of<Gradient>* target, int offset, int place) const {
    using item = gradient_of<Gradient>;
    constexpr int array = Pass::gradient_port(Gradient);
    values<T, slots> slopes;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) slopes[slot] = gradients_[slot][Gradient];

    if (target != nullptr && chunk_.is_full(offset)) {
      store_packet<true>(target + offset, packet<item, slots>::converted(slopes));
    } else if (leaves_together<Gradient, Variable>()) {
      staged<Variable, item>()[place] = packet<item, slots>::converted(slopes);
    } else if (pass_.sink.ports[array].part == role::store) {
      chunk_of<item>(array).store_elements(chunk_, offset, slopes);
    } else if (pass_.sink.ports[array].part == role::per_output) {
      double* const sums = typed<double*>(pass_.sink.ports[array]) + task_ * size() + chunk_.first + offset;
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot) {
        if (chunk_.has(offset + slot)) sums[slot] = (is_first_ ? 0 : sums[slot]) + slopes[slot];
      }
    }
  }

  const Pass& pass_;
  const row_geometry& geometry_;
  const row_strides* strides_;
  team_type& team_;
  const typename Pass::offsets& offsets_;
  index_t task_;
  bool is_first_;  //!< Of its task's rows.
  int head_ = 0;   //!< The elements between a packet's boundary and the row.
  int current_ = 0;
  operand_mask held_ = 0;
  chunk_place<slots> chunk_{};
  typename Pass::element part_[slots] = {};
  typename Pass::slopes gradients_[slots] = {};
};

}  // namespace lossfold::detail
