//! Backends: how a block combines its threads' states. Everything else is shared.
#pragma once

#include <lossfold/device/block_reduce.cuh>
#include <lossfold/device/cub_backend.cuh>
#include <lossfold/device/executor.hpp>
