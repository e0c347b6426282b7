//! What the host and the segment kernels tell each other.
#pragma once

#include <lossfold/detail/device/element_sizes.hpp>
#include <lossfold/detail/segments/pass.hpp>
#include <lossfold/detail/segments/tuning.hpp>

namespace lossfold::detail {

enum class segment_kernel_id { find_tiles, main, finalize_segments, finalize_totals, count };

constexpr bool takes_shared_memory(segment_kernel_id id) { return id == segment_kernel_id::main; }

//! All that the launcher knows of a pass's types.
struct segment_traits {
  int thread_items;
  int narrow_state_bytes;
  int state_bytes;
  int carry_bytes;
};

//! The list of items (pass.hpp) is cut into tiles, and each block takes `block_tiles` consecutive ones.
struct segment_geometry {
  segment_offsets offsets;
  index_t tile_items;
  index_t tiles;
  index_t block_tiles;
  index_t* ends_before;  //!< For each tile, and for the end of the list: how many ends precede it.
  int* is_invalid;       //!< Set by any block that meets a bad offset.
};

template <class Pass>
inline constexpr int segment_items =
    tuning::segment_items(element_sizes<Pass>::words, sizeof(typename Pass::sink_type::narrow_state));

template <class Pass>
inline constexpr int segment_min_blocks =
    tuning::segment_min_blocks(element_sizes<Pass>::words, sizeof(typename Pass::sink_type::narrow_state));

}  // namespace lossfold::detail
