//! Moved.
#pragma once

#include <lossfold/device/short_row_kernel.cuh>
