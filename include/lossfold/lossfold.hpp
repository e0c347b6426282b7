//! All of lossfold that runs on the host, for any C++17 compiler.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/float16.hpp>
#include <lossfold/host/executor.hpp>
#include <lossfold/losses.hpp>
#include <lossfold/math.hpp>
#include <lossfold/pairwise/cholesky.hpp>
#include <lossfold/pairwise/conjugate_gradient.hpp>
#include <lossfold/pairwise/entries.hpp>
#include <lossfold/pairwise/gaussian_process.hpp>
#include <lossfold/pairwise/gradients.hpp>
#include <lossfold/pairwise/hierarchical.hpp>
#include <lossfold/pairwise/kernel_algebra.hpp>
#include <lossfold/pairwise/kernels.hpp>
#include <lossfold/pairwise/log_determinant.hpp>
#include <lossfold/pairwise/products.hpp>
#include <lossfold/reduce.hpp>
#include <lossfold/rows.hpp>

LOSSFOLD_END_HEADER
