//! Moved.
#pragma once

#include <lossfold/operands.hpp>
