//! The reductions that a row's functor calls, their reverse-mode derivatives, and the access concept.
//!
//! The functor first runs once for the whole row. Each reduction in it sweeps the row, and returns a dual
//! with a direction of its own. So the tangents of the functor's result are the adjoints of the reductions.
//! Then the functor is replayed for each part of the row: a reduction returns its saved result from the tape,
//! and adds its share to that part's gradient. Both runs use one instantiation, so they meet the reductions
//! in the same order, whichever order the compiler chose for the arguments of a call.
//!
//! An access is how an executor reaches one row. Threads that share a row call its members together:
//! - `size()`: the row's length.
//! - `at<Operands>(index)`: the `row_element` at a valid index, with the operands in that `operand_mask`.
//! - `reduce<Reducer>(formula, term)`: the state of `term(element)` over the whole row, in every thread.
//!   `Reducer` is a row reducer (reducers.hpp).
//! - `replay(run)`: for each part of the row, calls `run(access)` and then stores the gradients of that part.
//! - `add(formula, slopes)`, within a replay: adds `slopes(element)` to each element's gradients in the part.
//! - `covers(index)`, within a replay: must be true if the part has that index, and may be true otherwise.
//! - `clear_gradients()`: stores zero gradients for the whole row.
//!
//! `formula` only tells the access which operands to load, and which indices are marked (formula.hpp).
//!
//! In code that runs for each element no dual is const, since GCC would keep it in memory and not vectorize.
#pragma once

#include <lossfold/detail/rows/reducers.hpp>
#include <lossfold/detail/rows/tape.hpp>

namespace lossfold::detail {

template <class Number>
inline constexpr int direction_count = 0;
template <class T, int N>
inline constexpr int direction_count<dual<T, N, 1>> = N;

//! The view (formula.hpp) for a sweep, which differentiates a formula by its `Captures`. Each gets a
//! direction of its own, unless they outnumber the directions of `Number`; then they keep their own tangents.
template <class Number, int Captures, class Element>
struct capture_view {
  using compute_type = value_t<Number>;
  static constexpr int most = direction_count<Number>;
  static constexpr bool renumbers = Captures <= most;
  static constexpr int directions = renumbers ? Captures : most;

  const Element& element;

  template <int I>
  LOSSFOLD_HD compute_type operand() const {
    return element.items[I];
  }

  template <int Capture>
  LOSSFOLD_HD auto captured(const Number& number) const {
    if constexpr (renumbers) {
      using local = dual<compute_type, Captures, 1>;
#if defined(__CUDA_ARCH__)
      // nvcc folds `varies` to a constant, and drops the work. A host loop would not vectorize.
      bool varies = false;
      LOSSFOLD_UNROLL
      for (int i = 0; i < most; ++i) varies |= number.tangents[i].active;
      if (!varies) return local(number.value);
#endif
      return variable<local>(number.value, Capture);
    } else {
      return number;
    }
  }
};

//! The view for a replay, which differentiates a formula by the operands `Variables`.
template <class T, class Element, class Variables>
struct operand_view;
template <class T, class Element, int... Variables>
struct operand_view<T, Element, indices<Variables...>> {
  using compute_type = T;
  const Element& element;

  template <int I>
  LOSSFOLD_HD auto operand() const {
    if constexpr (((I == Variables) || ...)) {
      return variable<dual<T, sizeof...(Variables), 1>>(element.items[I],
                                                        count_below(I, indices<Variables...>{}));
    } else {
      return element.items[I];
    }
  }

  template <int Capture, class Number>
  static LOSSFOLD_HD T captured(const Number& number) {
    return number.value;
  }
};

//! `logsumexp` as `largest + excess`. Only `excess` has derivatives, and they are those of the whole.
template <class Number>
struct split_sum {
  value_t<Number> largest;
  Number excess;
};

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
  template <class = void>
  [[nodiscard]] LOSSFOLD_HD index_t size() const {
    return row_.size();
  }

