//! All of lossfold for nvcc, except `hierarchical.cuh`: `core.cuh`, kernel matrices and `backend::cub`.
#pragma once

#if !defined(__CUDACC__)
#error "lossfold: lossfold.cuh needs a CUDA compiler; for the CPU alone, include <lossfold/lossfold.hpp>"
#endif

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/core.cuh>
#include <lossfold/cub_backend.cuh>
#include <lossfold/detail/matrices/sweeps/launch.cuh>
#include <lossfold/lossfold.hpp>

LOSSFOLD_END_HEADER
