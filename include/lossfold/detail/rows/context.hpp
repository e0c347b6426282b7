//! The sweeps that a row's functor calls, their reverse-mode derivatives, and the access concept.
//!
//! The functor first runs once for the whole row. Each sweep in it reads the row, and returns for each of its
//! reductions a dual with a direction of its own. So the tangents of the functor's result are the adjoints of
//! the reductions. Then the functor is replayed for each part of the row: a sweep returns its saved results
//! from the tape, and adds its share to that part's gradient. Both runs use one instantiation, so they meet
//! the sweeps in the same order, whichever order the compiler chose for the arguments of a call.
//!
//! An access is how an executor reaches one row. Threads that share a row call its members together:
//! - `size()`: the row's length.
//! - `at<Operands>(index)`: the `row_element` at a valid index, with the operands in that `operand_mask`.
//! - `reduce<Reducer>(formula, term)`: the state of `term(element)` over the whole row, in every thread.
//!   `Reducer` is a `row_reducer` (reducers.hpp).
//! - `replay(run)`: for each part of the row, calls `run(access)` and then stores the gradients of that part.
//! - `add(formula, slopes)`, within a replay: adds `slopes(element)` to each element's gradients in the part.
//! - `covers(index)`, within a replay: must be true if the part has that index, and may be true otherwise.
//! - `clear_gradients()`: stores zero gradients for the whole row.
//!
//! `formula` only tells the access which operands to load, and which indices are marked (formula.hpp). A call
//! with short rows wraps its access in a `gathering_row` (gather.hpp), which also takes short formulas.
//!
//! No local structure here is const, since GCC would keep it in memory and not vectorize a loop over rows.
#pragma once

#include <lossfold/detail/rows/sweep.hpp>
#include <lossfold/detail/rows/tape.hpp>

namespace lossfold::detail {

//! Whether an access is for a loop over rows (host_lanes.hpp), in which nothing may branch. Its `at` takes
//! any index. In place of `replay` and `clear_gradients` it has `replay_later(tape, has_gradients)`.
template <class Access>
inline constexpr bool runs_in_lanes = false;

//! One run of a row's functor, the first or a replay. `Variables` are the row operands to differentiate by.
//! `Number` is what the reductions return. With derivatives it is a dual, whose first `Slots` directions
//! belong to the reductions; without, it is a plain number.
template <class Access, class Number, int Slots, class Variables>
class row_context {
 public:
  using number = Number;
  using compute_type = value_t<Number>;
  using tape = row_tape<compute_type, Slots>;

  LOSSFOLD_HD row_context(Access& row, tape& slots, bool replaying)
      : row_(row), tape_(slots), replaying_(replaying) {}

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula>
  [[nodiscard]] LOSSFOLD_HD index_t size() const {
    if constexpr (is_short_formula<Formula>) {
      return row_.short_size();
    } else {
      return row_.size();
    }
  }

  //! Must come before any sweep of a row that is gathered by operand `Indices`.
  template <int Indices>
  LOSSFOLD_HD void gather_by(bool wraps) {
    if (!replaying_) row_.template gather_by<Indices>(wraps);
  }

  //! 1, or NaN if a gather has met an index that is out of range.
  [[nodiscard]] LOSSFOLD_HD compute_type validity() const { return row_.validity(); }

