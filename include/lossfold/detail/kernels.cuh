//! The GPU kernels of every kind of pass. They compile with nvcc, and with NVRTC under `-default-device`.
//!
//! Each feature names its kernels in one place, a kernel list. That is a class template of the pass, with:
//! - `id`: the feature's enumeration of its kernels.
//! - `traits`: a constant with what the feature's planner must know of the pass's types.
//! - `find<Id>()`: the address of that kernel, or `nullptr` if this pass never launches it.
//!
//! Under nvcc, detail/launch.cuh fills a `kernel_table` with the addresses. A program that uses NVRTC fills
//! the same table by asking for each `kernel_expression` (device/launch.hpp).
#pragma once

#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/elementwise/kernel_list.cuh>
#include <lossfold/detail/linear/kernel_list.cuh>
#include <lossfold/detail/rows/call_types.hpp>
#include <lossfold/detail/rows/kernel_list.cuh>
#include <lossfold/detail/segments/kernel_list.cuh>

namespace lossfold::detail {

//! Kernel number `Id` of a list. It is a variable, so that NVRTC takes it as a name expression.
template <class List, int Id>
inline constexpr auto kernel_in = List::template find<typename List::id{Id}>();

}  // namespace lossfold::detail
