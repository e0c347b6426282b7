//! Backends: how a block combines its threads' states. Everything else is shared.
#pragma once

#include <lossfold/cub_backend.cuh>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/device_executor.hpp>
