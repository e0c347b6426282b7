//! A row loss on the one row that a group (device/groups.cuh) holds.
#pragma once

#include <lossfold/detail/rows/absorb.cuh>
#include <lossfold/detail/rows/anchors.cuh>
#include <lossfold/detail/rows/call_types.hpp>
#include <lossfold/detail/scopes/share.cuh>

namespace lossfold::detail {

template <class Group, class Share, class Call, class Arguments, class = make_indices<Call::arity>,
          class = typename Call::row_variables>
class scope_row;

//! The access (rows/context.hpp) to a group's row. A part is one of the thread's tiles. A replay
//! evaluates the slots past the row's end too, since branches would cost more, and then drops their
//! gradients.
//!
//! `Call` is a `row_signature`, and `Arguments` the tuple that it describes.
template <class Group, class Share, class Call, class Arguments, int... Is, int... Variables>
class scope_row<Group, Share, Call, Arguments, indices<Is...>, indices<Variables...>> {
  using T = typename Call::compute_type;
  using element = row_element<T, Call::arity>;
  using tile = typename Share::tile;

 public:
  LOSSFOLD_DEVICE scope_row(Group& group, const Share& share, const Arguments& arguments)
      : group_(group), share_(share), arguments_(arguments) {}

  [[nodiscard]] LOSSFOLD_DEVICE index_t size() const { return share_.length; }

  template <operand_mask Operands>
  LOSSFOLD_DEVICE element at(index_t index) {
    element found{{}, {index, 0}};
    if constexpr (Operands != 0)
      fetch(static_cast<unsigned>(index), found, positions_of<(Operands >> Is & 1U) != 0 ...>{});
    return found;
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_DEVICE auto reduce(const Formula& /*formula*/, const Term& term) {
    auto total = Reducer::template identity<T>();
    auto run = total;
    [[maybe_unused]] int tiles = 0;
    share_.for_each_tile([&](tile place) {
      load<Formula::operands>(place);
      Share::for_each_packet([&](auto slots) { run = absorb_packet<Reducer>(run, term, slots); });
      if constexpr (!Share::is_one_tile) {
        if (++tiles % tuning::scope_run_tiles != 0) return;
        total = Reducer::combine(total, run);
        run = Reducer::template identity<T>();
      }
    });
    if constexpr (!Share::is_one_tile) {
      if (tiles >= tuning::scope_run_tiles) run = Reducer::combine(total, run);
    }
    return all_reduce<Reducer>(run);
  }

  template <class Run>
  LOSSFOLD_DEVICE void replay(const Run& run) {
    write_gradients<Call::rows>(-T(0), run);
  }

  static LOSSFOLD_DEVICE bool covers(index_t /*index*/) { return true; }

  template <class Formula, class Slopes>
  LOSSFOLD_DEVICE void add(const Formula& /*formula*/, const Slopes& slopes) {
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < Share::slots; ++slot) gradients_[slot] = gradients_[slot] + slopes(part_[slot]);
  }

  LOSSFOLD_DEVICE void clear_gradients() {
    if constexpr (sizeof...(Variables) > 0) write_gradients<0>(T(0), [](scope_row& /*part*/) {});
  }

 private:
  //! Has the element's owner send its `Wanted` operands to all.
  template <int... Wanted>
  LOSSFOLD_DEVICE void fetch(unsigned index, element& found, indices<Wanted...> wanted) {
    const int owner = Share::owner_of(index);
    values<T, sizeof...(Wanted)> items{};
    if (share_.rank == owner)
      items = {{Share::template read_at<T>(input_of(detail::at<Wanted>(arguments_)), index)...}};
    items = group_.from(owner, items);
    ((found.items[Wanted] = items[count_below(Wanted, wanted)]), ...);
  }

  template <int I, operand_mask Operands>
  [[nodiscard]] LOSSFOLD_DEVICE T item([[maybe_unused]] int slot) const {
    if constexpr ((Operands >> I & 1U) != 0) {
      return Share::template read<T>(input_of(detail::at<I>(arguments_)), place_, slot);
    } else {
      return 0;
    }
  }

  template <operand_mask Operands>
  LOSSFOLD_DEVICE void load(tile place) {
    place_ = place;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < Share::slots; ++slot)
      part_[slot] = {{{item<Is, Operands>(slot)...}}, {0, place.first + tile::offset(slot)}};
  }

