//! Hierarchical kernel matrices on a GPU. `lossfold.cuh` leaves them out, since they need CUB's radix sort,
//! which is slow to compile.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/matrices/tree/sort.cuh>
#include <lossfold/lossfold.cuh>

LOSSFOLD_END_HEADER