  //! The sums of several formulas, from one sweep.
  template <class... Formulas, int... Is>
  LOSSFOLD_HD values<Number, sizeof...(Is)> sums(indices<Is...> /*each*/, const Formulas&... formulas) {
    (count<row_sum, Formulas, indices<Is>>(), ...);
    const int first = take_slots(sizeof...(Is));
    if constexpr (replays) {
      if (replaying_) {
        const tape_entry<T> entries[] = {tape_[first + Is]...};
        add(all_of(formulas...), [&](const auto& element) {
          return (
              slopes(varied_at(formulas, element), entries[Is].adjoint.active, entries[Is].adjoint.first) +
              ...);
        });
        return {{entries[Is].saved[0]...}};
      }
    }
    constexpr int width = (term_width<Formulas> + ...);
    const auto totals = reduce<row_sum>(all_of(formulas...), [&](const auto& element) {
      values<T, width> terms;
      (write_term(formulas, element, terms.items + start_of<Is, term_width<Formulas>...>()), ...);
      return terms;
    });
    return {{result(formulas, first + Is, {{totals[start_of<Is, term_width<Formulas>...>()]}},
                    totals.items + start_of<Is, term_width<Formulas>...>() + 1, 1)...}};
  }

  template <class Formula>
  LOSSFOLD_HD split_sum<Number> logsumexp(const Formula& formula) {
    count<row_exponentials, Formula>();
    const int slot = take_slots(1);
    if constexpr (replays) {
      if (replaying_) {
        const tape_entry<T> entry = tape_[slot];
        const T largest = entry.saved[1];
        const T excess = entry.saved[0];
        if (entry.adjoint.active) {
          // The shares are the softmax. A row of minus infinities gets zeros, and one with a NaN NaNs.
          const T adjoint = lossfold::isnan(excess) ? excess : entry.adjoint.first;
          add(formula, [&](const auto& element) {
            auto term = varied_at(formula, element);
            const T share = saturated(quick_exp(below(static_cast<T>(value_of(term)), largest) - excess));
            return slopes(term, true, share * adjoint);
          });
        }
        return {largest, excess};
      }
    }
    const auto state = sweep<row_exponentials>(formula);
    const T others = (state[1] - 1) + state[2];
    const T inverse = is_equal(others, T(-1)) ? 0 : 1 / (1 + others);
    return {state[0], result(formula, slot, {{scalar::log1p(others), state[0]}}, state.items + 3, inverse)};
  }

  template <class Formula>
  LOSSFOLD_HD Number greatest(const Formula& formula) {
    count<row_greatest, Formula>();
    const int slot = take_slots(1);
    if constexpr (replays) {
      if (replaying_) {
        const tape_entry<T> entry = tape_[slot];
        add_at(formula, entry.adjoint, row_greatest::index(entry.saved[1], entry.saved[2]),
               lossfold::isnan(entry.saved[0]));
        return entry.saved[0];
      }
    }
    const auto state = sweep<row_greatest>(formula);
    return result(formula, slot, {{state[0], state[1], state[2]}}, state.items + 3, 1);
  }

  //! The element at `index`. If that is out of range, nothing is read, and the value and derivatives are NaN.
  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula>
  LOSSFOLD_HD Number element(const Formula& formula, index_t index) {
    count<index_t, Formula>();
    const int slot = take_slots(1);
    const bool exists = index >= 0 && index < size();
    if constexpr (replays) {
      if (replaying_) {
        const tape_entry<T> entry = tape_[slot];
        add_at(formula, entry.adjoint, index, !exists);
        return entry.saved[0];
      }
    }
    values<T, term_width<Formula>> term;
    LOSSFOLD_UNROLL
    for (T& item : term.items) item = scalar::nan<T>();
    if (exists) write_term(formula, row_.template at<Formula::operands>(index), term.items);
    return result(formula, slot, {{term[0]}}, term.items + 1, 1);
  }

 private:
  using T = compute_type;
  static constexpr int variables = static_cast<int>(Variables::size());
  static constexpr bool replays = variables > 0;

  //! The numbers in a formula's term: its value, and its derivatives by its captures.
  template <class Formula>
  static constexpr int term_width = 1 + capture_view<Number, Formula::captures, int>::directions;

  //! The sum of the first `I` of the `Widths`.
  template <int I, int... Widths>
  static LOSSFOLD_HD constexpr int start_of() {
    int start = 0;
    int position = 0;
    ((start += position++ < I ? Widths : 0), ...);
    return start;
  }

  //! Counts one reduction at compile time: see tape.hpp.
  template <class... Key>
  static LOSSFOLD_HD void count() {
    if constexpr (is_dual<Number>) check_reduction_count<row_context, Slots, type_list<Key...>>();
  }

