//! Keeps nvcc from compiling GPU kernels that no test launches.
//!
//! A call on a kernel matrix compiles a sweep for every range of dimensions, and those for more than three
//! are the largest. Most kernel functions meet only points in up to three dimensions here. For them, an
//! overload of `find_kernel` replaces the other sweeps with a failure.
#pragma once

namespace lossfold::detail {

template <class T, class... Choices>
inline constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

//! Whether the tests give this `bound_matrix` no more than three dimensions.
template <class Matrix>
inline constexpr bool has_few_dimensions = false;
template <class Kernel, class T, int ByParameter, bool IsScaled>
inline constexpr bool has_few_dimensions<bound_matrix<bound_kernel<Kernel, T, ByParameter>, T, IsScaled>> =
    is_one_of<Kernel, test::cut_kernel, test::ring_kernel, inverse_distance_kernel, matern32_kernel,
              rational_quadratic_kernel> ||
    (std::is_same_v<Kernel, gaussian_kernel> && ByParameter != no_parameter) ||
    (IsScaled && std::is_same_v<T, double>);
template <class Left, class Right, class T, int ByParameter>
inline constexpr bool
    has_few_dimensions<bound_matrix<bound_kernel<sum_kernel<Left, Right>, T, ByParameter>, T, false>> = true;

template <class Name>
inline constexpr bool is_unused_sweep = false;
template <class Task, int Dimension>
inline constexpr bool is_unused_sweep<in_registers<Task, Dimension>> =
    Dimension > 3 && has_few_dimensions<decltype(Task::matrix)>;
template <class Task>
inline constexpr bool is_unused_sweep<in_chunks<Task>> = has_few_dimensions<decltype(Task::matrix)>;
template <class Task, class Distances>
inline constexpr bool is_unused_sweep<on_tensor_cores<Task, Distances>> =
    !std::is_same_v<Distances, exact_distances<typename decltype(Task::matrix)::points_type, 3>> &&
    has_few_dimensions<decltype(Task::matrix)>;

template <class Name, std::enable_if_t<is_unused_sweep<Name>, int> = 0>
const device_kernel& find_kernel(const device_executor<>& /*executor*/, kernel_name<Name> /*name*/) {
  throw std::logic_error("this sweep was not compiled: take its kernel function out of has_few_dimensions");
}

}  // namespace lossfold::detail
