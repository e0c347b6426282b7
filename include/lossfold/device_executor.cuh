//! The executor that runs calls on a GPU, with its kernels and the default backend. It includes no CUB.
#pragma once

#include <cuda_runtime.h>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/launch.cuh>
#include <lossfold/device_executor.hpp>

LOSSFOLD_END_HEADER
