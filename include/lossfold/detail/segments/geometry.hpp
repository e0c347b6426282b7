//! What the launcher tells the segment kernels.
#pragma once

#include <lossfold/detail/device/tile_shape.hpp>
#include <lossfold/detail/segments/pass.hpp>

namespace lossfold::detail {

//! The list of all elements and ends is cut into tiles, and a block takes a run of them.
struct segment_geometry {
  segment_offsets offsets;
  index_t tile_items;
  index_t tiles;
  index_t block_tiles;
  index_t* ends_before;  //!< Each tile, and the list's end.
  int* is_invalid;       //!< Set by any block that meets a bad offset.
};

template <class Pass>
inline constexpr int segment_items =
    tuning::segment_items(tile_shape<Pass>::words, sizeof(typename Pass::sink_type::narrow_state));

template <class Pass>
inline constexpr int segment_blocks =
    tuning::segment_blocks(tile_shape<Pass>::words, sizeof(typename Pass::sink_type::narrow_state));

}  // namespace lossfold::detail
