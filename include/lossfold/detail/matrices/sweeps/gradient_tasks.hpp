//! Row tasks that differentiate the kernel function, and sum the derivatives with a weight for each entry.
//!
//! A `Weights` type has:
//! - `groups()`: the number of independent sets of weights, each of which is swept separately;
//! - `row_items(row, group)` and `column_items(column, group)`, as a row task has;
//! - `at(entry, row items, column items)`: the entry's weight;
//! - `is_softmax`. If it is true, `at` returns a `softmax_term`, and `row_factor(row, group, largest
//!   exponent, mass)` gives the factor that normalizes a row's sums.
#pragma once

#include <lossfold/detail/matrices/sweeps/softmax.hpp>

namespace lossfold::detail {

//! The weights for the derivatives of `K right`. A group is one right-hand side.
template <class T>
struct side_weights {
  static constexpr bool is_softmax = false;
  matrix_ref<const T> right;

  [[nodiscard]] LOSSFOLD_HD index_t groups() const { return right.columns; }
  static LOSSFOLD_HD no_items row_items(index_t /*row*/, index_t /*group*/) { return {}; }
  [[nodiscard]] LOSSFOLD_HD T column_items(index_t column, index_t group) const {
    return right(column, group);
  }
  static LOSSFOLD_HD T at(T /*entry*/, no_items /*row*/, T item) { return item; }
};

//! The weights for the derivatives of `leftᵀ K right`, summed over the sides. A group is `Width` sides.
template <class T, int Width>
struct bilinear_weights {
  static constexpr bool is_softmax = false;
  using sides = values<T, Width>;
  matrix_ref<const T> left;
  matrix_ref<const T> right;

  [[nodiscard]] LOSSFOLD_HD index_t groups() const { return ceil_div(right.columns, Width); }
  [[nodiscard]] LOSSFOLD_HD sides row_items(index_t row, index_t group) const {
    return read_items<Width>(left, row, group * Width);
  }
  [[nodiscard]] LOSSFOLD_HD sides column_items(index_t column, index_t group) const {
    return read_items<Width>(right, column, group * Width);
  }

  static LOSSFOLD_HD T at(T /*entry*/, const sides& row, const sides& column) {
    T sum = row[0] * column[0];
    LOSSFOLD_UNROLL
    for (int side = 1; side < Width; ++side) sum += row[side] * column[side];
    return sum;
  }
};

//! An entry, and its derivatives in `N` directions.
template <class T, int N>
struct sloped_entry {
  T value;
  values<T, N> slopes;

  template <class Dual>
  static LOSSFOLD_HD sloped_entry of(const Dual& entry) {
    sloped_entry found{entry.value, {}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) found.slopes[i] = entry.tangents[i].first;
    return found;
  }
};

template <class Matrix, int Outputs, bool IsSoftmax, class T = typename Matrix::number>
using summing_task =
    row_task<Matrix, stl::conditional_t<IsSoftmax, softmax_summation<T, Outputs>, reducer::sum>,
             stl::conditional_t<IsSoftmax, softmax_sums<T, T, Outputs>, values<T, Outputs>>>;

//! The base of the two tasks below. A group is `Width` coordinates for one group of weights, and a row has
//! `Outputs` sums.
template <class Matrix, class Weights, int Width, int Outputs, class T = typename Matrix::number>
struct weighted_task : summing_task<Matrix, Outputs, Weights::is_softmax> {
  template <class Items>
  struct weighted_point {
    values<T, Width> point;
    Items items;
  };
  using row_type = weighted_point<row_items_t<Weights>>;
  using column_type = weighted_point<column_items_t<Weights>>;

  Weights weights;

  [[nodiscard]] LOSSFOLD_HD index_t weight_group(index_t group) const { return group % weights.groups(); }
  [[nodiscard]] LOSSFOLD_HD index_t first_axis(index_t group) const {
    return group / weights.groups() * Width;
  }

