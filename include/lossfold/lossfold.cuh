//! All of lossfold, for nvcc.
#pragma once

#include <lossfold/device/executor.cuh>
#include <lossfold/lossfold.hpp>
#include <lossfold/pairwise/device/launch.cuh>
