//! Maps each tag in kernel_names.hpp to its GPU kernel. For nvcc, and for NVRTC with `-default-device`.
#pragma once

#include <lossfold/detail/matrices/sweeps/chunked_kernel.cuh>
#include <lossfold/detail/matrices/sweeps/register_kernel.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/kernel.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/sampling.cuh>

namespace lossfold::detail {

template <class Action>
inline constexpr auto named_kernel = item_kernel<Action>;
template <class Task, int Dimension>
inline constexpr auto named_kernel<in_registers<Task, Dimension>> = register_kernel<Task, Dimension>;
template <class Task>
inline constexpr auto named_kernel<in_listed_blocks<Task>> = listed_kernel<Task>;
template <class Action>
inline constexpr auto named_kernel<in_teams<Action>> = team_kernel<Action>;
template <class Task>
inline constexpr auto named_kernel<in_chunks<Task>> = chunked_kernel<Task>;
template <class Task, class Distances>
inline constexpr auto named_kernel<on_tensor_cores<Task, Distances>> = tensor_kernel<Task, Distances>;
template <class Task>
inline constexpr auto named_kernel<joining_splits<Task>> = finalize_rows<Task>;
template <class Matrix>
inline constexpr auto named_kernel<surveying<Matrix>> = survey_matrix<Matrix>;
template <class Points>
inline constexpr auto named_kernel<packing<Points>> = pack_points<Points>;
template <class Matrix>
inline constexpr auto named_kernel<sampling<Matrix>> = sample_pairs<Matrix>;

}  // namespace lossfold::detail