  //! The result of each of the `sweep_item`s, from one sweep. The softmaxes must come first.
  template <int... Is, class... Items>
  LOSSFOLD_HD values<reduced<Number>, sizeof...(Is)> sweep(
      const indexed_tuple<indices<Is...>, Items...>& items) {
    (count<Items, indices<Is>>(), ...);
    const int first = take_slots(sizeof...(Is));
    if constexpr (replays) {
      if (replaying_) {
        tape_entry<T> entries[] = {tape_[first + Is]...};
        if (((!is_greatest<typename Items::reduction> && (in_lanes || entries[Is].adjoint.active)) || ...)) {
          add(detail::all_of(at<Is>(items).factor...), slopes_of_sweep<tuple<Items...>>{items, entries});
        }
        (add_at_greatest(at<Is>(items), entries[Is]), ...);
        return {{{entries[Is].saved[0], entries[Is].saved}...}};
      }
    }

    // The labels' loads start first, so that the sweep hides their latency.
    using reducer = row_reducer<type_list<typename Items::reduction...>>;
    auto picked = tuple_of(pick_label(at<Is>(items))...);
    auto state = reduce<reducer>(detail::all_of(at<Is>(items).formula...),
                                 term_of_sweep<reducer, tuple<Items...>, Is...>{items});
    // Unoptimized, nvcc would construct an array of duals through a pointer, and could not size the stack.
    values<reduced<Number>, sizeof...(Is)> results{{repeat<reduced<Number>, Is>({})...}};
    ((results[Is] =
          record(at<Is>(items).formula, first + Is,
                 Items::reduction::finish(
                     state.items + reducer::template state_start<(
                                       Items::reduction::label_of >= 0 ? Items::reduction::label_of : Is)>,
                     results.items, at<Is>(picked).items))),
     ...);
    return results;
  }

  //! The element at `index`. If that is out of range, nothing is read, and the value and derivatives are NaN.
  template <class Formula>
  LOSSFOLD_HD Number element(const Formula& formula, index_t index) {
    count<index_t, Formula>();
    const int slot = take_slots(1);
    if constexpr (replays) {
      if (replaying_) {
        tape_entry<T> entry = tape_[slot];
        add_at(formula, entry.adjoint, index, !exists<Formula>(index));
        return entry.saved[0];
      }
    }
    auto term = pick(formula, index);
    finished<Number, directions<Formula>> done{{term[0], {{term[0]}}}, {}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < directions<Formula>; ++i) done.partials[i] = term[1 + i];
    return record(formula, slot, static_cast<decltype(done)&&>(done)).number;
  }

 private:
  using T = compute_type;
  static constexpr int variables = static_cast<int>(Variables::size());
  static constexpr bool replays = variables > 0;
  static constexpr bool in_lanes = runs_in_lanes<Access>;

  template <class Formula>
  static constexpr int directions = capture_directions<Number, Formula::captures>;

  // Functions of an element. They are not lambdas, since nvcc cannot force the host to inline one.
  template <class Reducer, class Items, int... Is>
  struct term_of_sweep {
    const Items& items;

    template <class Element>
    LOSSFOLD_HD auto operator()(const Element& element) const {
      typename Reducer::template term<T> term;
      (write_item(at<Is>(items), element, term.items + Reducer::template term_start<Is>), ...);
      return term;
    }
  };

  template <class Items>
  struct slopes_of_sweep {
    const Items& items;
    const tape_entry<T>* entries;

    template <class Element>
    LOSSFOLD_HD auto operator()(const Element& element) const {
      return sweep_slopes<Variables>(items, entries, element);
    }
  };

  //! Counts one reduction at compile time: see tape.hpp.
  template <class... Key>
  static LOSSFOLD_HD void count() {
    if constexpr (is_dual<Number>) check_reduction_count<row_context, Slots, type_list<Key...>>();
  }

  LOSSFOLD_HD int take_slots(int wanted) { return (used_ += wanted) - wanted; }

  template <class Formula>
  [[nodiscard]] LOSSFOLD_HD bool exists(index_t index) const {
    if constexpr (in_lanes) {
      return static_cast<stl::uint64_t>(index) < static_cast<stl::uint64_t>(size<Formula>());
    } else {
      return index >= 0 && index < size<Formula>();
    }
  }

