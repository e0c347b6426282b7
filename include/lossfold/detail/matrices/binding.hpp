//! The one place where a kernel is called, and a kernel matrix as the executors see it.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/matrices/point_sets.hpp>

namespace lossfold::detail {

//! Stands for the derivative of `kernel` with respect to one of its parameters.
template <class Kernel, int Index>
struct parameter_slope {
  Kernel kernel;
};

//! What `with_lengthscales` returns.
template <class Kernel, class T>
struct scaled_kernel {
  Kernel kernel;
  matrix_ref<const T> lengthscales;
};

template <class Kernel>
inline constexpr bool is_scaled_kernel = false;
template <class Kernel, class T>
inline constexpr bool is_scaled_kernel<scaled_kernel<Kernel, T>> = true;

//! As `Varied`: the kernel is called with duals, whose directions are its parameters.
inline constexpr int every_parameter = -2;

//! Variable number `Index`, in duals whose directions are the variables from `First` on.
template <class Dual, int First, int Index>
LOSSFOLD_HD Dual variable_among(typename Dual::value_type value) {
  if constexpr (Index >= First && Index - First < Dual::directions) {
    return variable<Dual>(value, Index - First);
  } else {
    return value;
  }
}

template <class Kernel>
using own_parameters = decltype(stl::declval<const Kernel&>().parameters());

template <class Kernel, bool = compiles<own_parameters, Kernel>>
inline constexpr int parameter_count = 0;
template <class Kernel>
inline constexpr int parameter_count<Kernel, true> = item_count<own_parameters<Kernel>>;

template <class Kernel, class T, int... Is>
LOSSFOLD_HD constexpr bool accepts_points(indices<Is...> /*parameters*/) {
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
  static constexpr int passed =
      Varied == -1 && accepts<Kernel, T>(indices<0>{}) ? 0 : parameter_count<Kernel>;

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

  //! The kernel of a squared distance or a `point_pair`, as a `T` or a dual. Under `every_parameter`, the
  //! dual's first direction is parameter `First`.
  template <class Number = T, int First = 0, class Pair>
  LOSSFOLD_HD Number at(const Pair& pair) const {
    static_assert(Varied < 0 || !is_dual<Number>,
                  "lossfold: a parameter_derivative cannot be differentiated again");
    if constexpr (Varied < 0) {
      return call<Number, First>(pair, parameter_indices{});
    } else {
      return call<dual<T, 1, 1>, Varied>(pair, parameter_indices{}).tangents[0].first;
    }
  }

 private:
  template <class Number, int First, int I>
  LOSSFOLD_HD Number argument() const {
    if constexpr (Varied == -1) {
      return parameters_[I];
    } else {
      return variable_among<Number, First, I>(parameters_[I]);
    }
  }

  template <class Number, int First, class Pair, int... Is>
  LOSSFOLD_HD Number call(const Pair& pair, indices<Is...> /*parameters*/) const {
    static_assert(takes_points ? accepts_points<Kernel, Number>(parameter_indices{})
                               : accepts<Kernel, Number>(make_indices<1 + passed>{}),
                  "lossfold: this kernel cannot be differentiated; make its call operator a template");
    if constexpr (takes_points) {
      if constexpr (is_dual<Number>) refuse_own_gradient<Kernel>();
      return static_cast<Number>(user::call(kernel_, point<Number>(pair.swapped ? pair.column : pair.row),
                                            point<Number>(pair.swapped ? pair.row : pair.column),
                                            argument<Number, First, Is>()...));
    } else {
      const values<Number, 1 + passed> arguments{{pair, argument<Number, First, Is>()...}};
      return static_cast<Number>(detail::invoke<1 + passed>(kernel_, arguments));
    }
  }

  Kernel kernel_;
  values<T, (passed > 0 ? passed : 1)> parameters_{};
};

template <class T, int Varied = -1, class Kernel>
bound_kernel<Kernel, T, Varied> bind_kernel(const Kernel& kernel) {
  return bound_kernel<Kernel, T, Varied>(kernel);
}

template <class T, int Varied = -1, class Kernel, int Index>
bound_kernel<Kernel, T, Index> bind_kernel(const parameter_slope<Kernel, Index>& slope) {
  return bound_kernel<Kernel, T, Index>(slope.kernel);
}

template <class T, int Varied = -1, class Kernel, class Lengthscale>
auto bind_kernel(const scaled_kernel<Kernel, Lengthscale>& scaled) {
  return bind_kernel<T, Varied>(scaled.kernel);
}

template <class Kernel, class T, bool IsScaled = false>
struct bound_matrix {
  using number = T;
  using points_type = measured_points<T, IsScaled>;
  static constexpr bool takes_points = Kernel::takes_points;

  static_assert(!(takes_points && IsScaled),
                "lossfold: with_lengthscales needs a kernel of the squared distance");

  Kernel kernel;
  points_type points;

  [[nodiscard]] LOSSFOLD_HD index_t rows() const { return points.rows.rows; }
  [[nodiscard]] LOSSFOLD_HD index_t columns() const { return points.columns.rows; }

  //! What the kernel takes: the two points or their squared distance.
  [[nodiscard]] LOSSFOLD_HD auto pair(index_t row, index_t column) const {
    if constexpr (takes_points) {
      return point_pair<T>{points.rows.point_at(row), points.columns.point_at(column), points.swapped};
    } else {
      return points.squared_distance(row, column);
    }
  }

  LOSSFOLD_HD T operator()(index_t row, index_t column) const { return kernel.at(pair(row, column)); }
};

//! What an operator that stands for a matrix reads entries from.
template <class Kernel, class T, bool IsScaled>
bound_matrix<Kernel, T, IsScaled> exact_part(const bound_matrix<Kernel, T, IsScaled>& matrix) {
  return matrix;
}

}  // namespace lossfold::detail
