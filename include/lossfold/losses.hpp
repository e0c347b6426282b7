//! Every elementwise loss.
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
