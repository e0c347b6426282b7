//! Moved.
#pragma once

#include <lossfold/device/short_row_planner.hpp>
