//! The tuned numbers of calls in a warp or a block.
#pragma once

namespace lossfold::detail::tuning {

//! The most items of a thread that are reduced in one step. More would hold more registers at once.
inline constexpr int scope_packet_slots = 8;

//! The items that a thread takes at a time, if all the arrays are in memory.
inline constexpr int scope_memory_slots = 4;

//! A thread sums this many such tiles by themselves, which bounds the rounding error of a long row.
inline constexpr int scope_run_tiles = 16;

}  // namespace lossfold::detail::tuning
