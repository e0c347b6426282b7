//! The row task concept. A sweep evaluates the entries of a kernel matrix and reduces along each row; a row
//! task says what is reduced. No sweep knows a task by name.
//!
//! A row may have more outputs than fit in registers, so they come in `groups`, which are swept separately. A
//! task derives from `row_task`, is trivially copyable, and has these const LOSSFOLD_HD members:
//! - `row_items(row, group)` and `column_items(column, group)`: what it reads beside the points;
//! - `entry(pair, group)`: calls the kernel function on a squared distance or a `point_pair`;
//! - `term(entry, row items, column items, column)`: the value to reduce;
//! - `write(row, group, state)`: stores a row's result. It is called once for each row and group.
#pragma once

#include <lossfold/detail/core/element.hpp>
#include <lossfold/detail/matrices/binding.hpp>
#include <lossfold/detail/matrices/extreme_index.hpp>

namespace lossfold::detail {

struct no_items {};

//! The base of a task: its reducer's operations, and defaults for `row_items` and `entry`.
template <class Matrix, class Reducer, class Value>
struct row_task {
  using number = typename Matrix::number;
  using state = state_t<Reducer, Value>;
  //! A run of up to `run_length` terms is combined in this narrower type, and the runs in `state`.
  using run_state = stl::conditional_t<stl::is_constructible_v<narrow_state_t<Reducer, Value>, state> ||
                                           stl::is_same_v<Reducer, reducer::sum>,
                                       narrow_state_t<Reducer, Value>, state>;
  static constexpr bool takes_points = Matrix::takes_points;

  static_assert(stl::is_trivially_copyable_v<state>,
                "lossfold: a reducer's state must be trivially copyable");

  Matrix matrix;
  Reducer reducer;
  index_t groups;

  template <class State = state>
  [[nodiscard]] LOSSFOLD_HD State identity() const {
    return static_cast<State>(empty_state<Value>(reducer));
  }
  [[nodiscard]] LOSSFOLD_HD run_state empty_run() const { return identity<run_state>(); }

  template <class State>
  [[nodiscard]] LOSSFOLD_HD state widen(const State& run) const {
    return static_cast<state>(run);
  }

  template <class State>
  LOSSFOLD_HD State operator()(const State& a, const State& b) const {
    return user::combine(reducer, a, b);
  }

  [[nodiscard]] LOSSFOLD_HD run_state extend(const run_state& run, const Value& term) const {
    return (*this)(run, static_cast<run_state>(element_state(reducer, term)));
  }

  [[nodiscard]] LOSSFOLD_HD no_items row_items(index_t /*row*/, index_t /*group*/) const { return {}; }

  template <class Pair>
  LOSSFOLD_HD number entry(const Pair& pair, index_t /*group*/) const {
    return matrix.kernel.at(pair);
  }
};

//! A matrix product. A group is `Width` right-hand sides.
template <class Matrix, int Width, class T = typename Matrix::number>
struct product_task : row_task<Matrix, reducer::sum, values<T, Width>> {
  matrix_ref<const T> right;
  matrix_ref<T> output;

  [[nodiscard]] LOSSFOLD_HD values<T, Width> column_items(index_t column, index_t group) const {
    return read_items<Width>(right, column, group * Width);
  }

  [[nodiscard]] LOSSFOLD_HD values<T, Width> term(T entry, no_items /*row*/, const values<T, Width>& weights,
                                                  index_t /*column*/) const {
    return weights * entry;
  }

  LOSSFOLD_HD void write(index_t row, index_t group, const values<double, Width>& sums) const {
    write_items(output, row, group * Width, sums);
  }
};

template <class Reducer, class F, class T>
using reduced_t = stl::conditional_t<stl::is_base_of_v<index_reducer, Reducer>, indexed<result_t<F, T, 2>>,
                                     result_t<F, T, 2>>;

//! Reduces `f(entry, the column's operand)` with any reducer.
template <class Matrix, class Reducer, class F, class Element, class T = typename Matrix::number>
struct reduction_task : row_task<Matrix, Reducer, reduced_t<Reducer, F, T>> {
  F f;
  matrix_ref<const T> operand;
  matrix_ref<Element> output;

  [[nodiscard]] LOSSFOLD_HD T column_items(index_t column, index_t /*group*/) const {
    return read_items<1>(operand, column, 0)[0];
  }

  [[nodiscard]] LOSSFOLD_HD reduced_t<Reducer, F, T> term(T entry, no_items /*row*/, T item,
                                                          [[maybe_unused]] index_t column) const {
    const auto value = detail::invoke<2>(f, values{entry, item});
    if constexpr (stl::is_base_of_v<index_reducer, Reducer>) {
      return {value, column};
    } else {
      return value;
    }
  }

  template <class State>
  LOSSFOLD_HD void write(index_t row, index_t /*group*/, const State& total) const {
    output(row) = convert<Element>(answer(this->reducer, total));
  }
};

template <class Task>
using row_items_t = decltype(stl::declval<const Task&>().row_items(0, 0));
template <class Task>
using column_items_t = decltype(stl::declval<const Task&>().column_items(0, 0));

}  // namespace lossfold::detail