  [[nodiscard]] LOSSFOLD_HD row_type row_items(index_t row, index_t group) const {
    return {read_items<Width>(this->matrix.points.rows, row, first_axis(group)),
            weights.row_items(row, weight_group(group))};
  }

  [[nodiscard]] LOSSFOLD_HD column_type column_items(index_t column, index_t group) const {
    return {read_items<Width>(this->matrix.points.columns, column, first_axis(group)),
            weights.column_items(column, weight_group(group))};
  }

  static LOSSFOLD_HD T weight_in(T weight) { return weight; }
  static LOSSFOLD_HD T weight_in(const softmax_term<T>& found) { return found.weight; }

  //! The value to reduce, from an entry's weighted derivatives and what `weights` gave for it.
  static LOSSFOLD_HD values<T, Outputs> as_term(const values<T, Outputs>& terms, T /*weight*/) {
    return terms;
  }
  static LOSSFOLD_HD softmax_sums<T, T, Outputs> as_term(const values<T, Outputs>& terms,
                                                         const softmax_term<T>& found) {
    softmax_sums<T, T, Outputs> term{found.exponent, {}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < Outputs; ++i) term.scaled_sum[i] = terms[i];
    term.scaled_sum[Outputs] = found.mass;
    return term;
  }

  //! A row's sums, from its state. Under a softmax they are zero if every exponent is minus infinity.
  template <class State>
  [[nodiscard]] LOSSFOLD_HD values<double, Outputs> sums_of([[maybe_unused]] index_t row,
                                                            [[maybe_unused]] index_t group,
                                                            const State& total) const {
    if constexpr (Weights::is_softmax) {
      const bool is_empty = is_equal(total.largest, -scalar::infinity<T>());
      const double factor = weights.row_factor(row, group, total.largest, total.scaled_sum[Outputs]);
      values<double, Outputs> sums;
      for (int i = 0; i < Outputs; ++i) sums[i] = is_empty ? 0 : factor * total.scaled_sum[i];
      return sums;
    } else {
      return total;
    }
  }
};

//! The derivatives by the row points.
template <class Matrix, class Weights, int Width, class T = typename Matrix::number>
struct point_gradient_task : weighted_task<Matrix, Weights, Width, Width> {
  using base = weighted_task<Matrix, Weights, Width, Width>;

  matrix_ref<T> output;  //!< For the first group of weights.
  index_t output_pitch;  //!< The stride from one group of weights to the next.

  //! The slope is the factor on the points' difference. It is zero at distance zero, where a cusp gives NaN.
  [[nodiscard]] LOSSFOLD_HD sloped_entry<T, 1> entry(T squared_distance, index_t /*group*/) const {
    using number = dual<T, 1, 1>;
    const auto found = this->matrix.kernel.template at<number>(variable<number>(squared_distance, 0));
    return {found.value, {squared_distance == 0 ? 0 : 2 * found.tangents[0].first}};
  }

  [[nodiscard]] LOSSFOLD_HD sloped_entry<T, Width> entry(point_pair<T> pair, index_t group) const {
    pair.row.first_direction = this->first_axis(group);
    return sloped_entry<T, Width>::of(this->matrix.kernel.template at<dual<T, Width, 1>>(pair));
  }

  template <class Entry>
  [[nodiscard]] LOSSFOLD_HD auto term(const Entry& entry, const typename base::row_type& row,
                                      const typename base::column_type& column, index_t /*index*/) const {
    const auto found = this->weights.at(entry.value, row.items, column.items);
    const T weight = base::weight_in(found);
    values<T, Width> terms;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Width; ++i) {
      if constexpr (Matrix::takes_points) {
        terms[i] = entry.slopes[i] * weight;
      } else {
        terms[i] = (row.point[i] - column.point[i]) * (entry.slopes[0] * weight);
      }
    }
    return base::as_term(terms, found);
  }

