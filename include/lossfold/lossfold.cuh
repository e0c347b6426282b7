//! All of lossfold, for nvcc, but for `hierarchical.cuh`.
#pragma once

#if !defined(__CUDACC__)
#error "lossfold: lossfold.cuh needs a CUDA compiler; for the CPU alone, include <lossfold/lossfold.hpp>"
#endif

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/matrices/sweeps/launch.cuh>
#include <lossfold/device_executor.cuh>
#include <lossfold/lossfold.hpp>

LOSSFOLD_END_HEADER
