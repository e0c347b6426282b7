//! Calls on kernel matrices, for NVRTC: their kernels, and the actions of the solvers and the trees.
#pragma once

#include <lossfold/detail/matrices/solvers/cholesky_steps.hpp>
#include <lossfold/detail/matrices/solvers/dense_steps.hpp>
#include <lossfold/detail/matrices/solvers/preconditioner_steps.hpp>
#include <lossfold/detail/matrices/solvers/process_steps.hpp>
#include <lossfold/detail/matrices/sweeps/kernels.cuh>
#include <lossfold/detail/matrices/tree/interpolation_steps.hpp>
#include <lossfold/detail/matrices/tree/list_steps.hpp>
#include <lossfold/detail/matrices/tree/sample_steps.hpp>
#include <lossfold/detail/matrices/tree/split_steps.hpp>
#include <lossfold/detail/matrices/tree/vector_steps.hpp>

#include "matrix_kernel.hpp"
