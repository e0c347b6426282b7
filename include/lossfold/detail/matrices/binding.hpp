//! Binds a kernel function to its parameters and its points, in the plain form that GPU kernels and host
//! loops take. No other code calls a kernel function; matrices/kernels.hpp has the requirements on one.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/matrices/point_sets.hpp>
#include <lossfold/matrices/point.hpp>

namespace lossfold::detail {

//! The derivative of `kernel` by its parameter `Index`, as a kernel function.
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
inline constexpr bool is_scaled_kernel = is_instance_of<scaled_kernel, Kernel>;

// Besides a parameter's index, the values that `ByParameter` of a `bound_kernel` can have.
inline constexpr int no_parameter = -1;
inline constexpr int every_parameter = -2;

//! `value` as variable number `Index`, in a dual whose directions are the variables from `First` on. It is a
//! constant if that range does not include it.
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

template <int Index, class Kernel>
parameter_slope<Kernel, Index> slope_of(const Kernel& kernel) {
  static_assert(Index >= 0 && Index < parameter_count<Kernel>,
                "lossfold: the kernel has no such parameter; it lists them in a member parameters() that "
                "returns lossfold::values");
  return {kernel};
}

template <int Index, class Kernel, class T>
scaled_kernel<parameter_slope<Kernel, Index>, T> slope_of(const scaled_kernel<Kernel, T>& scaled) {
  return {slope_of<Index>(scaled.kernel), scaled.lengthscales};
}

template <class Kernel, class T, int... Is>
LOSSFOLD_HD constexpr bool accepts_points(indices<Is...> /*parameters*/) {
  return stl::is_invocable_v<const Kernel&, point<T>, point<T>, repeat<T, Is>...>;
}

//! The points of one entry. If `swapped` by a transpose, the kernel function takes the column point first.
template <class T>
struct point_pair {
  coordinates<T> row;
  coordinates<T> column;
  bool swapped;
};

//! A kernel function that computes in `T`, with its parameters. What `at` returns depends on `ByParameter`:
//! - `no_parameter`: the function's value;
//! - a parameter's index: the derivative by that parameter;
//! - `every_parameter`: the value, as a dual whose directions are the parameters.
template <class Kernel, class T, int ByParameter = no_parameter>
class bound_kernel {
  static constexpr int passed =
      ByParameter == no_parameter && accepts<Kernel, T>(indices<0>{}) ? 0 : parameter_count<Kernel>;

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

  //! `pair` is a squared distance or a `point_pair`, and `Number` is `T` or a dual. Under `every_parameter`,
  //! the dual's first direction is parameter `First`.
  template <class Number = T, int First = 0, class Pair>
  LOSSFOLD_HD Number at(const Pair& pair) const {
    static_assert(ByParameter < 0 || !is_dual<Number>,
                  "lossfold: a parameter_derivative cannot be differentiated again");
    if constexpr (ByParameter < 0) {
      return call<Number, First>(pair, parameter_indices{});
    } else {
      return call<dual<T, 1, 1>, ByParameter>(pair, parameter_indices{}).tangents[0].first;
    }
  }

 private:
  template <class Number, int First, int I>
  LOSSFOLD_HD Number argument() const {
    if constexpr (ByParameter == no_parameter) {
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

template <class T, int ByParameter = no_parameter, class Kernel>
bound_kernel<Kernel, T, ByParameter> bind_kernel(const Kernel& kernel) {
  return bound_kernel<Kernel, T, ByParameter>(kernel);
}

template <class T, int ByParameter = no_parameter, class Kernel, int Index>
bound_kernel<Kernel, T, Index> bind_kernel(const parameter_slope<Kernel, Index>& slope) {
  return bound_kernel<Kernel, T, Index>(slope.kernel);
}

template <class T, int ByParameter = no_parameter, class Kernel, class Lengthscale>
auto bind_kernel(const scaled_kernel<Kernel, Lengthscale>& scaled) {
  return bind_kernel<T, ByParameter>(scaled.kernel);
}

//! A `bound_kernel` with its points.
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

  //! The kernel function's argument for one entry: the two points, or their squared distance.
  [[nodiscard]] LOSSFOLD_HD auto pair(index_t row, index_t column) const {
    if constexpr (takes_points) {
      return point_pair<T>{points.rows.point_at(row), points.columns.point_at(column), points.swapped};
    } else {
      return points.squared_distance(row, column);
    }
  }

  LOSSFOLD_HD T operator()(index_t row, index_t column) const { return kernel.at(pair(row, column)); }
};

template <int ByParameter, class Kernel, class T, bool IsScaled>
auto bind_matrix(const Kernel& kernel, const measured_points<T, IsScaled>& points) {
  using bound = decltype(bind_kernel<T, ByParameter>(kernel));
  return bound_matrix<bound, T, IsScaled>{bind_kernel<T, ByParameter>(kernel), points};
}

template <class Kernel, class T, bool IsScaled>
bound_matrix<Kernel, T, IsScaled> exact_part(const bound_matrix<Kernel, T, IsScaled>& matrix) {
  return matrix;
}

}  // namespace lossfold::detail
