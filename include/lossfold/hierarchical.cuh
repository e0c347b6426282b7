//! Hierarchical kernel matrices on a GPU. `lossfold.cuh` leaves them out, as CUB's sort is slow to parse.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/matrices/tree/sort.cuh>
#include <lossfold/lossfold.cuh>

LOSSFOLD_END_HEADER
