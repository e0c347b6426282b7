//! Losses of whole rows: `rows(f)`, the functions that `f` is written with, and the library's row losses.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/rows/cross_entropy.hpp>
#include <lossfold/rows/divergences.hpp>
#include <lossfold/rows/poisson_multinomial.hpp>
#include <lossfold/rows/rows.hpp>
#include <lossfold/rows/similarity.hpp>

LOSSFOLD_END_HEADER
