//! Maps each tag in kernel_names.hpp to its GPU kernel. For nvcc, and for NVRTC with `-default-device`.
#pragma once

#include <lossfold/detail/matrices/sweeps/chunked_kernel.cuh>
#include <lossfold/detail/matrices/sweeps/register_kernel.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/kernel.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/sampling.cuh>

namespace lossfold::detail {

template <class Action>
struct named_kernel {
  static constexpr auto address = item_kernel<Action>;
};
template <class Task, int Dimension>
struct named_kernel<in_registers<Task, Dimension>> {
  static constexpr auto address = register_kernel<Task, Dimension>;
};
template <class Task>
struct named_kernel<in_listed_blocks<Task>> {
  static constexpr auto address = listed_kernel<Task>;
};
template <class Action>
struct named_kernel<in_teams<Action>> {
  static constexpr auto address = team_kernel<Action>;
};
template <class Task>
struct named_kernel<in_chunks<Task>> {
  static constexpr auto address = chunked_kernel<Task>;
};
template <class Task, class Distances>
struct named_kernel<on_tensor_cores<Task, Distances>> {
  static constexpr auto address = tensor_kernel<Task, Distances>;
};
template <class Task>
struct named_kernel<joining_splits<Task>> {
  static constexpr auto address = finalize_rows<Task>;
};
template <class Matrix>
struct named_kernel<surveying<Matrix>> {
  static constexpr auto address = survey_matrix<Matrix>;
};
template <class Points>
struct named_kernel<packing<Points>> {
  static constexpr auto address = pack_points<Points>;
};
template <class Matrix>
struct named_kernel<sampling<Matrix>> {
  static constexpr auto address = sample_pairs<Matrix>;
};

}  // namespace lossfold::detail