  LOSSFOLD_HD int take_slots(int wanted) { return (used_ += wanted) - wanted; }

  //! Writes the formula's term for one element.
  template <class Formula, class Element>
  static LOSSFOLD_HD void write_term(const Formula& formula, const Element& element, T* term) {
    auto value = formula.template at<0>(capture_view<Number, Formula::captures, Element>{element});
    term[0] = static_cast<T>(value_of(value));
    LOSSFOLD_UNROLL
    for (int i = 1; i < term_width<Formula>; ++i) {
      if constexpr (is_dual<decltype(value)>) {
        term[i] = value.tangents[i - 1].first;
      } else {
        term[i] = 0;
      }
    }
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Reducer, class Formula, class Term>
  LOSSFOLD_HD auto reduce(const Formula& formula, const Term& term) {
    return row_.template reduce<Reducer>(formula, term);
  }

  template <class Reducer, class Formula>
  LOSSFOLD_HD auto sweep(const Formula& formula) {
    return reduce<Reducer>(formula, [&](const auto& element) {
      values<T, term_width<Formula>> term;
      write_term(formula, element, term.items);
      return term;
    });
  }

  //! Records a reduction on the tape, and returns its result. The value is `saved[0]`, and the derivatives by
  //! the formula's captures are `factor` times `partials`.
  template <class Formula>
  LOSSFOLD_HD Number result([[maybe_unused]] const Formula& formula, [[maybe_unused]] int slot,
                            const values<T, 3>& saved, [[maybe_unused]] const T* partials,
                            [[maybe_unused]] T factor) {
    Number reduced = saved[0];
    if constexpr (is_dual<Number>) {
      formula.template for_each_capture<0>([&]([[maybe_unused]] int capture, const Number& captured) {
        LOSSFOLD_UNROLL
        for (int i = 0; i < Number::directions; ++i) {
          if constexpr (capture_view<Number, Formula::captures, int>::renumbers) {
            reduced.tangents[i] = reduced.tangents[i] + captured.tangents[i] * (partials[capture] * factor);
          } else if (captured.tangents[i].active) {
            reduced.tangents[i] = {true, partials[i] * factor};
          }
        }
      });
      tape_.record(slot, saved, reduced);
    }
    return reduced;
  }

  template <class Formula, class Element>
  static LOSSFOLD_HD auto varied_at(const Formula& formula, const Element& element) {
    return formula.template at<0>(operand_view<T, Element, Variables>{element});
  }

  //! The derivatives of `term` by the row operands, times `weight`. Unless it `counts`, they are `other`.
  template <class Term>
  static LOSSFOLD_HD auto slopes([[maybe_unused]] const Term& term, [[maybe_unused]] bool counts,
                                 [[maybe_unused]] T weight, [[maybe_unused]] T other = -T(0)) {
    values<T, (replays ? variables : 1)> shares;
    LOSSFOLD_UNROLL
    for (int i = 0; i < variables; ++i) {
      shares[i] = -T(0);
      if constexpr (is_dual<Term>) {
        const tangent<T>& slope = term.tangents[i];
        shares[i] =
            lossfold::select(slope.active, lossfold::select(counts, slope.first * weight, other), -T(0));
      }
    }
    return shares;
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula, class Slopes>
  LOSSFOLD_HD void add([[maybe_unused]] const Formula& formula, [[maybe_unused]] const Slopes& slopes_at) {
    if constexpr ((Formula::operands & mask_of<Variables>) != 0) row_.add(formula, slopes_at);
  }

  //! Adds the gradient of a result that is the element at `index`, or NaN everywhere if it is `undefined`.
  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula>
  LOSSFOLD_HD void add_at(const Formula& formula, const tangent<T>& adjoint, index_t index, bool undefined) {
    if (!adjoint.active || !(undefined || row_.covers(index))) return;
    const T elsewhere = undefined ? scalar::nan<T>() : -T(0);
    const T weight = adjoint.first + elsewhere;
    add(formula, [&](const auto& element) {
      row_position position{element.position.first, element.position.offset};
      return slopes(varied_at(formula, element), position.covers(index), weight, elsewhere);
    });
  }

  Access& row_;
  tape& tape_;
  bool replaying_;
  int used_ = 0;
};

}  // namespace lossfold::detail
