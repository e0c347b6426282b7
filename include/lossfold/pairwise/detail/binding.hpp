//! The one place where a kernel is called, and a kernel matrix as the executors see it.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/pairwise/detail/matrix_ref.hpp>

namespace lossfold::detail {

//! Stands for the derivative of `kernel` with respect to one of its parameters.
template <class Kernel, int Index>
struct parameter_slope {
  Kernel kernel;
};

template <class Kernel>
using own_parameters = decltype(stl::declval<const Kernel&>().parameters());

template <class Kernel, bool = compiles<own_parameters, Kernel>>
inline constexpr int parameter_count = 0;
template <class Kernel>
inline constexpr int parameter_count<Kernel, true> = item_count<own_parameters<Kernel>>;

template <class Kernel, class T, int... Is>
constexpr bool accepts_points(indices<Is...> /*parameters*/) {
  return stl::is_invocable_v<const Kernel&, point<T>, point<T>, repeat<T, Is>...>;
}

//! A row point and a column point. `swapped` says that the kernel takes them the other way round.
template <class T>
struct point_pair {
  coordinates<T> row;
  coordinates<T> column;
  bool swapped;
};

//! A kernel that computes in `T`, with the parameters that it is called with. If `Varied` is one of them,
//! its values are the derivatives by that one.
template <class Kernel, class T, int Varied = -1>
class bound_kernel {
  static constexpr int passed = Varied < 0 && accepts<Kernel, T>(indices<0>{}) ? 0 : parameter_count<Kernel>;

 public:
  using functor_type = Kernel;
  using parameter_indices = make_indices<passed>;
  static constexpr bool takes_points = !accepts<Kernel, T>(make_indices<1 + passed>{});

  static_assert(!takes_points || accepts_points<Kernel, T>(parameter_indices{}),
                "lossfold: a kernel needs a const call operator that takes the squared distance or two "
                "lossfold::point<T>, and then its parameters() if it has any");

  explicit bound_kernel(const Kernel& kernel) : kernel_(kernel) {
    if constexpr (passed > 0) parameters_ = static_cast<values<T, passed>>(kernel.parameters());
  }

  [[nodiscard]] LOSSFOLD_HD const Kernel& functor() const { return kernel_; }

  //! The kernel of a squared distance or a `point_pair`, as a `T` or a dual.
  template <class Number = T, class Pair>
  LOSSFOLD_HD Number at(const Pair& pair) const {
    static_assert(Varied < 0 || !is_dual<Number>,
                  "lossfold: a parameter_derivative cannot be differentiated again");
    if constexpr (Varied < 0) {
      return call<Number>(pair, parameter_indices{});
    } else {
      return call<dual<T, 1, 1>>(pair, parameter_indices{}).tangents[0].first;
    }
  }

 private:
  template <class Number, int I>
  LOSSFOLD_HD Number argument() const {
    if constexpr (I == Varied) {
      return variable<Number>(parameters_[I], 0);
    } else {
      return parameters_[I];
    }
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Number, class Pair, int... Is>
  LOSSFOLD_HD Number call(const Pair& pair, indices<Is...> /*parameters*/) const {
    static_assert(takes_points ? accepts_points<Kernel, Number>(parameter_indices{})
                               : accepts<Kernel, Number>(make_indices<1 + passed>{}),
                  "lossfold: this kernel cannot be differentiated; make its call operator a template");
    if constexpr (takes_points) {
      return static_cast<Number>(kernel_(point<Number>(pair.swapped ? pair.column : pair.row),
                                         point<Number>(pair.swapped ? pair.row : pair.column),
                                         argument<Number, Is>()...));
    } else {
      const values<Number, 1 + passed> arguments{{pair, argument<Number, Is>()...}};
      return static_cast<Number>(detail::invoke<1 + passed>(kernel_, arguments));
    }
  }

  Kernel kernel_;
  values<T, (passed > 0 ? passed : 1)> parameters_{};
};

template <class T, class Kernel>
bound_kernel<Kernel, T> bind_kernel(const Kernel& kernel) {
  return bound_kernel<Kernel, T>(kernel);
}

template <class T, class Kernel, int Index>
bound_kernel<Kernel, T, Index> bind_kernel(const parameter_slope<Kernel, Index>& slope) {
  return bound_kernel<Kernel, T, Index>(slope.kernel);
}

//! The points of a kernel matrix, one to a row.
template <class T>
struct point_sets {
  matrix_ref<const T> rows;
  matrix_ref<const T> columns;
  bool swapped;

  [[nodiscard]] LOSSFOLD_HD index_t dimension() const { return rows.columns; }
};

template <class Kernel, class T>
struct bound_matrix {
  using number = T;
  static constexpr bool takes_points = Kernel::takes_points;

  Kernel kernel;
  point_sets<T> points;

  [[nodiscard]] LOSSFOLD_HD index_t rows() const { return points.rows.rows; }
  [[nodiscard]] LOSSFOLD_HD index_t columns() const { return points.columns.rows; }

  //! What the kernel takes: the two points or their squared distance.
  [[nodiscard]] LOSSFOLD_HD auto pair(index_t row, index_t column) const {
    if constexpr (takes_points) {
      return point_pair<T>{points.rows.point_at(row), points.columns.point_at(column), points.swapped};
    } else {
      T squared_distance = 0;
      for (index_t axis = 0; axis < points.dimension(); ++axis) {
        const T difference = points.rows(row, axis) - points.columns(column, axis);
        squared_distance += difference * difference;
      }
      return squared_distance;
    }
  }

  LOSSFOLD_HD T operator()(index_t row, index_t column) const { return kernel.at(pair(row, column)); }
};

}  // namespace lossfold::detail
