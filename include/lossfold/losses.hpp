//! Every elementwise loss.
#pragma once

#include <lossfold/losses/poisson.hpp>
