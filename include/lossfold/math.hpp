//! The functions that a loss is written with. Each takes floats, doubles, duals and literals.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/math/elementary.hpp>
#include <lossfold/math/gamma.hpp>
#include <lossfold/math/logistic.hpp>
#include <lossfold/math/normal.hpp>
#include <lossfold/math/piecewise.hpp>
#include <lossfold/math/trigonometric.hpp>

LOSSFOLD_END_HEADER
