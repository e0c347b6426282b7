//! Row tasks: what is reduced along each row of a kernel matrix. The executors know no task by name.
//!
//! A row may have more outputs than fit in registers, so they come in `groups` that are swept separately.
//! Within a group a task supplies:
//! - `row_items(row, group)` and `column_items(column, group)`: what it reads beside the points;
//! - `entry(pair, group)`: the costly part, from the kernel;
//! - `term(entry, row items, column items, column)`: the value to reduce;
//! - `write(row, group, state)`.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/core/element.hpp>
#include <lossfold/pairwise/detail/binding.hpp>
#include <lossfold/pairwise/index_reducers.hpp>

namespace lossfold::detail {

struct no_items {};

//! The reducer's side of a task, and defaults for the rest.
template <class Matrix, class Reducer, class Value>
struct row_task {
  using number = typename Matrix::number;
  using state = state_t<Reducer, Value>;
  //! Short runs of terms are combined in this type, and the runs in `state`.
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
    return reducer.combine(a, b);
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

//! `Width` numbers of a row from `first` on, with zeros past its end.
template <int Width, class T>
LOSSFOLD_HD values<T, Width> read_items(const matrix_ref<const T>& array, index_t row, index_t first) {
  const int count = array.columns - first < Width ? static_cast<int>(array.columns - first) : Width;
  index_t offset = row * array.row_stride + first * array.column_stride;
  values<T, Width> items;
  LOSSFOLD_UNROLL
  for (int i = 0; i < Width; ++i, offset += array.column_stride)
    items[i] = i < count ? array.data[offset] : 0;
  return items;
}

template <int Width, class T>
LOSSFOLD_HD void write_items(const matrix_ref<T>& array, index_t row, index_t first,
                             const values<double, Width>& items) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (first + i < array.columns) array(row, first + i) = static_cast<T>(items[i]);
  }
}

//! A product. A group is `Width` right-hand sides.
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

//! A product's derivatives by the row points. A group is `Width` coordinates for one right-hand side.
template <class Matrix, int Width, class T = typename Matrix::number>
struct gradient_task : row_task<Matrix, reducer::sum, values<T, Width>> {
  using axes = values<T, Width>;
  struct weighted_point {
    axes point;
    T weight;
  };

  matrix_ref<const T> right;
  matrix_ref<T> output;  //!< For the first right-hand side.
  index_t output_pitch;  //!< From one right-hand side to the next.

  [[nodiscard]] LOSSFOLD_HD index_t side(index_t group) const { return group % right.columns; }
  [[nodiscard]] LOSSFOLD_HD index_t first_axis(index_t group) const { return group / right.columns * Width; }

  [[nodiscard]] LOSSFOLD_HD axes row_items(index_t row, index_t group) const {
    return read_items<Width>(this->matrix.points.rows, row, first_axis(group));
  }

  [[nodiscard]] LOSSFOLD_HD weighted_point column_items(index_t column, index_t group) const {
    return {read_items<Width>(this->matrix.points.columns, column, first_axis(group)),
            right(column, side(group))};
  }

  //! The slope along the difference of the points. Where they meet, a cusp counts as flat.
  [[nodiscard]] LOSSFOLD_HD T entry(T squared_distance, index_t /*group*/) const {
    using scalar_dual = dual<T, 1, 1>;
    const auto value =
        this->matrix.kernel.template at<scalar_dual>(variable<scalar_dual>(squared_distance, 0));
    return squared_distance == 0 ? 0 : 2 * value.tangents[0].first;
  }

  [[nodiscard]] LOSSFOLD_HD axes term(T slope, const axes& row, const weighted_point& other,
                                      index_t /*column*/) const {
    return (row + other.point * T(-1)) * (slope * other.weight);
  }

  [[nodiscard]] LOSSFOLD_HD axes entry(point_pair<T> pair, index_t group) const {
    pair.row.first_direction = first_axis(group);
    const auto value = this->matrix.kernel.template at<dual<T, Width, 1>>(pair);
    axes gradient;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Width; ++i) gradient[i] = value.tangents[i].first;
    return gradient;
  }

  [[nodiscard]] LOSSFOLD_HD axes term(const axes& gradient, const axes& /*row*/, const weighted_point& other,
                                      index_t /*column*/) const {
    return gradient * other.weight;
  }

  LOSSFOLD_HD void write(index_t row, index_t group, const values<double, Width>& sums) const {
    matrix_ref<T> plane = output;
    plane.data += side(group) * output_pitch;
    write_items(plane, row, first_axis(group), sums);
  }
};

template <class Reducer, class F, class T>
using reduced_t = stl::conditional_t<stl::is_base_of_v<index_reducer, Reducer>, indexed<result_t<F, T, 2>>,
                                     result_t<F, T, 2>>;

//! Any reducer over `f(entry, the column's operand)`.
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
