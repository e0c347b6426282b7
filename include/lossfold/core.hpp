//! Losses on the CPU, for any C++17 compiler: the calls, their operands and adaptors, the math functions, the
//! elementwise and row losses, and `host_executor`. `lossfold.hpp` adds kernel matrices.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/float16.hpp>
#include <lossfold/host_executor.hpp>
#include <lossfold/losses.hpp>
#include <lossfold/math.hpp>
#include <lossfold/reduce.hpp>
#include <lossfold/rows.hpp>
#include <lossfold/thread_scope.hpp>

LOSSFOLD_END_HEADER