  LOSSFOLD_HD void write(index_t row, index_t group, const typename base::state& total) const {
    values<double, Width> gradient = this->sums_of(row, group, total);
    LOSSFOLD_UNROLL
    for (int i = 0; i < Width; ++i) {
      const double scale = this->matrix.points.scale(this->first_axis(group) + i);
      gradient[i] *= scale * scale;
    }
    matrix_ref<T> plane = output;
    plane.data += this->weight_group(group) * output_pitch;
    write_items(plane, row, this->first_axis(group), gradient);
  }
};

template <class Matrix>
inline constexpr int own_parameter_count = decltype(Matrix::kernel)::parameter_indices::size();

//! A dual of over `widest_dual` directions spills from registers. A kernel function with more parameters is
//! called several times with narrow duals, and each call computes only what its parameters affect.
inline constexpr int widest_dual = 9;
inline constexpr int narrow_dual = 4;

//! Each row's contribution to the derivatives by the kernel function's parameters, then by any lengthscales.
template <class Matrix, class Weights, int Width, class T = typename Matrix::number,
          int Own = own_parameter_count<Matrix>, int Axes = Matrix::points_type::is_scaled ? Width : 0>
struct parameter_gradient_task : weighted_task<Matrix, Weights, Width, Own + Axes> {
  using base = weighted_task<Matrix, Weights, Width, Own + Axes>;
  static constexpr int directions = Own + (Axes > 0 ? 1 : 0);

  matrix_ref<double> output;  //!< The rows of each group of weights in turn.

  template <class Pair>
  [[nodiscard]] LOSSFOLD_HD sloped_entry<T, directions> entry(const Pair& pair, index_t /*group*/) const {
    sloped_entry<T, directions> found{};
    find_slopes<0>(pair, found);
    if constexpr (Axes > 0) found.slopes[Own] = pair == 0 ? 0 : found.slopes[Own];
    return found;
  }

  //! Finds the slopes from `First` on, in as many calls of the kernel function as they need.
  template <int First, class Pair>
  LOSSFOLD_HD void find_slopes(const Pair& pair, sloped_entry<T, directions>& found) const {
    constexpr int per_call = directions <= widest_dual ? directions : narrow_dual;
    constexpr int count = directions - First < per_call ? directions - First : per_call;
    using number = dual<T, count, 1>;
    number entry;
    if constexpr (Axes > 0) {
      entry = this->matrix.kernel.template at<number, First>(variable_among<number, First, Own>(pair));
    } else {
      entry = this->matrix.kernel.template at<number, First>(pair);
    }
    if constexpr (First == 0) found.value = entry.value;
    LOSSFOLD_UNROLL
    for (int i = 0; i < count; ++i) found.slopes[First + i] = entry.tangents[i].first;
    if constexpr (First + count < directions) find_slopes<First + count>(pair, found);
  }

  [[nodiscard]] LOSSFOLD_HD auto term(const sloped_entry<T, directions>& entry,
                                      const typename base::row_type& row,
                                      const typename base::column_type& column, index_t /*index*/) const {
    const auto found = this->weights.at(entry.value, row.items, column.items);
    const T weight = base::weight_in(found);
    values<T, Own + Axes> terms;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Own + Axes; ++i) {
      if (i < Own) {
        terms[i] = entry.slopes[i] * weight;
      } else {
        const T difference = row.point[i - Own] - column.point[i - Own];
        terms[i] = difference * (entry.slopes[directions - 1] * weight) * difference;
      }
    }
    return base::as_term(terms, found);
  }

  LOSSFOLD_HD void write(index_t row, index_t group, const typename base::state& total) const {
    const values<double, Own + Axes> sums = this->sums_of(row, group, total);
    row += this->weight_group(group) * this->matrix.rows();
    const index_t first = this->first_axis(group);
    LOSSFOLD_UNROLL
    for (int i = 0; i < Own + Axes; ++i) {
      if (i < Own) {
        if (first == 0) output(row, i) = sums[i];
      } else if (first + i < output.columns) {
        const double scale = this->matrix.points.scale(first + i - Own);
        output(row, first + i) = -2 * scale * scale * scale * sums[i];
      }
    }
  }
};

}  // namespace lossfold::detail
