//! The kernels of a pass, and the types that name them. For nvcc, and for NVRTC with `-default-device`.
#pragma once

#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/elementwise/axis_kernel.cuh>
#include <lossfold/detail/elementwise/flat_kernel.cuh>
#include <lossfold/detail/elementwise/short_axis_kernel.cuh>
#include <lossfold/detail/linear/kernel.cuh>
#include <lossfold/detail/linear/thin_kernel.cuh>
#include <lossfold/detail/rows/call_types.hpp>
#include <lossfold/detail/rows/kernel.cuh>
#include <lossfold/detail/segments/kernel.cuh>
