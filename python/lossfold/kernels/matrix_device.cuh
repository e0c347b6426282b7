//! Calls on kernel matrices, for NVRTC: their kernels, and the actions of the solvers.
#pragma once

#include <lossfold/pairwise/detail/cholesky_steps.hpp>
#include <lossfold/pairwise/detail/preconditioner_steps.hpp>
#include <lossfold/pairwise/detail/probe_steps.hpp>
#include <lossfold/pairwise/device/kernels.cuh>

#include "matrix_kernel.hpp"
