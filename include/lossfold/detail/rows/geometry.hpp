//! What the planner tells the row kernel, and what it knows of a pass's types.
#pragma once

#include <lossfold/detail/device/tile_shape.hpp>
#include <lossfold/detail/rows/nest.hpp>

namespace lossfold::detail {

//! The threads that share a row.
enum class team_kind : unsigned char {
  solo,         //!< One thread, which holds the whole row.
  interleaved,  //!< Threads of a block, whose neighbours have the neighbouring rows. They hold nothing.
  warp,         //!< Adjacent threads of a warp.
  block,
  cluster,  //!< Blocks that reach each other's shared memory.
  grid,     //!< Blocks of a cooperative launch, which meet in global memory.
};

//! A row is cut into packets that start at aligned addresses, so it may begin inside its first. Each thread
//! holds `steps` of them in shared memory at a time. That is a chunk; a row of one chunk is read once.
struct row_geometry {
  row_nest nest;
  team_kind kind;
  int lane_bits;  //!< A team has two to this power threads in each of its `blocks`.
  int blocks;
  int steps;
  int chunks;
  int staged;        //!< The elements of each array that a block has room for.
  int aligned_port;  //!< The array whose address decides where packets start,
  int alignment;     //!< at multiples of this many elements.
  //! For `solo`, in elements. Either rows lie side by side in shared memory or, if they move `together`, end
  //! to end as they do in global memory, perhaps padded by a packet.
  int thread_pitch;
  int element_pitch;
  stl::uint64_t together;   //!< One bit for each port.
  unsigned row_reciprocal;  //!< 2^32 over the packets of a padded row, else zero.
  bool overwrites_rows;
  bool overwrites_numbers;
  int ahead;  //!< If not zero, a team prefetches the row that many after its own.

  [[nodiscard]] LOSSFOLD_HD int lanes() const { return 1 << lane_bits; }
  [[nodiscard]] LOSSFOLD_HD int teams() const { return tuning::block_threads >> lane_bits; }
};

//! Where the blocks of `grid` teams meet.
struct grid_mail {
  unsigned* arrivals;     //!< One counter for each team, from zero.
  unsigned char* states;  //!< Two of `tuning::most_row_state_bytes` for each block.
};

struct row_traits {
  int slots;          //!< Elements in a packet.
  int element_bytes;  //!< Of one element of every row.
  int state_bytes;
  bool reads_rows;

  //! The shared memory for one packet of every row in each thread: the least that a team of blocks needs.
  [[nodiscard]] constexpr int step_bytes() const { return tuning::block_threads * slots * element_bytes; }

  //! Whether some GPU may lack that much. Interleaved teams must then take any pass, and so be able to sum a
  //! gradient over rows.
  [[nodiscard]] constexpr bool may_go_unheld() const { return step_bytes() > tuning::surely_held_bytes; }
};

template <class Pass, class = make_indices<Pass::arity>, class = typename Pass::gradient_types>
struct row_tile;

//! A packet of the widest row or gradient fills one access.
template <class Pass, int... Is, class... Gradients>
struct row_tile<Pass, indices<Is...>, type_list<Gradients...>> {
  template <int I>
  static constexpr int bytes =
      Pass::template is_row<I> ? element_bytes<typename Pass::source_types::template item<I>> : 0;
  static constexpr int slots =
      tuning::packet_bytes / greatest(indices<2, bytes<Is>..., element_bytes<Gradients>...>{});
  template <int I>
  static constexpr int bytes_before = ((Is < I ? bytes<Is> : 0) + ...);
};

template <class Pass>
inline constexpr row_traits row_traits_of{
    row_tile<Pass>::slots, row_tile<Pass>::template bytes_before<Pass::arity>,
    sizeof(typename Pass::sink_type::state), Pass::evaluator::reads_rows};

template <class Pass>
inline constexpr bool rows_may_go_unheld = row_traits_of<Pass>.may_go_unheld();

}  // namespace lossfold::detail
