//! The hardware's sizes, and the tuned numbers that all GPU kernels share. Each feature's folder has a
//! tuning.hpp for its own kernels.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail::tuning {

inline constexpr int warp_threads = 32;
inline constexpr int most_block_threads = 1024;
inline constexpr int packet_bytes = 16;  //!< The widest vectorized load or store.
inline constexpr int sector_bytes = 32;
inline constexpr int dram_burst_bytes = 64;
inline constexpr int cache_line_bytes = 128;

//! The shared memory that CUDA reserves in each thread block.
inline constexpr int reserved_shared_bytes = 1024;

//! The largest granularity with which any GPU allocates a block's shared memory.
inline constexpr int shared_allocation_bytes = 256;

//! The portable cluster size: every GPU with clusters runs it, unless the GPU is partitioned.
inline constexpr int most_cluster_blocks = 8;

//! Clusters up to this size may put several blocks on one SM, so that no SM stays idle.
inline constexpr int most_packed_cluster_blocks = 6;

//! The size of every thread block of the library's own.
inline constexpr int block_threads = 256;

//! The 32-bit words that the warps of a user's block exchange at one barrier. A larger state takes several.
inline constexpr int exchanged_words = 8;

//! Up to this size, one thread combines the states of a block's warps.
inline constexpr int most_unshuffled_bytes = 8;

//! Up to this size, two states for each thread fit in the 48 KiB of static shared memory.
inline constexpr int most_shared_state_bytes = 88;

//! Before sm_80 a copy to shared memory passes through registers. A thread keeps this many loads in flight.
inline constexpr int copy_batch = 8;

//! How many threads combine the `splits` partial results of one output: a power of two, up to `most`.
constexpr int finalize_lanes(int splits, int most) {
  constexpr int splits_per_thread = 8;
  int lanes = 1;
  while (lanes < most && lanes * splits_per_thread < splits) lanes *= 2;
  return lanes;
}

//! The workspace that an executor starts with.
inline constexpr index_t initial_workspace_bytes = index_t{512} << 10;

//! From this size on, one of the workspace's allocations counts as large.
inline constexpr index_t large_workspace_bytes = index_t{16} << 20;

}  // namespace lossfold::detail::tuning