  //! The formula's term at `index`, or NaNs if that is out of range.
  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula>
  LOSSFOLD_HD auto pick(const Formula& formula, index_t index) {
    values<T, 1 + directions<Formula>> term;
    if constexpr (in_lanes) {
      write_term<Number>(formula, row_.template at<Formula::operands>(index), term.items);
      LOSSFOLD_UNROLL
      for (T& item : term.items) item = scalar::choose(exists<Formula>(index), item, scalar::nan<T>());
    } else {
      LOSSFOLD_UNROLL
      for (T& item : term.items) item = scalar::nan<T>();
      if (!exists<Formula>(index)) return term;
      if constexpr (is_short_formula<Formula>) {
        write_term<Number>(formula, row_.template short_at<Formula>(static_cast<int>(index)), term.items);
      } else {
        write_term<Number>(formula, row_.template at<Formula::operands>(index), term.items);
      }
    }
    return term;
  }

  template <class Item>
  LOSSFOLD_HD auto pick_label([[maybe_unused]] const Item& item) {
    if constexpr (Item::reduction::label_of >= 0) {
      return pick(item.formula, item.factor.index);
    } else {
      return values<T, 1>{};
    }
  }

  template <class Item, class Element>
  static LOSSFOLD_HD void write_item([[maybe_unused]] const Item& item,
                                     [[maybe_unused]] const Element& element, [[maybe_unused]] T* term) {
    if constexpr (Item::reduction::term_size > 0) write_term<Number>(item.formula, element, term);
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Reducer, class Formula, class Term>
  LOSSFOLD_HD auto reduce(const Formula& formula, const Term& term) {
    return row_.template reduce<Reducer>(formula, term);
  }

  //! Completes a result's derivatives, and saves it on the tape.
  template <class Formula, int Captures>
  LOSSFOLD_HD reduced<Number> record([[maybe_unused]] const Formula& formula, [[maybe_unused]] int slot,
                                     finished<Number, Captures>&& done) {
    if constexpr (is_dual<Number>) {
      if constexpr (Captures > 0) chain_captures(done.result.number, formula, done.partials.items);
      tape_.record(slot, done.result.saved, done.result.number);
    }
    return done.result;
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula, class Slopes>
  LOSSFOLD_HD void add([[maybe_unused]] const Formula& formula, [[maybe_unused]] const Slopes& slopes_at) {
    if constexpr ((Formula::operands & mask_of<Variables>) != 0) row_.add(formula, slopes_at);
  }

  template <class Item>
  LOSSFOLD_HD void add_at_greatest([[maybe_unused]] const Item& item,
                                   [[maybe_unused]] const tape_entry<T>& entry) {
    if constexpr (is_greatest<typename Item::reduction>)
      add_at(item.formula, entry.adjoint, Item::reduction::index(entry.saved),
             lossfold::isnan(entry.saved[0]));
  }

  //! Adds the gradient of a result that is the element at `index`, or NaN everywhere if it is `undefined`.
  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula>
  LOSSFOLD_HD void add_at(const Formula& formula, const tangent<T>& adjoint, index_t index, bool undefined) {
    if constexpr (!in_lanes) {
      if (!adjoint.active || !(undefined || is_short_formula<Formula> || row_.covers(index))) return;
    }
    const T elsewhere = scalar::choose(undefined, scalar::nan<T>(), -T(0));
    const T weight = adjoint.first + elsewhere;
    add(formula, [&](const auto& element) LOSSFOLD_INLINE_LAMBDA {
      row_position position{element.position.first, element.position.offset};
      auto slopes = slopes_of<variables>(varied_at<T, Variables>(formula, element),
                                         tangent<T>{position.covers(index), weight}, elsewhere);
      if constexpr (in_lanes) {
        LOSSFOLD_UNROLL
        for (T& slope : slopes.items) slope = scalar::choose(adjoint.active, slope, -T(0));
      }
      return slopes;
    });
  }

  Access& row_;
  tape& tape_;
  bool replaying_;
  int used_ = 0;
};

}  // namespace lossfold::detail
