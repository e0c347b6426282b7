//! The implementation of `sum_kernel` and `product_kernel`, which hands each part its own parameters.
#pragma once

#include <lossfold/detail/matrices/binding.hpp>
#include <lossfold/detail/matrices/kernel_formulas.hpp>

namespace lossfold::detail {

template <class Kernel>
using own_most_dimensions = decltype(Kernel::most_dimensions);

//! The most dimensions that a kernel function allows its points.
template <class Kernel, bool = compiles<own_most_dimensions, Kernel>>
inline constexpr index_t dimension_limit = stl::numeric_limits<index_t>::max();
template <class Kernel>
inline constexpr index_t dimension_limit<Kernel, true> = Kernel::most_dimensions;
template <class Kernel, class T>
inline constexpr index_t dimension_limit<scaled_kernel<Kernel, T>, false> = dimension_limit<Kernel>;

//! Calls one part of a sum or a product, with `Count` of the parameters from `First` on.
template <class Kernel, int First, int Count, class = make_indices<Count>>
struct kernel_part;

template <class Kernel, int First, int Count, int... Is>
struct kernel_part<Kernel, First, Count, indices<Is...>> {
  template <class T>
  static LOSSFOLD_HD constexpr bool takes_distance() {
    return accepts<Kernel, T>(make_indices<1 + Count>{});
  }

  template <class T>
  static LOSSFOLD_HD constexpr bool is_callable() {
    if constexpr (takes_distance<T>()) {
      return true;
    } else {
      return accepts_points<Kernel, T>(indices<Is...>{});
    }
  }

  //! `arguments` are the squared distance and then all parameters. `points` are the two points, or nothing.
  template <class T, int N, class... Points>
  static LOSSFOLD_HD T call(const Kernel& kernel, [[maybe_unused]] const values<T, N>& arguments,
                            [[maybe_unused]] const Points&... points) {
    if constexpr (takes_distance<T>()) {
      const values<T, 1 + Count> own{{arguments[0], arguments[1 + First + Is]...}};
      return static_cast<T>(detail::invoke<1 + Count>(kernel, own));
    } else {
      return static_cast<T>(user::call(kernel, points..., arguments[1 + First + Is]...));
    }
  }
};

enum class combination : bool { sum, product };

//! A function of the squared distance if both parts are, and otherwise of the two points.
template <combination How, class Left, class Right>
class combined_kernel : public library_kernel {
  static_assert(!is_scaled_kernel<Left> && !is_scaled_kernel<Right>,
                "lossfold: the parts of a kernel share one distance, so they cannot have lengthscales for "
                "each dimension of their own. Write with_lengthscales(a + b, lengthscales)");

  static constexpr int left_count = parameter_count<Left>;
  static constexpr int count = left_count + parameter_count<Right>;

  // In a call without parameters, each part uses those that it holds.
  template <int Passed>
  using left_part = kernel_part<Left, 0, (Passed > 0 ? left_count : 0)>;
  template <int Passed>
  using right_part = kernel_part<Right, left_count, (Passed > 0 ? count - left_count : 0)>;

  template <class T, int Passed>
  static LOSSFOLD_HD constexpr bool takes_distance() {
    if constexpr (is_instance_of<point, T> || (Passed != 0 && Passed != count)) {
      return false;
    } else {
      return left_part<Passed>::template takes_distance<T>() &&
             right_part<Passed>::template takes_distance<T>();
    }
  }

  template <class T, int Passed>
  static LOSSFOLD_HD constexpr bool takes_points() {
    return Passed == count && left_part<count>::template is_callable<T>() &&
           right_part<count>::template is_callable<T>();
  }

 public:
  static constexpr index_t most_dimensions =
      dimension_limit<Left> < dimension_limit<Right> ? dimension_limit<Left> : dimension_limit<Right>;

  Left left;
  Right right;

  combined_kernel(const Left& first, const Right& second) : left(first), right(second) {}

  template <int Count = count, stl::enable_if_t<(Count > 0), int> = 0>
  [[nodiscard]] values<double, Count> parameters() const {
    values<double, Count> all{};
    copy_parameters(left, all.items);
    copy_parameters(right, all.items + left_count);
    return all;
  }

  template <class T, class... Parameters,
            stl::enable_if_t<takes_distance<T, int{sizeof...(Parameters)}>(), int> = 0>
  LOSSFOLD_HD T operator()(T squared_distance, Parameters... given) const {
    return combine(values<T, 1 + sizeof...(Parameters)>{{squared_distance, T(given)...}});
  }

  template <class T, class... Parameters,
            stl::enable_if_t<takes_points<T, int{sizeof...(Parameters)}>(), int> = 0>
  LOSSFOLD_HD T operator()(point<T> x, point<T> y, Parameters... given) const {
    T squared_distance = 0;
    for (index_t axis = 0; axis < x.size(); ++axis) {
      const T difference = x[axis] - y[axis];
      squared_distance += difference * difference;
    }
    return combine(values<T, 1 + sizeof...(Parameters)>{{squared_distance, T(given)...}}, x, y);
  }

 private:
  template <class Part>
  static void copy_parameters([[maybe_unused]] const Part& part, [[maybe_unused]] double* to) {
    if constexpr (parameter_count<Part> > 0) {
      const auto own = part.parameters();
      for (int i = 0; i < parameter_count<Part>; ++i) to[i] = static_cast<double>(own[i]);
    }
  }

  template <class T, int N, class... Points>
  [[nodiscard]] LOSSFOLD_HD T combine(const values<T, N>& arguments, const Points&... points) const {
    const T a = left_part<N - 1>::call(left, arguments, points...);
    const T b = right_part<N - 1>::call(right, arguments, points...);
    if constexpr (How == combination::sum) {
      return a + b;
    } else {
      return a * b;
    }
  }
};

}  // namespace lossfold::detail
