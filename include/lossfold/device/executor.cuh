//! The executor that runs calls on a GPU, with its kernels and both backends.
#pragma once

#include <cuda_runtime.h>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/device/backends.cuh>
#include <lossfold/device/executor.hpp>
#include <lossfold/device/launch.cuh>

LOSSFOLD_END_HEADER
