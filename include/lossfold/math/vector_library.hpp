//! Moved.
#pragma once

#include <lossfold/math/library.hpp>
