//! Moved.
#pragma once

#include <lossfold/detail/core/chain_rule.hpp>
