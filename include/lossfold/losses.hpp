//! The elementwise losses. Each is a functor that takes its predictions first and its target last, and is
//! twice differentiable by every argument. NaN in any argument makes the loss and all its derivatives NaN.
//!
//! A constructor throws `std::invalid_argument` for an option that is not finite or is outside its domain.
//! Device code cannot throw, so there the option becomes NaN.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/losses/classification.hpp>
#include <lossfold/losses/deviance.hpp>
#include <lossfold/losses/negative_binomial.hpp>
#include <lossfold/losses/poisson.hpp>
#include <lossfold/losses/regression.hpp>
#include <lossfold/losses/zero_inflated.hpp>

LOSSFOLD_END_HEADER