  template <class Reducer, class State, class Term, int First, int Count>
  LOSSFOLD_DEVICE State absorb_packet(State state, const Term& term,
                                      slot_range<First, Count> /*slots*/) const {
    using term_type = typename Reducer::template term<T>;
    term_type terms[Count];
    if constexpr (is_lone_softmax<Reducer, State>) {
      // A masked class adds nothing to it, and so can stand for a missing element.
      LOSSFOLD_UNROLL
      for (int i = 0; i < Count; ++i)
        terms[i] = place_.has(First + i) ? term(part_[First + i]) : term_type{{-scalar::infinity<T>()}};
    } else if (place_.has(First + Count - 1)) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < Count; ++i) terms[i] = term(part_[First + i]);
    } else {
      LOSSFOLD_UNROLL
      for (int slot = First; slot < First + Count - 1; ++slot) {
        if (!place_.has(slot)) continue;
        const term_type one[] = {term(part_[slot])};
        state = absorb<Reducer>(state, one, part_[slot].position);
      }
      return state;
    }
    return absorb<Reducer, false, Share::width, Share::stride>(state, terms, part_[First].position);
  }

  //! With common anchors, each step of the backend's reduction is a plain sum.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    if constexpr (Reducer::anchor_count > 0) {
      auto anchors = highest_in_warp(Reducer::anchors_of(state), Group::lanes, group_.members());
      if constexpr (Group::warps > 1) anchors = highest_in_warp(group_.of_warps(anchors), Group::warps, ~0U);
      state = Reducer::rebase(state, anchors);
    }
    return Group::backend::all_reduce(group_, state, row_merge<Reducer>{}, Reducer::template identity<T>());
  }

  template <operand_mask Operands, class Run>
  LOSSFOLD_DEVICE void write_gradients(T zero, const Run& run) {
    share_.for_each_tile([&](tile place) {
      load<Operands>(place);
      LOSSFOLD_UNROLL
      for (auto& slopes : gradients_) slopes = {{repeat<T, Variables>(zero)...}};
      run(*this);
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < Share::slots; ++slot) {
        (Share::write(
             detail::at<Variables>(arguments_).gradient, place, slot,
             place.has(slot) ? gradients_[slot][count_below(Variables, indices<Variables...>{})] : T(0)),
         ...);
      }
    });
  }

  Group& group_;
  const Share& share_;
  const Arguments& arguments_;
  tile place_{};
  element part_[Share::slots] = {};
  values<T, (sizeof...(Variables) > 0 ? sizeof...(Variables) : 1)> gradients_[Share::slots] = {};
};

//! Source `I` of a row's evaluator: a number, or zero in place of a row.
template <int I, class Call, class Argument>
LOSSFOLD_DEVICE auto row_source([[maybe_unused]] const Argument& argument) {
  using source = arrives_as<I, typename Call::operands, typename Call::compute_type>;
  if constexpr (Call::template is_number<I>) {
    return convert<source>(input_of(argument));
  } else {
    return source(0);
  }
}

//! Returns the row's results, and writes its derivatives.
template <class Call, class Group, class Share, class F, int... Is, class... Arguments, int... Numbers>
LOSSFOLD_DEVICE auto run_scope_row(Group& group, const Share& share, const F& f,
                                   const indexed_tuple<indices<Is...>, Arguments...>& arguments,
                                   [[maybe_unused]] indices<Numbers...> number_variables) {
  using evaluator = stl::conditional_t<Call::directions == 0,
                                       row_evaluator<F, Call, row_job::value, false, observes_result>,
                                       row_evaluator<F, Call, row_job::derivatives, false, linear_rule>>;
  const auto sources = tuple_of(row_source<Is, Call>(at<Is>(arguments))...);
  scope_row<Group, Share, Call, tuple<Arguments...>> row(group, share, arguments);
  channels<typename evaluator::value_type, typename Call::compute_type, sizeof...(Numbers)> found{};
  if (evaluator::keeps(f, sources)) {
    found = evaluator::evaluate(f, reducer::sum{}, sources, row);
  } else {
    row.clear_gradients();
  }
  (put(at<Numbers>(arguments).gradient.data, 0, found.derivatives[count_below(Numbers, number_variables)]),
   ...);
  return without_weight(found.value);
}

}  // namespace lossfold::detail
