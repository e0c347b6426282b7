//! Moved.
#pragma once

#include <lossfold/detail/core/parameter.hpp>
