//! Calls on kernel matrices, for NVRTC: their kernels, and the actions of the solvers and the trees.
#pragma once

#include <lossfold/pairwise/detail/cholesky_steps.hpp>
#include <lossfold/pairwise/detail/dense_steps.hpp>
#include <lossfold/pairwise/detail/preconditioner_steps.hpp>
#include <lossfold/pairwise/detail/probe_steps.hpp>
#include <lossfold/pairwise/detail/process_steps.hpp>
#include <lossfold/pairwise/device/kernels.cuh>
#include <lossfold/pairwise/tree/interpolation_steps.hpp>
#include <lossfold/pairwise/tree/list_steps.hpp>
#include <lossfold/pairwise/tree/sample_steps.hpp>
#include <lossfold/pairwise/tree/split_steps.hpp>
#include <lossfold/pairwise/tree/vector_steps.hpp>

#include "matrix_kernel.hpp"
