//! What NVRTC may have to compile for a kernel matrix: the sweeps, and the solvers' and the trees' steps.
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
#include <lossfold/matrices/index_reducers.hpp>

#include "matrix_kernel.hpp"
