//! All of lossfold that runs on the host, for any C++17 compiler: `core.hpp` and kernel matrices.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/core.hpp>
#include <lossfold/matrices/cholesky.hpp>
#include <lossfold/matrices/conjugate_gradient.hpp>
#include <lossfold/matrices/entries.hpp>
#include <lossfold/matrices/gaussian_process.hpp>
#include <lossfold/matrices/gradients.hpp>
#include <lossfold/matrices/hierarchical.hpp>
#include <lossfold/matrices/kernel_algebra.hpp>
#include <lossfold/matrices/kernels.hpp>
#include <lossfold/matrices/log_determinant.hpp>
#include <lossfold/matrices/products.hpp>

LOSSFOLD_END_HEADER
