//! All of lossfold that runs on the host, for any C++17 compiler.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/float16.hpp>
#include <lossfold/host_executor.hpp>
#include <lossfold/losses.hpp>
#include <lossfold/math.hpp>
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
#include <lossfold/reduce.hpp>
#include <lossfold/rows.hpp>

LOSSFOLD_END_HEADER
