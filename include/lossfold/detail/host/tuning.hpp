//! How the host divides work. A task is what a thread takes at a time, and a block what it evaluates in one
//! vectorized loop. Both depend on the shapes alone, so results do not depend on the number of threads.
#pragma once

#include <algorithm>

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! The elements of a block: enough to hide its overhead, and few enough for the L1 cache.
inline constexpr int host_block = 512;

//! The elements that are evaluated between two rounds of prefetches. Prefetching a whole block would stall.
inline constexpr int host_strip = 128;
inline constexpr int host_cache_line = 64;

//! The number of independent accumulators where a whole block is reduced into one output.
inline constexpr int lanes_of_one_output = 8;

inline constexpr index_t host_task_elements = index_t{1} << 14;
inline constexpr index_t most_host_tasks = 1024;

inline index_t wanted_tasks(index_t elements) {
  return std::clamp<index_t>(elements / host_task_elements, 1, most_host_tasks);
}

//! The first index of share number `share`, where `size` indices are divided evenly into `shares`.
inline index_t share_begin(index_t size, index_t shares, index_t share) {
  return size / shares * share + std::min(share, size % shares);
}

}  // namespace lossfold::detail
