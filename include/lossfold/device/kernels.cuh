//! The kernels of a pass, and the types that name them. For nvcc, and for NVRTC with `-default-device`.
#pragma once

#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/core/row_call_types.hpp>
#include <lossfold/device/axis_kernel.cuh>
#include <lossfold/device/flat_kernel.cuh>
#include <lossfold/device/rows/kernel.cuh>
#include <lossfold/device/rows/predictor_kernel.cuh>
#include <lossfold/device/rows/thin_predictor_kernel.cuh>
#include <lossfold/device/segments/kernel.cuh>
#include <lossfold/device/short_row_kernel.cuh>
