//! What the host and the row kernel tell each other.
#pragma once

#include <lossfold/detail/device/element_sizes.hpp>
#include <lossfold/detail/rows/nest.hpp>
#include <lossfold/detail/rows/tuning.hpp>

namespace lossfold::detail {

//! `strided`, `solo` and `team` are `row_loss_kernel` with each way to reach a row.
enum class row_kernel_id { strided, solo, team, finalize_totals, count };

constexpr bool takes_shared_memory(row_kernel_id id) {
  return id == row_kernel_id::solo || id == row_kernel_id::team;
}

//! A team is the threads that share a row. To hold a row is to keep it in shared memory.
enum class team_kind : unsigned char {
  solo,         //!< One thread, which holds the whole row.
  interleaved,  //!< Threads of a block, whose neighbours have the neighbouring rows. They hold nothing.
  warp,         //!< Adjacent threads of a warp.
  block,
  cluster,  //!< The blocks of a cluster, which exchange states through distributed shared memory.
  grid,     //!< Blocks of a cooperative launch, which exchange states through global memory.
};

constexpr row_kernel_id kernel_for(team_kind kind) {
  if (kind == team_kind::solo) return row_kernel_id::solo;
  return kind == team_kind::interleaved ? row_kernel_id::strided : row_kernel_id::team;
}

//! How a thread takes its packets of a row. The first `kept` stay in shared memory, and are run 0. The others
//! pass through `buffers` buffers of `run` packets each, which take the later runs in turn.
struct row_runs {
  int kept;
  int run;
  int buffers;  //!< 1 or 2.
  int count;

  [[nodiscard]] LOSSFOLD_HD int first_step(int number) const {
    return number == 0 ? 0 : kept + (number - 1) * run;
  }

  //! Of the run's first packet, among those that a thread holds.
  [[nodiscard]] LOSSFOLD_HD int place(int number) const {
    return number == 0 ? 0 : kept + ((number - 1) & (buffers - 1)) * run;
  }
};

//! A row is cut into packets that start at aligned addresses, so it may begin inside its first packet.
//! Each thread gets `steps` packets, and holds `held` of them at a time. If those are all, the row is read
//! once.
struct row_geometry {
  row_nest nest;
  team_kind kind;
  int lane_bits;  //!< A team has `1 << lane_bits` threads in each of its `blocks`.
  int blocks;
  int steps;
  int held;
  int staged;        //!< The elements of each array that a block holds.
  int aligned_port;  //!< The array whose address decides where packets start.
  int alignment;     //!< Packets start at multiples of this many elements of that array.
  //! For `solo`, the strides in shared memory, in elements. The threads' rows are interleaved there, unless
  //! they move `together`: then they lie end to end as in global memory, perhaps padded by a packet.
  int thread_pitch;
  int element_pitch;
  stl::uint64_t together;   //!< One bit for each port whose rows a warp copies as one contiguous range.
  unsigned row_reciprocal;  //!< If those rows are padded, 2^32 divided by the packets of a row. Else zero.
  bool overwrites_rows;     //!< Whether a gradient is written in place over a row.
  bool overwrites_numbers;  //!< Whether an output is written over a per-row operand.
  int ahead;                //!< The prefetch distance in rows, or zero for no prefetch.
  row_runs runs = {};

  [[nodiscard]] LOSSFOLD_HD int lanes() const { return 1 << lane_bits; }
  [[nodiscard]] LOSSFOLD_HD int teams() const { return tuning::block_threads >> lane_bits; }
};

//! The global memory through which the blocks of `grid` teams synchronize and exchange states.
struct grid_scratch {
  unsigned* arrivals;     //!< One counter for each team, which starts at zero.
  unsigned char* states;  //!< Two buffers of `tuning::most_row_state_bytes` for each block.
};

//! All that the planner knows of a pass's types.
struct row_traits {
  int slots;          //!< The elements in a packet.
  int element_bytes;  //!< The sum of the element sizes of the operands that are rows.
  int state_bytes;
  bool reads_rows;  //!< False if the pass needs only the per-row operands.

  //! The least shared memory with which a block can hold rows: a packet of every operand for each thread.
  [[nodiscard]] constexpr int step_bytes() const { return tuning::block_threads * slots * element_bytes; }

  //! Whether some GPU may lack that much. Interleaved teams are then the fallback for every pass, so their
  //! kernel must be able to sum a gradient over rows.
  [[nodiscard]] constexpr bool may_go_unheld() const { return step_bytes() > tuning::surely_held_bytes; }
};

template <class Pass, class = make_indices<Pass::arity>, class = typename Pass::gradient_types>
struct row_tile;

//! The layout of a pass's operands in shared memory. A packet of the widest array fills one access.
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
