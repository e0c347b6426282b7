//! The math functions that a loss is written with. Each runs on the host and the GPU, takes floats, doubles,
//! dual numbers and literals, and returns their common type. Qualify the calls, as in `lossfold::exp(x)`: the
//! functions of <cmath> cannot be differentiated.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/math/elementary.hpp>
#include <lossfold/math/evaluate.hpp>
#include <lossfold/math/gamma.hpp>
#include <lossfold/math/logistic.hpp>
#include <lossfold/math/normal.hpp>
#include <lossfold/math/piecewise.hpp>
#include <lossfold/math/rounding.hpp>
#include <lossfold/math/trigonometric.hpp>
#include <lossfold/math/with_derivatives.hpp>

LOSSFOLD_END_HEADER
