//! Losses on a GPU and on the CPU, for nvcc: `core.hpp`, `device_executor` and the scopes. It compiles faster
//! than `lossfold.cuh`, which adds kernel matrices and `backend::cub`. One program may use either in each
//! file.
#pragma once

#if !defined(__CUDACC__)
#error "lossfold: core.cuh needs a CUDA compiler; for the CPU alone, include <lossfold/core.hpp>"
#endif

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/core.hpp>
#include <lossfold/device_executor.cuh>
#include <lossfold/scopes.cuh>

LOSSFOLD_END_HEADER
